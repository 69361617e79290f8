"""Runtimes through the whole product. What each must do alone is in contract/."""

import os
from pathlib import Path

import pytest

import graphs
import tflites
from graphs import node, noise, port

needs_vulkan = pytest.mark.skipif("VK_ICD_FILENAMES" not in os.environ, reason="needs lavapipe; see .ci/run")


@needs_vulkan
def test_resnet18_on_every_runtime(cli):
    flags = [
        "--runtime",
        "onnxruntime,openvino,mnn",
        "--device",
        "cpu,software",
        "--io",
        "host,device",
        "--rounds",
        "1",
    ]
    rows = cli("sweep", "builtin:resnet18", *flags, "--json").json
    checked = [row for row in rows if row["status"] == "ok" and row["output_error"] < 1e-4]
    assert {(row["provider"] or row["runtime"], row["io"]) for row in checked} == {
        *((name, io) for name in ("onnxruntime", "openvino", "webgpu") for io in ("host", "device")),
        ("mnn", "host"),
    }
    assert {(row["executed_precision"], row["macs"]) for row in checked} == {("fp32", 1_814_073_344)}
    assert {row["device_kind"] for row in rows if row["provider"]} == {"software"}
    assert {row["device"] for row in cli("sweep", "builtin:resnet18", "--dry-run", "--json").json} == {
        rows[0]["device"]
    }


@needs_vulkan
def test_fallback_is_stored_or_refused(cli):
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Det", ["p"], ["y"])]
    partly = graphs.save("partly.onnx", nodes, [port("x", ["N", 256, 256])], stored={"w": noise(256, 256) * 0.8})
    wholly = graphs.save("wholly.onnx", [node("Det", ["x"], ["y"])], [port("x", ["N", 4, 4])])
    first, second = cli("sweep", partly, wholly, "--device", "software", "--rounds", "1", "--json").json
    assert 0 < first["fallback_share"] <= 1
    assert cli("query", "SELECT op FROM result_layers WHERE on_host", "--json").json == [{"op": "Det"}]
    assert (second["status"], second["latency_ms"]) == ("unsupported", None)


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
