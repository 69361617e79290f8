"""The timer's floor, what a trial costs beyond its work, and how often intervals cover the long-run median."""

import contextlib
import statistics
import subprocess
import sys
import time

from bench_bare_loop import against_bare
from harness import finish, ratio, report, scratch_lab

from graphs import dense, node, port, save
from ridgeline import SweepSpec

REPEATS = 40

with scratch_lab(ray=False) as lab, contextlib.chdir(lab.storage.home):
    relu = save("relu.onnx", [node("Relu", ["x"], ["y"])], [port("x", [1, 8])])
    floor = against_bare(lab, relu, "{'x': np.ones((1, 8), np.float32)}", 13_000, device=["cpu"])
    report("A one-operator model over a bare loop", ratio(floor), "1.05x or less", floor.value <= 1.05)

    spec = SweepSpec(models=[dense(inner=512, columns=512)], batch=[256], threads=[1], device=["cpu"], calibrate=False)
    spans, starts, last = [], [], [time.perf_counter()]

    def between_trials(_):
        spans.append(time.perf_counter() - last[0])
        begun = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import numpy, onnxruntime, os; os._exit(0)"], check=True)
        starts.append(time.perf_counter() - begun)
        last[0] = time.perf_counter()

    (result,) = lab.sweep(spec.model_copy(update={"rounds": 20}), between_trials)
    work_ms = [
        t.load_ms + t.first_ms + sum(t.warmup_ms) + sum(t.times_ms) for t in lab.trials([result.result_id], True)
    ]
    extra = statistics.median(
        (span - start) * 1e3 - ms for span, start, ms in zip(spans[2:], starts[2:], work_ms[1:], strict=True)
    )
    report("A trial beyond its own work, storing it included", f"{extra:.0f} ms", "under 50 ms", extra < 50)

    results = [lab.sweep(spec)[0] for _ in range(REPEATS)]
    overall = statistics.median(trial.median_ms for trial in lab.trials([result.result_id for result in results]))
    covered = sum(result.latency_low_ms <= overall <= result.latency_high_ms for result in results)
    report("Intervals that cover the long-run median", f"{covered} of {REPEATS}", "90%", covered >= 0.9 * REPEATS)
finish()
