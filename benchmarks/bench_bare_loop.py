"""Our latency against a bare ONNX Runtime loop. A bare run follows each of our trials, and the pairs give the ratio."""

import subprocess
import sys

from harness import MINILM, finish, ratio, report, scratch_lab

from ridgeline import SweepSpec
from ridgeline.analysis.statistics import paired_ratio
from ridgeline.models.sources import open_model

ROUNDS = 30
BARE = """
import statistics, sys, time
import numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options)
feed = {feed}
names = [output.name for output in session.get_outputs()]
times = []
for _ in range({calls}):
    start = time.perf_counter()
    session.run(names, feed)
    times.append(time.perf_counter() - start)
print(statistics.median(times[len(times) // 4:]) * 1e3)
"""
TOKENS = """{"input_ids": np.random.randint(0, 30522, (1, 128)), "attention_mask": np.ones((1, 128), np.int64),
    "token_type_ids": np.random.randint(0, 2, (1, 128))}"""


def against_bare(lab, model, feed, calls, **settings):
    path, bare = next(iter(open_model(model).paths.values())), []

    def between_trials(status):
        if status.trials > len(bare):
            code = BARE.format(feed=feed, calls=calls)
            bare.append(float(subprocess.check_output([sys.executable, "-c", code, path])))

    (result,) = lab.sweep(
        SweepSpec(models=[model], threads=[1], rounds=ROUNDS, calibrate=False, **settings), between_trials
    )
    return paired_ratio([trial.median_ms for trial in lab.trials([result.result_id])], bare)


if __name__ == "__main__":
    with scratch_lab() as lab:
        found = against_bare(lab, MINILM, TOKENS, 20, dim={"sequence_length": [128]})
        report("MiniLM latency over a bare loop's", ratio(found), "within 3%", abs(found.value - 1) <= 0.03)
    finish()
