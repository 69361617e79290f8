"""Makes the seeded, valid arrays that a model is fed."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline_agents.protocol.settings import Fill, Input

Array = NDArray[Any]
Feed = dict[str, Array]


# Enough to keep one sample's quirks out of the times, without filling the memory.
MAX_FEEDS = 32


def read_array(path: str, member: str | None) -> Array:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    array: Array = loaded if member is None else loaded[member]
    return array


def _values(spec: Input, shape: tuple[int, ...], seed: int) -> Array:
    fill = spec.fill
    random = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    values: Any
    if fill.rule == "constant":
        values = np.full(shape, fill.low)
    elif fill.rule == "count":
        values = np.broadcast_to(np.arange(shape[-1]) + fill.low, shape) if shape else fill.low
    elif fill.rule == "normal":
        values = random.standard_normal(shape, dtype=np.float32)
    elif np.dtype(spec.dtype).kind == "f":
        values = random.uniform(fill.low, fill.high, shape)
    else:
        values = random.integers(int(fill.low), int(fill.high), shape, endpoint=True)
    return np.array(values, dtype=spec.dtype, order="C")


class Feeder:
    """Sample n has the same values in whichever batch it appears."""

    def __init__(self, described: Sequence[dict[str, Any]]) -> None:
        """Each item is an Input's fields, with its samples' `path` in place of their bundle."""
        self._inputs = [
            Input(item["name"], item["dtype"], tuple(item["shape"]), item["batch_axis"], Fill(**item["fill"]))
            for item in described
        ]
        self._real: dict[str, Array] = {}
        for item in described:
            if found := item.get("samples"):
                array = read_array(found["path"], found["member"])
                self._real[item["name"]] = (
                    array[None] if found["axis"] is None else np.moveaxis(array, found["axis"], 0)
                )
        self.batch = max(
            (spec.shape[spec.batch_axis] for spec in self._inputs if spec.batch_axis is not None), default=1
        )

    def _sample(self, spec: Input, number: int) -> Array:
        if (real := self._real.get(spec.name)) is None:
            return _values(spec, spec.single.shape, number)
        return np.array(real[number % len(real)], spec.dtype, order="C").reshape(spec.single.shape)

    def _tensor(self, spec: Input, first: int) -> Array:
        if (axis := spec.batch_axis) is None:
            # Beside batched inputs it belongs to the whole call, so every sample must see the same.
            return self._sample(spec, 0 if any(other.batch_axis is not None for other in self._inputs) else first)
        batch = np.empty(spec.shape, spec.dtype)  # allocated first, so that an absurd size fails at once
        for index in range(spec.shape[axis] if batch.size else 0):
            batch[(slice(None),) * axis + (slice(index, index + 1),)] = self._sample(spec, first + index)
        return batch

    def feed(self, first_sample: int = 0) -> Feed:
        return {spec.name: self._tensor(spec, first_sample) for spec in self._inputs}

    def rotation(self) -> list[Feed]:
        """The feeds that timed calls take in turn: one of made-up values, or enough to cover the real samples."""
        count = math.ceil(max(map(len, self._real.values()), default=1) / self.batch)
        return [self.feed(index * self.batch) for index in range(min(count, MAX_FEEDS))]


def save_outputs(path: str, calls: Sequence[Feed]) -> None:
    """Keys are `call/name`. Outputs that are not numeric tensors are left out."""
    arrays: dict[str, Any] = {
        f"{index}/{name}": value
        for index, outputs in enumerate(calls)
        for name, value in outputs.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    }
    np.savez(path, **arrays)


def load_outputs(path: str) -> list[Feed]:
    calls: dict[str, Feed] = {}
    with np.load(path) as stored:
        for key in stored.files:
            index, _, name = key.partition("/")
            calls.setdefault(index, {})[name] = stored[key]
    return list(calls.values())
