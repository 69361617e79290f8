"""WebGPU on lavapipe, Mesa's software GPU."""

import subprocess
import sys
from dataclasses import replace

import decoders
import onnx

import graphs
import texts
from graphs import node, noise, port
from ridgeline.formats.sources import open_model
from ridgeline_agents.agent import Agent, AgentConfig
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import PROBE, ProbeJob, ProbeRequest
from ridgeline_agents.runtimes import Load, onnxruntime
from ridgeline_agents.runtimes.ort_session import Target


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


def test_fallback_is_stored_or_refused(cli):
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Det", ["p"], ["y"])]
    partly = graphs.save("partly.onnx", nodes, [port("x", ["N", 256, 256])], stored={"w": noise(256, 256) * 0.8})
    wholly = graphs.save("wholly.onnx", [node("Det", ["x"], ["y"])], [port("x", ["N", 4, 4])])
    first, second = cli("sweep", partly, wholly, "--device", "software", "--rounds", "1", "--json").json
    assert 0 < first["fallback_share"] <= 1
    assert cli("query", "SELECT op FROM result_layers WHERE on_host", "--json").json == [{"op": "Det"}]
    assert (second["status"], second["latency_ms"]) == ("unsupported", None)


def test_a_run_on_another_adapter_than_the_one_named_is_refused(tmp_path):
    agent = Agent(AgentConfig("test", str(tmp_path)))
    (device,) = [device for device in agent.describe().devices if device.kind == "software"]
    (binding,) = device.bindings
    assert "llvmpipe" in binding.target
    elsewhere = replace(binding, target=binding.target.replace("llvmpipe", "Iris Xe"))
    outcome = agent.run(PROBE, ProbeRequest(ProbeJob(device.key, Settings(), "launch", "igpu", None, 60), elsewhere))
    assert outcome.status == "unsupported"
    assert outcome.reason.startswith("WebGPU opened llvmpipe") and "in place of Iris Xe" in outcome.reason


def test_text_of_many_lengths_is_scored_and_saved(cli):
    flags = ["--input", texts.sentences(), "--tokenizer", texts.tokenizer(), "--batch", 2, "--no-calibrate"]
    rows = cli(
        "sweep", texts.encoder(), *flags, "--device", "software", "--io", "host,device", "--rounds", 1, "--json"
    ).json
    assert [(row["status"], round(row["cosine"], 5)) for row in rows] == [("ok", 1)] * 2
    assert cli("recommend", "--save", "ship").code == 0
    assert "the median of" in subprocess.check_output([sys.executable, "ship/run.py", "0"], text=True)


def test_generation_keeps_its_cache_on_the_gpu(cli):
    flags = ["--prompt", 4, "--generate", 3, "--device", "software", "--precision", "fp32,int4", "--rounds", 1]
    rows = cli("sweep", decoders.fused(layers=1), decoders.plain(), *flags, "--json").json
    assert [(row["status"], row["cache_copy_bytes"] > 0) for row in rows] == [("ok", False)] * 2 + [("ok", True)] * 2
    assert all(row["kl_divergence"] < 1e-6 for row in rows if row["precision"] == "fp32")
    assert not any("host" in row["timer"] for row in rows)


def test_attention_that_is_left_to_the_cpu_is_not_said_to_keep_its_cache_in_place(tmp_path):
    (device,) = [
        device for device in Agent(AgentConfig("test", str(tmp_path))).describe().devices if device.kind == "software"
    ]
    model = onnx.load(decoders.fused(layers=1))
    next(node for node in model.graph.node if node.op_type == "GroupQueryAttention").name = "attention"
    onnx.save(model, "fused.onnx")
    decoder, target = open_model("fused.onnx").main.find_decoder({}), Target.parse(device.bindings[0].target)
    on_cpu = replace(target, options=target.options | {"forceCpuNodeNames": "attention"})
    session = onnxruntime.load(Load("fused.onnx", str(on_cpu), Settings(), {}, decoder=decoder))
    assert session.sequences(1, 8).cache_use == "on_host"


def test_bound_buffers_give_the_same_outputs_in_a_trial_and_in_its_folder(cli):
    flags = ["--input", texts.sentences(), "--batch", 2, "--no-calibrate", "--device", "software", "--rounds", 1]
    (row,) = cli("sweep", texts.transformer(), *flags, "--option", "buffers=bound", "--json").json
    assert row["status"] == "ok" and row["output_error"] < 1e-4
    assert cli("recommend", "--save", "ship").code == 0
    twice = "import run; a, b = (run.predict(t)['logits'] for t in (['a cat', 'on a'], ['on a', 'a cat']))"
    subprocess.run(
        [sys.executable, "-c", f"{twice}; assert (a == b[::-1]).all() and (a != b).any()"], cwd="ship", check=True
    )
