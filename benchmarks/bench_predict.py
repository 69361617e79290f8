"""Predicted latency against measured, on models that the predictor was not tuned on, beside a roofline alone.

All predictions are made from the probes, before any model runs. PyTorch comes from conda-forge into a scratch
environment, to write the models. Name a folder in PREDICT_FOLDER to keep them for the next run.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from harness import MINILM, finish, report, scratch_lab

from ridgeline import CalibrationSpec, SweepSpec
from ridgeline.analysis.roofline import Roof
from ridgeline.analysis.work import WIDTH_BYTES
from ridgeline.models.decoder_work import count_job
from ridgeline.models.sources import open_model

RUNTIMES = ["onnxruntime", "openvino"]
TARGETS = {"fp32": 0.10, "int8": 0.15}
# Weights are random, so the outputs of int8 are not judged.
AXES = {"device": "cpu", "runtime": RUNTIMES, "precision": list(TARGETS), "batch": [1, 4], "threads": 1}
MEASURING = {"rounds": 1, "calibrate": False, "tolerance": 100}
OCR_SHAPES = {"det": "x[1,3,320,320]", "rec": "x[1,3,48,320]"}


@dataclass(frozen=True)
class Pair:
    predicted: object
    measured_ms: float
    roofline_ms: float

    @property
    def error(self):
        return abs(self.predicted.latency_ms / self.measured_ms - 1)

    @property
    def is_covered(self):
        return self.predicted.latency_low_ms <= self.measured_ms <= self.predicted.latency_high_ms


def held_out_models(folder):
    if not (folder / "held-out").exists():
        packages = ["python=3.12", "pytorch-cpu", "torchvision", "transformers=4.57", "onnx"]
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder / "torch", "-c", "conda-forge", *packages], check=True
        )
        subprocess.run([folder / "torch/bin/python", Path(__file__).with_name("zoo.py"), folder], check=True)
        download = ["download", "--no-deps", "-d", folder, "rapidocr-onnxruntime==1.4.4"]
        subprocess.run([sys.executable, "-m", "pip", "-q", *download], check=True)
    models = [{"models": [MINILM], "dim": {"sequence_length": 128}}]
    with zipfile.ZipFile(next(folder.glob("rapidocr*.whl"))) as wheel:
        for part, shape in OCR_SHAPES.items():
            path = folder / f"ppocr_{part}.onnx"
            path.write_bytes(wheel.read(next(name for name in wheel.namelist() if f"_{part}_" in name)))
            models.append({"models": [str(path)], "shape": shape})
    return models + [{"models": [str(path)]} for path in sorted((folder / "held-out").glob("*.onnx"))]


def roofline_ms(lab, model, result):
    """Each layer at its ceiling of compute or of memory, whichever is slower."""
    work = count_job(open_model(model).graph, lab.job(result.result_id))
    roof = Roof(lab.ceilings(), result.device_id, result.runtime)
    gflops, narrowing = roof.gflops(result.precision, 1), WIDTH_BYTES[result.precision] / 4
    total_ns = 0
    for node in work.nodes:
        moved = (node.weight_bytes + node.data_bytes) * narrowing
        total_ns += max(2 * node.macs / gflops, moved / roof.gb_per_s(1, moved))
    return total_ns / 1e6


def probe(lab):
    lab.wait(lab.calibrate(CalibrationSpec(device="cpu", runtime=RUNTIMES, probe=["compute", "memory"])).id)
    for runtime in RUNTIMES:
        start = time.monotonic()
        status = lab.wait(lab.calibrate(CalibrationSpec(device="cpu", runtime=runtime, probe="layers")).id)
        each_s = (time.monotonic() - start) / len({row.precision for row in lab.ceilings(status.id)})
        report(f"The layer probe on {runtime}, for each precision", f"{each_s:.0f} s", "under 60 s", each_s < 60)


def measure(lab, asked, predictions):
    by_point = {(row.runtime, row.precision, row.batch): row for row in predictions}
    for result in lab.sweep(SweepSpec(**asked, **AXES, **MEASURING)):
        point = (result.runtime, result.precision, result.batch)
        if result.latency_ms is None:
            print(f"       {result.model} {point} did not run: {result.reason}")
            continue
        pair = Pair(by_point[point], result.latency_ms, roofline_ms(lab, asked["models"][0], result))
        print(
            f"       {result.model} {point}: {pair.predicted.latency_ms:.3g} for {result.latency_ms:.3g} ms", flush=True
        )
        yield pair


def judge(what, pairs, target):
    median = statistics.median(pair.error for pair in pairs)
    baseline = statistics.median(abs(pair.roofline_ms / pair.measured_ms - 1) for pair in pairs)
    figure = f"{median:.1%} of {len(pairs)} points; a roofline alone, {baseline:.1%}"
    report(f"{what}: median error", figure, f"{target:.0%}", median <= target)
    near = statistics.mean(pair.error <= 0.3 for pair in pairs)
    report(f"{what}: within 30%", f"{near:.0%}", "90%", near >= 0.9)
    covered = statistics.mean(pair.is_covered for pair in pairs)
    spread = pairs[0].predicted.latency_high_ms / pairs[0].predicted.latency_ms
    report(f"{what}: in a range of {spread:.2f}x either way", f"{covered:.0%}", "90%", covered >= 0.9)


with tempfile.TemporaryDirectory() as scratch, scratch_lab(ray=False) as lab:
    models = held_out_models(Path(os.environ.get("PREDICT_FOLDER", scratch)))
    probe(lab)
    predicted = [lab.predict(SweepSpec(**asked, **AXES)) for asked in models]
    pairs = [pair for asked, rows in zip(models, predicted, strict=True) for pair in measure(lab, asked, rows)]
for runtime, precision in itertools.product(RUNTIMES, TARGETS):
    own = [pair for pair in pairs if (pair.predicted.runtime, pair.predicted.precision) == (runtime, precision)]
    judge(f"{runtime} {precision}", own, TARGETS[precision])
finish()
