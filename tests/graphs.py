"""Small ONNX files for tests."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import Fill, Input, Samples
from ridgeline_agents.trial.tensors import LocalInputs

node = helper.make_node
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def port(name, shape, kind=FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(0, 0.2, shape).astype(np.float32)


def body(nodes, inputs, outputs):
    return helper.make_graph(nodes, "body", inputs, outputs)


def save(path, nodes, inputs, outputs=None, stored=None, opset=17, functions=(), external=None):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (stored or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs or [port("y", None)], tensors)
    domains = {n.domain for n in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=functions)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(external), location=external, size_threshold=256)
    return str(path)


def dense(path="dense.onnx", rows="batch", inner=32, columns=8, seed=1, **options):
    nodes, stored = [node("MatMul", ["x", "w"], ["y"])], {"w": noise(inner, columns, seed=seed)}
    return save(path, nodes, [port("x", [rows, inner])], [port("y", [rows, columns])], stored, **options)


def endless(path="endless.onnx"):
    step = body(
        [node("Sin", ["v"], ["next"]), node("Identity", ["go"], ["on"])],
        [port("i", [], INT64), port("go", [], BOOL), port("v", [1, 4])],
        [port("on", [], BOOL), port("next", [1, 4])],
    )
    loop = node("Loop", ["trips", "yes", "x"], ["y"], body=step)
    return save(path, [loop], [port("x", [1, 4])], stored={"trips": 2**60, "yes": True})


def sampled(path, shape, count):
    """The input `x`, fed from the `count` samples of a .npy file."""
    spec = Input("x", "float32", shape, 0, Fill("normal"), Samples(ModelFiles(()), None, 0, count))
    return LocalInputs((spec,), {"x": path})


def convolutions(path, count):
    """A chain of equal layers, each of about 0.1 ms on one core."""
    nodes = [node("Conv", [f"t{index}", "w"], [f"t{index + 1}"], pads=[1] * 4) for index in range(count)]
    return save(path, nodes, [port("t0", ["N", 32, 24, 24])], [port(f"t{count}", None)], {"w": noise(32, 32, 3, 3)})
