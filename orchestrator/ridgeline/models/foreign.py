"""Opens a model file of any format. Only ONNX is read whole, so the graph of another holds just the inputs."""

import mmap
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
from onnx import helper

from ridgeline.errors import RidgelineError
from ridgeline.models.graph import Graph, read_onnx
from ridgeline_agents.protocol.enums import Precision

OPENVINO_DTYPES = {
    "f32": "float32",
    "f16": "float16",
    "f64": "float64",
    "i64": "int64",
    "i32": "int32",
    "u8": "uint8",
    "i8": "int8",
    "boolean": "bool",
}
# The readers assume that a file is whole. These are what they raise when it is not.
SIGNS_OF_DAMAGE = (ElementTree.ParseError, LookupError, ValueError, TypeError, AttributeError, struct.error)


@dataclass(frozen=True)
class Outline:
    """All that Ridgeline reads of a model that is not ONNX."""

    inputs: list[onnx.ValueInfoProto]
    precision: Precision


def _input(name: str, dtype: str, sizes: Sequence[int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)


def _openvino_size(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() else None


def _openvino_input(layer: ElementTree.Element) -> onnx.ValueInfoProto:
    data = layer.findall("data")[0].attrib
    sizes = [_openvino_size(text) for text in data["shape"].split(",") if text]
    return _input(layer.attrib["name"], OPENVINO_DTYPES[data["element_type"]], sizes)


def _read_openvino(path: Path) -> Outline:
    layers = ElementTree.parse(path).findall("layers/layer")
    inputs = [_openvino_input(layer) for layer in layers if layer.get("type") == "Parameter"]
    is_quantized = any(layer.get("type") == "FakeQuantize" for layer in layers)
    return Outline(inputs, Precision.INT8 if is_quantized else Precision.FP32)


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read_tflite(path: Path) -> Outline:
    import tflite  # some 200 generated modules, which no other format needs

    dtypes = {number: name.lower() for name, number in vars(tflite.TensorType).items() if name.isupper()}
    data = _mapped(path)
    if data[4:8] != b"TFL3":
        raise ValueError("no TFLite signature")
    graph = tflite.Model.GetRootAs(data, 0).Subgraphs(0)
    inputs = []
    for index in range(graph.InputsLength()):
        tensor = graph.Tensors(graph.Inputs(index))
        sizes = [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
        inputs.append(_input(tensor.Name().decode(), dtypes[tensor.Type()], sizes))
    tensors = (graph.Tensors(index) for index in range(graph.TensorsLength()))
    is_quantized = any(dtypes[tensor.Type()] in ("int8", "uint8") for tensor in tensors)
    return Outline(inputs, Precision.INT8 if is_quantized else Precision.FP32)


def _read_ort(path: Path) -> Outline:
    from ridgeline.models import ort_format  # it loads ONNX Runtime, which no other format needs

    graph = ort_format.main_graph(_mapped(path))
    return Outline(ort_format.inputs(graph), Graph(ort_format.skeleton(graph), path.name).precision)


@dataclass(frozen=True)
class ForeignFormat:
    name: str
    title: str
    read: Callable[[Path], Outline]


FORMATS_BY_SUFFIX = {
    ".xml": ForeignFormat("xml", "OpenVINO IR (version 10 or later)", _read_openvino),
    ".tflite": ForeignFormat("tflite", "TFLite", _read_tflite),
    ".ort": ForeignFormat("ort", "ORT format", _read_ort),
}


def _read_foreign(path: Path, name: str, file_format: ForeignFormat) -> Graph:
    damaged = RidgelineError(f"{name} is not a whole {file_format.title} model. Download or export it again.")
    try:
        outline = file_format.read(path)
    except SIGNS_OF_DAMAGE:
        raise damaged from None
    if not outline.inputs:
        raise damaged
    proto = helper.make_model(helper.make_graph(nodes=[], name=name, inputs=outline.inputs, outputs=[]))
    graph = Graph(proto, name, file_format.name)
    graph.precision = outline.precision
    return graph


def read_graph(path: Path, name: str) -> Graph:
    """The graph in a file, which is taken for ONNX unless its suffix says otherwise. `name` is the model's."""
    file_format = FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if file_format:
        return _read_foreign(path, name, file_format)
    return read_onnx(path, name)
