"""The product on an emulated integrated GPU and discrete GPU, through OpenVINO's real GPU plugin."""

import json
import os
import subprocess
import sys

import pytest

import graphs
from graphs import node, noise, port

IGPU, DGPU = "Emulated Intel iGPU", "Emulated Intel dGPU"
KINDS = {"compute", "memory", "to_device", "from_device", "launch"}


def upscaler(path):
    """A little arithmetic, 0.5 MB of input and 8 MB of output a sample."""
    nodes = [node("Conv", ["x", "w"], ["mixed"], "mix"), node("Tile", ["mixed", "repeats"], ["y"], "spread")]
    stored = {"w": noise(2, 2, 1, 1), "repeats": [1, 16, 1, 1]}
    return graphs.save(path, nodes, [port("x", ["N", 2, 256, 256])], [port("y", ["N", 32, 256, 256])], stored)


class Swept:
    """The real command, with Ray, in a home of its own."""

    def __init__(self, folder):
        self._variables = os.environ | {"RIDGELINE_HOME": str(folder), "RIDGELINE_LOCK_DIR": str(folder)}
        model = upscaler(folder / "upscaler.onnx")
        self.results = self.ask("sweep", model, "--runtime", "openvino", "--io", "host,device")

    def ask(self, *arguments):
        command = [sys.executable, "-m", "ridgeline", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, env=self._variables))

    def result(self, device, io):
        return next(row for row in self.results if (row["device"], row["io"]) == (device, io))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return Swept(tmp_path_factory.mktemp("rig"))


def test_each_gpu_is_listed_once_with_openvino_and_opencl(cli):
    gpus = [device for device in cli("devices", "--json").json if device["kind"].endswith("gpu")]
    found = [(gpu["name"], gpu["kind"], sorted(binding["runtime"] for binding in gpu["routes"])) for gpu in gpus]
    assert found == [(IGPU, "igpu", ["opencl", "openvino"]), (DGPU, "dgpu", ["opencl", "openvino"])]


def test_every_point_on_all_three_kinds_is_ok(swept):
    assert [(row["device_kind"], row["status"]) for row in swept.results] == [
        (kind, "ok") for kind in ("cpu", "igpu", "dgpu") for _ in range(2)
    ]
    assert all(row["output_error"] < 1e-5 and row["executed_precision"] == "fp32" for row in swept.results)


@pytest.mark.parametrize("gpu", [IGPU, DGPU])
def test_the_sweep_gives_each_gpu_its_ceilings(swept, gpu):
    assert {row["kind"] for row in swept.ask("compare", "--ceilings") if row["device"] == gpu} == KINDS


def test_listing_the_devices_keeps_their_ceilings(swept):
    """`devices` asks every runtime, and the sweep named one."""
    before = swept.ask("compare", "--ceilings")
    swept.ask("devices")
    assert swept.ask("compare", "--ceilings") == before


def test_explain_confirms_that_the_discrete_gpu_loses_to_copies(swept):
    first, *_ = swept.ask("explain")["findings"]
    assert (first["cause"], first["status"], first["evidence"]["io"]) == (
        "transfer_bound",
        "confirmed",
        ["host", "device"],
    )
    assert f"{DGPU} loses to copies" in first["summary"] and IGPU in first["summary"]


def test_an_experiment_confirms_it_from_one_host_result(swept):
    found = swept.ask("explain", swept.result(DGPU, "host")["result_id"], "--confirm")["findings"]
    assert (found[0]["cause"], found[0]["status"]) == ("transfer_bound", "confirmed")


def test_the_opencl_probes_run_on_both_gpus(cli):
    found = cli("calibrate", "--device", "gpu", "--runtime", "opencl", "--json").json
    assert {(row["device"], row["kind"]) for row in found} == {(gpu, kind) for gpu in (IGPU, DGPU) for kind in KINDS}


def test_the_throughput_hint_runs_the_batch_that_was_asked_for():
    from ridgeline_agents.protocol.settings import Settings
    from ridgeline_agents.runtimes import Load, openvino

    settings = Settings("openvino", streams=2, options={"hint": "throughput"})
    session = openvino.load(Load(upscaler("m.onnx"), "GPU.0", settings, {"x": (1, 2, 256, 256)}))
    assert "AUTO_BATCH_TIMEOUT" not in session._compiled.get_property("SUPPORTED_PROPERTIES")


def test_probes_survive_a_driver_with_some_faulty_kernels(cli, monkeypatch):
    monkeypatch.setenv("GPU_RIG_FAULTY_KERNELS", "1")
    ran = cli("calibrate", "--device", "igpu", "--runtime", "openvino", "--probe", "launch", "--json")
    assert {row["variant"] for row in ran.json} == {"call", "operator"}
    assert "gave wrong numbers, and were left out: chain 1" in ran.err
