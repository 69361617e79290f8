"""A model's graph, read from a file that may be anything."""

import math
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ridgeline.errors import RidgelineError
from ridgeline.models.names import stays_inside
from ridgeline.models.skim import CutShort, skim

# A size is a number, a name, or None when the file says only that it varies.
Size = int | str | None


@dataclass(frozen=True)
class Port:
    """An input or output as the file declares it. `sizes` is None when even the rank is missing."""

    name: str
    dtype: str | None
    sizes: tuple[Size, ...] | None


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return Port(value.name, None, None)

    def size(dim: onnx.TensorShapeProto.Dimension) -> Size:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return None if dim.dim_param in ("", "?", "-1", "None") else dim.dim_param

    sizes = tuple(size(dim) for dim in tensor.shape.dim) if tensor.HasField("shape") else None
    return Port(value.name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, sizes)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _bodies(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    yield body
    for node in body.node:
        for inner in subgraphs(node):
            yield from _bodies(inner)


class Graph:
    def __init__(self, proto: onnx.ModelProto, name: str, file_format: str = "onnx") -> None:
        self.proto, self.name, self.format = proto, name, file_format
        # Old exporters list the weights among the inputs.
        stored = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = [_port(value) for value in proto.graph.input if value.name not in stored]
        self.outputs = [_port(value) for value in proto.graph.output]
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}

    @cached_property
    def bodies(self) -> list[onnx.GraphProto | onnx.FunctionProto]:
        """The main graph, the local functions, and every branch and loop body in them."""
        return [body for root in (self.proto.graph, *self.proto.functions) for body in _bodies(root)]

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        return [node for body in self.bodies for node in body.node]

    def tensors(self) -> Iterator[onnx.TensorProto]:
        """Every stored tensor, wherever it hides."""
        sparse: list[onnx.SparseTensorProto] = []
        attributes = [attribute for node in self.nodes for attribute in node.attribute]
        for body in self.bodies:
            if isinstance(body, onnx.GraphProto):
                yield from body.initializer
                sparse += body.sparse_initializer
            else:
                attributes += body.attribute_proto
        for attribute in attributes:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)

    def external_files(self) -> dict[str, int]:
        """The weight files that it names, relative to its folder, and the bytes that each must hold."""
        files: dict[str, int] = {}
        for tensor in self.tensors():
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                continue
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            if not stays_inside(location):
                raise RidgelineError(
                    f"{self.name} takes weights from {location}, which is outside the model's folder. "
                    "Save the model with its weights beside it."
                )
            end = sum(int(entries[key]) for key in ("offset", "length") if entries.get(key, "").isdecimal())
            path = posixpath.normpath(location)
            files[path] = max(end, files.get(path, 0))
        return files

    @cached_property
    def precision(self) -> str:
        """The file's own precision: int8 if it holds quantized operators, else the type of most of its weights."""
        quantized = ("QLinear", "DequantizeLinear", "QGemm", "QAttention", "DynamicQuantize", "MatMulInteger")
        if any(node.op_type.startswith((*quantized, "ConvInteger")) for node in self.nodes):
            return "int8"
        names: dict[int, str] = {
            onnx.TensorProto.FLOAT: "fp32",
            onnx.TensorProto.FLOAT16: "fp16",
            onnx.TensorProto.BFLOAT16: "bf16",
        }
        counts = dict.fromkeys(names.values(), 0)
        for tensor in self.tensors():
            if tensor.data_type in names:
                counts[names[tensor.data_type]] += math.prod(tensor.dims)
        counts["fp16"] += any(port.dtype == "float16" for port in self.inputs)
        return max(counts, key=lambda name: counts[name])


def _not_a_model(head: bytes, cut_short: bool) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model. Run `git lfs pull` in its repository."
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not a model. Download it again from the link to the raw file."
    if cut_short and head.startswith(b"\x08"):
        return "is cut short. Download or export it again."
    return "is not an ONNX model. Export it to ONNX first."


def read_onnx(path: Path, name: str) -> Graph:
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise RidgelineError(f"{name} is empty. Download or export it again.")
    try:
        proto = skim(path)
    except DecodeError as error:
        raise RidgelineError(f"{name} {_not_a_model(head, isinstance(error, CutShort))}") from None
    if not proto.graph.output or not proto.opset_import:
        raise RidgelineError(f"{name} {_not_a_model(head, proto.HasField('graph'))}")
    if proto.ir_version > onnx.IR_VERSION:
        raise RidgelineError(
            f"{name} has ONNX IR version {proto.ir_version}; the newest supported is {onnx.IR_VERSION}. "
            "Export it with an older IR version, or upgrade onnx and onnxruntime."
        )
    return Graph(proto, name)
