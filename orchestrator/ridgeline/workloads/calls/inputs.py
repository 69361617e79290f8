"""The values that each input is fed: real samples where the user gives them, and otherwise a fill that is valid."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import Model, Port, Uses
from ridgeline.formats.ports import Shape, check_names
from ridgeline.real_data.arrays import Array
from ridgeline.real_data.tools import TOKEN_INPUTS
from ridgeline_agents.protocol.settings import Fill, Samples, SizeOf, VaryingAxis
from ridgeline_agents.trial import requests

FEEDABLE_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16")

# What inputs' names suggest.
MASK = re.compile("mask", re.IGNORECASE)
POSITION = re.compile(r"position|(^|_)pos(_|$)", re.IGNORECASE)
LENGTH = re.compile(r"length|(^|_)lens?(_|$)|seqlen", re.IGNORECASE)
SAMPLE_RATE = re.compile(r"sr$|sampl\w*_rate", re.IGNORECASE)
MULTIPLIER = re.compile(r"scale|speed|temperature|sigma|std|var(iance)?$", re.IGNORECASE)
IMAGE_SIZE = re.compile(r"(image|im|img|target)_(shape|sizes?)", re.IGNORECASE)

# Most speech models take this.
USUAL_SAMPLE_RATE_HZ = 16_000
ONES = Fill("constant", 1)


# Fills, which are chosen from what the graph does with an input and from its name.


@dataclass(frozen=True)
class FillChoice:
    """A fill that is only a guess has a `reason`, worded to follow "x is filled with constant:1, "."""

    fill: Fill
    reason: str | None = None
    # The size that it states, if it is a length.
    length_of: SizeOf | None = None


def _unknown_integers(port: Port, uses: Uses, is_vector: bool) -> FillChoice:
    """For those that index no table. A scalar or a vector is likely a setting, and bytes an image or quantized data."""
    if is_vector and uses.compared_with:
        return FillChoice(Fill("constant", uses.compared_with[0]), "the value that the graph compares it with")
    if is_vector and SAMPLE_RATE.match(port.name):
        return FillChoice(Fill("constant", USUAL_SAMPLE_RATE_HZ), "a usual sample rate")
    if not is_vector and port.dtype in ("uint8", "int8"):
        limits = np.iinfo(str(port.dtype))
        return FillChoice(Fill("uniform", limits.min, limits.max))
    return FillChoice(ONES if is_vector else Fill("uniform", 0, 1), "since nothing in the graph shows its range")


@dataclass(frozen=True)
class FillChooser:
    """Chooses the fills for one call. `shapes` and `batch_axes` are by input. `past_tokens` are those in a cache."""

    model: Model
    shapes: Mapping[str, Shape]
    batch_axes: Mapping[str, int]
    past_tokens: int

    def choose(self, port: Port, given: Fill | None) -> FillChoice:
        """`given` is the user's own --fill for this input, which is checked and kept."""
        if not FEEDABLE_DTYPE.fullmatch(port.dtype or ""):
            problem = {None: "is not a tensor", "object": "takes text"}.get(port.dtype, f"takes {port.dtype}")
            subject = f"Input {port.name} of {self.model.name}"
            raise RidgelineError(f"{subject} {problem}. Ridgeline feeds numbers and booleans.")
        shape = self.shapes[port.name]
        if given:
            if given.rule == "normal" and "float" not in str(port.dtype):
                raise RidgelineError(f"{port.name} takes {port.dtype}, which cannot be filled with `normal`.")
            return FillChoice(given)
        if port.dtype == "bool":  # true, but a decoder is told to use its cache only if there is a past in it
            value = self.past_tokens > 0 if "cache" in port.name else True
            reason = None if MASK.search(port.name) else "which may choose a branch"
            return FillChoice(Fill("constant", int(value)), reason)
        if len(shape) <= 2 and IMAGE_SIZE.search(port.name):
            longest_axis = max((size for sizes in self.shapes.values() for size in sizes), default=1)
            return FillChoice(Fill("constant", longest_axis), "the size of the image")
        if "int" in str(port.dtype):
            return self._integer_fill(port, shape)
        return self._float_fill(port, shape)

    def _float_fill(self, port: Port, shape: Shape) -> FillChoice:
        if MASK.search(port.name):
            return FillChoice(ONES)
        if len(shape) <= 2 and self.model.main.uses(port).sets_a_size:
            return FillChoice(ONES, "as it sets a size in the graph, and so the work. --fill gives another value")
        is_one_number = len(self.shapes) > 1 and port.sizes is not None and set(port.sizes) == {1}
        is_multiplier = len(shape) == 1 and MULTIPLIER.search(port.name)
        if not shape or is_one_number or is_multiplier:
            return FillChoice(ONES, "as it looks like a setting")
        return FillChoice(Fill("normal"))

    def _integer_fill(self, port: Port, shape: Shape) -> FillChoice:
        uses = self.model.main.uses(port)
        if POSITION.search(port.name):  # they count on from the end of the past
            last = self.past_tokens + (shape[-1] if shape else 1) - 1
            if uses.high is not None and last > uses.high:
                raise RidgelineError(f"{port.name} would count to {last}, but the model has {uses.high + 1} positions.")
            return FillChoice(Fill("count", self.past_tokens))
        if MASK.search(port.name):
            return FillChoice(ONES)
        if uses.high is not None and uses.high >= uses.low:
            return FillChoice(Fill("uniform", uses.low, uses.high))
        is_vector = len(shape) <= 1
        is_named_as_length = is_vector and LENGTH.search(port.name)
        if (uses.is_length or is_named_as_length) and (length := self._described_length(port)):
            return length
        return _unknown_integers(port, uses, is_vector)

    def _described_length(self, port: Port) -> FillChoice | None:
        """It holds the length of the sequence that is most like it by name, along an axis that varies if any does."""
        sequences = [other for other in self.model.inputs if other is not port and len(self.shapes[other.name]) > 1]
        if not sequences:
            return None
        if "past" in port.name:
            return FillChoice(Fill("constant", self.past_tokens))
        most_alike = max(sequences, key=lambda other: difflib.SequenceMatcher(None, other.name, port.name).ratio())
        name, shape, sizes = most_alike.name, self.shapes[most_alike.name], most_alike.sizes
        axes = [axis for axis in range(len(shape)) if axis != self.batch_axes.get(name)]
        axis = next((axis for axis in axes if not sizes or not isinstance(sizes[axis], int)), axes[0])
        return FillChoice(Fill("constant", shape[axis]), length_of=SizeOf(name, axis))


