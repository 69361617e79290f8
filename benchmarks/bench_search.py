"""A search against the whole of a 100-point grid. The two winners then meet in a fresh sweep each, in turns."""

import contextlib

from harness import finish, ratio, report, scratch_lab

from graphs import node, noise, port, save
from ridgeline import SweepSpec
from ridgeline.analysis.statistics import Estimate, paired_ratio
from ridgeline.experiments import Experiments
from ridgeline.sweeps.spec import Goal

LIMIT = {"max_latency_ms": 1.0}
GRID = {"batch": range(4, 101, 4), "threads": [1, 2], "precision": ["fp32", "int8"], "device": ["cpu"], "budget": 0.1}
REMATCHES = 15

with scratch_lab(ray=False) as lab, contextlib.chdir(lab.storage.home):
    nodes = [node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(6)]
    stored = {f"w{i}": noise(1024, 1024, seed=i) / 6 for i in range(6)}
    model = save("mlp.onnx", nodes, [port("t0", ["N", 1024])], [port("t6", ["N", 1024])], stored)
    winners, trials = [], []
    for extra in ({"search": True, **LIMIT}, {}):
        results = lab.sweep(SweepSpec(models=[model], **GRID, **extra))
        winners.append(Experiments(lab).recommend(results, Goal(**LIMIT)).best.result)
        trials.append(lab.status().trials)
    asked = [{name: [getattr(result, name)] for name in ("batch", "threads", "precision")} for result in winners]
    print(f"The search chose {asked[0]}, and the grid {asked[1]}.")
    found = Estimate(1, 1, 1)
    if asked[0] != asked[1]:
        rates = [
            [lab.sweep(SweepSpec(models=[model], device=["cpu"], rounds=1, **one))[0].samples_per_s for one in asked]
            for _ in range(REMATCHES)
        ]
        found = paired_ratio(*zip(*rates, strict=True))
report("The search's winner over the grid's", ratio(found), "within 3%", found.value >= 0.97)
report("Trials in the search", f"{trials[0]} of the grid's {trials[1]}", "a fifth", trials[0] <= trials[1] / 5)
finish()
