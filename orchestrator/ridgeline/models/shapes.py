"""Gives every size of every input a number. No size is ever assumed to be 1.

Throughout, `dims` are values for named sizes, as from --dim, and `shapes` are whole shapes by input, as from --shape.
"""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ridgeline.errors import RidgelineError
from ridgeline.models.batching import Batching
from ridgeline.models.builtin import DEFAULT_DIM_KEY
from ridgeline.models.graph import Graph, Port, Size

Shape = tuple[int, ...]

# What exporters call a decoder's tokens: those in its cache, those of this call, and the two together.
PAST_LENGTH = re.compile(r"past_(decoder_)?seq(uence)?_len(gth)?$")
NEW_LENGTH = re.compile(r"(decoder_)?seq(uence)?_len(gth)?$")
TOTAL_LENGTH = re.compile(r"total_seq(uence)?_len(gth)?$|past_(decoder_)?sequence_length \+ 1$")


class UnboundSizes(RidgelineError):
    """A model leaves sizes open that nothing has given. The message names the flags that would."""


def size_names(graph: Graph) -> list[str]:
    """Every name that --dim may bind, those inside sums such as `past + 1` included."""
    expressions: list[str] = []
    for port in graph.inputs:
        expressions += [size for size in port.sizes or () if isinstance(size, str)]
    terms = []
    for expression in expressions:
        terms += [term for term in re.split(r"\s*[+*]\s*", expression) if not term.isdecimal()]
    return list(dict.fromkeys(terms + expressions))


def _matching_dim(pattern: re.Pattern[str], dims: Mapping[str, int]) -> int | None:
    for name, size in dims.items():
        if pattern.match(name):
            return size
    return None


def past_length(dims: Mapping[str, int]) -> int | None:
    """The tokens in a decoder's cache, if `dims` give them."""
    return _matching_dim(PAST_LENGTH, dims)


def _evaluate(expression: str, dims: Mapping[str, int]) -> int | None:
    """The value of a name, a number, or a sum or product of them. None if `dims` lack a name in it."""
    if expression in dims:
        return dims[expression]
    past = past_length(dims)
    if past is not None and TOTAL_LENGTH.match(expression):
        return past + (_matching_dim(NEW_LENGTH, dims) or 1)
    if "+" in expression:
        terms = _evaluate_all(expression.split("+"), dims)
        return None if terms is None else sum(terms)
    if "*" in expression:
        factors = _evaluate_all(expression.split("*"), dims)
        return None if factors is None else math.prod(factors)
    return int(expression) if expression.isdecimal() else None


def _evaluate_all(expressions: Sequence[str], dims: Mapping[str, int]) -> list[int] | None:
    values = []
    for expression in expressions:
        value = _evaluate(expression.strip(), dims)
        if value is None:
            return None
        values.append(value)
    return values


def _spell(sizes: Sequence[Size], unknown: str) -> str:
    return ",".join(unknown if size is None else str(size) for size in sizes)


def _check_shape(graph: Graph, port: Port, shape: Shape, batching: Batching) -> None:
    """A batch fixed at 1 is no obstacle, since the file can be rewritten."""
    rewritable_axis = batching.axes.get(port.name) if batching.fixed == 1 else None
    if not port.accepts(shape, except_axis=rewritable_axis):
        declared = _spell(port.sizes or (), unknown="?")
        raise RidgelineError(f"{port.name} of {graph.name} has the shape [{declared}]; {list(shape)} does not fit it.")


def given_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The --shape values that apply to this model. One without a name goes to a model's only input."""
    names = [port.name for port in graph.inputs]
    if "" in shapes and len(names) != 1:
        raise RidgelineError(f"--shape needs the input's name, since {graph.name} has several: {', '.join(names)}.")
    applying = {}
    for name, shape in shapes.items():
        if not name:
            applying[names[0]] = shape
        elif name in names:
            applying[name] = shape
    return applying


def _default_dims(graph: Graph) -> dict[str, int]:
    return {
        key.removeprefix(DEFAULT_DIM_KEY): int(value)
        for key, value in graph.metadata.items()
        if key.startswith(DEFAULT_DIM_KEY) and value.isdecimal()
    }


