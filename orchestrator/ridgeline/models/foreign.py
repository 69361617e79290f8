"""Opens a model file of any format. OpenVINO IR and TFLite have no ONNX graph, so theirs holds only the inputs."""

import mmap
import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from onnx import helper

from ridgeline.errors import RidgelineError
from ridgeline.models.graph import Graph, read_onnx

IR_TYPES = {
    "f32": "float32",
    "f16": "float16",
    "f64": "float64",
    "i64": "int64",
    "i32": "int32",
    "u8": "uint8",
    "i8": "int8",
    "boolean": "bool",
}
Inputs = list[tuple[str, str, list[int | None]]]


def _openvino(path: Path) -> tuple[Inputs, bool]:
    layers = ElementTree.parse(path).findall("layers/layer")
    inputs = []
    for layer in layers:
        if layer.get("type") == "Parameter":
            data = layer.findall("data")[0].attrib
            sizes = [int(size) if size.strip().isdecimal() else None for size in data["shape"].split(",") if size]
            inputs.append((layer.attrib["name"], IR_TYPES[data["element_type"]], sizes))
    return inputs, any(layer.get("type") == "FakeQuantize" for layer in layers)


def _tflite(path: Path) -> tuple[Inputs, bool]:
    import tflite

    types = {number: name.lower() for name, number in vars(tflite.TensorType).items() if name.isupper()}
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if data[4:8] != b"TFL3":
        raise ValueError
    graph = tflite.Model.GetRootAs(data, 0).Subgraphs(0)
    fed = [graph.Tensors(graph.Inputs(index)) for index in range(graph.InputsLength())]
    inputs = [(t.Name().decode(), types[t.Type()], [t.Shape(axis) for axis in range(t.ShapeLength())]) for t in fed]
    return inputs, any(
        types[graph.Tensors(index).Type()] in ("int8", "uint8") for index in range(graph.TensorsLength())
    )


def format_of(path: Path) -> str:
    return path.suffix.lower()[1:] if path.suffix.lower() in (".xml", ".tflite") else "onnx"


def read_graph(path: Path, name: str) -> Graph:
    if (file_format := format_of(path)) == "onnx":
        return read_onnx(path, name)
    try:
        inputs, quantized = (_openvino if file_format == "xml" else _tflite)(path)
        ports = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(np.dtype(t)), s) for n, t, s in inputs
        ]
    except (ElementTree.ParseError, LookupError, ValueError, TypeError, AttributeError, struct.error):
        ports = []
    if not ports:
        kind = "OpenVINO IR (version 10 or later)" if file_format == "xml" else "TFLite"
        raise RidgelineError(f"{name} is not a whole {kind} model. Download or export it again.")
    graph = Graph(helper.make_model(helper.make_graph([], name, ports, [])), name, file_format)
    graph.precision = "int8" if quantized else "fp32"
    return graph
