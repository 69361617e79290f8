"""Finds each input's batch axis and binds every other size. No size is ever assumed to be 1."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ridgeline.errors import RidgelineError
from ridgeline.models.builtin import DEFAULT_DIM_KEY
from ridgeline.models.graph import Graph, Port

Shape = tuple[int, ...]

BATCH_WORD = re.compile(r"(?!.*[*+]).*batch", re.IGNORECASE)
BATCH_LETTER = re.compile(r"(n|b|bs|bsz)$", re.IGNORECASE)
# Leading sizes with these names measure one sample; they do not count samples.
NOT_A_BATCH = re.compile(
    r"seq|len|time|token|frame|step|node|edge|point|box|height|width|past|^[thwsl]$", re.IGNORECASE
)
PAST_LENGTH = re.compile(r"past_(decoder_)?seq(uence)?_len(gth)?$")
TOTAL_LENGTH = re.compile(r"total_seq(uence)?_len(gth)?$|past_(decoder_)?sequence_length \+ 1$")
NEW_LENGTH = re.compile(r"(decoder_)?seq(uence)?_len(gth)?$")


@dataclass(frozen=True)
class Batching:
    """Where the batch lies in each input. `fixed` is its size in the file, if the file fixes it."""

    axes: dict[str, int]
    fixed: int | None
    guesses: list[str]


def _named_axis(port: Port) -> int | None:
    for axis, size in enumerate(port.sizes or ()):
        time_major = axis == 1 and len(port.sizes or ()) > 2
        if isinstance(size, str) and (
            BATCH_WORD.match(size) or (BATCH_LETTER.match(size) and (not axis or time_major))
        ):
            return axis
    return None


def find_batch(ports: Sequence[Port], bound: Mapping[str, object]) -> Batching:
    """`bound` holds the names given with --dim, which rules them out as guesses."""
    sizes = {port.name: port.sizes for port in ports if port.sizes}
    axes = {port.name: axis for port in ports if (axis := _named_axis(port)) is not None}
    if axes:
        return Batching(axes | {name: 0 for name, s in sizes.items() if name not in axes and s[0] is None}, None, [])
    inner = {size for shape in sizes.values() for size in shape[1:]}
    leading = {
        name: shape[0]
        for name, shape in sizes.items()
        if shape[0] is None
        or (isinstance(shape[0], str) and shape[0] not in {*bound, *inner} and not NOT_A_BATCH.search(shape[0]))
    }
    # A lone vector's length is more likely samples of audio than a batch.
    if any(len(sizes[name]) > 1 for name in leading):
        return Batching(dict.fromkeys(leading, 0), None, [f"Axis 0 of {', '.join(leading)} is taken as the batch."])
    first = next((shape[0] for shape in sizes.values() if len(shape) > 1), None)
    if not isinstance(first, int):
        return Batching({}, None, [])
    # A vector of one integer goes with each sample (a length); of one float or flag, with the whole call.
    vectors = {port.name for port in ports if port.sizes == (first,) and not (port.dtype or "").startswith("int")}
    axes = {name: 0 for name, shape in sizes.items() if shape[0] == first and name not in vectors}
    if first == 1:
        return Batching(axes, 1, [])
    guess = f"The leading size is fixed at {first}. A call counts as one sample; if it is a batch, say --batch {first}."
    return Batching(axes, first, [guess])


def size_names(graph: Graph) -> list[str]:
    """Every name that --dim may bind, those inside sums such as `past + 1` included."""
    symbols = [size for port in graph.inputs for size in port.sizes or () if isinstance(size, str)]
    terms = [term for symbol in symbols for term in re.split(r"\s*[+*]\s*", symbol) if not term.isdecimal()]
    return list(dict.fromkeys(terms + symbols))


def length_of(pattern: re.Pattern[str], dims: Mapping[str, int]) -> int | None:
    return next((size for name, size in dims.items() if pattern.match(name)), None)


def _evaluate(symbol: str, dims: Mapping[str, int]) -> int | None:
    if symbol in dims:
        return dims[symbol]
    if TOTAL_LENGTH.match(symbol) and (past := length_of(PAST_LENGTH, dims)) is not None:
        return past + (length_of(NEW_LENGTH, dims) or 1)
    for sign, combine in (("+", sum), ("*", math.prod)):
        if sign in symbol:
            parts = [_evaluate(part.strip(), dims) for part in symbol.split(sign)]
            return None if None in parts else combine(part or 0 for part in parts)
    return int(symbol) if symbol.isdecimal() else None


def _check_shape(graph: Graph, port: Port, shape: Shape, batching: Batching) -> None:
    if port.sizes is None:
        return
    rewritable = batching.axes.get(port.name) if batching.fixed == 1 else None
    if len(shape) != len(port.sizes) or any(
        isinstance(size, int) and size != given and axis != rewritable
        for axis, (size, given) in enumerate(zip(port.sizes, shape, strict=True))
    ):
        declared = ",".join("?" if size is None else str(size) for size in port.sizes)
        raise RidgelineError(f"{port.name} of {graph.name} has the shape [{declared}]; {list(shape)} does not fit it.")


def given_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The --shape values that apply to this model. One without a name goes to a model's only input."""
    names = [port.name for port in graph.inputs]
    if "" in shapes and len(names) != 1:
        raise RidgelineError(f"--shape needs the input's name, since {graph.name} has several: {', '.join(names)}.")
    return {name or names[0]: shape for name, shape in shapes.items() if not name or name in names}