# Real samples: which array feeds which input, which axes vary, and what an average call is.


def _array_for(name: str, arrays: Sequence[Array]) -> Array:
    """Of a file that was given for one input: its only array, or the one with the input's name."""
    members = {array.member or "": array for array in arrays}
    needed = [array for array in arrays if not array.optional]
    if len(needed) == 1 and name not in members:
        return needed[0]
    if name not in members:
        raise RidgelineError(f"The file for {name} holds no array of that name, but: {', '.join(members)}.")
    return members[name]


def _assign_tokens(model: Model, members: Mapping[str, Array]) -> dict[str, Array]:
    """Gives a tokenizer's arrays to the inputs that have their names, in any usual spelling."""
    assigned = {}
    for port in model.inputs:
        for member, spelling in TOKEN_INPUTS.items():
            is_meant = spelling.fullmatch(port.name) or (len(model.inputs) == 1 and member == "input_ids")
            if is_meant and member in members:
                assigned[port.name] = members[member]
    if all(array.optional for array in assigned.values()):
        names = ", ".join(port.name for port in model.inputs)
        raise RidgelineError(f"Write --input NAME=FILE, for the input that takes tokens. {model.name} has: {names}.")
    return assigned


def _assign_unnamed(model: Model, arrays: Sequence[Array]) -> dict[str, Array]:
    """A file given with no input's name feeds the model's only input, or the inputs that its members name."""
    names = [port.name for port in model.inputs]
    members = {array.member or "": array for array in arrays}
    if any(array.optional for array in arrays):
        return _assign_tokens(model, members)
    if len(names) <= 1 and len(arrays) <= 1:
        return {names[0]: arrays[0]}
    if "" in members:
        ranks = {port.name: len(port.sizes or ()) for port in model.inputs}
        widest = [name for name in names if ranks[name] == max(ranks.values())]
        if arrays[0].shapes is not None and len(widest) == 1:  # as a picture is, beside its mask or its size
            return {widest[0]: arrays[0]}
        raise RidgelineError(f"Write --input NAME=FILE. The inputs of {model.name} are: {', '.join(names)}.")
    check_names(arrays[0].label, list(members), names, what="input")
    return members


