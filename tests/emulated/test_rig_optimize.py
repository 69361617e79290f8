"""One command against a CPU and the two emulated GPUs."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import graphs
from graphs import node, noise, port

SERVE = "import numpy, run; numpy.save('y.npy', run.predict([{'x': x} for x in numpy.load('../../x.npy')])['y'])"


def test_each_device_gets_a_working_build_of_its_own(cli):
    nodes = [node("MatMul", ["x", "w"], ["hidden"]), node("Relu", ["hidden"], ["active"])]
    nodes.append(node("MatMul", ["active", "w"], ["y"]))
    model = graphs.save("m.onnx", nodes, [port("x", ["N", 64])], [port("y", ["N", 64])], {"w": noise(64, 64)})
    np.save("x.npy", noise(19, 64))
    ran = cli("optimize", model, "--batch", "1,16", "--streams", 1, "--no-calibrate", "--save", "ship", "--json")
    builds = ran.json["builds"]
    saved = [json.loads(Path(build["folder"], "settings.json").read_text()) for build in builds]
    assert {each["measured"]["device_kind"] for each in saved} == {"cpu", "igpu", "dgpu"}
    assert len({json.dumps(each["session"]) for each in saved}) == 3 and all(build["speedup"] >= 1 for build in builds)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": np.load("x.npy")})
    for build in builds:
        subprocess.run([sys.executable, "-c", SERVE], cwd=build["folder"], check=True)
        np.testing.assert_allclose(np.load(Path(build["folder"], "y.npy")), expected, atol=1e-4)
