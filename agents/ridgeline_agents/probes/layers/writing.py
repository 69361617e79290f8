"""Writes a case as an ONNX model with random weights, in the form that Ridgeline's own quantizers would give it."""

import math
from collections import defaultdict

import numpy as np

from ridgeline_agents.onnx_writer import ELEMENT_TYPES, GraphWriter
from ridgeline_agents.probes.cases import PERIOD, UNSIGNED_ZERO, random_values
from ridgeline_agents.probes.layers.blocks import Stack
from ridgeline_agents.protocol.decoders import BLOCK_SIZE, INT8_LEVEL
from ridgeline_agents.protocol.enums import Recipe
from ridgeline_agents.protocol.network import PRODUCTS, Arithmetic, Node, Tensor
from ridgeline_agents.trial.tensors import Array

STEP = np.float32(1 / 32)
# The quantizer gives their outputs the step of their inputs.
KEEP_STEP = {"MaxPool", "Reshape", "Transpose", "Resize", "Slice"}
# It puts integers on both sides of these, and leaves other operators in floats.
QUANTIZED = {
    *(*PRODUCTS, *KEEP_STEP, "Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Concat"),
    *("AveragePool", "GlobalAveragePool", "BatchNormalization", "LayerNormalization"),
}
# With unsigned integers these cost nothing: the range of the integers does their work.
CLAMPS = {"Relu", "Clip"}
PACKED_BITS = {Arithmetic.PACKED_8: 8, Arithmetic.PACKED_4: 4}