def assign(model: Model, given: Mapping[str, list[Array]]) -> dict[str, Array]:
    """The array for each input that has one. `given` has each file's arrays, by the NAME of --input NAME=FILE."""
    names = {port.name for port in model.inputs}
    assigned = {}
    for name, arrays in given.items():
        if not name:
            assigned.update(_assign_unnamed(model, arrays))
        elif name in names:  # any other is for another model of the sweep
            assigned[name] = _array_for(name, arrays)
    return assigned


def _divide(array: Array, port: Port, batch_axis: int | None) -> tuple[Samples, Shape]:
    """By how many axes the array has, compared with the input."""
    shape = array.shape
    extra_axes = 0 if port.sizes is None else len(shape) - len(port.sizes)
    if extra_axes == 1:  # a stack of whole calls
        return Samples(array.file, array.member, axis=0, count=shape[0]), shape[1:]
    if extra_axes == 0 and batch_axis is not None:  # samples along the batch axis
        samples = Samples(array.file, array.member, axis=batch_axis, count=shape[batch_axis])
        return samples, (*shape[:batch_axis], 1, *shape[batch_axis + 1 :])
    one_sample = Samples(array.file, array.member, axis=None, count=1)
    if extra_axes == -1 and batch_axis is not None:  # one sample, without its batch axis
        return one_sample, (*shape[:batch_axis], 1, *shape[batch_axis:])
    return one_sample, shape


def _check_type(array: Array, port: Port) -> None:
    castable = np.can_cast(array.dtype, port.dtype or array.dtype, "same_kind")
    if not castable and "int" not in array.dtype:
        raise RidgelineError(f"{array.label} holds {array.dtype}, but {port.name} takes {port.dtype}.")


def layout(array: Array, port: Port, batch_axis: int | None) -> tuple[Samples, Shape]:
    """How the array divides into samples, and the input's shape at batch 1. It is an error if it does not fit."""
    _check_type(array, port)
    samples, shape = _divide(array, port, batch_axis)
    if not port.accepts(shape) or (batch_axis is not None and shape[batch_axis] != 1):
        declared = shape if port.sizes is None else port.sizes
        raise RidgelineError(
            f"{array.label} has the shape {list(array.shape)}, which does not fit {port.name} {list(declared)}."
        )
    return samples, shape


@dataclass(frozen=True, kw_only=True)
class SizedRequests:
    """By the input's name, with shapes at batch 1. `varying_dims` are the file's names for the sizes that vary."""

    average: dict[str, Shape] = field(default_factory=dict)
    largest: dict[str, Shape] = field(default_factory=dict)
    varying: dict[str, tuple[VaryingAxis, ...]] = field(default_factory=dict)
    varying_dims: frozenset[str] = frozenset()
    padding_share: float | None = None
    shape_count: int | None = None


class _RequestInput:
    """One input that requests feed. `shapes` has a row for each, with the model's own axes."""

    def __init__(self, array: Array, port: Port, batch_axis: int | None, given_shape: Shape | None) -> None:
        assert array.shapes is not None
        _check_type(array, port)
        self._array, self.port = array, port
        self._batch_axis = batch_axis
        lacks_batch_axis = batch_axis is not None and len(array.shape) == len(port.sizes or ()) - 1
        added_axis = batch_axis if lacks_batch_axis else None
        self.shapes = array.shapes if added_axis is None else np.insert(array.shapes, added_axis, 1, axis=1)
        self.samples = Samples(array.file, array.member, added_axis, len(array.shapes))
        self.sizes = given_shape or port.sizes or (None,) * len(array.shape)
        if self.shapes.shape[1] != len(self.sizes) or (batch_axis is not None and self.shapes[:, batch_axis].max() > 1):
            raise self._misfit("Each request is one sample.")

    def _misfit(self, remedy: str) -> RidgelineError:
        return RidgelineError(
            f"The requests of {self._array.label} have shapes up to {list(self._array.shape)}, "
            f"which does not fit {self.port.name} {list(self.sizes)}. {remedy}".strip()
        )

    def padded_shapes(self, dims: Mapping[str, int]) -> NDArray[Any]:
        """Each request's, once it is padded to the sizes that the file or the user has fixed."""
        padded = self.shapes.copy()
        for axis, size in enumerate(self.sizes):
            fixed = dims.get(size) if isinstance(size, str) else size
            if fixed is None or axis == self._batch_axis:
                continue
            own = self.shapes[:, axis]
            if own.max() > fixed:
                raise self._misfit(f"{size} is given as {fixed}." if isinstance(size, str) else "")
            # Requests that all fall short of the file's size alike are the wrong data, and not short ones.
            is_tokens = np.dtype(self._array.dtype).kind != "f" and self.shapes.shape[1] <= 2
            if own.min() == own.max() < fixed and isinstance(size, int) and not is_tokens:
                raise self._misfit("")
            padded[:, axis] = fixed
        return padded