def _named_sizes(port: Port, shape: Shape, batch_axis: int | None) -> list[tuple[str, int]]:
    """The value that a shape gives to each of the input's named sizes, apart from the batch."""
    sizes = enumerate(port.sizes or ())
    return [(size, shape[axis]) for axis, size in sizes if isinstance(size, str) and axis != batch_axis]


def known_dims(
    graph: Graph, batching: Batching, *, dims: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, int]:
    """Named sizes from --dim and --shape, which must agree, and otherwise from the file's own defaults."""
    from_shapes: dict[str, int] = {}
    for port in graph.inputs:
        if port.name not in shapes:
            continue
        _check_shape(graph, port, shapes[port.name], batching)
        for name, size in _named_sizes(port, shapes[port.name], batching.axes.get(port.name)):
            from_shapes.setdefault(name, size)
            earlier = dims.get(name, from_shapes[name])
            if earlier != size:
                raise RidgelineError(f"{name} is given as both {earlier} and {size}. Give it once.")
    return {**_default_dims(graph), **from_shapes, **dims}


@dataclass(frozen=True)
class _Missing:
    """Something that the user must give, and the flag that would give it. `dim` is set when it is a named size."""

    description: str
    flag: str
    dim: str = ""


def _values(sizes: Sequence[Size], dims: Mapping[str, int], *, batch_axis: int | None, batch: int) -> list[int | None]:
    """Each size as a number, or None where nothing gives one."""
    values = [_evaluate(size, dims) if isinstance(size, str) else size for size in sizes]
    if batch_axis is not None:
        values[batch_axis] = batch
    return values


def _missing_sizes(name: str, sizes: Sequence[Size] | None, values: Sequence[int | None]) -> list[_Missing]:
    """--dim can give a size that has a name. For one that has none, the input needs --shape."""
    unknown = [size for size, value in zip(sizes or (), values, strict=True) if value is None]
    if sizes is None or None in unknown:
        example = _spell(values, unknown="SIZE") or "SIZES"
        return [_Missing(f"the shape of {name}", "--shape " + shlex.quote(f"{name}[{example}]"))]
    return [_Missing(str(size), "--dim " + shlex.quote(f"{size}=SIZE"), dim=str(size)) for size in unknown]


def _missing_message(graph: Graph, missing: Sequence[_Missing]) -> str:
    needed = list(dict.fromkeys(missing))
    if any(PAST_LENGTH.match(item.dim) for item in needed):  # then the totals follow from it
        needed = [item for item in needed if not TOTAL_LENGTH.match(item.dim) and "+" not in item.dim]
    descriptions = " or ".join(item.description for item in needed)
    flags = " ".join(item.flag for item in needed)
    return f"{graph.name} does not fix {descriptions}. Add {flags}."


def call_shapes(
    graph: Graph, batching: Batching, *, batch: int, dims: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, Shape]:
    """Every input's shape in one call. If any size is unknown, the error says which flags to add."""
    bound = {}
    missing: list[_Missing] = []
    for port in graph.inputs:
        batch_axis = batching.adjustable_axes.get(port.name)
        port_dims = dict(dims)
        if port.sizes and batch_axis is not None:  # the batch's name may recur on another axis
            port_dims[str(port.sizes[batch_axis])] = batch
        sizes = shapes.get(port.name, port.sizes)
        values = _values(sizes or (), port_dims, batch_axis=batch_axis, batch=batch)
        missing += _missing_sizes(port.name, sizes, values)
        bound[port.name] = tuple(value or 0 for value in values)
    if missing:
        raise UnboundSizes(_missing_message(graph, missing))
    return bound


def check_names(flag: str, given: Sequence[str], known: Sequence[str], what: str) -> None:
    """Refuse a name, given with `flag`, that the model does not have. `what` is the noun for it, such as "input"."""
    for name in given:
        if name and name not in known:
            listed = f"The {what}s are: {', '.join(dict.fromkeys(known))}." if known else f"It has no {what}s."
            raise RidgelineError(f"{flag} names {name}, which is no {what} of the model. {listed}")
