"""Writes the little of ONNX that probes and adapters need, so that a guest can do without the onnx package.

A message of protobuf is its fields one after another. The numbers are those of onnx.proto.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# Old enough for every runtime that we drive.
IR_VERSION = 8
OPSET = 17
ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "float16": 10}
ATTRIBUTE_FLOAT, ATTRIBUTE_INT, ATTRIBUTE_STRING, ATTRIBUTE_INTS = 1, 2, 3, 7
# The tag of an attribute's field 2, which holds four bytes.
FLOAT_TAG = bytes([2 << 3 | 5])

Attribute = int | float | str | list[int]


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. No number here is negative."""
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


def _field(number: int, *values: int | str | bytes) -> bytes:
    """A repeated field is written once for each value."""
    pieces = []
    for value in values:
        if isinstance(value, int):
            pieces += [_varint(number << 3), _varint(value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            pieces += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(pieces)


def _tensor(name: str, array: np.ndarray[Any, Any]) -> bytes:
    dims, data_type = _field(1, *array.shape), _field(2, ELEMENT_TYPES[array.dtype.name])
    return dims + data_type + _field(8, name) + _field(9, array.tobytes())


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, float):
        return _field(1, name) + FLOAT_TAG + struct.pack("<f", value) + _field(20, ATTRIBUTE_FLOAT)
    if isinstance(value, str):
        return _field(1, name) + _field(4, value) + _field(20, ATTRIBUTE_STRING)
    if isinstance(value, int):
        return _field(1, name) + _field(3, value) + _field(20, ATTRIBUTE_INT)
    return _field(1, name) + _field(8, *value) + _field(20, ATTRIBUTE_INTS)


def _value_info(name: str, dtype: str, shape: Sequence[int] | None) -> bytes:
    tensor_type = _field(1, ELEMENT_TYPES[dtype])
    if shape is not None:
        dimensions = [_field(1, size) for size in shape]
        tensor_type += _field(2, _field(1, *dimensions))
    return _field(1, name) + _field(2, _field(1, tensor_type))


class GraphWriter:
    """`constant` and `op` return the name of the value that they add. The last operator gives the output."""

    def __init__(self) -> None:
        self._nodes: list[bytes] = []
        self._stored: list[bytes] = []
        self._output = ""
        self._versions = {"": OPSET}

    def constant(self, value: Any) -> str:
        name = f"w{len(self._stored)}"
        self._stored.append(_tensor(name, np.asarray(value)))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Attribute) -> str:
        """`kind` may have a domain before it, as in `com.microsoft.MatMulNBits`."""
        return self.op_with_outputs(kind, inputs, 1, attributes)[0]

    def op_with_outputs(
        self, kind: str, inputs: Sequence[str], count: int, attributes: Mapping[str, Attribute] | None = None
    ) -> list[str]:
        domain, _, kind = kind.rpartition(".")
        self._versions.setdefault(domain, 1)
        self._output = name = f"{kind.lower()}_{len(self._nodes)}"
        outputs = [name, *(f"{name}_{index}" for index in range(1, count))]
        written = [_attribute(*attribute) for attribute in (attributes or {}).items()]
        node = _field(1, *inputs) + _field(2, *outputs) + _field(3, name) + _field(4, kind) + _field(5, *written)
        self._nodes.append(node + (_field(7, domain) if domain else b""))
        return outputs

    def finish(self, shapes: Mapping[str, Sequence[int] | None], input_type: str, output_type: str) -> bytes:
        inputs = [_value_info(name, input_type, shape) for name, shape in shapes.items()]
        graph = _field(1, *self._nodes) + _field(2, "probe") + _field(5, *self._stored)
        graph += _field(11, *inputs) + _field(12, _value_info(self._output, output_type, None))
        opsets = [_field(1, domain) + _field(2, version) for domain, version in self._versions.items()]
        return _field(1, IR_VERSION) + _field(7, graph) + _field(8, *opsets)