class RequestSizes:
    def __init__(
        self, model: Model, arrays: Mapping[str, Array], batch_axes: Mapping[str, int], shapes: Mapping[str, Shape]
    ) -> None:
        """`arrays` are those of packed requests, and `shapes` are from --shape."""
        self._model = model
        self._shapes = shapes
        self._inputs = {
            port.name: _RequestInput(arrays[port.name], port, batch_axes.get(port.name), shapes.get(port.name))
            for port in model.inputs
            if port.name in arrays
        }
        self.samples = {name: fed.samples for name, fed in self._inputs.items()}
        self.notes = list(dict.fromkeys(note for array in arrays.values() for note in array.notes))
        if len({samples.count for samples in self.samples.values()}) > 1:
            counts = ", ".join(f"{samples.count} for {name}" for name, samples in self.samples.items())
            raise RidgelineError(f"Each input needs as many requests, but there are {counts}.")

    def _varying(self, padded: Mapping[str, NDArray[Any]]) -> tuple[dict[str, tuple[VaryingAxis, ...]], set[str]]:
        """An input without requests varies too, where it has a size of the same name. Returns those names as well."""
        varying: dict[str, tuple[VaryingAxis, ...]] = {}
        by_dim: dict[str, VaryingAxis] = {}
        for name, shapes in padded.items():
            axes = np.flatnonzero(shapes.min(axis=0) < shapes.max(axis=0)).tolist()
            varying[name] = tuple(VaryingAxis(axis, SizeOf(name, axis), int(shapes[:, axis].max())) for axis in axes)
            for found in varying[name]:
                if isinstance(size := self._inputs[name].sizes[found.axis], str):
                    by_dim.setdefault(size, found)
        for port in self._model.inputs:
            sizes = self._shapes.get(port.name, port.sizes or ())
            leaders = [(axis, by_dim[size]) for axis, size in enumerate(sizes) if size in by_dim]
            varying.setdefault(port.name, tuple(VaryingAxis(axis, lead.follows, lead.most) for axis, lead in leaders))
        return varying, set(by_dim)

    def at(self, batch: int, dims: Mapping[str, int], is_sorted: bool) -> SizedRequests:
        """`dims` are from --dim, and fix the sizes that they name."""
        if not self._inputs:
            return SizedRequests()
        padded = {name: fed.padded_shapes(dims) for name, fed in self._inputs.items()}
        varying, varying_dims = self._varying(padded)
        measured = [name for name in padded if varying[name]] or list(padded)
        order = requests.by_size([padded[name] for name in measured]) if is_sorted else slice(None)
        padded = {name: shapes[order] for name, shapes in padded.items()}
        in_calls = {name: requests.longest_in_calls(shapes, batch) for name, shapes in padded.items()}
        sizes = requests.call_sizes([padded[name] for name in measured], batch)
        place = requests.average_call(sizes)
        numbers = requests.call_numbers(len(padded[measured[0]]), batch)
        real_values = sum(self._inputs[name].shapes[order].prod(axis=1)[numbers].sum() for name in measured)
        shape_count = len(np.unique(np.hstack(list(in_calls.values())), axis=0))
        padding_share = float(1 - real_values / (sizes.sum() * batch))
        sizes_differ = any(varying.values()) or padding_share > 0
        average = {name: tuple(shapes[place].tolist()) for name, shapes in in_calls.items()}
        largest = {name: tuple(shapes.max(axis=0).tolist()) for name, shapes in padded.items()}
        return SizedRequests(
            average=average,
            largest=largest,
            varying=varying,
            varying_dims=frozenset(varying_dims),
            padding_share=padding_share if sizes_differ else None,
            shape_count=shape_count if any(varying.values()) else None,
        )
