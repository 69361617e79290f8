"""Chooses valid values for each input by following it through the graph; names are only the fallback."""

import difflib
import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from ridgeline.errors import RidgelineError
from ridgeline.models.graph import Graph, Port
from ridgeline.models.shapes import PAST_LENGTH, Shape, length_of
from ridgeline.models.skim import has_values
from ridgeline_agents.protocol.settings import Fill

# Operators whose output holds the values of their first input, or of any input.
MOVES_FIRST = {"Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Identity", "Expand"}
MOVES_FIRST |= {"Slice", "Tile", "Split", "Gather", "GatherElements", "Pad", "Abs", "Clip"}
MOVES_ANY = {"Concat", "Where", "Min", "Max"}
CONVERTS = {"DequantizeLinear", "Cast", "Identity", "QuantizeLinear"}
FEEDABLE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")

MASK = re.compile("mask", re.IGNORECASE)
POSITION = re.compile(r"position|(^|_)pos(_|$)", re.IGNORECASE)
LENGTH = re.compile(r"length|(^|_)lens?(_|$)|seqlen", re.IGNORECASE)
SAMPLE_RATE = re.compile(r"sr$|sampl\w*_rate", re.IGNORECASE)
MULTIPLIER = re.compile(r"scale|speed|temperature|sigma|std|var(iance)?$", re.IGNORECASE)
IMAGE_SIZE = re.compile(r"(image|im|img|target)_(shape|sizes?)", re.IGNORECASE)


@dataclass(frozen=True)
class Uses:
    """What the graph does with an integer input."""

    low: int
    high: int | None  # the largest value that every table it indexes can take
    compared_with: list[int]
    is_length: bool


