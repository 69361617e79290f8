"""Synthetic models: real architectures with seeded weights, scaled so that activations neither vanish nor blow up.

The order in which a builder adds nodes and draws weights decides the file's bytes, and so its hash.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.home import BUILTIN_FOLDER, home
from ridgeline.formats import DEFAULT_DIM_KEY, SYNTHETIC_KEY
from ridgeline_agents.machine.slot import machine_lock
from ridgeline_agents.onnx_writer import ELEMENT_TYPES, GraphWriter, Port

# Part of the file name. Raise it when a built-in changes, since its hash and its results change with it.
EDITION = 1
# Small beside the signal, but not zero, which a runtime could optimize away.
BIAS_DEVIATION = 0.01
# The classifiers have ImageNet's sizes.
IMAGE_SHAPE = (3, 224, 224)
CLASSES = 1000
# The table of layers in the MobileNetV2 paper: each stage's expansion, width, blocks, and its first block's stride.
MOBILENET_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)
# The base of Llama's rotary angles.
ROTARY_BASE = 10_000
# The variance of a decoder's logits. A real model's next token is about as uncertain as with this.
LOGITS_GAIN = 6
# Past this, weights get a file of their own, which a runtime maps where it would parse and copy those in a graph.
INLINE_BYTES = 2**30


class Builder(GraphWriter):
    """Layers with random weights. Each takes and returns a tensor's name. `gain` multiplies the signal's variance."""

    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)

    def weights(self, *shape: int, deviation: float) -> str:
        return self.constant(self._random.standard_normal(shape, dtype=np.float32) * np.float32(deviation))

    def scalar(self, value: float) -> str:
        return self.constant(np.float32(value))

    def conv(
        self, x: str, inputs: int, outputs: int, *, kernel: int, stride: int = 1, group: int = 1, gain: float = 2
    ) -> str:
        """A gain of 2 makes up for the half of the signal that a following Relu drops."""
        inputs_per_group = inputs // group
        deviation = math.sqrt(gain / (inputs_per_group * kernel**2))
        weights = self.weights(outputs, inputs_per_group, kernel, kernel, deviation=deviation)
        bias = self.weights(outputs, deviation=BIAS_DEVIATION)
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.op("Conv", x, weights, bias, group=group, **window)

    def product(self, x: str, inputs: int, outputs: int, *, gain: float = 1) -> str:
        return self.op("MatMul", x, self.weights(inputs, outputs, deviation=math.sqrt(gain / inputs)))

    def dense(self, x: str, inputs: int, outputs: int, *, gain: float = 1) -> str:
        product = self.product(x, inputs, outputs, gain=gain)
        return self.op("Add", product, self.weights(outputs, deviation=BIAS_DEVIATION))

    def export(
        self, inputs: Sequence[Port], outputs: Sequence[Port], default_dims: Mapping[str, int]
    ) -> onnx.ModelProto:
        """The last node's result is the first of `outputs`."""
        self.name_outputs(outputs[0].name)
        metadata = {SYNTHETIC_KEY: "1"} | {DEFAULT_DIM_KEY + name: str(size) for name, size in default_dims.items()}
        return onnx.load_from_string(self.model("builtin", inputs, outputs, metadata))

    def classifier(self, x: str, channels: int) -> onnx.ModelProto:
        """Finish a model whose input is `image` with a head that scores each class."""
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        self.dense(pooled, channels, CLASSES)
        image, logits = Port("image", ["batch", *IMAGE_SHAPE]), Port("logits", ["batch", CLASSES])
        return self.export([image], [logits], default_dims={})


def _residual_block(net: Builder, x: str, inputs: int, outputs: int) -> str:
    """A block that widens also halves the height and width."""
    stride = 1 if outputs == inputs else 2
    branch = net.op("Relu", net.conv(x, inputs, outputs, kernel=3, stride=stride))
    branch = net.conv(branch, outputs, outputs, kernel=3, gain=0.5)
    if stride > 1:
        x = net.conv(x, inputs, outputs, kernel=1, stride=stride, gain=1)
    return net.op("Relu", net.op("Add", branch, x))


