"""Requests that each have their own size, as the laptop packs them, and the calls that batches of them make.

Beside the index, the Nth input has two files: `N.shapes.npy`, with a row for each request, and `N.values`, with all
their values one after another. A request is read only when it is used, so the rest take no memory from a trial.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline_agents.protocol import codec

Array = NDArray[Any]

# 2**64 over the golden ratio.
GOLDEN_STEP = 0x9E3779B97F4A7C15


@dataclass(frozen=True, kw_only=True)
class PackedInput:
    """`pad` fills a request up to a longer one's size. A model need not take an input that is `optional`."""

    name: str
    dtype: str
    pad: float = 0
    optional: bool = False


@dataclass(frozen=True)
class Index:
    """`notes` are sentences for the user, about what was done to the requests."""

    inputs: list[PackedInput]
    notes: list[str]


def shapes_file(place: int) -> str:
    return f"{place}.shapes.npy"


def values_file(place: int) -> str:
    return f"{place}.values"


class Requests:
    """One input's array in each request. With `batch_axis`, each gains that axis.

    `values` names a file that stands in for the first input's.
    """

    def __init__(
        self, index_path: str | Path, member: str | None, batch_axis: int | None = None, values: str = ""
    ) -> None:
        inputs = codec.decode(Index, Path(index_path).read_bytes()).inputs
        place = [packed.name for packed in inputs].index(member or "")
        self.folder = folder = Path(index_path).parent
        self.pad, self.is_first = inputs[place].pad, place == 0
        self.shapes: Array = np.load(folder / shapes_file(place), allow_pickle=False)
        if batch_axis is not None:
            self.shapes = np.insert(self.shapes, batch_axis, 1, axis=1)
        self._dtype = np.dtype(inputs[place].dtype)
        self._values_path = folder / (values if values and self.is_first else values_file(place))
        self._starts = np.concatenate([[0], np.cumsum(self.shapes.prod(axis=1))])

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, number: int) -> Array:
        start, end = self._starts[number : number + 2].tolist()
        values = np.fromfile(self._values_path, self._dtype, count=end - start, offset=start * self._dtype.itemsize)
        return values.reshape(self.shapes[number])


def spread_order(count: int) -> list[int]:
    """All the numbers under `count`, from 0, in an order of which any stretch lies evenly over them.

    Samples often come sorted by class or by size, so their first few never stand for all. Stored sketches rest on it.
    """
    around_a_circle = np.arange(count, dtype=np.uint64) * np.uint64(GOLDEN_STEP)
    order: list[int] = around_a_circle.argsort().argsort().tolist()
    return order


def by_size(shapes_by_input: Sequence[Array]) -> Array:
    """The requests' numbers, from the smallest to the largest."""
    return np.argsort(call_sizes(shapes_by_input, 1), kind="stable")


def call_numbers(count: int, batch: int) -> Array:
    """A row for each call, with the numbers of its requests. The last is filled up with the first requests."""
    return np.arange(math.ceil(count / batch) * batch).reshape(-1, batch) % count


def longest_in_calls(shapes: Array, batch: int) -> Array:
    """A row for each call, with the shape to which its requests are padded."""
    longest: Array = shapes[call_numbers(len(shapes), batch)].max(axis=1)
    return longest


def call_sizes(shapes_by_input: Sequence[Array], batch: int) -> Array:
    """How many values each call has for a sample, padding included."""
    sizes: Array = np.sum([longest_in_calls(shapes, batch).prod(axis=1) for shapes in shapes_by_input], axis=0)
    return sizes


def average_call(sizes: Array) -> int:
    """The place of the call whose size is nearest to the mean."""
    return int(np.abs(sizes - sizes.mean()).argmin())


def spread_over(sizes: Array, count: int, offset: float) -> list[int]:
    """The places of `count` calls at even steps from the smallest to the largest, so that a few stand for all.

    With an `offset` drawn from 0 to 1, every call is as likely to be among them as any other.
    """
    by_size = np.argsort(sizes, kind="stable")
    return [int(by_size[int((step + offset) * len(sizes) / count)]) for step in range(count)]
