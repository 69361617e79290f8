"""Counts the work of one call, node by node, without loading the weights."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ridgeline.formats.onnx.graph import ANGLE_OPERANDS, Graph
from ridgeline.formats.onnx.inference import ConstantValues, Unknown, load_call
from ridgeline.formats.onnx.macs import count_macs
from ridgeline.stats.work import NodeWork, Work
from ridgeline_agents.prepare.graphs import downstream, sizes
from ridgeline_agents.protocol.network import Arithmetic, Node, Tensor
from ridgeline_agents.protocol.settings import Input

# They only relabel their input, or read its shape.
MOVE_NO_DATA = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Shape", "Size", "Constant", "Dropout"}
# They read only as much of their first input as they write.
READ_A_PART = {"Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice"}
# The operators after which a runtime may name a fused layer, and how many in a row.
FUSABLE = {
    *("Add", "Sum", "Mul", "Div", "BatchNormalization"),
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Sigmoid", "HardSwish", "Tanh"),
    *("Cast", "Reshape", "QuantizeLinear", "DequantizeLinear"),
}
MAX_FUSED = 5
# Prediction reads a node in a plain form, in which an operator has one name, however it is fused or quantized.
PLAIN_NAMES = {
    **dict.fromkeys(("FusedConv", "QLinearConv"), "Conv"),
    **dict.fromkeys(("Gemm", "FusedGemm", "QGemm", "FusedMatMul", "QLinearMatMul", "MatMulNBits"), "MatMul"),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), "MatMul"),
    **{f"QLinear{op}": op for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")},
}
# A step and a zero point come between their two operands.
SPACED_OPERANDS = {"QLinearConv", "QLinearMatMul", "QGemm", "QLinearAdd", "QLinearMul"}
PLAIN_ATTRIBUTES = (ir.AttributeType.INT, ir.AttributeType.INTS, ir.AttributeType.STRING)


def _plain_node(node: ir.Node, varying: Collection[ir.Value], macs: int | None) -> Node:
    """`macs` is None if its work could not be counted. Such a node gets a name that prediction has no rule for."""
    operands = node.inputs[0:4:3] if node.op_type in SPACED_OPERANDS else node.inputs
    op = PLAIN_NAMES.get(node.op_type, node.op_type)
    if macs is None or sizes(node.outputs[0]) is None:
        op = f"{node.op_type} of unknown size"
    attributes = {name: given.value for name, given in node.attributes.items() if given.type in PLAIN_ATTRIBUTES}
    attributes = {name: list(value) if isinstance(value, tuple) else value for name, value in attributes.items()}

    def tensor(value: ir.Value) -> Tensor:
        return Tensor(value.name or "", sizes(value) or (), stored=value not in varying)

    plain = Node(
        name=node.name or "",
        op=op,
        inputs=tuple(tensor(value) for value in operands if value is not None),
        outputs=tuple(map(tensor, node.outputs)),
        attributes=attributes,
        macs=macs or 0,
    )
    if node.op_type != "MatMulNBits":
        return plain
    unpacked = replace(plain.inputs[1], shape=(plain.number("K", 1), plain.number("N", 1)))
    arithmetic = Arithmetic.PACKED_8 if plain.number("bits", 4) == 8 else Arithmetic.PACKED_4
    return replace(plain, inputs=(plain.inputs[0], unpacked), arithmetic=arithmetic)


def _bytes(value: ir.Value | None) -> float:
    """0 if its type or shape is not known."""
    shape = sizes(value)
    if value is None or not value.dtype or shape is None:
        return 0
    return math.prod(shape) * value.dtype.itemsize


def _stored_bytes(value: ir.Value | None) -> float:
    """A quantized weight counts as it is stored, with its scales, and not as the floats that it stands for."""
    producer = value.producer() if value else None
    if producer and producer.op_type == "DequantizeLinear":
        return sum(map(_bytes, producer.inputs))
    if producer and producer.op_type in ("Transpose", "Reshape"):
        return _stored_bytes(producer.inputs[0])
    return _bytes(value)


def _aliases(node: ir.Node) -> tuple[str, ...]:
    """Its own names, then those of what may be fused behind it, the nearest first."""
    names = [node.name, node.outputs[0].name]
    for _ in range(MAX_FUSED):
        consumers = node.outputs[0].consumers()
        if len(consumers) != 1 or consumers[0].op_type not in FUSABLE:
            break
        node = consumers[0]
        names += [node.name, node.outputs[0].name]
    return tuple(name or "" for name in names)


def _looped(work: NodeWork, trips: int) -> NodeWork:
    """The weights are counted once, however often they are used."""
    plain = replace(work.plain, times=work.plain.times * trips) if work.plain else None
    return replace(
        work, macs=work.macs * trips, data_bytes=work.data_bytes * trips, plain=plain, runs=work.runs * trips
    )


def _batched(work: NodeWork, batch: int) -> NodeWork:
    """A node of a file that is fixed at batch 1, once the file is rewritten for more."""

    def grown(tensor: Tensor) -> Tensor:
        if tensor.stored or not tensor.shape:
            return tensor
        return replace(tensor, shape=(tensor.shape[0] * batch, *tensor.shape[1:]))

    plain = work.plain
    if plain:
        inputs, outputs = tuple(map(grown, plain.inputs)), tuple(map(grown, plain.outputs))
        plain = replace(plain, inputs=inputs, outputs=outputs, macs=plain.macs * batch)
    return replace(work, macs=work.macs * batch, data_bytes=work.data_bytes * batch, plain=plain)


def _total_macs(nodes: Sequence[NodeWork]) -> int:
    return sum(node.macs for node in nodes)


def _scan_trips(node: ir.Node) -> int:
    scanned_shape = sizes(node.inputs[-1])
    if scanned_shape is None:
        raise Unknown
    scan_axes = node.attributes.get_ints("scan_input_axes") or [0]
    return scanned_shape[scan_axes[-1]]


class _Counter:
    """Walks a model whose shapes are inferred. `uncounted` collects the operators whose work it could not tell."""

    def __init__(self, model: ir.Model, inputs: Sequence[Input]) -> None:
        self._constants = ConstantValues(model, inputs)
        self._varying = downstream(value for value in model.graph.inputs if not value.is_initializer())
        self.uncounted: list[str] = []
        self.trips: Counter[str] = Counter()

    def count(self, graph: ir.Graph) -> list[NodeWork]:
        nodes = []
        for node in graph:
            if node.op_type == "If":
                nodes += self._count_branch(node)
            elif node.op_type in ("Loop", "Scan"):
                nodes += self._count_loop(node)
            else:
                nodes.append(self._count_node(node))
        return nodes

    def _count_branch(self, node: ir.Node) -> list[NodeWork]:
        """The branch that is taken. If that is not known, the lighter one, which makes the total a lower bound."""
        then_branch = node.attributes["then_branch"].as_graph()
        else_branch = node.attributes["else_branch"].as_graph()
        try:
            condition = self._constants.of(node.inputs[0]).all()
        except Unknown:
            lighter, heavier = sorted([self.count(then_branch), self.count(else_branch)], key=_total_macs)
            if _total_macs(lighter) != _total_macs(heavier):
                self.uncounted.append(node.op_type)
            return lighter
        return self.count(then_branch if condition else else_branch)

    def _loop_trips(self, node: ir.Node, body: ir.Graph) -> int:
        """A Loop takes a most number of trips, and perhaps a condition, which its body then computes anew."""
        most_trips, condition = node.inputs[:2]
        if condition is not None:
            starts = self._constants.of(condition)
            self._constants.assume(body.inputs[1], starts)
            if not starts.all():
                return 0
            goes_on = self._constants.of(body.outputs[0])
            if not goes_on.all():
                return 1
        return max(0, int(self._constants.of(most_trips).item()))

    def _count_loop(self, node: ir.Node) -> list[NodeWork]:
        body = node.attributes["body"].as_graph()
        self._varying |= downstream(body.inputs)
        outside, self.trips = self.trips, Counter([node.op_type])
        one_trip = self.count(body)
        in_a_trip, self.trips = self.trips, outside
        try:
            trips = _scan_trips(node) if node.op_type == "Scan" else self._loop_trips(node, body)
        except Unknown:
            self.uncounted.append(node.op_type)
            return []
        self.trips.update({operator: count * trips for operator, count in in_a_trip.items()})
        return [_looped(work, trips) for work in one_trip]

    def _traffic(self, node: ir.Node) -> tuple[int, int]:
        """The bytes that it moves: stored weights that it reads, and data that it reads or writes."""
        written = sum(map(_bytes, node.outputs))
        weight_bytes = 0.0
        data_bytes = written
        for index, value in enumerate(node.inputs):
            read = _bytes(value) if value in self._varying else _stored_bytes(value)
            is_table = index == 0 or (node.op_type == "GatherBlockQuantized" and index > 1)
            if node.op_type in READ_A_PART and is_table:
                read = min(read, written)
            if index in ANGLE_OPERANDS.get(node.op_type, ()):
                read = min(read, _bytes(node.outputs[0]))
            if value in self._varying:
                data_bytes += read
            else:
                weight_bytes += read
        return int(weight_bytes), int(data_bytes)

    def _count_node(self, node: ir.Node) -> NodeWork:
        try:
            macs = count_macs(node)
        except Unknown:
            macs = None
            self.uncounted.append(node.op_type)
        # A node that does not depend on the inputs is folded away when the model loads.
        varies = any(value in self._varying for value in node.inputs)
        moves_data = varies and node.op_type not in MOVE_NO_DATA
        weight_bytes, data_bytes = self._traffic(node) if moves_data else (0, 0)
        return NodeWork(
            name=node.name or "",
            op=node.op_type,
            macs=macs or 0,
            weight_bytes=weight_bytes,
            data_bytes=data_bytes,
            varies=varies,
            aliases=_aliases(node),
            plain=_plain_node(node, self._varying, macs) if node.outputs[0] in self._varying else None,
        )


def count_work(graph: Graph, inputs: Sequence[Input], rebatch: bool = False) -> Work:
    """The work of one call on these inputs. With `rebatch` the file takes only batch 1, which is counted and scaled."""
    counted = [item.single for item in inputs] if rebatch else inputs
    model = load_call(graph, counted, {item.name: item.shape for item in counted})
    counter = _Counter(model, counted)
    nodes = counter.count(model.graph)
    output_bytes = int(sum(map(_bytes, model.graph.outputs)))
    if rebatch:
        batch = max((item.shape[item.batch_axis] for item in inputs if item.batch_axis is not None), default=1)
        nodes = [_batched(node, batch) if node.varies else node for node in nodes]
        output_bytes *= batch
    return Work(
        nodes=nodes,
        uncounted=list(dict.fromkeys(counter.uncounted)),
        input_bytes=sum(math.prod(item.shape) * np.dtype(item.dtype).itemsize for item in inputs),
        output_bytes=output_bytes,
        trips=counter.trips,
        listed_weight_share=graph.listed_weight_share,
    )
