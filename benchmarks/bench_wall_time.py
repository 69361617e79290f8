"""A default six-point sweep on a calibrated device, against a loop of `benchmark_app -t 3` over the same six."""

import itertools
import time

from bench_benchmark_app import benchmark_app
from harness import command_s, finish, report, scratch_lab

with scratch_lab():
    command_s("sweep", "builtin:resnet18", "--device", "cpu", "--rounds", "1")
    ours = command_s("sweep", "builtin:resnet18", "--device", "cpu", "--batch", "1,2,4", "--threads", "1,2")
    start = time.perf_counter()
    for batch, threads in itertools.product((1, 2, 4), (1, 2)):
        benchmark_app("-b", batch, "-nthreads", threads, "-nstreams", 1, "-t", 3)
    theirs = time.perf_counter() - start
    report(
        "Six points over benchmark_app's wall time",
        f"{ours / theirs:.2f}x ({ours:.0f} s, {theirs:.0f} s)",
        "1.0x",
        ours <= theirs,
    )
    for arguments, limit_s in ((["--help"], 0.3), (["results"], 0.8), (["query", "SELECT * FROM results"], 0.8)):
        seconds = sorted(command_s(*arguments) for _ in range(7))[3]
        report(f"ridgeline {arguments[0]}", f"{seconds:.2f} s", f"under {limit_s} s", seconds < limit_s)
finish()
