"""Makes the seeded, valid arrays that a model is fed, and takes the padding out of what it gives back."""

import importlib
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ridgeline_agents.protocol.enums import Feeding
from ridgeline_agents.protocol.settings import JPEG_FILE, PIXELS_FILE, Fill, Input, Samples, SizeOf
from ridgeline_agents.trial import requests
from ridgeline_agents.trial.requests import Requests

Array = requests.Array
# Arrays by the name of an input or an output.
Feed = dict[str, Array]

# Enough to keep one sample's quirks out of the times, without filling the memory.
MAX_FEEDS = 32

# The outputs with two axes that have a score for each token. Any other may only happen to be as wide as the text.
SPAN_SCORES = re.compile(r"start|end_", re.IGNORECASE)


@dataclass(frozen=True)
class LocalInputs:
    """A model's inputs. For those that have real samples, `sample_paths` says where on this machine, by name."""

    specs: tuple[Input, ...]
    sample_paths: dict[str, str] = field(default_factory=dict)
    # Some members of `Feeding`.
    feeding: tuple[str, ...] = ()


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # which adds the type to numpy. A runtime's own environment may lack it
    return np.dtype(name)


def from_bfloat16(data: bytes, shape: Sequence[int]) -> Array:
    """As float32, of which bfloat16 is the upper half."""
    return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)


def batch_of(inputs: Sequence[Input]) -> int:
    return max((spec.shape[spec.batch_axis] for spec in inputs if spec.batch_axis is not None), default=1)


def real_sample_count(inputs: Sequence[Input]) -> int:
    return max((spec.samples.count for spec in inputs if spec.samples), default=0)


def _read_samples(path: str, samples: Samples, feeding: Sequence[str]) -> Array | Requests:
    """An array's first axis counts the samples."""
    if samples.are_requests:
        return Requests(path, samples.member, samples.axis, JPEG_FILE if Feeding.JPEG in feeding else "")
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    array: Array = loaded if samples.member is None else loaded[samples.member]
    if samples.axis is None:
        return array[np.newaxis]
    return np.moveaxis(array, samples.axis, 0)


