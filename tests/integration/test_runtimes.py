"""Runtimes through the whole product. What each must do alone is in contract/."""

from pathlib import Path

import pytest

import graphs
import tflites
from graphs import noise


def test_openvino_ir_with_a_hint(cli):
    openvino = pytest.importorskip("openvino")
    openvino.save_model(openvino.Core().read_model(graphs.dense(rows=1)), "ir.xml")
    (row,) = cli("sweep", "ir.xml", "--batch", "3", "--option", "hint=throughput", "--rounds", "1", "--json").json
    assert (row["runtime"], row["status"], row["shapes"], row["macs"]) == ("openvino", "ok", {"x": [3, 32]}, None)
    assert row["output_error"] < 1e-5 and row["options"] == {"hint": "throughput"}


@pytest.mark.skipif(not Path("/usr/lib/python3/dist-packages/pyarmnn").exists(), reason="needs Debian's Arm NN")
def test_tflite_on_arm_nn_in_another_environment(cli, home):
    home.mkdir()
    (home / "settings.yaml").write_text("python:\n  system: /usr/bin/python3\n")
    model = tflites.convolutions(Path("m.tflite"), 8, [noise(4, 4, 3, 3)])
    (row,) = cli("sweep", model, "--rounds", "1", "--json").json
    assert [row[name] for name in ("runtime", "provider", "python", "status")] == ["armnn", "CpuRef", "system", "ok"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--runtime=tensorrt", "pip install tensorrt"),
        ("--runtime=onnxruntime@/bin/sh", "--runtime cannot be"),
        ("--provider=cuda", "No chosen device has the provider cuda"),
        ("--option=custom_op_library=evil.so", "Choose from: optimization, flush_denormals, spinning"),
    ],
)
def test_what_is_not_offered_is_refused(cli, flag, message):
    ran = cli("sweep", graphs.dense(), flag)
    assert ran.code == 2 and message in ran.err
