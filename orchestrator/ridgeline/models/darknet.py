"""Converts a Darknet network to ONNX. Each detection layer gives rows of x, y, width, height, objectness and class
scores, as OpenCV's reader does, but with no threshold or suppression."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ridgeline.errors import RidgelineError
from ridgeline.home import home
from ridgeline.models.builtin import made_once
from ridgeline_agents.cache.store import describe_file
from ridgeline_agents.prepare.builder import GraphBuilder
from ridgeline_agents.protocol.files import digest

# Part of the cached file's name. Raise it when the conversion changes.
EDITION = 1
MAX_CFG_BYTES = 2**20
BATCH_NORM_EPSILON = 1e-6
SIMPLE_ACTIVATIONS = {"relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh"}


class Section(dict[str, str]):
    def __init__(self, kind: str, line: int) -> None:
        self.kind, self.line = kind, line

    def number(self, key: str, default: int | None = None) -> int:
        return int(self[key]) if default is None or key in self else default

    def numbers(self, key: str) -> list[float]:
        return [float(part) for part in self[key].split(",") if part.strip()]


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    height: int
    width: int


def parse_cfg(text: str) -> list[Section]:
    sections: list[Section] = []
    for number, raw in enumerate(text.splitlines(), 1):
        line = raw.partition("#")[0].partition(";")[0].strip()
        if line.startswith("["):
            sections.append(Section(line.strip("[] "), number))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].setdefault(key.strip(), value.strip())  # Darknet takes the first
    return sections


class Network(GraphBuilder):
    """One method for each kind of section."""

    def __init__(self, image: Map, weights: Any) -> None:
        super().__init__()
        self.image, self.unread = image, weights
        self.maps: list[Map] = []
        self.detections: list[tuple[str, list[int]]] = []

    def _take(self, *shape: int) -> Any:
        if (count := math.prod(shape)) > len(self.unread):
            raise EOFError
        taken, self.unread = self.unread[:count], self.unread[count:]
        return taken.reshape(shape)

    def _floats(self, value: Any) -> str:
        return self.constant(np.asarray(value, np.float32))

    def _reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant([0, *shape]))

    def _slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, self.constant([start]), self.constant([end]), self.constant([axis]))

    def _activate(self, x: str, name: str) -> str:
        if name == "leaky":
            return self.op("LeakyRelu", x, alpha=0.1)
        if name in ("mish", "swish"):
            return self.op(
                "Mul", x, self.op("Tanh", self.op("Softplus", x)) if name == "mish" else self.op("Sigmoid", x)
            )
        if name not in (*SIMPLE_ACTIVATIONS, "linear"):
            raise ValueError(f"the activation {name} is not supported")
        return x if name == "linear" else self.op(SIMPLE_ACTIVATIONS[name], x)

    def _earlier(self, section: Section, key: str) -> list[Map]:
        return [self.maps[int(index)] for index in section.numbers(key)]

    def convolutional(self, x: Map, section: Section) -> Map:
        filters, size, stride, groups = (section.number(key, 1) for key in ("filters", "size", "stride", "groups"))
        if (
            section.keys() & {"stride_x", "stride_y", "share_index"}
            or section.number("dilation", 1) * section.number("antialiasing", 1) != 1
        ):
            raise ValueError("this form of convolution is not supported")
        pad = size // 2 if section.number("pad", 0) else section.number("padding", 0)
        bias, gain = self._take(filters), np.ones(filters)
        if section.number("batch_normalize", 0):
            scale, mean, variance = self._take(3, filters)
            gain = scale / np.sqrt(variance + BATCH_NORM_EPSILON)
            bias = bias - mean * gain
        weights = self._take(filters, x.channels // groups, size, size) * gain.reshape(-1, 1, 1, 1)
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        y = self.op("Conv", x.name, self._floats(weights), self._floats(bias), group=groups, **window)
        height, width = ((extent + 2 * pad - size) // stride + 1 for extent in (x.height, x.width))
        return Map(self._activate(y, section.get("activation", "logistic")), filters, height, width)

    def maxpool(self, x: Map, section: Section) -> Map:
        stride = section.number("stride", 1)
        size = section.number("size", stride)
        pad = section.number("padding", size - 1)
        pads = [pad // 2] * 2 + [pad - pad // 2] * 2
        y = self.op("MaxPool", x.name, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads)
        return Map(y, x.channels, (x.height + pad - size) // stride + 1, (x.width + pad - size) // stride + 1)

    def avgpool(self, x: Map, section: Section) -> Map:
        return Map(self.op("GlobalAveragePool", x.name), x.channels, 1, 1)

    def softmax(self, x: Map, section: Section) -> Map:
        return Map(self.op("Softmax", x.name, axis=1), x.channels, x.height, x.width)

    def dropout(self, x: Map, section: Section) -> Map:
        return x

    def route(self, x: Map, section: Section) -> Map:
        sources, groups, chosen = (
            self._earlier(section, "layers"),
            section.number("groups", 1),
            section.number("group_id", 0),
        )
        parts = [
            self._slice(m.name, 1, m.channels // groups * chosen, m.channels // groups * (chosen + 1))
            if groups > 1
            else m.name
            for m in sources
        ]
        y = self.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        return Map(y, sum(m.channels // groups for m in sources), sources[0].height, sources[0].width)

    def shortcut(self, x: Map, section: Section) -> Map:
        y = x.name
        for other in self._earlier(section, "from"):
            if (other.channels, other.height) != (x.channels, x.height) or "weights_type" in section:
                raise ValueError("only plain shortcuts between equal sizes are supported")
            y = self.op("Add", y, other.name)
        return Map(self._activate(y, section.get("activation", "linear")), x.channels, x.height, x.width)

    def upsample(self, x: Map, section: Section) -> Map:
        factor = section.number("stride", 2)
        nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        y = self.op("Resize", x.name, "", self._floats([1, 1, factor, factor]), **nearest)
        return Map(y, x.channels, x.height * factor, x.width * factor)

    def reorg(self, x: Map, section: Section) -> Map:
        """Darknet's own shuffle, which is not SpaceToDepth."""
        step = section.number("stride", 1)
        split = self._reshape(x.name, x.channels * x.height // step**2, step, x.width, step)
        shape = (x.channels * step**2, x.height // step, x.width // step)
        return Map(self._reshape(self.op("Transpose", split, perm=[0, 2, 4, 1, 3]), *shape), *shape)

    def _detect(self, x: Map, section: Section, anchors: Any, classify: Callable[[str], str]) -> Map:
        """`anchors` are widths and heights as shares of the image."""
        columns, rows = section.number("classes", 20) + 5, x.height * x.width * len(anchors)
        if x.channels != columns * len(anchors) or section.number("new_coords", 0):
            raise ValueError(f"it needs {columns * len(anchors)} filters before it, and no new_coords")
        flat = self._reshape(self.op("Transpose", x.name, perm=[0, 2, 3, 1]), rows, columns)
        grid, stretch = np.array([x.width, x.height]), float(section.get("scale_x_y", 1))
        cells = np.stack(np.meshgrid(range(x.width), range(x.height)), -1).reshape(-1, 2).repeat(len(anchors), 0)
        inside = self.op("Mul", self.op("Sigmoid", self._slice(flat, 2, 0, 2)), self._floats(stretch / grid))
        centre = self.op("Add", inside, self._floats((cells - (stretch - 1) / 2) / grid))
        extent = self.op(
            "Mul", self.op("Exp", self._slice(flat, 2, 2, 4)), self._floats(np.tile(anchors, (x.height * x.width, 1)))
        )
        objectness = self.op("Sigmoid", self._slice(flat, 2, 4, 5))
        scores = self.op("Mul", classify(self._slice(flat, 2, 5, columns)), objectness)
        self.detections.append((self.op("Concat", centre, extent, objectness, scores, axis=2), [rows, columns]))
        return x

    def yolo(self, x: Map, section: Section) -> Map:
        anchors = np.reshape(section.numbers("anchors"), (-1, 2)) / [self.image.width, self.image.height]
        chosen = anchors[[int(index) for index in section.numbers("mask")]] if "mask" in section else anchors
        return self._detect(x, section, chosen, lambda scores: self.op("Sigmoid", scores))

    def region(self, x: Map, section: Section) -> Map:
        anchors = np.reshape(section.numbers("anchors"), (-1, 2)) / [x.width, x.height]
        return self._detect(x, section, anchors, lambda scores: self.op("Softmax", scores, axis=2))

    def export(self) -> onnx.ModelProto:
        def port(name: str, shape: list[int]) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

        first, last = ((m.name, [m.channels, m.height, m.width]) for m in (self.image, self.maps[-1]))
        return self.finish("darknet", [port(*first)], [port(*output) for output in self.detections or [last]])


SECTIONS = {
    name: getattr(Network, name)
    for name in [
        "convolutional",
        "maxpool",
        "avgpool",
        "softmax",
        "dropout",
        "route",
        "shortcut",
        "upsample",
        "reorg",
        "yolo",
        "region",
    ]
}
SECTIONS["cost"] = Network.dropout


def _read_weights(path: Path) -> Any:
    """After the version comes a count of images seen, which grew to 64 bits in version 0.2."""
    version = np.fromfile(path, "<i4", 2)
    return np.fromfile(path, "<f4")[5 if len(version) == 2 and (version[0] > 0 or version[1] >= 2) else 4 :]


def convert(cfg: Path, weights: Path) -> onnx.ModelProto:
    sections = parse_cfg(cfg.read_text("utf-8-sig", errors="replace")) if cfg.stat().st_size <= MAX_CFG_BYTES else []
    if len(sections) < 2 or sections[0].kind not in ("net", "network"):
        raise RidgelineError(f"{cfg.name} is not a Darknet network: that begins with [net], and is under 1 MiB.")
    section = sections[0]
    try:
        network = Network(
            Map("image", *(section.number(key) for key in ("channels", "height", "width"))), _read_weights(weights)
        )
        for section in sections[1:]:
            if section.kind not in SECTIONS:
                raise ValueError("this kind of layer is not supported")
            network.maps.append(SECTIONS[section.kind](network, (network.maps or [network.image])[-1], section))
    except EOFError:
        raise RidgelineError(
            f"{weights.name} is too short for {cfg.name}. It is cut off, or from another network."
        ) from None
    except (ValueError, LookupError, ZeroDivisionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RidgelineError(f"{cfg.name}, line {section.line}, [{section.kind}]: {problem}.") from None
    if len(network.unread):
        raise RidgelineError(f"{weights.name} has {len(network.unread):,} more numbers than {cfg.name} uses.")
    return network.export()


def converted(cfg: Path, weights: Path) -> Path:
    for path in (cfg, weights):
        if not path.is_file():
            raise RidgelineError(f"{path.name} is missing. A Darknet model is NAME.cfg and NAME.weights, side by side.")
    key = digest([EDITION, *(describe_file(path, "").sha256 for path in (cfg, weights))])
    return made_once(home() / "darknet" / f"{key[:24]}.onnx", lambda: convert(cfg, weights))
