"""An ONNX file's graph, read without its weights' values, and what those weights' types and sizes say of it."""

import functools
import hashlib
import math
import mmap
import posixpath
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import Companion
from ridgeline.formats.ports import Port, Size
from ridgeline.formats.sources import stays_inside
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL
from ridgeline_agents.protocol.enums import Precision
from ridgeline_agents.protocol.protobuf import Malformed, encode_field, fields

# Shapes, axes and scales are smaller than this, and graph analysis needs their values.
KEPT_BYTES = 16_384
# Far deeper than any real model nests, and far short of Python's recursion limit.
MAX_DEPTH = 64
# What exporters write for a size that has no name.
UNNAMED_SIZES = ("", "?", "-1", "None")
QUANTIZED_OP = re.compile("QLinear|DequantizeLinear|QGemm|QAttention|DynamicQuantize|MatMulInteger|ConvInteger")
# These pack their weights into bytes: the operand that holds them, and the attribute that gives their width.
PACKED_OPS = {
    "MatMulNBits": (1, "bits"),
    "GatherBlockQuantized": (0, "bits"),
    "QMoE": (2, "expert_weight_bits"),
    "MatMulFpQ4": (1, "bits"),
    "MatMulBnb4": (1, "bits"),
}
# Where a rotary embedding takes its tables of cosines and sines, of which it reads only the rows of its positions.
ANGLE_OPERANDS = {"GroupQueryAttention": (7, 8), "RotaryEmbedding": (2, 3)}
# By numpy's names for types.
INTEGERS = {f"{sign}int{bits}": Precision(f"int{bits}") for bits in (16, 8, 4, 2) for sign in ("", "u")}
NARROW_FLOATS = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), Precision.FP8),
    "float4_e2m1fn": Precision.FP4,
}
PORT_PRECISIONS = {"float16": Precision.FP16, "bfloat16": Precision.BF16, "float64": Precision.FP64}
FLOATS = {"float32": Precision.FP32, **PORT_PRECISIONS}


def _without_weights(data: mmap.mmap, start: int, end: int, *, message: Descriptor, depth: int) -> bytes:
    """The message between two positions, with large tensors' values left out."""
    if depth > MAX_DEPTH:
        raise Malformed
    kept = bytearray()
    for field in fields(data, start, end):
        declared = message.fields_by_number.get(field.number)
        is_small = field.end - field.content_start <= KEPT_BYTES
        if is_small or declared is None:
            kept += data[field.start : field.end]
        elif declared.message_type:
            inner = _without_weights(
                data, field.content_start, field.end, message=declared.message_type, depth=depth + 1
            )
            kept += encode_field(field.number, inner)
        elif not (message.name == "TensorProto" and declared.name.endswith("_data")):  # such as `raw_data`
            kept += data[field.start : field.end]
    return bytes(kept)


def skim(path: Path) -> onnx.ModelProto:
    """The model, with its large tensors reduced to name, type and shape, which protobuf's own parser cannot do."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        skimmed = _without_weights(data, 0, len(data), message=onnx.ModelProto.DESCRIPTOR, depth=0)
    return onnx.load_model_from_string(skimmed)


def declared_size(size: int | str) -> Size:
    is_open = size in UNNAMED_SIZES if isinstance(size, str) else size < 0
    return None if is_open else size


def dtype_name(element_type: int) -> str | None:
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    dtype = dtype_name(tensor.elem_type)
    if dtype is None or not tensor.HasField("shape"):
        return Port(value.name, dtype, sizes=None)
    sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim]
    return Port(value.name, dtype, tuple(map(declared_size, sizes)))


def _messages_in(message: Message) -> Iterator[Message]:
    """At any depth: in branches, loops, attributes and sparse tensors too. The many declared shapes are passed over."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for inner in [value] if isinstance(value, Message) else value:
                yield inner
                yield from _messages_in(inner)


def whole_attribute(node: onnx.NodeProto, name: str) -> int | None:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), None)


def _packed_bits(node: onnx.NodeProto) -> int:
    return whole_attribute(node, PACKED_OPS[node.op_type][1]) or 4


