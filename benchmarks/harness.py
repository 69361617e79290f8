"""What the benchmark scripts share: a scratch lab, and one way to report."""

import contextlib
import os
import sys
import tempfile

import ridgeline

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
missed = []


@contextlib.contextmanager
def scratch_lab():
    with tempfile.TemporaryDirectory() as home:
        for name in ("RIDGELINE_DB", "RIDGELINE_LAB"):
            os.environ.pop(name, None)
        os.environ["RIDGELINE_HOME"] = home
        with ridgeline.connect() as lab:
            yield lab


def ratio(estimate):
    return f"{estimate.value:.3f}x ({estimate.low:.3f}-{estimate.high:.3f})"


def report(what, figure, target, met):
    print(f"{'met   ' if met else 'MISSED'} {what}: {figure} (target: {target})", flush=True)
    if not met:
        missed.append(what)


def finish():
    sys.exit(1 if missed else 0)
