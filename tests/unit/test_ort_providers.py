"""ONNX Runtime's other providers, from invented replies in the form that its OpenVINO provider gives."""

from collections import namedtuple
from types import SimpleNamespace

import pytest

from ridgeline.measure.examining import examine
from ridgeline.stats.work import NodeWork, Work
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol.measurements import Check, Examination, Timing
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import Job, Outcome
from ridgeline_agents.runtimes import Load
from ridgeline_agents.runtimes.onnxruntime import load, read_layers
from ridgeline_agents.runtimes.ort_options import CPU, CUDA
from ridgeline_agents.runtimes.ort_session import Target, choose_device

QNN = "QNNExecutionProvider"

# As ONNX Runtime describes a node that it assigned.
Node = namedtuple("Node", ["name", "op_type"])


def offered(device_type, **metadata):
    hardware = SimpleNamespace(type=SimpleNamespace(name=device_type), metadata=metadata)
    return SimpleNamespace(device=hardware, ep_metadata={})


NPU, CPU_DEVICE = offered("NPU"), offered("CPU")
IRIS, ARC = offered("GPU", Discrete="0", Description="Iris Xe"), offered("GPU", Discrete="1", Description="Arc A380")
UNTOLD = [offered("GPU", pci_bus_id=address) for address in ("0000:00:02.0", "0000:03:00.0")]


@pytest.mark.parametrize(("kind", "expected"), [("npu", NPU), ("cpu", CPU_DEVICE), ("igpu", IRIS), ("dgpu", ARC)])
def test_a_plugin_gets_the_device_of_the_kind_asked_for(kind, expected):
    assert choose_device([NPU, IRIS, ARC, CPU_DEVICE], Target("P", kind=kind)) is expected


def test_a_plugin_without_that_kind_is_refused():
    with pytest.raises(Unsupported, match=r"P has no igpu\. It offers: NPU; GPU Arc A380\."):
        choose_device([NPU, ARC], Target("P", kind="igpu"))


def test_gpus_that_cannot_be_told_apart_must_be_named():
    with pytest.raises(Unsupported, match=r"a part of one of: GPU 0000:00:02\.0; GPU 0000:03:00\.0"):
        choose_device(UNTOLD, Target("P", kind="dgpu"))
    assert choose_device(UNTOLD, Target("P", kind="dgpu", device="03:00.0")) is UNTOLD[1]


def event(name, op, provider):
    described = {"op_name": op, "provider": provider, "input_type_shape": [{"float": [1, 4]}]}
    return {"cat": "Node", "name": f"{name}_kernel_time", "ts": 1, "dur": 100, "args": described}


def examined(subgraphs, macs):
    """One compiled part, and the MatMul `head` on the CPU. `macs` has each node's."""
    events = [
        {"cat": "Session", "name": "model_run", "ts": 0, "dur": 1000},
        event(f"{QNN}_QNN_8421_1_0", "QNN_8421_1", QNN),
        event("head", "MatMul", CPU),
    ]
    layers = read_layers(events, 1, CPU, subgraphs)
    work = Work([NodeWork(name, "", count, 0, 0, True, (name,)) for name, count in macs.items()], [], 1, 1)
    timing = Timing(1, 1, [], True, [1.0], 1000, "window")
    outcome = Outcome("ok", timing=timing, examination=Examination(Check("right"), layers, []))
    return examine(Job("npu", Settings(), None, (), 1), outcome, work)


@pytest.mark.parametrize("subgraphs", [[[Node("conv", "Conv"), Node("relu", "Relu")]], []], ids=["told", "untold"])
def test_one_matmul_on_the_cpu_does_not_make_a_compiled_model_unsupported(subgraphs):
    summary = examined(subgraphs, {"conv": 9000, "relu": 0, "head": 1000}).summary
    assert summary.status == "ok"
    assert "1 node fell back to the CPU, for 10% of the time: MatMul." in summary.warnings


@pytest.mark.parametrize("subgraphs", [[[Node("conv", "Conv")]], []], ids=["told", "untold"])
def test_a_compiled_parts_precision_is_unknown(subgraphs):
    summary = examined(subgraphs, {"conv": 9000, "head": 1000}).summary
    assert (summary.executed_precision, summary.precision_share) == (None, None)
    assert "fp32 was asked for, but the runtime does not say in what precision it ran." in summary.warnings


def test_a_compiled_part_is_given_the_work_of_its_nodes():
    layers = examined([[Node("a", "Conv"), Node("b", "Conv")]], {"a": 5, "b": 4, "head": 1}).layers
    assert [(layer.op, layer.macs, layer.on_host) for layer in layers] == [
        ("Subgraph", 9, False),
        ("MatMul", 1, True),
    ]


def test_a_compiled_part_with_no_matrix_work_does_not_excuse_a_fallback():
    assert examined([[Node("relu", "Relu")]], {"relu": 0, "head": 1000}).summary.status == "unsupported"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (Settings(options={"cuda_graph": "1"}), "add --io device"),
        (Settings(io="device", streams=2, options={"cuda_graph": "1"}), "one thread only"),
        (Settings(io="device", options={"cuda_graph": "yes"}), "0 or 1"),
    ],
)
def test_a_cuda_graph_is_refused_where_it_cannot_be_replayed(settings, reason):
    with pytest.raises(Unsupported, match=reason):
        load(Load("model.onnx", CUDA, settings, {}))


@pytest.mark.parametrize("switch", ["fixed_shapes", "spinning"])
def test_a_switch_takes_only_0_or_1(switch):
    with pytest.raises(Unsupported, match=f"{switch} is 0 or 1"):
        load(Load("model.onnx", CPU, Settings(options={switch: "banana"}), {}))