class _Writer:
    def __init__(self, net: Stack, recipe: str) -> None:
        self._net = net
        self._graph = GraphWriter()
        self._symmetric = recipe == Recipe.INT8_SYMMETRIC
        self._dynamic = recipe == Recipe.INT8
        self._float = np.float16 if recipe == Recipe.FP16 else np.float32
        self._written: dict[str, str] = {"": ""}
        self._steps: dict[str, np.float32] = {}
        self._never_negative: set[str] = set()
        self._seed = 0
        self._consumers: dict[str, list[Node]] = defaultdict(list)
        for node in net.nodes:
            for tensor in node.inputs:
                self._consumers[tensor.name].append(node)

    def _random(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        """No two are alike, since a runtime would keep only one of them."""
        self._seed += 1
        return random_values(shape, self._seed, dtype)

    def _stored(self, tensor: Tensor, node: Node) -> str:
        if tensor.name in self._net.values:
            values = np.array(self._net.values[tensor.name])
            floats = np.float32 if node.op == "Resize" else self._float
            return self._graph.constant(values.astype(np.int64 if values.dtype.kind == "i" else floats))
        values = self._random((min(tensor.size, PERIOD),))  # repeated last, so that few are scaled and converted
        if tensor is node.weights:  # so that values neither grow nor fade from block to block
            values *= 2 / math.sqrt(node.macs / node.output.size)
        return self._graph.constant(np.resize(values.astype(self._float), tensor.shape))

    def _through_integers(self, name: str, step: np.float32, never_negative: bool = False) -> str:
        unsigned_zero = np.uint8(0 if never_negative else UNSIGNED_ZERO)
        scale, zero = self._graph.constant(step), self._graph.constant(np.int8(0) if self._symmetric else unsigned_zero)
        return self._graph.op("DequantizeLinear", self._graph.op("QuantizeLinear", name, scale, zero), scale, zero)

    def _weight_steps(self, node: Node, channels: int) -> Array:
        return np.full(channels, 1 / 32 / math.sqrt(node.macs / node.output.size), np.float32)

    def _integer_weights(self, node: Node) -> list[str]:
        """With a convolution's bias."""
        assert node.weights
        graph, axis = self._graph, 0 if node.op == "Conv" else 1
        channels = node.weights.shape[axis]
        steps = self._weight_steps(node, channels)
        stored = (self._random(node.weights.shape, "int8"), steps, np.zeros(channels, np.int8))
        operands = [graph.op("DequantizeLinear", *map(graph.constant, stored), axis=axis)]
        if node.op == "Conv" and self._symmetric:
            operands.append(self._stored(node.inputs[2], node))
        elif node.op == "Conv":
            bias_steps = steps * self._steps[node.inputs[0].name]
            stored = (self._random((channels,), "int8").astype(np.int32), bias_steps, np.zeros(channels, np.int32))
            operands.append(graph.op("DequantizeLinear", *map(graph.constant, stored), axis=0))
        return operands

    def _rounding_product(self, node: Node, x: str) -> str:
        assert node.weights
        graph, columns = self._graph, node.weights.shape[1]
        if not self._dynamic:
            return graph.op("MatMul", self._through_integers(x, STEP), *self._integer_weights(node))
        rounded = graph.op("DynamicQuantizeLinear", x)
        step, zero = f"{rounded}_1", f"{rounded}_2"
        graph.name_outputs(rounded, step, zero)
        weights, zeros = map(graph.constant, (self._random(node.weights.shape, "int8"), np.zeros(columns, np.int8)))
        steps = graph.op("Mul", step, graph.constant(self._weight_steps(node, columns)))
        sums = graph.op("Cast", graph.op("MatMulInteger", rounded, weights, zero, zeros), to=ELEMENT_TYPES["float32"])
        return graph.op("Mul", sums, steps)

    def _packed_product(self, node: Node, x: str) -> str:
        assert node.weights
        (inner, columns), bits = node.weights.shape, PACKED_BITS[node.arithmetic]
        blocks = inner // BLOCK_SIZE
        packed = self._random((columns, blocks, BLOCK_SIZE * bits // 8), "int8").view(np.uint8)
        steps = self._random((columns, blocks)) / np.float32(2**bits * math.sqrt(inner))
        operands = [x, self._graph.constant(packed), self._graph.constant(steps)]
        sizes = {"K": inner, "N": columns, "bits": bits, "block_size": BLOCK_SIZE, "accuracy_level": INT8_LEVEL}
        return self._graph.op("com.microsoft.MatMulNBits", *operands, **sizes)

    def _operand(self, tensor: Tensor, node: Node) -> str:
        if tensor.name in self._written:
            return self._written[tensor.name]
        if node.arithmetic == Arithmetic.INTEGER and node.op in ("Add", "Mul"):
            signed = self._random(tensor.shape, "int8")
            values = signed if self._symmetric else signed.view(np.uint8) ^ np.uint8(UNSIGNED_ZERO)
            zero = np.int8(0) if self._symmetric else np.uint8(UNSIGNED_ZERO)
            return self._graph.op("DequantizeLinear", *map(self._graph.constant, (values, STEP, zero)))
        return self._stored(tensor, node)

    def _is_absorbed(self, node: Node) -> bool:
        return node.arithmetic == Arithmetic.INTEGER and node.op in CLAMPS and not self._symmetric

    def _compute(self, node: Node) -> str:
        x = self._written[node.inputs[0].name]
        if node.arithmetic == Arithmetic.ROUNDING:
            return self._rounding_product(node, x)
        if node.arithmetic in PACKED_BITS:
            return self._packed_product(node, x)
        if self._is_absorbed(node):
            return x
        if node.arithmetic == Arithmetic.INTEGER and node.weights:
            return self._graph.op(node.op, x, *self._integer_weights(node), **node.attributes)
        return self._graph.op(node.op, *(self._operand(tensor, node) for tensor in node.inputs), **node.attributes)

    def _keep(self, tensor: Tensor, name: str, producer: Node | None) -> None:
        """Record what the tensor's consumers will read."""
        consumers = self._consumers[tensor.name]
        beside = [node for node in (producer, *consumers) if node and node.arithmetic == Arithmetic.INTEGER]
        is_clamped = producer is not None and self._is_absorbed(producer)
        will_be_clamped = len(consumers) == 1 and consumers[0].op in CLAMPS
        if not will_be_clamped and (is_clamped or any(node.op in QUANTIZED for node in beside)):
            step = STEP * np.float32(1 + len(self._steps) / 256)
            if producer and producer.op in KEEP_STEP:
                step = self._steps.get(producer.inputs[0].name, step)
                is_clamped = is_clamped or producer.inputs[0].name in self._never_negative
            self._steps[tensor.name] = step
            if is_clamped:
                self._never_negative.add(tensor.name)
            name = self._through_integers(name, step, is_clamped)
        self._written[tensor.name] = name

    def write(self) -> bytes:
        halved = self._float == np.float16
        for tensor in self._net.inputs:
            name = self._graph.op("Cast", tensor.name, to=ELEMENT_TYPES["float16"]) if halved else tensor.name
            self._keep(tensor, name, producer=None)
        for node in self._net.nodes:
            self._keep(node.output, self._compute(node), node)
        if halved:
            self._graph.op("Cast", self._written[self._net.nodes[-1].output.name], to=ELEMENT_TYPES["float32"])
        return self._graph.finish({tensor.name: tensor.shape for tensor in self._net.inputs}, "float32", "float32")


def write(net: Stack, recipe: str) -> bytes:
    """`recipe` is how the runtime's binding reaches the probe's precision."""
    return _Writer(net, recipe).write()
