"""Finds the axis along which each input is batched, and gives every size a number. None is ever assumed to be 1."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import DEFAULT_DIM_KEY, Model, Port
from ridgeline.formats.ports import (
    BATCH_WORD,
    Shape,
    Size,
    UnboundSizes,
    evaluate,
    flags_to_add,
    missing_dims,
    size_names,
)

FIXED_BATCH = "The file fixes the batch at {}. Export it with a variable batch."
BATCH_LETTER = re.compile(r"[nb]$", re.IGNORECASE)
TIME = re.compile(r"seq|len|time|token|step|^[tsl]$", re.IGNORECASE)
# Leading sizes with these names measure one sample; they do not count samples.
NOT_A_BATCH = re.compile(
    r"seq|len|time|token|frame|step|node|edge|point|box|height|width|past|^[thwsl]$"
    r"|voxel|pillar|vert|atom|anchor|proposal|^rois?$|^(num|n)_(?!sample|image|example|row|item|input|crop)",
    re.IGNORECASE,
)
# An input with such a name and so few axes lists the parts of one sample: voxels, or the points or edges of a set.
VOXEL_LIST = re.compile(r"(.*_)?(voxel|pillar)", re.IGNORECASE)
POINT_LIST = re.compile(r"(points?|nodes?|node_feat\w*|edge_index|vertices)$", re.IGNORECASE)


@dataclass(frozen=True)
class Batching:
    """`axes` says where the batch lies in each input that has one. `fixed` is its size, if the file fixes it.

    `guesses` are sentences for the user, about what the file does not make plain.
    """

    axes: dict[str, int]
    fixed: int | None = None
    guesses: list[str] = field(default_factory=list)

    @property
    def adjustable_axes(self) -> dict[str, int]:
        """The axes that take the batch. Where there are none, a call stays whole and is not split into samples."""
        return self.axes if self.fixed in (None, 1) else {}  # only a file that is fixed at 1 can be rewritten

    def refusal(self, batch: int) -> str | None:
        if batch in (1, self.fixed):
            return None
        if not self.axes:
            return "No input has a batch axis, so only batch 1 can run."
        if not self.adjustable_axes:
            return FIXED_BATCH.format(self.fixed)
        return None


Declared = dict[str, tuple[Size, ...]]


def _named_axis(sizes: Sequence[Size]) -> int | None:
    """A word names the batch on any axis. A letter does so only on the first, or the second of [time, batch, ...]."""
    is_time_first = len(sizes) > 2 or bool(TIME.search(str(sizes[0])))
    usual_axes = (0, 1) if is_time_first else (0,)
    for axis, size in enumerate(sizes):
        if not isinstance(size, str):
            continue
        if BATCH_WORD.match(size) or (BATCH_LETTER.match(size) and axis in usual_axes):
            return axis
    return None


def _by_name(declared: Declared) -> Batching | None:
    """Where some input names its batch, another's unnamed leading size is the batch too."""
    axes = {name: axis for name, sizes in declared.items() if (axis := _named_axis(sizes)) is not None}
    if not axes:
        return None
    for name, sizes in declared.items():
        if sizes[0] is None:
            axes.setdefault(name, 0)
    point_like = [name for name, sizes in declared.items() if sizes in (("N", 3), ("n", 3))]
    guesses = [
        f"Each row of {name} counts as a sample. If its rows are points, a call is one set." for name in point_like
    ]
    return Batching(axes, guesses=guesses)


def _could_be_batch(size: Size, ruled_out: Collection[Size]) -> bool:
    if isinstance(size, str):
        return size not in ruled_out and not NOT_A_BATCH.search(size)
    return size is None


def _by_variable_leading_size(declared: Declared, given_dims: Collection[str]) -> Batching | None:
    inner_sizes = {size for sizes in declared.values() for size in sizes[1:]}
    ruled_out = {*given_dims, *inner_sizes}
    names = [name for name, sizes in declared.items() if _could_be_batch(sizes[0], ruled_out)]
    # A lone vector's length is more likely samples of audio than a batch.
    if all(len(declared[name]) == 1 for name in names):
        return None
    return Batching(dict.fromkeys(names, 0), guesses=[f"Axis 0 of {', '.join(names)} is taken as the batch."])


