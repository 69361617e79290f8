"""Searches against the whole of a 100-point grid. All the winners then meet side by side in a fresh sweep."""

import contextlib
import statistics
import time

from harness import finish, report, scratch_lab

from graphs import node, noise, port, save
from ridgeline import SweepSpec
from ridgeline.experiments import Experiments
from ridgeline.sweeps.spec import Goal

LIMIT = {"max_latency_ms": 1.5}
GRID = {"batch": range(4, 101, 4), "threads": [1, 2], "precision": ["fp32", "int8"]}
SEARCHES = 10
REMATCH_ROUNDS = 10


def point_of(result):
    return tuple(getattr(result, name) for name in GRID)


def winner_and_seconds(lab, model, **settings):
    start = time.perf_counter()
    results = lab.sweep(SweepSpec(models=[model], device=["cpu"], **GRID, **settings))
    seconds = time.perf_counter() - start
    winner = point_of(Experiments(lab).recommend(results, Goal(**LIMIT)).best.result)
    print(f"{winner} in {seconds:.1f} s and {lab.status().trials} trials", flush=True)
    return winner, seconds


with scratch_lab() as lab, contextlib.chdir(lab.storage.home):
    nodes = [node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(6)]
    stored = {f"w{i}": noise(1024, 1024, seed=i) / 6 for i in range(6)}
    model = save("mlp.onnx", nodes, [port("t0", ["N", 1024])], [port("t6", ["N", 1024])], stored)
    lab.sweep(SweepSpec(models=[model], device=["cpu"], precision=GRID["precision"], rounds=1))  # calibrates
    searches = [winner_and_seconds(lab, model, search=True, **LIMIT) for _ in range(SEARCHES // 2)]
    grid_winner, grid_s = winner_and_seconds(lab, model)
    searches += [winner_and_seconds(lab, model, search=True, **LIMIT) for _ in range(SEARCHES // 2)]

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
