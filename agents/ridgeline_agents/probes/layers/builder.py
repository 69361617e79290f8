"""Describes a small network layer by layer. It holds no weights, so describing every case takes no time."""

import math
from collections.abc import Sequence
from typing import Any

from ridgeline_agents.protocol.network import Node, Tensor


class Builder:
    """Each method adds layers and returns their output. `values` has the stored tensors that are not random."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []
        self.values: dict[str, Any] = {}
        self._stored_count = 0

    def input(self, *shape: int) -> Tensor:
        self.inputs.append(Tensor(f"x{len(self.inputs)}", shape))
        return self.inputs[-1]

    def stored(self, *shape: int) -> Tensor:
        self._stored_count += 1
        return Tensor(f"s{self._stored_count}", shape, stored=True)

    def constant(self, value: float | Sequence[float]) -> Tensor:
        tensor = self.stored(len(value)) if isinstance(value, Sequence) else self.stored()
        self.values[tensor.name] = value
        return tensor

    def op(
        self, op: str, *inputs: Tensor, shape: Sequence[int] | None = None, macs: int = 0, **attributes: Any
    ) -> Tensor:
        """With no `shape`, the output is like the first input."""
        name = f"{op.lower()}{len(self.nodes)}"
        output = Tensor(name, tuple(shape or inputs[0].shape))
        self.nodes.append(Node(name, op, inputs, (output,), attributes, macs))
        return output

    def conv(self, x: Tensor, channels: int, kernel: int = 1, stride: int = 1, group: int = 1) -> Tensor:
        batch, given, side, _ = x.shape
        pad = 0 if kernel == stride else kernel // 2
        side = (side + 2 * pad - kernel) // stride + 1
        weights = self.stored(channels, given // group, kernel, kernel)
        window: dict[str, Any] = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        shape, macs = (batch, channels, side, side), batch * side * side * weights.size
        return self.op("Conv", x, weights, self.stored(channels), shape=shape, macs=macs, group=group, **window)

    def depthwise(self, x: Tensor, kernel: int, stride: int = 1) -> Tensor:
        return self.conv(x, x.shape[1], kernel, stride, group=x.shape[1])

    def conv_transpose(self, x: Tensor, channels: int) -> Tensor:
        batch, given, side, _ = x.shape
        weights = self.stored(given, channels, 2, 2)
        shape, macs = (batch, channels, 2 * side, 2 * side), batch * side * side * weights.size
        return self.op("ConvTranspose", x, weights, shape=shape, macs=macs, kernel_shape=[2, 2], strides=[2, 2])

    def pool(self, op: str, x: Tensor, kernel: int, stride: int) -> Tensor:
        pad = 0 if kernel == stride else kernel // 2
        side = (x.shape[2] + 2 * pad - kernel) // stride + 1
        shape = (*x.shape[:2], side, side)
        return self.op(op, x, shape=shape, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4)

    def global_pool(self, x: Tensor) -> Tensor:
        return self.op("GlobalAveragePool", x, shape=(*x.shape[:2], 1, 1))

    def double(self, x: Tensor, mode: str) -> Tensor:
        shape = (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3])
        no_region, scales = Tensor("", (), stored=True), self.constant([1.0, 1.0, 2.0, 2.0])
        as_exported = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        attributes: dict[str, Any] = as_exported if mode == "nearest" else {}
        return self.op("Resize", x, no_region, scales, shape=shape, mode=mode, **attributes)

    def batch_norm(self, x: Tensor) -> Tensor:
        scale, bias, mean = (self.stored(x.shape[1]) for _ in range(3))
        return self.op("BatchNormalization", x, scale, bias, mean, self.constant([1.0] * x.shape[1]))

    def layer_norm(self, x: Tensor) -> Tensor:
        return self.op("LayerNormalization", x, self.stored(x.shape[-1]), self.stored(x.shape[-1]))

    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        shape = (*left.shape[:-1], right.shape[-1])
        return self.op("MatMul", left, right, shape=shape, macs=math.prod(shape) * left.shape[-1])

    def linear(self, x: Tensor, width: int) -> Tensor:
        return self.op("Add", self.matmul(x, self.stored(x.shape[-1], width)), self.stored(width))

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.op("Reshape", x, self.constant(shape), shape=shape)

    def transpose(self, x: Tensor, *axes: int) -> Tensor:
        return self.op("Transpose", x, shape=[x.shape[axis] for axis in axes], perm=list(axes))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("Concat", *parts, shape=shape, axis=axis)

    def part(self, x: Tensor, axis: int, start: int, end: int) -> Tensor:
        shape = list(x.shape)
        shape[axis] = end - start
        return self.op("Slice", x, self.constant([start]), self.constant([end]), self.constant([axis]), shape=shape)

    def activation(self, x: Tensor, kind: str) -> Tensor:
        """As exporters write each. Any other `kind` is an operator's name."""
        match kind:
            case "Relu6":
                return self.op("Clip", x, self.constant(0.0), self.constant(6.0))
            case "Swish":
                return self.op("Mul", x, self.op("Sigmoid", x))
            case "SpeltHardSwish":
                gate = self.activation(self.op("Add", x, self.constant(3.0)), "Relu6")
                return self.op("Div", self.op("Mul", x, gate), self.constant(6.0))
            case "Gelu":
                erf = self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2))))
                product = self.op("Mul", x, self.op("Add", erf, self.constant(1.0)))
                return self.op("Mul", product, self.constant(0.5))
        return self.op(kind, x)
