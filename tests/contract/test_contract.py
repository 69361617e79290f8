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
LONGER_THAN_QUEUEING_MS = 10
FLOATS = {"fp32", "bf16", "fp16"}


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


def convolving(outcome):
    return [layer for layer in outcome.examination.layers if layer.is_matrix]


def may_widen(device, route, precision):
    """Where a runtime is known to take a file, and run it in a wider precision. A result then says so."""
    if precision == "fp16":
        return device.kind == "cpu"
    has_integer_kernels = device.kind == "cpu" or route.runtime == "tensorrt" or "matrix engines" in device.capabilities
    return precision == "int8" and (route.provider == "cuda" or not has_integer_kernels)


def assert_right_or_refused(outcome, may_refuse):
    """`may_refuse` is for the limits that docs/runtimes.md gives a runtime."""
    assert outcome.status == ("unsupported" if may_refuse else "ok"), outcome.reason
    assert may_refuse or outcome.examination.check.verdict == "right"


@pytest.mark.parametrize(("device", "route"), ROUTES)
class TestEveryRoute:
    def test_outputs_are_right_and_it_says_what_executed(self, device, route):
        outcome = run(device, route)
        assert outcome.status == "ok", outcome.reason
        check = outcome.examination.check
        assert check.verdict == "right" and check.error < 1e-4, "fp32 must mean fp32"
        assert [(layer.precision, layer.on_host) for layer in convolving(outcome)] == [("fp32", False)] * 2
        assert outcome.executed.runtime_version == route.version and outcome.executed.timer
        assert outcome.executed.threads == (1 if device.kind == "cpu" else None)

    def test_other_precisions_are_right_and_are_what_ran(self, device, route):
        for precision in route.recipes if route.formats[0] == "onnx" else ():
            outcome = run(device, route, precision=precision)
            assert outcome.status == "ok", outcome.reason
            assert outcome.examination.check.verdict == "right", outcome.examination.check
            ran = {layer.precision for layer in convolving(outcome)}
            assert ran == {precision} or (may_widen(device, route, precision) and ran <= FLOATS), (precision, ran)

    def test_a_batch_is_right(self, device, route):
        assert_right_or_refused(run(device, route, batch=3), may_refuse=route.runtime == "armnn")

    def test_device_io_is_right(self, device, route):
        assert_right_or_refused(run(device, route, io="device"), may_refuse=route.runtime in ("armnn", "mnn"))

    def test_two_streams_are_right(self, device, route):
        one_at_a_time = route.runtime in ("armnn", "mnn") or route.provider == "webgpu"
        assert_right_or_refused(run(device, route, streams=2), may_refuse=one_at_a_time)

    def test_calls_after_idle_gaps_run(self, device, route):
        outcome = run(device, route, examine=False, idle_ms=20)
        assert outcome.status == "ok", outcome.reason

    def test_a_call_runs_to_completion(self, device, route):
        """A call that only queued its work would do more of it than any such device can."""
        depth, io = 8, "host" if route.runtime in ("armnn", "mnn") else "device"
        for batch in (1, 32, 2048) if device.kind == "dgpu" else (1,):
            call_ms = statistics.median(run(device, route, depth, batch, False, io=io).timing.times_ms)
            if call_ms > LONGER_THAN_QUEUEING_MS:
                break
        flops = 2 * depth * batch * SIDE**2 * CHANNELS**2 * 9
        impossible_gflops = {"cpu": 2000, "software": 100, "dgpu": 300_000}.get(device.kind, 30_000)
        assert flops / call_ms / 1e6 < impossible_gflops

    def test_a_device_that_it_lacks_is_refused(self, device, route):
        assert run(device, replace(route, target="Absent")).status == "unsupported"