def _has_value_per_sample(port: Port, batch: int) -> bool:
    """A vector of integers has one for each sample, such as a length. One of floats or flags is for the whole call."""
    if not port.sizes or port.sizes[0] != batch:
        return False
    return len(port.sizes) > 1 or str(port.dtype).startswith("int")


def _is_one_sequence(port: Port, length: int) -> bool:
    """Ids laid out as [time, batch], with a batch of 1."""
    return port.sizes == (length, 1) and str(port.dtype).startswith("int")


def _by_fixed_leading_size(ports: Sequence[Port], declared: Declared) -> Batching | None:
    """The first input with two axes or more sets the size."""
    leading_sizes = (sizes[0] for sizes in declared.values() if len(sizes) > 1)
    fixed = next(leading_sizes, None)
    if not isinstance(fixed, int):
        return None
    axes = {port.name: 0 for port in ports if _has_value_per_sample(port, fixed)}
    if fixed == 1:
        return Batching(axes, fixed)
    counts_as = f"The leading size is fixed at {fixed}. A call counts as one sample"
    if any(_is_one_sequence(port, fixed) for port in ports):
        return Batching(axes, fixed, [f"{counts_as}, since it looks like one sequence of {fixed} ids."])
    return Batching(axes, fixed, [f"{counts_as}; if it is a batch, say --batch {fixed}."])


def _lists_parts(name: str, sizes: Sequence[Size]) -> bool:
    if sizes[0] == 1:
        return False
    if VOXEL_LIST.match(name):
        return len(sizes) in (2, 3)
    return len(sizes) == 2 and bool(POINT_LIST.match(name))


def _is_one_set(declared: Declared) -> bool:
    """Whether the inputs describe one point cloud or graph, so that a leading `N` counts its parts."""
    names = [size for sizes in declared.values() for size in sizes if isinstance(size, str)]
    if any(BATCH_WORD.match(name) or name in ("b", "B") for name in names):
        return False
    return any(_lists_parts(name, sizes) for name, sizes in declared.items())


def find_batch(ports: Sequence[Port], given_dims: Collection[str]) -> Batching:
    """By the surest sign that the inputs show. A size given with --dim is never guessed to be the batch."""
    declared = {port.name: port.sizes for port in ports if port.sizes}
    if _is_one_set(declared):
        return Batching(axes={})
    return (
        _by_name(declared)
        or _by_variable_leading_size(declared, given_dims)
        or _by_fixed_leading_size(ports, declared)
        or Batching(axes={})
    )


def _spell(sizes: Sequence[Size], unknown: str) -> str:
    return ",".join(unknown if size is None else str(size) for size in sizes)


def _batch_names(model: Model, axes: Mapping[str, int]) -> set[str]:
    """What the file calls its batch."""
    sizes = [port.sizes[axes[port.name]] for port in model.inputs if port.sizes and port.name in axes]
    return {size for size in sizes if isinstance(size, str)}


