"""How long people wait: for a default six-point sweep beside a loop of `benchmark_app -t 3`, and for the demo."""

import itertools
import statistics
import time

from bench_benchmark_app import benchmark_app
from harness import command_s, finish, report, scratch_lab

REPEATS = 10
DEMO = ("sweep", "builtin:resnet18", "--batch", "1,4", "--threads", "1,2")


def six_runs_of_benchmark_app_s():
    start = time.perf_counter()
    for batch, threads in itertools.product((1, 2, 4), (1, 2)):
        benchmark_app("-b", batch, "-nthreads", threads, "-nstreams", 1, "-t", 3)
    return time.perf_counter() - start


def spread(seconds):
    return f"{statistics.median(seconds):.1f} s ({min(seconds):.1f}-{max(seconds):.1f})"


demo_s, calibration_s = [], []
for _ in range(REPEATS):
    with scratch_lab() as lab:
        demo_s.append(command_s(*DEMO, "--device", "cpu"))
        calibration_s.append(lab.query("SELECT sum(spent_s) FROM points WHERE probe IS NOT NULL").rows[0][0])
report("The demo, in an empty lab", spread(demo_s), "25 s", statistics.median(demo_s) <= 25)
report("Its calibration", spread(calibration_s), "10 s", statistics.median(calibration_s) <= 10)

with scratch_lab():
    command_s("sweep", "builtin:resnet18", "--device", "cpu", "--rounds", "1")
    ours_s, theirs_s = [], []
    for _ in range(REPEATS):
        ours_s.append(command_s("sweep", "builtin:resnet18", "--device", "cpu", "--batch", "1,2,4", "--threads", "1,2"))
        theirs_s.append(six_runs_of_benchmark_app_s())
    share = statistics.median(ours / theirs for ours, theirs in zip(ours_s, theirs_s, strict=True))
    figure = f"{share:.2f}x: {spread(ours_s)} against {spread(theirs_s)}"
    report("Six points over benchmark_app's wall time", figure, "0.6x", share <= 0.6)
    for arguments, limit_s in ((["--help"], 0.3), (["results"], 0.8), (["query", "SELECT * FROM results"], 0.8)):
        seconds = sorted(command_s(*arguments) for _ in range(7))[3]
        report(f"ridgeline {arguments[0]}", f"{seconds:.2f} s", f"under {limit_s} s", seconds < limit_s)
finish()
