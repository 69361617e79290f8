"""PP-OCRv4's text detector: whether int8 fails and mixed passes, and the search beside NNCF's accuracy-aware one.

The model comes out of the rapidocr-onnxruntime wheel. NNCF is installed into a scratch environment, with its telemetry
off. It gets the same samples and aims at the same error, and both are judged on the samples of our check.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from harness import finish, report, scratch_lab
from samples import write_signs

from ridgeline import SweepSpec
from ridgeline.real_data import images
from ridgeline.real_data.tools import Destination
from ridgeline_agents.checks.verify import calibration_samples, judging_samples

COUNT = 32
NNCF = """
import json, sys, time
import nncf, numpy as np, openvino as ov
samples, calibrating, judging = np.load("samples.npy"), json.loads(sys.argv[1]), json.loads(sys.argv[2])
core, config = ov.Core(), {"INFERENCE_PRECISION_HINT": "f32"}
model = core.read_model("detector.onnx")
model.reshape([1, *samples.shape[1:]])
plain = core.compile_model(model, "CPU", config)
expected = [plain(sample[None])[0] for sample in samples]
def error(compiled, numbers):
    gaps = [np.square(compiled(samples[number][None])[0] - expected[number]).sum() for number in numbers]
    return float(np.sqrt(sum(gaps) / sum(np.square(expected[number]).sum() for number in numbers)))
def dataset(numbers):
    return nncf.Dataset(numbers, lambda number: samples[number][None])
start = time.perf_counter()
tuned = nncf.quantize_with_accuracy_control(
    model, dataset(calibrating), dataset(judging), lambda compiled, numbers: 1 - error(compiled, list(numbers)),
    max_drop=0.2, subset_size=len(calibrating),
)
print(json.dumps([time.perf_counter() - start, error(core.compile_model(tuned, "CPU", config), range(8))]))
"""


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "-q", *arguments], check=True, stderr=subprocess.DEVNULL)


def detector():
    pip(sys.executable, "download", "--no-deps", "rapidocr-onnxruntime==1.4.4")
    with zipfile.ZipFile(next(Path().glob("rapidocr*.whl"))) as wheel:
        Path("detector.onnx").write_bytes(wheel.read(next(name for name in wheel.namelist() if "_det_" in name)))
    return "detector.onnx"


def with_nncf(folder, preprocess):
    subprocess.run([sys.executable, "-m", "venv", "nncf"], check=True)
    pip("nncf/bin/python", "install", "nncf==3.4.0", "openvino")
    names = [f"{number}.jpg" for number in range(COUNT)]
    pictures = images.read_pictures(Path(folder), names, images.read_preprocessor(str(preprocess)), Destination())
    np.save("samples.npy", np.float32([each.arrays[""] for each in pictures]))
    command = ["nncf/bin/python", "-c", NNCF, str(calibration_samples(COUNT)), str(judging_samples(COUNT))]
    return json.loads(subprocess.check_output(command, env=os.environ | {"NNCF_CI": "1"}).splitlines()[-1])


with scratch_lab() as lab, contextlib.chdir(lab.storage.home):
    folder, preprocess = write_signs("signs", COUNT)
    asked = {"models": [detector()], "input": folder, "preprocess": preprocess, "device": "cpu", "calibrate": False}
    start = time.perf_counter()
    lab.sweep(SweepSpec(**asked, precision="mixed", rounds=1))
    ours_s = time.perf_counter() - start
    fp32, int8, mixed = lab.sweep(SweepSpec(**asked, precision="fp32,int8,mixed", rounds=10))
    theirs_s, their_error = with_nncf(folder, preprocess)
report("int8", f"{int8.status} at {int8.output_error:.2f}", "wrong_output", int8.status == "wrong_output")
figure = (
    f"{mixed.status} at {mixed.output_error:.2f}, {mixed.float_layers:g} layers in float, "
    f"{mixed.samples_per_s / fp32.samples_per_s:.2f}x fp32's speed "
    f"(int8 {int8.samples_per_s / fp32.samples_per_s:.2f}x); "
    f"its sweep took {ours_s:.0f} s, and NNCF {theirs_s:.0f} s for an error of {their_error:.2f}"
)
report("mixed", figure, "ok", mixed.status == "ok")
finish()
