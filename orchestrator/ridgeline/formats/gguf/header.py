"""What a GGUF file says before its weights, through the `gguf` package."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from ridgeline.core.errors import RidgelineError

FILE_TYPES = {kind.value: kind.name.removeprefix("MOSTLY_") for kind in gguf.LlamaFileType}
LONGEST_KEPT_LIST = 4096
LIST_HEAD, STRING_HEAD = struct.Struct("<IQ"), struct.Struct("<Q")


@dataclass(frozen=True)
class Tensor:
    """`sizes` begin with that of a row."""

    type: str
    sizes: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.sizes)


@dataclass(frozen=True)
class Header:
    """A list of texts, or a long one, has only its length among the `values`."""

    values: Mapping[str, Any]
    tensors: Mapping[str, Tensor]

    @property
    def file_type(self) -> str:
        return FILE_TYPES.get(self.values.get("general.file_type", -1), "")

    def number(self, key: str) -> int:
        """Of its architecture. 0 if it is not stated, and the largest if each layer has its own."""
        return int(np.max(self.values.get(f"{self.values['general.architecture']}.{key}", 0)))


def bytes_a_weight(kind: str) -> float:
    weights, size_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind.upper()]]
    return size_bytes / weights


class _Reader(gguf.GGUFReader):
    """The package makes arrays of every token and merge, which takes 3 to 30 s. This steps over them."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type == gguf.GGUFValueType.ARRAY and self.byte_order == "I":
            kind, count = LIST_HEAD.unpack_from(self.data.data, orig_offs)
            end, data = int(orig_offs) + LIST_HEAD.size, self.data.data
            if kind == gguf.GGUFValueType.STRING:
                for _ in range(count):
                    end += STRING_HEAD.size + STRING_HEAD.unpack_from(data, end)[0]
            elif count > LONGEST_KEPT_LIST or kind == gguf.GGUFValueType.ARRAY:
                end += count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
            else:
                return super()._get_field_parts(orig_offs, raw_type)
            return end - orig_offs, [np.array([count], np.uint64)], [0], [gguf.GGUFValueType.UINT64]
        return super()._get_field_parts(orig_offs, raw_type)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        for field in fields:
            if (kind := int(field.parts[4][0])) not in gguf.GGML_QUANT_SIZES:
                raise RidgelineError(f"has tensors of type {kind}, which the gguf package does not know")
        super()._build_tensors(start_offs, fields)


def read_header(paths: Sequence[Path], name: str) -> Header:
    """Of a model's pieces. Raises one of the signs of damage if one is cut short."""
    try:
        readers = [_Reader(path) for path in paths]
    except RidgelineError as error:
        raise RidgelineError(f"{name} {error}.") from None
    except OverflowError:
        raise ValueError("a size beyond any file's") from None
    values = {key: field.contents() for key, field in readers[0].fields.items()}
    if (count := values.get("split.count") or 1) != len(paths):
        raise RidgelineError(f"{name} is one of {count} pieces. Keep their names, which end in -of-{count:05}.gguf.")
    listed = [tensor for reader in readers for tensor in reader.tensors]
    return Header(values, {each.name: Tensor(each.tensor_type.name, tuple(each.shape.tolist())) for each in listed})
