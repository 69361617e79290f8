"""OpenVINO's NPU, which no emulator offers: its CPU plugin answers under that name."""

from types import SimpleNamespace

import numpy as np
import pytest

import graphs
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import Load

ov = pytest.importorskip("openvino")

from ridgeline_agents.runtimes import openvino  # noqa: E402

FEED = {"x": graphs.noise(2, 32, seed=3)}


@pytest.fixture
def configs(monkeypatch):
    real, given = ov.Core(), []

    def compile_model(model, target, config):
        given.append(config)
        return real.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    core = SimpleNamespace(
        available_devices=["CPU", "NPU"],
        read_model=real.read_model,
        compile_model=compile_model,
        get_default_context=lambda target: SimpleNamespace(create_host_tensor=ov.Tensor),
    )
    monkeypatch.setattr(ov, "Core", lambda: core)
    return given


def session(**settings):
    return openvino.load(Load(graphs.dense(), "NPU", Settings("openvino", **settings), {"x": (2, 32)}))


def test_fp32_is_refused(configs):
    with pytest.raises(Unsupported, match="no fp32"):
        session()


def test_device_io_uses_the_drivers_host_memory(configs):
    outputs = session(precision="fp16", io="device").outputs(FEED)
    np.testing.assert_allclose(outputs["y"], FEED["x"] @ graphs.noise(32, 8), atol=1e-5)


def test_calls_are_never_gathered_into_batches(configs):
    session(precision="fp16", options={"hint": "throughput"})
    assert configs == [{"PERF_COUNT": False, "ALLOW_AUTO_BATCHING": False, "PERFORMANCE_HINT": "THROUGHPUT"}]
