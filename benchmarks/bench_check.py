"""How often `check` cries wolf, and how often it catches a model that does 15% more work."""

import contextlib
from collections import Counter

from harness import finish, report, scratch_lab

from graphs import node, noise, port, save
from ridgeline import SweepSpec
from ridgeline.experiments import Experiments
from ridgeline.present.checks import word_judgement

BASELINES = 5


def products(path, count):
    nodes = [node("MatMul", [f"t{i}", "w"], [f"t{i + 1}"]) for i in range(count)]
    return save(path, nodes, [port("t0", ["N", 64, 256])], [port(f"t{count}", None)], {"w": noise(256, 256) / 3.2})


with scratch_lab(ray=False) as lab, contextlib.chdir(lab.storage.home):
    model, slower = products("model.onnx", 20), products("slower.onnx", 23)
    unchanged, slowed = Counter(), Counter()
    for _ in range(BASELINES):
        (baseline,) = lab.sweep(SweepSpec(models=[model], device=["cpu"], threads=[1], rounds=12, calibrate=False))
        for other in (None, slower, None, None, slower, None):
            (judgement,) = Experiments(lab).check(baseline.sweep_id, other).judgements
            (slowed if other else unchanged)[judgement.verdict] += 1
            print(other or "unchanged", judgement.verdict, word_judgement(judgement).reason)
report("False alarms", f"{unchanged['regression']} in 20 {dict(unchanged)}", "at most 1", unchanged["regression"] <= 1)
report("15% slowdowns caught", f"{slowed['regression']} in 10 {dict(slowed)}", "9", slowed["regression"] >= 9)
finish()
