"""A saved folder's speed over the reported one, in turns, for the kinds of build that bench_optimize.py ends in.

The folder's `predict` follows each trial of a second sweep of the build. Name any of BUILDS to run only those.
"""

import os
import shutil
import sys

from bench_optimize import cases, opened, preparing_s, seconds
from harness import finish, ratio, report, scratch_lab

from ridgeline import SweepSpec
from ridgeline.stats.statistics import paired_ratio

ROUNDS = 12
BUILDS = {
    "classifier": {"precision": "int8", "batch": 4, "requests": "sorted"},
    "reranker": {"precision": "int8", "threads": 2, "streams": 2, "rewrite": "positions"},
    "cnn": {"runtime": "openvino", "precision": "int8", "requests": "jpeg"},
    "speech": {"runtime": "openvino", "precision": "int8", "batch": 4},
    "embedder": {"precision": "int8", "threads": 2, "streams": 2},
    "vit": {"runtime": "openvino", "precision": "int8", "requests": "jpeg", "threads": 2, "streams": 2},
    "detector": {"runtime": "openvino"},
}


def measure(lab, name, case):
    asked = {"models": [case.model], "runtime": "onnxruntime", "device": "cpu", "calibrate": False}
    asked |= case.given | BUILDS[name]
    run = opened(lab.save(lab.sweep(SweepSpec(**asked, rounds=1))[0], name))
    run.predict(case.requests)
    folder_s = []

    def between_rounds(status):
        if status.trials > len(folder_s):
            folder_s.append(seconds(run, case.requests, singly=False) / len(case.requests))

    (result,) = lab.sweep(SweepSpec(**asked, rounds=ROUNDS), between_rounds)
    trials = lab.trials([result.result_id])
    reported_s = [1 / (trial.calls_per_s * result.batch) + preparing_s(run, result) for trial in trials]
    found = paired_ratio(reported_s, folder_s)
    report(f"{name}: its folder's speed over that reported", ratio(found), "within 5%", abs(found.value - 1) <= 0.05)


with scratch_lab() as lab:
    os.chdir(lab.storage.home)
    for name, case in cases().items():
        if name in (sys.argv[1:] or BUILDS):
            measure(lab, name, case)
            shutil.rmtree(name)
            lab.clean()
finish()
