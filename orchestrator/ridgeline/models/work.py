"""Counts the work of one call, node by node, without loading the weights."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir

from ridgeline.analysis.work import NodeWork, Work
from ridgeline.models.graph import Graph
from ridgeline.models.macs import Unknown, macs
from ridgeline_agents.prepare.flow import downstream, infer_shapes, name_nodes, sizes
from ridgeline_agents.protocol.settings import Input

# They only relabel their input, or read its shape.
FREE = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape", "Size", "Constant", "Dropout"}
# They read only as much of their first input as they write.
PICKS = {"Gather", "GatherElements", "GatherND", "Slice"}
# The operators after which a runtime may name a fused layer, and how many in a row.
FUSED = {"Add", "Sum", "Mul", "Div", "Relu", "Clip", "LeakyRelu", "Sigmoid", "BatchNormalization", "Cast", "Reshape"}
FUSED |= {"QuantizeLinear", "DequantizeLinear", "HardSwish", "Tanh", "PRelu"}
MAX_FUSED = 5
# Conditions and trip counts come from short chains of small values.
MAX_FOLD_DEPTH = 12
# How many results these give, and so how long they take, depends on the values that they are fed.
DATA_DEPENDENT = {"NonMaxSuppression", "NonZero", "Unique", "Compress", "Loop", "If"}


def _load(graph: Graph) -> ir.Model:
    proto = onnx.inliner.inline_local_functions(graph.proto) if graph.proto.functions else graph.proto
    model = ir.from_proto(proto)
    name_nodes(model)
    for inner in model.graphs():
        for value in inner.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = None  # or shape inference would open a file that the model names
    return model


def _bytes(value: ir.Value | None) -> float:
    shape = sizes(value)
    return math.prod(shape) * value.dtype.itemsize if value and value.dtype and shape is not None else 0


def _aliases(node: ir.Node) -> tuple[str, ...]:
    """Its own names, then those of what may be fused behind it, the nearest first."""
    names = [node.name, node.outputs[0].name]
    for _ in range(MAX_FUSED):
        users = node.outputs[0].consumers()
        if len(users) != 1 or users[0].op_type not in FUSED:
            break
        node = users[0]
        names += [node.name, node.outputs[0].name]
    return tuple(name or "" for name in names)


class _Counter:
    def __init__(self, model: ir.Model, inputs: Sequence[Input]) -> None:
        self._opsets = dict(model.opset_imports)
        self._fed = {spec.name: spec for spec in inputs if spec.fill.rule == "constant" and not spec.samples}
        self._varying = downstream(value for value in model.graph.inputs if not value.is_initializer())
        self._values: dict[ir.Value, Any] = {}
        self.uncounted: dict[str, None] = {}

    def _fold(self, value: ir.Value, depth: int) -> Any:
        from onnx.reference import ReferenceEvaluator

        if (tensor := ir.convenience.get_const_tensor(value)) is not None:
            return tensor.numpy()
        if (node := value.producer()) is None:
            spec = self._fed[value.name or ""]
            return np.full(spec.shape, spec.fill.low, spec.dtype)
        if node.op_type == "Shape" and (shape := sizes(node.inputs[0])) is not None:
            return np.array(shape[node.attributes.get_int("start") : node.attributes.get_int("end")], np.int64)
        if node.op_type in DATA_DEPENDENT or math.prod(sizes(value) or ()) > 64:
            raise Unknown
        operands = {str(item.name): self.value(item, depth + 1) for item in node.inputs if item}
        outputs: Any = ReferenceEvaluator(ir.to_proto(node), opsets=self._opsets).run(None, operands)
        return outputs[value.index() or 0]

    def value(self, value: ir.Value | None, depth: int = 0) -> Any:
        """What it holds, if that follows from constants, shapes and inputs with one fixed value."""
        if value is not None and value not in self._values and depth <= MAX_FOLD_DEPTH:
            self._values[value] = None
            with contextlib.suppress(Exception):  # whatever the evaluator cannot do is simply not known
                self._values[value] = self._fold(value, depth)
        if value is None or self._values.get(value) is None:
            raise Unknown
        return self._values[value]

    def _branch(self, node: ir.Node) -> list[NodeWork]:
        then, otherwise = (node.attributes[name].as_graph() for name in ("then_branch", "else_branch"))
        with contextlib.suppress(Unknown):
            return list(self.count(then if self.value(node.inputs[0]).all() else otherwise))
        both = sorted((list(self.count(body)) for body in (then, otherwise)), key=lambda ns: sum(n.macs for n in ns))
        if len({sum(found.macs for found in nodes) for nodes in both}) > 1:
            self.uncounted["If"] = None
        return both[0]

    def _trips(self, node: ir.Node, body: ir.Graph) -> int:
        if node.op_type == "Scan":
            scanned = sizes(node.inputs[-1])
            if scanned is None:
                raise Unknown
            return scanned[(node.attributes.get_ints("scan_input_axes") or [0])[-1]]
        if node.inputs[1] is not None:
            self._values[body.inputs[1]] = going = self.value(node.inputs[1])
            if not going.all():
                return 0
            if not self.value(body.outputs[0]).all():
                return 1
        return max(0, int(self.value(node.inputs[0]).item()))

    def _repeated(self, node: ir.Node) -> list[NodeWork]:
        body = node.attributes["body"].as_graph()
        self._varying |= downstream(body.inputs)
        once = list(self.count(body))
        try:
            trips = self._trips(node, body)
        except Unknown:
            self.uncounted[node.op_type] = None
            return []
        return [replace(found, macs=found.macs * trips, data_bytes=found.data_bytes * trips) for found in once]

    def _plain(self, node: ir.Node) -> NodeWork:
        try:
            count = macs(node)
        except Unknown:
            count = 0
            self.uncounted[node.op_type] = None
        written, weights, data = sum(map(_bytes, node.outputs)), 0.0, 0.0
        varies = any(value in self._varying for value in node.inputs)
        if varies and node.op_type not in FREE:  # the rest is folded away when the model loads
            for index, value in enumerate(node.inputs):
                read = min(written, _bytes(value)) if node.op_type in PICKS and index == 0 else _bytes(value)
                weights, data = (weights, data + read) if value in self._varying else (weights + read, data)
            data += written
        return NodeWork(node.name or "", node.op_type, count, int(weights), int(data), varies, _aliases(node))

    def count(self, graph: ir.Graph) -> Iterator[NodeWork]:
        for node in graph:
            if node.op_type == "If":
                yield from self._branch(node)
            elif node.op_type in ("Loop", "Scan"):
                yield from self._repeated(node)
            else:
                yield self._plain(node)


def count_work(graph: Graph, inputs: Sequence[Input], rebatch: bool) -> Work:
    """With `rebatch` the file only takes batch 1, so that is counted and scaled."""
    batch = max((spec.shape[spec.batch_axis] for spec in inputs if spec.batch_axis is not None), default=1)
    scale, counted = (batch, [spec.single for spec in inputs]) if rebatch else (1, inputs)
    model = _load(graph)
    infer_shapes(model, {spec.name: spec.shape for spec in counted})
    counter = _Counter(model, counted)
    nodes = [
        replace(node, macs=node.macs * scale, data_bytes=node.data_bytes * scale) if node.varies else node
        for node in counter.count(model.graph)
    ]
    input_bytes = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in inputs)
    return Work(nodes, list(counter.uncounted), input_bytes, int(sum(map(_bytes, model.graph.outputs))) * scale)


def habits(graph: Graph, varying: Sequence[str]) -> tuple[str | None, bool]:
    """An operator whose work depends on the values of the `varying` inputs, if there is one; and whether a Reshape
    of them spells out its whole shape, which fixes the batch whatever the inputs declare."""
    if not any(node.op_type in (*DATA_DEPENDENT, "Reshape") for node in graph.nodes):
        return None, False
    model = _load(graph)
    reached = downstream(value for value in model.graph.inputs if value.name in varying)
    erratic, fixed = None, False
    for node in model.graph.all_nodes():
        deciding = node.inputs[:2] if node.op_type in ("Loop", "If") else node.inputs
        if node.op_type in DATA_DEPENDENT and any(value in reached for value in deciding):
            erratic = node.op_type
        if node.op_type == "Reshape" and node.inputs[0] in reached and node.inputs[1:] and node.inputs[1]:
            with contextlib.suppress(ValueError):  # a constant too large to be a shape has no values here
                target = ir.convenience.get_const_tensor(node.inputs[1])
                fixed |= target is not None and target.size > 0 and bool((target.numpy() > 0).all())
    return erratic, fixed