class Tracer:
    def __init__(self, graph: Graph) -> None:
        self._consumers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._stored: dict[str, onnx.TensorProto] = {}
        self._functions = {(function.domain, function.name): function for function in graph.proto.functions}
        for body in graph.bodies:
            self._stored |= {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
            for node in body.node:
                for index, name in enumerate(node.input):
                    self._consumers[name].append((node, index))
                self._note_constant(node)

    def _note_constant(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Constant" and node.attribute and node.output:
            value = node.attribute[0]
            if value.name in ("value", "value_int"):
                scalar = onnx.numpy_helper.from_array(np.array(value.i))
                self._stored[node.output[0]] = value.t if value.name == "value" else scalar
        elif node.op_type in CONVERTS and node.input and node.output and node.input[0] in self._stored:
            self._stored[node.output[0]] = self._stored[node.input[0]]
        elif function := self._functions.get((node.domain, node.op_type)):
            passed = zip(function.input, node.input, strict=False)
            self._stored |= {inner: self._stored[outer] for inner, outer in passed if outer in self._stored}

    def _values(self, name: str) -> list[int]:
        tensor = self._stored.get(name)
        if tensor is None or not has_values(tensor) or tensor.data_type == onnx.TensorProto.STRING:
            return []
        return [int(value) for value in onnx.numpy_helper.to_array(tensor).flat if math.isfinite(value)]

    def _rows(self, node: onnx.NodeProto, index: int) -> int | None:
        """The size of the table that this operand indexes, if it indexes one."""
        if node.op_type in ("Gather", "GatherElements", "GatherBlockQuantized") and index == 1:
            table, axis = node.input[0], next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)
        elif node.op_type.endswith("EmbedLayerNormalization") and index in (0, 1):
            table, axis = node.input[2 + 2 * index], 0
        elif node.op_type == "OneHot" and index == 0:
            return min(self._values(node.input[1]), default=None)
        else:
            return None
        dims = self._stored[table].dims if table in self._stored else []
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    def _onward(self, node: onnx.NodeProto, index: int) -> Iterator[tuple[str, int, int]]:
        """Where the operand's values go next, with the least and most that is added on the way."""
        if function := self._functions.get((node.domain, node.op_type)):
            yield from ((name, 0, 0) for name in function.input[index : index + 1])
        elif node.op_type in MOVES_ANY or (node.op_type in MOVES_FIRST and index == 0):
            yield from ((name, 0, 0) for name in node.output)
        elif node.op_type == "Add" or (node.op_type == "Sub" and index == 0):
            sign = 1 if node.op_type == "Add" else -1
            if offsets := [sign * value for value in self._values(node.input[1 - index])]:
                yield node.output[0], min(offsets), max(offsets)

    def uses(self, name: str) -> Uses:
        low, highs, compared, is_length = 0, [], [], False
        waiting, seen = [(name, 0, 0)], {name}
        while waiting:
            value, least, most = waiting.pop()
            for node, index in self._consumers[value]:
                if rows := self._rows(node, index):
                    low = max(low, -least)
                    highs.append(rows - 1 - most)
                if node.op_type == "Equal":
                    compared += [other - least for other in self._values(node.input[1 - index])]
                is_length |= node.op_type in ("LSTM", "GRU", "RNN") and index == 4
                for onward, more_least, more_most in self._onward(node, index):
                    if onward not in seen:
                        seen.add(onward)
                        waiting.append((onward, least + more_least, most + more_most))
        return Uses(low, min(highs, default=None), compared, is_length)


def _full_length(port: Port, graph: Graph, shapes: Mapping[str, Shape], axes: Mapping[str, int]) -> int | None:
    """The length of the sequence that a length input describes: the variable axis of the input most like it by name."""
    others = [other for other in graph.inputs if len(shapes[other.name]) > 1 and other is not port]
    if not others:
        return None
    other = max(others, key=lambda other: difflib.SequenceMatcher(None, other.name, port.name).ratio())
    shape = shapes[other.name]
    candidates = [axis for axis in range(len(shape)) if axis != axes.get(other.name)]
    variable = [axis for axis in candidates if not other.sizes or not isinstance(other.sizes[axis], int)]
    return shape[(variable or candidates)[0]]


def _integer_fill(port: Port, shape: Shape, uses: Uses, past: int, length: int | None) -> tuple[Fill, str | None]:
    single = len(shape) <= 1
    if POSITION.search(port.name):
        last = past + (shape[-1] if shape else 1) - 1
        if uses.high is not None and last > uses.high:
            raise RidgelineError(f"{port.name} would count to {last}, but the model has {uses.high + 1} positions.")
        return Fill("count", past), None
    if MASK.search(port.name):
        return Fill("constant", 1), None
    if uses.high is not None and uses.high >= uses.low:
        return Fill("uniform", uses.low, uses.high), None
    if length is not None and (uses.is_length or (single and LENGTH.search(port.name))):
        return Fill("constant", past if "past" in port.name else length), None
    if single and uses.compared_with:
        return Fill("constant", uses.compared_with[0]), "the value that the graph compares it with"
    if single and SAMPLE_RATE.match(port.name):
        return Fill("constant", 16000), "a usual sample rate"
    if port.dtype in ("uint8", "int8") and not single:
        limits = np.iinfo(str(port.dtype))
        return Fill("uniform", limits.min, limits.max), None
    return Fill("constant", 1) if single else Fill("uniform", 0, 1), "since nothing in the graph shows its range"


def choose_fills(
    graph: Graph,
    shapes: Mapping[str, Shape],
    axes: Mapping[str, int],
    dims: Mapping[str, int],
    given: Mapping[str, Fill],
) -> tuple[dict[str, Fill], dict[str, str]]:
    """Each input's fill, and a sentence for each that is a guess."""
    past = length_of(PAST_LENGTH, dims) or 0
    longest = max((size for shape in shapes.values() for size in shape), default=1)
    fills, guesses = {}, {}
    for port in graph.inputs:
        if not FEEDABLE.fullmatch(port.dtype or ""):
            kind = {None: "is not a tensor", "object": "takes text"}.get(port.dtype, f"takes {port.dtype}")
            raise RidgelineError(f"Input {port.name} of {graph.name} {kind}. Ridgeline feeds numbers and booleans.")
        shape, why = shapes[port.name], None
        if port.name in given:
            fill = given[port.name]
            if fill.rule == "normal" and "float" not in str(port.dtype):
                raise RidgelineError(f"{port.name} takes {port.dtype}, which cannot be filled with `normal`.")
        elif port.dtype == "bool":
            fill = Fill("constant", int(past > 0 if "cache" in port.name else True))
            why = None if MASK.search(port.name) else "which may choose a branch"
        elif len(shape) <= 2 and IMAGE_SIZE.search(port.name):
            fill, why = Fill("constant", longest), "the size of the image"
        elif "int" in str(port.dtype):
            length = _full_length(port, graph, shapes, axes)
            fill, why = _integer_fill(port, shape, tracer(graph).uses(port.name), past, length)
        elif MASK.search(port.name):
            fill = Fill("constant", 1)
        elif not shape or (len(shape) == 1 and MULTIPLIER.search(port.name)):
            fill, why = Fill("constant", 1), "as it looks like a setting"
        else:
            fill = Fill("normal")
        fills[port.name] = fill
        if why:
            guesses[port.name] = f"{port.name} is filled with {fill}, {why}."
    return fills, guesses


tracer = functools.lru_cache(maxsize=4)(Tracer)
