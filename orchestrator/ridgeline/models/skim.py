"""Reads an ONNX file's graph and steps over its weights, which protobuf's own parser cannot do.

A protobuf message is a run of fields. Each begins with a tag, which holds the field's number and its wire type.
Tags and lengths are varints: seven bits to a byte, lowest first, with the top bit set on all bytes but the last.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

# Shapes, axes and scales are smaller than this, and graph analysis needs their values.
KEPT_BYTES = 16_384
# Far deeper than any real model nests, and far short of Python's recursion limit.
MAX_DEPTH = 64

_WIRE_TYPE_BITS = 3
_WIRE_TYPE_MASK = 0b111
_VARINT, _FIXED64, _LENGTH_PREFIXED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED32: 4, _FIXED64: 8}
_VARINT_BITS = 0x7F
_VARINT_CONTINUES = 0x80
_MAX_VARINT_BYTES = 10


class CutShort(DecodeError):  # type: ignore[misc]
    """A field runs past the end of the data."""


class _Field(NamedTuple):
    """Where a field lies in the file: its tag at `start`, and its content from `content_start` to `end`."""

    number: int
    start: int
    content_start: int
    end: int


def _read_varint(data: mmap.mmap, start: int, limit: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = 0
    for index in range(_MAX_VARINT_BYTES):
        if start + index >= limit:
            raise CutShort
        byte = data[start + index]
        value |= (byte & _VARINT_BITS) << (7 * index)
        if not byte & _VARINT_CONTINUES:
            return value, start + index + 1
    raise DecodeError


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > _VARINT_BITS:
        encoded.append((value & _VARINT_BITS) | _VARINT_CONTINUES)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _encode_field(number: int, content: bytes) -> bytes:
    tag = (number << _WIRE_TYPE_BITS) | _LENGTH_PREFIXED
    return _encode_varint(tag) + _encode_varint(len(content)) + content


def _read_field(data: mmap.mmap, start: int, limit: int) -> _Field:
    tag, content_start = _read_varint(data, start, limit)
    wire_type = tag & _WIRE_TYPE_MASK
    if wire_type == _VARINT:
        _, end = _read_varint(data, content_start, limit)
    elif wire_type == _LENGTH_PREFIXED:
        length, content_start = _read_varint(data, content_start, limit)
        end = content_start + length
    elif wire_type in _FIXED_BYTES:
        end = content_start + _FIXED_BYTES[wire_type]
    else:
        raise DecodeError
    if end > limit:
        raise CutShort
    return _Field(number=tag >> _WIRE_TYPE_BITS, start=start, content_start=content_start, end=end)


def _fields(data: mmap.mmap, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        field = _read_field(data, start, end)
        yield field
        start = field.end


def _holds_values(message: Descriptor, field_name: str) -> bool:
    """Such as `raw_data` and `float_data`."""
    return message.name == "TensorProto" and field_name.endswith("_data")


def _without_weights(data: mmap.mmap, start: int, end: int, *, message: Descriptor, depth: int) -> bytes:
    """The message between two positions, with large tensors' values left out."""
    if depth > MAX_DEPTH:
        raise DecodeError
    kept = bytearray()
    for field in _fields(data, start, end):
        declared = message.fields_by_number.get(field.number)
        is_small = field.end - field.content_start <= KEPT_BYTES
        if is_small or declared is None:
            kept += data[field.start : field.end]
        elif declared.message_type:
            inner = _without_weights(
                data, field.content_start, field.end, message=declared.message_type, depth=depth + 1
            )
            kept += _encode_field(field.number, inner)
        elif not _holds_values(message, declared.name):
            kept += data[field.start : field.end]
    return bytes(kept)


def skim(path: Path) -> onnx.ModelProto:
    """The model, with its large tensors reduced to name, type and shape."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        skimmed = _without_weights(data, 0, len(data), message=onnx.ModelProto.DESCRIPTOR, depth=0)
    return onnx.load_model_from_string(skimmed)


def has_values(tensor: onnx.TensorProto) -> bool:
    """False for a tensor that `skim` reduced, or whose values are in another file."""
    return any(field.name.endswith("_data") and field.name != "external_data" for field, _ in tensor.ListFields())
