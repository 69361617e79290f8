"""What every runtime must do, on every device that this machine has. `make contract` runs it alone.

It uses the agent only, so it needs neither Ray nor a database. CONTRACT_PYTHONS="gpu=/opt/gpu/bin/python" adds
environments; the system's Python is tried too, for Arm NN.
"""

import functools
import os
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

import graphs
import tflites
from graphs import node, noise, port
from ridgeline_agents.agent import Agent, AgentConfig
from ridgeline_agents.jobs import Job
from ridgeline_agents.protocol import Bundle, Fill, Input, Settings
from ridgeline_agents.store import Store, describe_file, read_chunks

FOLDER = tempfile.TemporaryDirectory()
PYTHONS = dict(pair.split("=") for pair in os.environ.get("CONTRACT_PYTHONS", "").split())
PYTHONS |= {"system": "/usr/bin/python3"} if Path("/usr/lib/python3/dist-packages/pyarmnn").exists() else {}
AGENT = Agent(AgentConfig("contract", FOLDER.name, f"{FOLDER.name}/models", pythons=PYTHONS))
ROUTES = [
    pytest.param(device, route, id=f"{route.runtime}-{route.provider or route.target}-{device.kind}")
    for device in AGENT.describe().devices
    for route in device.routes
    if route.formats
]
SIDE, CHANNELS = 32, 32


@functools.cache
def convolutions(depth, file_format):
    path = Path(FOLDER.name) / f"{depth}.{file_format}"
    weights = [noise(CHANNELS, CHANNELS, 3, 3, seed=index) * 0.4 for index in range(depth)]
    if file_format == "tflite":
        tflites.convolutions(path, SIDE, weights)
    else:
        nodes = [
            node("Conv", [f"t{i}", f"w{i}"], [f"t{i + 1}"], f"conv{i}", kernel_shape=[3, 3], pads=[1] * 4)
            for i in range(depth)
        ]
        ends = [[port(name, ["batch", CHANNELS, SIDE, SIDE])] for name in ("t0", f"t{depth}")]
        graphs.save(path, nodes, *ends, {f"w{index}": array for index, array in enumerate(weights)})
    bundle = Bundle((describe_file(path, f"_main.{file_format}"),))
    Store(Path(FOLDER.name) / "models").put(bundle, bundle.files[0], read_chunks(path))
    return bundle


def run(device, route, depth=2, batch=1, examine=True, **settings):
    shape = (batch, CHANNELS, SIDE, SIDE) if route.formats[0] == "onnx" else (batch, SIDE, SIDE, CHANNELS)
    asked = Settings(
        route.runtime, batch=batch, threads=settings.get("streams", 1) if route.on_cpu else None, **settings
    )
    inputs = (Input("t0", "float32", shape, 0, Fill("normal")),)
    job = Job(device.key, asked, convolutions(depth, route.formats[0]), inputs, 120, tolerance=0.25, examine=examine)
    return AGENT.run(job, route)


@pytest.mark.parametrize(("device", "route"), ROUTES)
class TestEveryRoute:
    def test_outputs_are_right_and_it_says_what_executed(self, device, route):
        outcome = run(device, route)
        assert outcome.status == "ok", outcome.reason
        check, layers = outcome.examination.check, outcome.examination.layers
        assert check.verdict == "right" and check.error < 1e-4, "fp32 must mean fp32"
        convolving = [layer for layer in layers if "conv" in layer.op.lower() and "convert" not in layer.op.lower()]
        assert len(convolving) == 2, outcome.examination
        assert {(layer.precision, layer.on_host) for layer in convolving} == {("fp32", False)}
        assert outcome.executed.runtime_version == route.version and outcome.executed.timer
        assert outcome.executed.threads == (1 if device.kind == "cpu" else None)

    def test_other_precisions_are_what_they_say(self, device, route):
        for precision in route.recipes if route.formats[0] == "onnx" else ():
            outcome = run(device, route, precision=precision)
            assert outcome.status == "ok", outcome.reason
            assert outcome.examination.check.verdict == "right", outcome.examination.check
            assert outcome.examination.layers

    def test_batches_streams_and_device_io_are_right_or_refused(self, device, route):
        for settings in ({"batch": 3, "io": "device"}, {"batch": 3, "streams": 2}):
            outcome = run(device, route, **settings)
            assert outcome.status == "unsupported" or outcome.examination.check.verdict == "right", outcome.reason

    def test_a_call_runs_to_completion(self, device, route):
        """A call that only queued its work would do more of it than any such device can."""
        big = device.kind == "dgpu"
        depth, batch = (16, 1024) if big else (8, 1)
        outcome = run(device, route, depth, batch, False, io="device")
        outcome = outcome if outcome.status == "ok" else run(device, route, depth, batch, False)
        flops = 2 * depth * batch * SIDE**2 * CHANNELS**2 * 9
        impossible_gflops = {"cpu": 2000, "software": 100, "dgpu": 300_000}.get(device.kind, 30_000)
        assert flops / statistics.median(outcome.timing.times_ms) / 1e6 < impossible_gflops

    def test_a_device_that_it_lacks_is_refused(self, device, route):
        assert run(device, replace(route, target="Absent")).status == "unsupported"