def known_dims(
    graph: Graph, dims: Mapping[str, int], shapes: Mapping[str, Shape], batching: Batching
) -> dict[str, int]:
    """Named sizes from the file's own defaults, then --shape, then --dim."""
    known: dict[str, int] = {}
    for port in graph.inputs:
        if port.name in shapes:
            _check_shape(graph, port, shapes[port.name], batching)
            for axis, (size, given) in enumerate(zip(port.sizes or (), shapes[port.name], strict=False)):
                if isinstance(size, str) and axis != batching.axes.get(port.name):
                    other = dims.get(size, known.setdefault(size, given))
                    if other != given:
                        raise RidgelineError(f"{size} is given as both {other} and {given}. Give it once.")
    defaults = {
        key.removeprefix(DEFAULT_DIM_KEY): int(value)
        for key, value in graph.metadata.items()
        if key.startswith(DEFAULT_DIM_KEY) and value.isdecimal()
    }
    return defaults | known | dict(dims)


def bind(
    graph: Graph, batching: Batching, batch: int, dims: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, Shape]:
    """Every input's shape in one call."""
    bound, hints = {}, {}
    for port in graph.inputs:
        axis = batching.axes.get(port.name) if batching.fixed in (None, 1) else None
        declared = shapes.get(port.name, port.sizes)
        own = {str(port.sizes[axis]): batch} if port.sizes and axis is not None else {}
        sizes = [_evaluate(size, {**dims, **own}) if isinstance(size, str) else size for size in declared or ()]
        if axis is not None:
            sizes[axis] = batch
        unbound = [size for size, value in zip(declared or (), sizes, strict=True) if value is None]
        if declared is None or None in unbound:
            example = ",".join("SIZE" if size is None else str(size) for size in sizes) or "SIZES"
            hints[f"the shape of {port.name}"] = f"--shape '{port.name}[{example}]'"
        else:
            hints |= {str(size): f"--dim {size}=SIZE" for size in unbound}
        bound[port.name] = tuple(size or 0 for size in sizes)
    if hints:
        if any(PAST_LENGTH.match(name) for name in hints):
            hints = {name: hint for name, hint in hints.items() if not TOTAL_LENGTH.match(name) and "+" not in name}
        raise RidgelineError(f"{graph.name} does not fix {' or '.join(hints)}. Add {' '.join(hints.values())}.")
    return bound


def check_names(flag: str, given: Sequence[str], known: Sequence[str], what: str) -> None:
    for name in given:
        if name and name not in known:
            listed = f"The {what}s are: {', '.join(dict.fromkeys(known))}." if known else f"It has no {what}s."
            raise RidgelineError(f"{flag} names {name}, which is no {what} of the model. {listed}")
