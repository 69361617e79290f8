"""Synthetic models: real architectures with seeded weights, scaled so that activations neither vanish nor blow up."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ridgeline.errors import RidgelineError, choices
from ridgeline.home import home
from ridgeline_agents.machine.slot import slot
from ridgeline_agents.prepare.builder import GraphBuilder

# Part of the file name. Raise it when a built-in changes, since its hash and its results change with it.
EDITION = 1
SYNTHETIC_KEY = "ridgeline.synthetic"
DEFAULT_DIM_KEY = "ridgeline.dim."


class Builder(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)

    def weights(self, deviation: float, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, dtype=np.float32) * np.float32(deviation))

    def conv(
        self, x: str, sizes: tuple[int, int], kernel: int, stride: int = 1, group: int = 1, gain: float = 2
    ) -> str:
        """A gain of 2 makes up for the half of the signal that a following Relu drops."""
        inputs, outputs = sizes[0] // group, sizes[1]
        weights = self.weights(math.sqrt(gain / (inputs * kernel**2)), outputs, inputs, kernel, kernel)
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.op("Conv", x, weights, self.weights(0.01, outputs), group=group, **window)

    def dense(self, x: str, inputs: int, outputs: int, gain: float = 1) -> str:
        product = self.op("MatMul", x, self.weights(math.sqrt(gain / inputs), inputs, outputs))
        return self.op("Add", product, self.weights(0.01, outputs))

    def model(self, inputs: list[onnx.ValueInfoProto], output: str, shape: list[Any], **dims: int) -> onnx.ModelProto:
        self.nodes[-1].output[0] = output
        model = self.finish("builtin", inputs, [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)])
        helper.set_model_props(model, {SYNTHETIC_KEY: "1"} | {DEFAULT_DIM_KEY + k: str(v) for k, v in dims.items()})
        return model

    def classifier(self, x: str, channels: int) -> onnx.ModelProto:
        self.dense(self.op("Flatten", self.op("GlobalAveragePool", x)), channels, 1000)
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])
        return self.model([image], "logits", ["batch", 1000])


def resnet18() -> onnx.ModelProto:
    net = Builder()
    x = net.op("Relu", net.conv("image", (3, 64), 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if width == channels else 2
        branch = net.op("Relu", net.conv(x, (channels, width), 3, stride))
        branch = net.conv(branch, (width, width), 3, gain=0.5)
        shortcut = x if stride == 1 else net.conv(x, (channels, width), 1, stride, gain=1)
        x, channels = net.op("Relu", net.op("Add", branch, shortcut)), width
    return net.classifier(x, channels)


def mobilenet() -> onnx.ModelProto:
    """MobileNetV2."""
    net = Builder()
    limits = net.constant(np.float32(0)), net.constant(np.float32(6))
    x, channels = net.op("Clip", net.conv("image", (3, 32), 3, 2), *limits), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, width, repeats, first_stride in stages:
        for index in range(repeats):
            wide = channels * expansion
            y = x if expansion == 1 else net.op("Clip", net.conv(x, (channels, wide), 1), *limits)
            y = net.op("Clip", net.conv(y, (wide, wide), 3, 1 if index else first_stride, group=wide), *limits)
            y = net.conv(y, (wide, width), 1, gain=0.25 if index else 1)
            x, channels = net.op("Add", x, y) if index else y, width
    return net.classifier(net.op("Clip", net.conv(x, (channels, 1280), 1), *limits), 1280)


def transformer() -> onnx.ModelProto:
    """A six-layer encoder, 384 wide with 12 heads."""
    net = Builder()
    width, heads, vocabulary = 384, 12, 8192

    def normalize(x: str) -> str:
        return net.op("LayerNormalization", x, net.constant(np.ones(width, np.float32)), net.weights(0.01, width))

    def project(x: str, order: list[int]) -> str:
        split = net.op("Reshape", net.dense(x, width, width), net.constant([0, 0, heads, width // heads]))
        return net.op("Transpose", split, perm=order)

    def gelu(x: str) -> str:
        error = net.op("Erf", net.op("Div", x, net.constant(np.float32(math.sqrt(2)))))
        scaled = net.op("Mul", x, net.op("Add", error, net.constant(np.float32(1))))
        return net.op("Mul", scaled, net.constant(np.float32(0.5)))

    x = normalize(net.op("Gather", net.weights(1, vocabulary, width), "tokens"))
    for _ in range(6):
        scores = net.op("MatMul", project(x, [0, 2, 1, 3]), project(x, [0, 2, 3, 1]))
        scores = net.op("Softmax", net.op("Div", scores, net.constant(np.float32(math.sqrt(width // heads)))), axis=-1)
        mixed = net.op("Transpose", net.op("MatMul", scores, project(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        attended = net.dense(net.op("Reshape", mixed, net.constant([0, 0, width])), width, width, gain=0.25)
        x = normalize(net.op("Add", attended, x))
        x = normalize(net.op("Add", net.dense(gelu(net.dense(x, width, 4 * width)), 4 * width, width, gain=0.5), x))
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch", "sequence_length"])
    return net.model([tokens], "hidden", ["batch", "sequence_length", width], sequence_length=128)


BUILTINS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet18": resnet18,
    "mobilenet": mobilenet,
    "transformer": transformer,
}


def made_once(path: Path, make: Callable[[], onnx.ModelProto]) -> Path:
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        with slot():  # not beside a trial
            partial.write_bytes(make().SerializeToString())
        partial.replace(path)
    return path


def builtin_path(name: str) -> Path:
    if name not in BUILTINS:
        raise RidgelineError(f"There is no builtin:{name}. {choices(name, BUILTINS)}")
    return made_once(home() / "builtin" / f"{name}-{EDITION}.onnx", BUILTINS[name])
