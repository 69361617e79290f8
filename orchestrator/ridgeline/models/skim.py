"""Reads an ONNX file's graph and steps over its weights, which protobuf's own parser cannot do."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

# Shapes, axes and scales are smaller than this, and graph analysis needs their values.
KEPT_BYTES = 16_384
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MAX_DEPTH = 64


class CutShort(DecodeError):  # type: ignore[misc]
    """A field runs past the end of the data."""


def _read_varint(data: mmap.mmap, at: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            raise CutShort
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise DecodeError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, its content starts, and it ends."""
    while at < end:
        start = at
        tag, content = _read_varint(data, at, end)
        if tag & 7 == _VARINT:
            at = _read_varint(data, content, end)[1]
        elif tag & 7 == _SIZED:
            size, content = _read_varint(data, content, end)
            at = content + size
        elif tag & 7 in (_FIXED32, _FIXED64):
            at = content + (4 if tag & 7 == _FIXED32 else 8)
        else:
            raise DecodeError
        if at > end:
            raise CutShort
        yield tag >> 3, start, content, at


def _strip(data: mmap.mmap, begin: int, end: int, message: Descriptor, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise DecodeError
    kept = bytearray()
    for number, start, content, stop in _fields(data, begin, end):
        field = message.fields_by_number.get(number)
        if stop - content <= KEPT_BYTES or field is None:
            kept += data[start:stop]
        elif field.message_type:
            inner = _strip(data, content, stop, field.message_type, depth + 1)
            kept += _varint(number << 3 | _SIZED) + _varint(len(inner)) + inner
        elif not (message.name == "TensorProto" and field.name.endswith("_data")):
            kept += data[start:stop]
    return bytes(kept)


def skim(path: Path) -> onnx.ModelProto:
    """The model, with its large tensors reduced to name, type and shape."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return onnx.load_model_from_string(_strip(data, 0, len(data), onnx.ModelProto.DESCRIPTOR, 0))


def has_values(tensor: onnx.TensorProto) -> bool:
    return any(field.name.endswith("_data") and field.name != "external_data" for field, _ in tensor.ListFields())
