"""Converts a Darknet network, NAME.cfg and NAME.weights, to ONNX.

Each detection layer gives rows of x, y, width, height, objectness and class scores, as OpenCV's reader does, but with
no threshold or suppression.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import DARKNET_FOLDER, home
from ridgeline.formats import Format, Model, Source, format_of
from ridgeline.formats.builtin import write_once
from ridgeline_agents.file_cache import describe_file
from ridgeline_agents.onnx_writer import GraphWriter, Port
from ridgeline_agents.protocol.files import digest

# Part of the cached file's name. Raise it when the conversion changes.
EDITION = 1
CFG, WEIGHTS = ".cfg", ".weights"
# The largest published networks take a small part of this.
MAX_CFG_BYTES = 2**20
# Both as in Darknet's source.
BATCH_NORM_EPSILON = 1e-6
LEAKY_SLOPE = 0.1
SIMPLE_ACTIVATIONS = {"relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh"}
# A detection's x, y, width, height and objectness, which come before its class scores.
BOX_COLUMNS = 5
# Kinds of section: those that are methods of `Network`, and those that do nothing outside training.
LAYERS = ("convolutional", "maxpool", "avgpool", "softmax", "route", "shortcut", "upsample", "reorg", "yolo", "region")
TRAINING_ONLY = ("dropout", "cost")


@dataclass(frozen=True)
class Section:
    """`[kind]` and the `key=value` lines under it. Asking for a key that it lacks, with no default, raises KeyError."""

    kind: str
    line: int
    values: dict[str, str] = field(default_factory=dict)

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.values[key] if default is None else self.values.get(key, default))

    def numbers(self, key: str) -> list[float]:
        return [float(part) for part in self.values[key].split(",") if part.strip()]

    def indices(self, key: str) -> list[int]:
        return [int(number) for number in self.numbers(key)]

    def anchors(self) -> NDArray[np.float64]:
        """Rows of width and height."""
        return np.reshape(self.numbers("anchors"), (-1, 2))


def read_cfg(path: Path) -> list[Section]:
    """The [net] section, and then at least one layer."""
    text = path.read_text("utf-8-sig", errors="replace") if path.stat().st_size <= MAX_CFG_BYTES else ""
    sections: list[Section] = []
    for number, raw in enumerate(text.splitlines(), 1):
        line = raw.partition("#")[0].partition(";")[0].strip()
        if line.startswith("["):
            sections.append(Section(line.strip("[] "), number))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].values.setdefault(key.strip(), value.strip())  # Darknet takes the first
    if len(sections) < 2 or sections[0].kind not in ("net", "network"):
        raise RidgelineError(f"{path.name} is not a Darknet network: that begins with [net], and is under 1 MiB.")
    return sections


@dataclass(frozen=True)
class FeatureMap:
    """A layer's output: its tensor's name, and its shape without the batch."""

    name: str
    channels: int
    height: int
    width: int

    @property
    def shape(self) -> list[int]:
        return [self.channels, self.height, self.width]


def _port(name: str, shape: list[int]) -> Port:
    return Port(name, ["batch", *shape])


def _after_window(name: str, x: FeatureMap, *, size: int, stride: int, total_padding: int) -> FeatureMap:
    """`x` with the height and width that a sliding window leaves."""
    height, width = ((extent + total_padding - size) // stride + 1 for extent in (x.height, x.width))
    return replace(x, name=name, height=height, width=width)


class Network(GraphWriter):
    """Has a method for each kind of section, which takes the previous layer's output and returns its own.

    A form that is not supported raises ValueError.
    The order in which nodes and constants are added decides the file's bytes, and so the model's hash.
    """

    def __init__(self, header: Section, weights: Path) -> None:
        super().__init__()
        self._image = FeatureMap("image", *map(header.integer, ("channels", "height", "width")))
        # Three 32-bit words of version, then a count of images seen, which grew to two words in version 0.2.
        header_words = 5 if np.fromfile(weights, "<i4", 2).tolist() >= [0, 2] else 4
        # The rest has no structure: each layer takes its numbers in turn.
        self.unread = np.fromfile(weights, "<f4")[header_words:]
        self._outputs: list[FeatureMap] = []
        self._detections: list[Port] = []

    def add(self, section: Section) -> None:
        if section.kind not in LAYERS + TRAINING_ONLY:
            raise ValueError("this kind of layer is not supported")
        previous = self._outputs[-1] if self._outputs else self._image
        self._outputs.append(getattr(self, section.kind)(previous, section) if section.kind in LAYERS else previous)

    def export(self) -> onnx.ModelProto:
        """A detector gives its detections, and any other network its last layer's output."""
        last = self._outputs[-1]
        outputs = self._detections or [_port(last.name, last.shape)]
        return onnx.load_from_string(self.model("darknet", [_port(self._image.name, self._image.shape)], outputs))

    def _take(self, *shape: int) -> NDArray[np.float32]:
        """The next weights, in this shape. Raises EOFError if there are too few."""
        count = math.prod(shape)
        if count > len(self.unread):
            raise EOFError
        taken, self.unread = self.unread[:count], self.unread[count:]
        return taken.reshape(shape)

    def _floats(self, value: ArrayLike) -> str:
        return self.constant(np.asarray(value, np.float32))

    def _reshape(self, x: str, sample_shape: list[int]) -> str:
        return self.op("Reshape", x, self.constant([0, *sample_shape]))

    def _slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, self.constant([start]), self.constant([end]), self.constant([axis]))

    def _activate(self, x: str, activation: str) -> str:
        if activation in SIMPLE_ACTIVATIONS:
            return self.op(SIMPLE_ACTIVATIONS[activation], x)
        match activation:
            case "linear":
                return x
            case "leaky":
                return self.op("LeakyRelu", x, alpha=LEAKY_SLOPE)
            case "mish":
                return self.op("Mul", x, self.op("Tanh", self.op("Softplus", x)))
            case "swish":
                return self.op("Mul", x, self.op("Sigmoid", x))
        raise ValueError(f"the activation {activation} is not supported")

    def _earlier(self, section: Section, key: str) -> list[FeatureMap]:
        """The outputs of the layers that a key lists. A negative index counts back from this layer."""
        return [self._outputs[index] for index in section.indices(key)]

    def convolutional(self, x: FeatureMap, section: Section) -> FeatureMap:
        filters = section.integer("filters", 1)
        size = section.integer("size", 1)
        stride = section.integer("stride", 1)
        groups = section.integer("groups", 1)
        is_unusual = any(section.integer(key, 1) != 1 for key in ("dilation", "antialiasing"))
        if is_unusual or section.values.keys() & {"stride_x", "stride_y", "share_index"}:
            raise ValueError("this form of convolution is not supported")
        pad = size // 2 if section.integer("pad", 0) else section.integer("padding", 0)
        bias, gain = self._take(filters), np.ones(filters)
        if section.integer("batch_normalize", 0):  # which is folded into the bias and the weights
            scale, mean, variance = self._take(3, filters)
            gain = scale / np.sqrt(variance + BATCH_NORM_EPSILON)
            bias = bias - mean * gain
        kernels = self._take(filters, x.channels // groups, size, size) * gain.reshape(-1, 1, 1, 1)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        y = self.op("Conv", x.name, self._floats(kernels), self._floats(bias), group=groups, **window)
        y = self._activate(y, section.values.get("activation", "logistic"))
        return _after_window(y, replace(x, channels=filters), size=size, stride=stride, total_padding=2 * pad)

    def maxpool(self, x: FeatureMap, section: Section) -> FeatureMap:
        stride = section.integer("stride", 1)
        size = section.integer("size", stride)
        padding = section.integer("padding", size - 1)
        before = padding // 2
        after = padding - before
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [before, before, after, after]}
        y = self.op("MaxPool", x.name, **window)
        return _after_window(y, x, size=size, stride=stride, total_padding=padding)

    def avgpool(self, x: FeatureMap, section: Section) -> FeatureMap:
        return replace(x, name=self.op("GlobalAveragePool", x.name), height=1, width=1)

    def softmax(self, x: FeatureMap, section: Section) -> FeatureMap:
        return replace(x, name=self.op("Softmax", x.name, axis=1))

    def route(self, x: FeatureMap, section: Section) -> FeatureMap:
        """Joins the channels of earlier layers, or one group of each layer's channels."""
        sources = self._earlier(section, "layers")
        groups = section.integer("groups", 1)
        chosen = section.integer("group_id", 0)
        parts = []
        for source in sources:
            size = source.channels // groups
            parts.append(self._slice(source.name, 1, size * chosen, size * (chosen + 1)) if groups > 1 else source.name)
        y = self.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        channels = sum(source.channels // groups for source in sources)
        return replace(sources[0], name=y, channels=channels)

    def shortcut(self, x: FeatureMap, section: Section) -> FeatureMap:
        y = x.name
        for other in self._earlier(section, "from"):
            same_size = other.channels == x.channels and other.height == x.height
            if not same_size or "weights_type" in section.values:
                raise ValueError("only plain shortcuts between equal sizes are supported")
            y = self.op("Add", y, other.name)
        return replace(x, name=self._activate(y, section.values.get("activation", "linear")))

    def upsample(self, x: FeatureMap, section: Section) -> FeatureMap:
        factor = section.integer("stride", 2)
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        y = self.op("Resize", x.name, "", self._floats([1, 1, factor, factor]), **nearest)
        return replace(x, name=y, height=x.height * factor, width=x.width * factor)

    def reorg(self, x: FeatureMap, section: Section) -> FeatureMap:
        """Darknet's own shuffle, which is not SpaceToDepth."""
        step = section.integer("stride", 1)
        output = replace(x, channels=x.channels * step**2, height=x.height // step, width=x.width // step)
        split = self._reshape(x.name, [x.channels * x.height // step**2, step, x.width, step])
        shuffled = self.op("Transpose", split, perm=[0, 2, 4, 1, 3])
        return replace(output, name=self._reshape(shuffled, output.shape))

    def _box_centres(self, rows: str, x: FeatureMap, *, anchor_count: int, stretch: float) -> str:
        """Each row predicts an offset within its cell of the grid. Centres are shares of the image."""
        grid = np.array([x.width, x.height])
        cells = np.stack(np.meshgrid(range(x.width), range(x.height)), -1).reshape(-1, 2)
        corners = (cells.repeat(anchor_count, 0) - (stretch - 1) / 2) / grid
        offsets = self.op("Sigmoid", self._slice(rows, axis=2, start=0, end=2))
        offsets = self.op("Mul", offsets, self._floats(stretch / grid))
        return self.op("Add", offsets, self._floats(corners))

    def _add_detections(
        self, x: FeatureMap, section: Section, *, anchors: NDArray[np.float64], classify: Callable[[str], str]
    ) -> None:
        """Add an output with a row for each anchor in each cell. `anchors` are sizes as shares of the image."""
        columns = BOX_COLUMNS + section.integer("classes", 20)
        filters = columns * len(anchors)
        if x.channels != filters or section.integer("new_coords", 0):
            raise ValueError(f"it needs {filters} filters before it, and no new_coords")
        shape = [x.height * x.width * len(anchors), columns]
        rows = self._reshape(self.op("Transpose", x.name, perm=[0, 2, 3, 1]), shape)
        stretch = float(section.values.get("scale_x_y", 1))
        centres = self._box_centres(rows, x, anchor_count=len(anchors), stretch=stretch)
        factors = self.op("Exp", self._slice(rows, axis=2, start=2, end=4))
        sizes = self.op("Mul", factors, self._floats(np.tile(anchors, (x.height * x.width, 1))))
        objectness = self.op("Sigmoid", self._slice(rows, axis=2, start=4, end=BOX_COLUMNS))
        class_shares = classify(self._slice(rows, axis=2, start=BOX_COLUMNS, end=columns))
        scores = self.op("Mul", class_shares, objectness)
        self._detections.append(_port(self.op("Concat", centres, sizes, objectness, scores, axis=2), shape))

    def yolo(self, x: FeatureMap, section: Section) -> FeatureMap:
        """The detection layer from YOLOv3 on. Its anchors are in pixels."""
        anchors = section.anchors() / [self._image.width, self._image.height]
        if "mask" in section.values:
            anchors = anchors[section.indices("mask")]
        self._add_detections(x, section, anchors=anchors, classify=lambda scores: self.op("Sigmoid", scores))
        return x

    def region(self, x: FeatureMap, section: Section) -> FeatureMap:
        """YOLOv2's detection layer. Its anchors are in cells."""
        anchors = section.anchors() / [x.width, x.height]
        self._add_detections(x, section, anchors=anchors, classify=lambda scores: self.op("Softmax", scores, axis=2))
        return x


def convert(cfg: Path, weights_file: Path) -> onnx.ModelProto:
    section, *layers = read_cfg(cfg)
    try:
        network = Network(section, weights_file)
        for section in layers:
            network.add(section)
    except EOFError:
        raise RidgelineError(
            f"{weights_file.name} is too short for {cfg.name}. It is cut off, or from another network."
        ) from None
    except (ValueError, LookupError, ZeroDivisionError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RidgelineError(f"{cfg.name}, line {section.line}, [{section.kind}]: {fault}.") from None
    if unread := len(network.unread):
        raise RidgelineError(f"{weights_file.name} has {unread:,} more numbers than {cfg.name} uses.")
    return network.export()


def _file_with(suffix: str, source: Source) -> Path:
    """Its suffix may be in capitals, as files from Windows often have it."""
    if source.path.suffix.lower() == suffix:
        return source.path
    in_capitals = source.path.with_suffix(suffix.upper())
    path = in_capitals if in_capitals.is_file() else source.beside(source.path.stem + suffix)
    if not path.is_file():
        raise RidgelineError(f"{path.name} is missing. A Darknet model is NAME.cfg and NAME.weights, side by side.")
    return path


class Darknet(Format):
    """Either of its two files names the model, which is always called after the .cfg."""

    title = "Darknet"
    suffixes = (CFG,)

    def recognizes(self, path: PurePath) -> bool:
        return path.suffix.lower() in (CFG, WEIGHTS)

    def models_among(self, paths: Sequence[str]) -> list[str]:
        """None: a folder often holds a network's source beside its export, and other tools write a .cfg too."""
        return []

    def open(self, source: Source, name: str) -> Model:
        """Its ONNX file is made on first use."""
        cfg, weights = _file_with(CFG, source), _file_with(WEIGHTS, source)
        key = digest([EDITION, describe_file(cfg, "").sha256, describe_file(weights, "").sha256])[:24]
        converted = home() / DARKNET_FOLDER / f"{key}.onnx"
        write_once(converted, lambda: convert(cfg, weights))
        return format_of(converted).open(Source(converted), name.removesuffix(source.path.suffix) + CFG)