def _made_up(spec: Input, shape: tuple[int, ...], seed: int) -> Array:
    """One sample, by the input's fill."""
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

    def __init__(self, inputs: LocalInputs, sizes_only: bool = False) -> None:
        """With `sizes_only`, real samples give their sizes, and every value is made up."""
        self._inputs = inputs.specs
        self._sizes_only = sizes_only
        self._real_samples = {
            spec.name: _read_samples(inputs.sample_paths[spec.name], spec.samples, inputs.feeding)
            for spec in inputs.specs
            if spec.samples
        }
        # How many real samples there are, and whether calls differ in their shapes.
        self.count = max(map(len, self._real_samples.values()), default=0)
        self.varies = any(spec.varying for spec in inputs.specs)
        self.batch = max(batch_of(inputs.specs), 1)
        varying = [self._real_samples.get(spec.name) for spec in self._inputs if spec.varying]
        self._varying_shapes = [real.shapes for real in varying if isinstance(real, Requests)]
        is_sorted = Feeding.SORTED in inputs.feeding and self._varying_shapes
        # The samples' numbers in the order in which they fill batches, if that is not their own.
        self._order = requests.by_size(self._varying_shapes) if is_sorted else None
        self._as_bytes = self.pixels() if Feeding.UINT8 in inputs.feeding else {}

    def fact(self, file: str) -> Array | None:
        """What was packed beside the requests in this file, with a value for each. None if nothing was."""
        paths = (real.folder / file for real in self._real_samples.values() if isinstance(real, Requests))
        return next((np.load(path, allow_pickle=False) for path in paths if path.exists()), None)

    def pixels(self) -> Feed:
        """For the input that takes pictures: the scale and the offset that make its values from bytes."""
        firsts = [name for name, real in self._real_samples.items() if isinstance(real, Requests) and real.is_first]
        found = self.fact(PIXELS_FILE)
        return {} if found is None else dict.fromkeys(firsts, found)

    def _size(self, size: SizeOf, number: int) -> int:
        real = self._real_samples[size.input]
        assert isinstance(real, Requests)
        return int(real.shapes[number % len(real), size.axis])

    def _shape(self, spec: Input, numbers: Sequence[int]) -> tuple[int, ...]:
        """Of a call on these samples, which are padded to the longest."""
        sizes = {axis.axis: max(self._size(axis.follows, number) for number in numbers) for axis in spec.varying}
        if spec.batch_axis is not None:
            sizes[spec.batch_axis] = len(numbers)
        return tuple(sizes.get(axis, size) for axis, size in enumerate(spec.shape))

    def _sample(self, spec: Input, number: int) -> Array:
        """At batch 1, with no padding."""
        real = self._real_samples.get(spec.name)
        if real is None or self._sizes_only:
            if spec.length_of:
                spec = replace(spec, fill=Fill("constant", self._size(spec.length_of, number)))
            return _made_up(spec, self._shape(spec, [number]), seed=number)
        values = np.array(real[number % len(real)], numpy_type(spec.dtype), order="C")
        return values if isinstance(real, Requests) else values.reshape(self._shape(spec, [number]))

    def pad_of(self, spec: Input) -> float:
        real = self._real_samples.get(spec.name)
        return real.pad if isinstance(real, Requests) else 0

    def _tensor(self, spec: Input, numbers: Sequence[int]) -> Array:
        if spec.batch_axis is None:
            # Beside batched inputs it belongs to the whole call, so every sample must see the same.
            is_shared = any(other.batch_axis is not None for other in self._inputs)
            numbers = [0] if is_shared else numbers[:1]
        shape, dtype, pad = self._shape(spec, numbers), numpy_type(spec.dtype), self.pad_of(spec)
        tensor = np.full(shape, pad, dtype) if pad else np.zeros(shape, dtype)  # first, so an absurd size fails at once
        if tensor.size == 0:
            return tensor
        for index, number in enumerate(numbers):
            sample = self._sample(spec, number)
            place = [slice(size) for size in sample.shape]  # any padding comes after it
            if spec.batch_axis is not None:
                place[spec.batch_axis] = slice(index, index + 1)
            tensor[tuple(place)] = sample
        return tensor

    def feed_of(self, numbers: Sequence[int]) -> Feed:
        """`numbers` has a sample for each place in the batch."""
        feed = {spec.name: self._tensor(spec, numbers) for spec in self._inputs}
        for name, (scale, offset) in self._as_bytes.items():
            feed[name] = np.rint((feed[name] - offset) / scale).clip(0, 255).astype(np.uint8)
        return feed

    def feed(self, first_sample: int = 0, batch: int | None = None) -> Feed:
        places = range(first_sample, first_sample + (batch or self.batch))
        return self.feed_of(places if self._order is None else self._order.take(places, mode="wrap").tolist())

    def in_batches(self, numbers: Sequence[int]) -> list[list[int]]:
        """These samples, as they would share calls. The last batch may be short."""
        if self._order is not None:
            numbers = sorted(numbers, key=self._order.argsort().__getitem__)
        return [list(numbers[first : first + self.batch]) for first in range(0, len(numbers), self.batch)]

    def shapes(self, spec: Input) -> Array:
        """A row for each sample, with its shape before any padding. One row, if all have the same."""
        real = self._real_samples.get(spec.name)
        return real.shapes if isinstance(real, Requests) else np.array([self._shape(spec, [0])])

    def call_sizes(self, batch: int) -> Array:
        """For requests that vary: the size of each call that they make at this batch, in their order."""
        order = slice(None) if self._order is None else self._order
        return requests.call_sizes([shapes[order] for shapes in self._varying_shapes], batch)

    def average_feed(self) -> Feed:
        """The one whose shapes the inputs state."""
        return self.feed(requests.average_call(self.call_sizes(self.batch)) * self.batch if self.varies else 0)

    def token_mask(self, number: int) -> Array | None:
        """Which positions of a sample hold real tokens, if the model is told that."""
        masks = [spec for spec in self._inputs if "mask" in spec.name.lower() and len(spec.shape) == 2]
        if not masks:
            return None
        spec = max(masks, key=lambda spec: spec.name == "attention_mask")
        mask: Array = self._tensor(spec, [number]).ravel()
        is_ones_and_zeros = mask.any() and np.isin(mask, (0, 1)).all()
        return mask != 0 if is_ones_and_zeros else None

    def token_masks(self, numbers: Sequence[int]) -> dict[int, Array]:
        return {number: mask for number in numbers if (mask := self.token_mask(number)) is not None}

    def rotation(self) -> list[Feed]:
        """The feeds that timed calls take in turn: one of made-up values, or some from all over the real samples."""
        calls = requests.spread_order(math.ceil(max(self.count, 1) / self.batch))[:MAX_FEEDS]
        return [self.feed(call * self.batch) for call in sorted(calls)]


def numeric(outputs: Feed) -> Feed:
    """Without those that are not tensors of numbers."""
    arrays = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray)}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}


def save_outputs(path: str, calls: Iterable[Feed]) -> None:
    """The numeric arrays, as `numpy.savez` would under the keys `call/name`, but one call at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for index, outputs in enumerate(calls):
            for name, array in numeric(outputs).items():
                with archive.open(f"{index}/{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def load_outputs(path: str) -> list[Feed]:
    calls: dict[str, Feed] = {}
    with np.load(path) as stored:
        for key in stored.files:
            index, _, name = key.partition("/")
            calls.setdefault(index, {})[name] = stored[key]
    return list(calls.values())


def without_padding(batched: Array, single_shape: Sequence[int], batch: int) -> Array:
    """A batch's output, cut to the sizes that one of its samples gives alone."""
    if batched.ndim != len(single_shape):
        return batched
    sizes = list(single_shape)
    batch_axes = [axis for axis, size in enumerate(sizes) if size == 1 and batched.shape[axis] == batch]
    if not batch_axes:
        return batched
    sizes[batch_axes[0]] = batch
    return batched[tuple(slice(size) for size in sizes)]


def has_token_axis(name: str, sample: Array, length: int) -> bool:
    """`sample` is one sample's output, with its batch axis. `length` is that of its mask."""
    is_long_enough = sample.ndim > 2 or (sample.ndim == 2 and SPAN_SCORES.search(name) is not None)
    return is_long_enough and sample.shape[:2] == (1, length)


def real_tokens(name: str, sample: Array, mask: Array | None) -> Array:
    """What stands for padding means nothing, and differs most between precisions."""
    if mask is None or not has_token_axis(name, sample, len(mask)):
        return sample
    return sample[:, mask]