class Sizes:
    """Applies --dim and --shape to one model.

    `shapes` are the whole shapes that are given, by input. `dims` are the values of --dim for its own named sizes,
    apart from its batch.
    """

    def __init__(self, model: Model, dims: Mapping[str, Sequence[int]], shapes: Mapping[str, Shape]) -> None:
        self._model, self._all_dims = model, dims
        names = [port.name for port in model.inputs]
        if "" in shapes and len(names) != 1:
            raise RidgelineError(f"--shape needs the input's name, since {model.name} has several: {', '.join(names)}.")
        self.shapes = {name or names[0]: shape for name, shape in shapes.items() if name in ("", *names)}
        found = find_batch(model.inputs, dims)
        self.batch_names = _batch_names(model, found.axes)
        own_names = set(size_names(model.inputs)) - self.batch_names
        self.dims = {name: sizes for name, sizes in dims.items() if name in own_names}
        # Where the given shapes differ in their batch, the largest is the call's, and the others stay as given.
        given = self._given_batches(found.axes)
        smaller = [name for name, batch in given.items() if batch < max(given.values())]
        self.batching = replace(found, axes={name: axis for name, axis in found.axes.items() if name not in smaller})

    def _given_batches(self, axes: Mapping[str, int]) -> dict[str, int]:
        return {name: shape[axes[name]] for name, shape in self.shapes.items() if axes.get(name, math.inf) < len(shape)}

    def batches(self, asked: Sequence[int]) -> Sequence[int]:
        """The batches to run: those of --batch, or else of --dim or --shape. It is a mistake if the two disagree."""
        implied = [size for name, sizes in self._all_dims.items() if name in self.batch_names for size in sizes]
        implied += self._given_batches(self.batching.axes).values()
        if 0 in implied:
            raise RidgelineError("The batch cannot be 0.")
        if not asked:
            return list(dict.fromkeys(implied)) or [1]
        if others := set(implied) - {1, *asked}:
            raise RidgelineError(
                f"--shape or --dim sets the batch to {min(others)}, and --batch differs. Give it once."
            )
        return asked

    def _given_values(self, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> dict[str, set[int]]:
        """Of each named size. An exporter may use one name for unequal sizes."""
        values: dict[str, set[int]] = {}
        for port in self._model.inputs:
            if port.name not in shapes:
                continue
            shape, batch_axis = shapes[port.name], self.batching.axes.get(port.name)
            # A batch fixed at 1 is no obstacle, since the file can be rewritten.
            if not port.accepts(shape, except_axis=batch_axis if self.batching.fixed == 1 else None):
                declared = f"{port.name} of {self._model.name} has the shape [{_spell(port.sizes or (), unknown='?')}]"
                raise RidgelineError(f"{declared}; {list(shape)} does not fit it.")
            for axis, name in enumerate(port.sizes or ()):
                if isinstance(name, str) and axis != batch_axis:
                    values.setdefault(name, set()).add(shape[axis])
        for name, size in dims.items():
            has_use = any(name in (port.sizes or ()) for port in self._model.inputs if port.name not in shapes)
            if size not in values.get(name, {size}) and not has_use:
                raise RidgelineError(f"{name} is given as both {size} and {min(values[name])}. Give it once.")
            values.setdefault(name, set()).add(size)
        return values

    def named(self, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> dict[str, int]:
        """Named sizes from `dims`, or else from `shapes` if those agree, or else from the file's own defaults."""
        defaults = {
            key.removeprefix(DEFAULT_DIM_KEY): int(value)
            for key, value in self._model.metadata.items()
            if key.startswith(DEFAULT_DIM_KEY) and value.isdecimal()
        }
        agreed = {name: min(values) for name, values in self._given_values(dims, shapes).items() if len(values) == 1}
        return {**defaults, **agreed, **dims}

    def unequal(self, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> list[str]:
        """The names that were given several values."""
        return [name for name, values in self._given_values(dims, shapes).items() if len(values) > 1]

    def of_call(self, batch: int, dims: Mapping[str, int], shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Every input's shape. If any size is unknown, the error says which flags to add."""
        batch_axes = self.batching.adjustable_axes
        known = self.named(dims, shapes)
        known |= dict.fromkeys(_batch_names(self._model, batch_axes), batch)  # it recurs in other sizes
        bound, lacking_dims, lacking_shapes = {}, [], {}
        for port in self._model.inputs:
            sizes = shapes.get(port.name, port.sizes)
            values = [evaluate(size, known) if isinstance(size, str) else size for size in sizes or ()]
            if port.name in batch_axes:
                values[batch_axes[port.name]] = batch
            unknown = [size for size, value in zip(sizes or (), values, strict=True) if value is None]
            if sizes is None or None in unknown:  # --dim can give only a size that has a name
                lacking_shapes[port.name] = _spell(values, unknown="SIZE") or "SIZES"
            else:
                lacking_dims += [name for size in unknown for name in missing_dims(str(size), known)]
            bound[port.name] = tuple(value or 0 for value in values)
        if lacking_dims or lacking_shapes:
            raise UnboundSizes(flags_to_add(self._model.name, lacking_dims, lacking_shapes), batch_axes)
        return bound