class Weights:
    """Stored tensors, and the nodes that use them. `name` is the model's, for messages."""

    def __init__(self, name: str, nodes: Sequence[onnx.NodeProto], tensors: Sequence[onnx.TensorProto]) -> None:
        self._name, self._nodes, self.tensors = name, nodes, tensors
        packing = [(node, PACKED_OPS[node.op_type][0]) for node in nodes if node.op_type in PACKED_OPS]
        # The node that unpacks each tensor of packed weights, by the tensor's name.
        self._packers = {name: node for node, place in packing for name in node.input[place : place + 1]}
        self.parameters = sum(map(self.numbers_in, tensors))

    def numbers_in(self, tensor: onnx.TensorProto) -> int:
        """A byte of packed weights holds several."""
        packer = self._packers.get(tensor.name) if tensor.data_type == onnx.TensorProto.UINT8 else None
        return math.prod(tensor.dims) * 8 // (_packed_bits(packer) if packer else 8)

    def accuracy_level(self) -> int | None:
        """That of most of its products with packed weights. None if it has none."""
        products = [node for node in self._nodes if node.op_type == "MatMulNBits"]
        levels = [whole_attribute(node, ACCURACY_LEVEL) or 0 for node in products]
        return statistics.mode(levels) if levels else None

    def _packed_precision(self, node: onnx.NodeProto) -> Precision:
        bits = _packed_bits(node)
        if bits not in (2, 4, 8):
            raise RidgelineError(f"{self._name} packs weights at {bits} bits. Runtimes take 2, 4 or 8.")
        return Precision.FP4 if node.op_type == "MatMulBnb4" else Precision(f"int{bits}")

    def precision(self, inputs: Sequence[Port]) -> Precision:
        """The file's own: that of most of its quantized weights, if it has any, and else that of most of its floats."""
        fed = {port.name for port in inputs}
        # To turn an input into floats quantizes nothing.
        inner = [node for node in self._nodes if node.op_type != "DequantizeLinear" or not fed & {*node.input[:1]}]
        is_quantized = any(QUANTIZED_OP.match(node.op_type) for node in inner)
        of_type = NARROW_FLOATS | (INTEGERS if is_quantized or self._packers else FLOATS)
        weights = Counter(map(self._packed_precision, self._packers.values()))
        for tensor in self.tensors:
            packer = self._packers.get(tensor.name)
            precision = self._packed_precision(packer) if packer else of_type.get(dtype_name(tensor.data_type) or "")
            if precision:
                weights[precision] += self.numbers_in(tensor)
        if not is_quantized:  # the inputs decide it for a model with no weights
            weights.update(PORT_PRECISIONS[port.dtype] for port in inputs if port.dtype in PORT_PRECISIONS)
        return max(weights, key=lambda each: weights[each], default=Precision.INT8 if is_quantized else Precision.FP32)


class Graph:
    """A model without its weights' values. `name` is the model's, for messages."""

    def __init__(self, proto: onnx.ModelProto, name: str) -> None:
        self.proto = proto
        self.name = name
        # Old exporters list the weights among the inputs.
        stored = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = [_port(value) for value in proto.graph.input if value.name not in stored]
        self.outputs = [_port(value) for value in proto.graph.output]
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        messages = [message for root in (proto.graph, *proto.functions) for message in _messages_in(root)]
        self.nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
        tensors = [message for message in messages if isinstance(message, onnx.TensorProto)]
        self.weights = Weights(name, self.nodes, tensors)

    @functools.cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.proto.SerializeToString()).hexdigest()

    def companions(self) -> list[Companion]:
        """The files of weights that it names."""
        files: dict[str, int] = {}
        for tensor in self.weights.tensors:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                continue
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = entries.get("location", "")
            if not stays_inside(location):
                raise RidgelineError(
                    f"{self.name} takes weights from {location}, which is outside the model's folder. "
                    "Save the model with its weights beside it."
                )
            path = posixpath.normpath(location)
            end = sum(int(entries[key]) for key in ("offset", "length") if entries.get(key, "").isdecimal())
            files[path] = max(end, files.get(path, 0))
        return [Companion(path, least_bytes) for path, least_bytes in files.items()]

    @property
    def listed_weight_share(self) -> float:
        """Of its parameters, those that a call may replace. Before IR version 4, being listed did not mean that."""
        listed = {value.name for value in self.proto.graph.input if self.proto.ir_version >= 4}
        count = sum(self.weights.numbers_in(tensor) for tensor in self.proto.graph.initializer if tensor.name in listed)
        return count / self.weights.parameters if count else 0.0
