"""Makes the seeded, valid arrays that a model is fed."""

from __future__ import annotations

import importlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline_agents.protocol.settings import Input, Samples

Array = NDArray[Any]
# Arrays by the name of an input or an output.
Feed = dict[str, Array]

# Enough to keep one sample's quirks out of the times, without filling the memory.
MAX_FEEDS = 32


@dataclass(frozen=True)
class LocalInputs:
    """A model's inputs. For those that have real samples, `sample_paths` says where on this machine, by name."""

    specs: tuple[Input, ...]
    sample_paths: dict[str, str] = field(default_factory=dict)


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # which adds the type to numpy. A runtime's own environment may lack it
    return np.dtype(name)


def batch_of(inputs: Sequence[Input]) -> int:
    return max((spec.shape[spec.batch_axis] for spec in inputs if spec.batch_axis is not None), default=1)


def _read_samples(path: str, samples: Samples) -> Array:
    """An array whose first axis counts the samples."""
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    array: Array = loaded if samples.member is None else loaded[samples.member]
    if samples.axis is None:
        return array[np.newaxis]
    return np.moveaxis(array, samples.axis, 0)


def _made_up(spec: Input, seed: int) -> Array:
    """One sample, by the input's fill."""
    shape = spec.single.shape
    fill = spec.fill
    random = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    values: Any
    if fill.rule == "constant":
        values = np.full(shape, fill.low)
    elif fill.rule == "count":
        values = np.broadcast_to(np.arange(shape[-1]) + fill.low, shape) if shape else fill.low
    elif fill.rule == "normal":
        values = random.standard_normal(shape, dtype=np.float32)
    elif "float" in spec.dtype:
        values = random.uniform(fill.low, fill.high, shape)
    else:
        values = random.integers(int(fill.low), int(fill.high), shape, endpoint=True)
    return np.array(values, dtype=numpy_type(spec.dtype), order="C")


class Feeder:
    """Makes the arrays for a call. Samples are numbered, and each has the same values in whichever batch it appears."""

    def __init__(self, inputs: LocalInputs) -> None:
        self._inputs = inputs.specs
        self._real_samples = {
            spec.name: _read_samples(inputs.sample_paths[spec.name], spec.samples)
            for spec in inputs.specs
            if spec.samples
        }

    def _sample(self, spec: Input, number: int) -> Array:
        real = self._real_samples.get(spec.name)
        if real is None:
            return _made_up(spec, seed=number)
        return np.array(real[number % len(real)], numpy_type(spec.dtype), order="C").reshape(spec.single.shape)

    def _tensor(self, spec: Input, numbers: Sequence[int]) -> Array:
        if spec.batch_axis is not None:
            return self._batch(spec, spec.batch_axis, numbers)
        # Beside batched inputs it belongs to the whole call, so every sample must see the same.
        if any(other.batch_axis is not None for other in self._inputs):
            return self._sample(spec, 0)
        return self._sample(spec, numbers[0])

    def _batch(self, spec: Input, axis: int, numbers: Sequence[int]) -> Array:
        batch = np.empty(spec.shape, numpy_type(spec.dtype))  # allocated first, so that an absurd size fails at once
        if batch.size == 0:
            return batch
        whole_earlier_axes = (slice(None),) * axis
        for index in range(spec.shape[axis]):
            batch[(*whole_earlier_axes, slice(index, index + 1))] = self._sample(spec, numbers[index])
        return batch

    def feed_of(self, numbers: Sequence[int]) -> Feed:
        """`numbers` has a sample for each place in the batch."""
        return {spec.name: self._tensor(spec, numbers) for spec in self._inputs}

    def feed(self, first_sample: int = 0) -> Feed:
        return self.feed_of(range(first_sample, first_sample + max(batch_of(self._inputs), 1)))

    def rotation(self) -> list[Feed]:
        """The feeds that timed calls take in turn: one of made-up values, or enough to cover the real samples."""
        batch = batch_of(self._inputs)
        sample_count = max(map(len, self._real_samples.values()), default=1)
        feed_count = min(math.ceil(sample_count / batch), MAX_FEEDS)
        return [self.feed(index * batch) for index in range(feed_count)]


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
