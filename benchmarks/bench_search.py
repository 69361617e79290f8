"""Searches against the whole of a 100-point grid. All the winners then meet side by side in a fresh sweep."""

import contextlib
import statistics
import time

from harness import finish, report, scratch_lab

from graphs import node, noise, port, save
from ridgeline import SweepSpec

GRID = {"batch": range(4, 101, 4), "threads": [1, 2], "precision": ["fp32", "int8"]}
# The limit is the best latency at this batch, so that on any machine it cuts through the middle of the grid.
MIDDLE_BATCH = 50
SEARCHES = 10
REMATCH_ROUNDS = 10


def point_of(result):
    return tuple(getattr(result, name) for name in GRID)


def middle_latency_ms(lab, model):
    """This calibrates too."""
    spec = SweepSpec(models=[model], device=["cpu"], **GRID | {"batch": [MIDDLE_BATCH]})
    return min(result.latency_ms for result in lab.sweep(spec))


def winner_and_seconds(lab, model, limit_ms, search):
    settings = {"search": True, "max_latency_ms": limit_ms} if search else {}
    start = time.perf_counter()
    results = lab.sweep(SweepSpec(models=[model], device=["cpu"], **GRID, **settings))
    seconds = time.perf_counter() - start
    winner = point_of(lab.recommend(results[0].sweep_id, max_latency_ms=limit_ms).best.result)
    print(f"{winner} in {seconds:.1f} s and {lab.status().trials} trials", flush=True)
    return winner, seconds


with scratch_lab() as lab, contextlib.chdir(lab.storage.home):
    nodes = [node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(6)]
    stored = {f"w{i}": noise(1024, 1024, seed=i) / 6 for i in range(6)}
    model = save("mlp.onnx", nodes, [port("t0", ["N", 1024])], [port("t6", ["N", 1024])], stored)
    limit_ms = middle_latency_ms(lab, model)
    searches = [winner_and_seconds(lab, model, limit_ms, search=True) for _ in range(SEARCHES // 2)]
    grid_winner, grid_s = winner_and_seconds(lab, model, limit_ms, search=False)
    searches += [winner_and_seconds(lab, model, limit_ms, search=True) for _ in range(SEARCHES // 2)]

    winners = {grid_winner, *(winner for winner, _ in searches)}
    crossed = {name: sorted(set(values)) for name, values in zip(GRID, zip(*winners, strict=True), strict=True)}
    rematch = lab.sweep(SweepSpec(models=[model], device=["cpu"], rounds=REMATCH_ROUNDS, **crossed))
    rates = {point_of(result): result.samples_per_s for result in rematch}

ratios = sorted(rates[winner] / rates[grid_winner] for winner, _ in searches)
good = sum(ratio >= 0.98 for ratio in ratios)
figure = f"{good} of {SEARCHES} ({ratios[0]:.3f}x to {ratios[-1]:.3f}x)"
report("Searches whose winner has 0.98x the throughput of the grid's", figure, "9 of 10", good >= 9)
search_s = statistics.median(seconds for _, seconds in searches)
figure = f"{search_s / grid_s:.3f}x ({search_s:.0f} s, {grid_s:.0f} s)"
report("A search over the grid, in time", figure, "a tenth", search_s <= grid_s / 10)
finish()