def resnet18() -> onnx.ModelProto:
    net = Builder()
    channels = 64
    x = net.op("Relu", net.conv("image", 3, channels, kernel=7, stride=2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        x = _residual_block(net, x, channels, width)
        channels = width
    return net.classifier(x, channels)


def mobilenet() -> onnx.ModelProto:
    """MobileNetV2."""
    net = Builder()
    limits = net.scalar(0), net.scalar(6)

    def relu6(x: str) -> str:
        return net.op("Clip", x, *limits)

    def bottleneck(x: str, inputs: int, wide: int, outputs: int, *, stride: int, gain: float) -> str:
        if wide > inputs:
            x = relu6(net.conv(x, inputs, wide, kernel=1))
        x = relu6(net.conv(x, wide, wide, kernel=3, stride=stride, group=wide))
        return net.conv(x, wide, outputs, kernel=1, gain=gain)

    channels, features = 32, 1280
    x = relu6(net.conv("image", 3, channels, kernel=3, stride=2))
    for expansion, width, blocks, stride in MOBILENET_STAGES:
        x = bottleneck(x, channels, channels * expansion, width, stride=stride, gain=1)
        channels = width
        for _ in range(blocks - 1):
            x = net.op("Add", x, bottleneck(x, width, width * expansion, width, stride=1, gain=0.25))
    x = relu6(net.conv(x, channels, features, kernel=1))
    return net.classifier(x, features)


class EncoderBuilder(Builder):
    LAYERS = 6
    WIDTH = 384
    HEADS = 12
    HEAD_WIDTH = WIDTH // HEADS
    VOCABULARY = 8192

    def normalize(self, x: str) -> str:
        scale = self.constant(np.ones(self.WIDTH, np.float32))
        bias = self.weights(self.WIDTH, deviation=BIAS_DEVIATION)
        return self.op("LayerNormalization", x, scale, bias)

    def _project_to_heads(self, x: str, order: list[int]) -> str:
        """`order` permutes the axes batch, token, head and channel."""
        projected = self.dense(x, self.WIDTH, self.WIDTH)
        split = self.op("Reshape", projected, self.constant([0, 0, self.HEADS, self.HEAD_WIDTH]))
        return self.op("Transpose", split, perm=order)

    def attention(self, x: str) -> str:
        queries = self._project_to_heads(x, [0, 2, 1, 3])
        keys = self._project_to_heads(x, [0, 2, 3, 1])
        scores = self.op("Div", self.op("MatMul", queries, keys), self.scalar(math.sqrt(self.HEAD_WIDTH)))
        shares = self.op("Softmax", scores, axis=-1)
        values = self._project_to_heads(x, [0, 2, 1, 3])
        mixed = self.op("Transpose", self.op("MatMul", shares, values), perm=[0, 2, 1, 3])
        merged = self.op("Reshape", mixed, self.constant([0, 0, self.WIDTH]))
        return self.dense(merged, self.WIDTH, self.WIDTH, gain=0.25)

    def _gelu(self, x: str) -> str:
        erf = self.op("Erf", self.op("Div", x, self.scalar(math.sqrt(2))))
        doubled = self.op("Mul", x, self.op("Add", erf, self.scalar(1)))
        return self.op("Mul", doubled, self.scalar(0.5))

    def feed_forward(self, x: str) -> str:
        hidden = self._gelu(self.dense(x, self.WIDTH, 4 * self.WIDTH))
        return self.dense(hidden, 4 * self.WIDTH, self.WIDTH, gain=0.5)


def transformer() -> onnx.ModelProto:
    """A small text encoder."""
    net = EncoderBuilder()
    embeddings = net.weights(net.VOCABULARY, net.WIDTH, deviation=1)
    x = net.normalize(net.op("Gather", embeddings, "tokens"))
    for _ in range(net.LAYERS):
        x = net.normalize(net.op("Add", net.attention(x), x))
        x = net.normalize(net.op("Add", net.feed_forward(x), x))
    tokens = Port("tokens", ["batch", "sequence_length"], "int64")
    hidden = Port("hidden", ["batch", "sequence_length", net.WIDTH])
    return net.export([tokens], [hidden], default_dims={"sequence_length": 128})


@dataclass(frozen=True, kw_only=True)
class DecoderShape:
    layers: int
    heads: int
    cache_heads: int
    hidden: int
    vocabulary: int
    context: int
    head_size: int = 64

    @property
    def width(self) -> int:
        return self.heads * self.head_size


SMALL = DecoderShape(layers=4, heads=4, cache_heads=2, hidden=768, vocabulary=4096, context=4096)
# Its 1.7 GB come to 250 MB in int4.
LARGE = DecoderShape(layers=24, heads=16, cache_heads=4, hidden=4096, vocabulary=32_000, context=8192)


class DecoderBuilder(Builder):
    def __init__(self, shape: DecoderShape) -> None:
        super().__init__()
        self.shape = shape
        frequencies = ROTARY_BASE ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
        angles = np.outer(np.arange(shape.context), frequencies)
        self._angles = [self.constant(table.astype(np.float32)) for table in (np.cos(angles), np.sin(angles))]
        in_use = self.op("ReduceSum", "attention_mask", self.constant([1]), keepdims=0)
        self._last_places = self.op("Cast", self.op("Sub", in_use, self.constant([1])), to=ELEMENT_TYPES["int32"])
        length = self.op("Gather", self.op("Shape", "attention_mask"), self.constant(1))
        self._length = self.op("Cast", length, to=ELEMENT_TYPES["int32"])

    def normalize(self, x: str) -> str:
        scale = self.constant(np.ones(self.shape.width, np.float32))
        return self.op("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=1e-5, stash_type=1)

    def attention(self, x: str, layer: int) -> str:
        shape = self.shape
        cache_width = shape.cache_heads * shape.head_size
        projections = [self.product(x, shape.width, width) for width in (shape.width, cache_width, cache_width)]
        pasts = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        operands = [*projections, *pasts, self._last_places, self._length, *self._angles]
        heads = {"num_heads": shape.heads, "kv_num_heads": shape.cache_heads}
        mixed = self.op("com.microsoft.GroupQueryAttention", *operands, do_rotary=1, **heads)
        self.name_outputs(mixed, f"present.{layer}.key", f"present.{layer}.value")
        return self.product(mixed, shape.width, shape.width)

    def feed_forward(self, x: str) -> str:
        width, hidden = self.shape.width, self.shape.hidden
        gate = self.product(x, width, hidden)
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), self.product(x, width, hidden))
        return self.product(gated, hidden, width, gain=1 / self.shape.layers)

    def cache_ports(self, prefix: str, length: str) -> list[Port]:
        sizes = ("batch_size", self.shape.cache_heads, length, self.shape.head_size)
        layers = range(self.shape.layers)
        return [Port(f"{prefix}.{layer}.{part}", sizes) for layer in layers for part in ("key", "value")]


def decoder(shape: DecoderShape) -> onnx.ModelProto:
    """It has Llama's layers, laid out as onnxruntime-genai's builder does."""
    net = DecoderBuilder(shape)
    x = net.op("Gather", net.weights(shape.vocabulary, shape.width, deviation=1), "input_ids")
    for layer in range(shape.layers):
        x = net.op("Add", x, net.attention(net.normalize(x), layer))
        x = net.op("Add", x, net.feed_forward(net.normalize(x)))
    net.product(net.normalize(x), shape.width, shape.vocabulary, gain=LOGITS_GAIN)
    inputs = [
        Port("input_ids", ["batch_size", "sequence_length"], "int64"),
        Port("attention_mask", ["batch_size", "total_sequence_length"], "int64"),
        *net.cache_ports("past_key_values", "past_sequence_length"),
    ]
    logits = Port("logits", ["batch_size", "sequence_length", shape.vocabulary])
    return net.export(inputs, [logits, *net.cache_ports("present", "total_sequence_length")], default_dims={})


BUILTINS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet18": resnet18,
    "mobilenet": mobilenet,
    "transformer": transformer,
    "decoder": partial(decoder, SMALL),
    "decoder-large": partial(decoder, LARGE),
}


def write_once(path: Path, make: Callable[[], onnx.ModelProto]) -> None:
    """Save what `make` returns, unless the file exists. No reader ever sees it half written."""
    if path.exists():
        return
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with machine_lock(f"make-{path.name}"):  # not the slot, which a sweep may hold for minutes
        if path.exists():  # another process made it meanwhile
            return
        model = make()
        if model.ByteSize() > INLINE_BYTES:
            weights = path.with_suffix(".bin")
            weights.unlink(missing_ok=True)  # what an interrupted attempt left would be appended to
            external_data_helper.convert_model_to_external_data(model, location=weights.name)
            external_data_helper.write_external_data_tensors(model, str(path.parent))
        partial.write_bytes(model.SerializeToString())
        partial.replace(path)


def builtin_path(name: str) -> Path:
    """The file of `builtin:NAME`, which is made on first use."""
    if name not in BUILTINS:
        raise RidgelineError(f"There is no builtin:{name}. {choices(name, BUILTINS)}")
    path = home() / BUILTIN_FOLDER / f"{name}-{EDITION}.onnx"
    write_once(path, BUILTINS[name])
    return path
