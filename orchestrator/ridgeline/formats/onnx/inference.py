"""What follows from a graph's inputs: a call's shapes and constants, and what the graph does with each input's values.

It works on onnx_ir's form, which links values to their nodes.
"""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_shape_inference import ShapeInferenceContext, registry

from ridgeline.formats import Traits, Uses
from ridgeline.formats.onnx.graph import Graph
from ridgeline_agents.prepare.graphs import downstream, from_proto, infer_shapes, inputs_of, sizes
from ridgeline_agents.protocol.settings import Input

# How many results these give, and so how long they take, depends on the values that they are fed.
DATA_DEPENDENT = {"NonMaxSuppression", "NonZero", "Unique", "Compress", "Loop", "If"}
# Operators whose output's size follows from the values of their operands, from this place on.
SIZING_OPERANDS = dict.fromkeys(("Range", "ConstantOfShape"), 0) | dict.fromkeys(
    ("Resize", "Upsample", "Slice", "Reshape", "Expand", "Tile", "Pad", "TopK", "Split"), 1
)
# Conditions and trip counts come from short chains of small values, so nothing larger is evaluated.
MAX_FOLD_DEPTH = 12
MAX_FOLD_ELEMENTS = 64
# Each pass infers every shape again. One is needed for each size that is computed from the size before it.
MOST_PASSES = 8
# Operators whose output holds the values of their first input.
PASS_ON_FIRST_INPUT = {
    *("Cast", "CastLike", "Identity", "Abs", "Clip"),
    *("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Tile", "Pad"),
    *("Slice", "Split", "Gather", "GatherElements"),
}
PASS_ON_ANY_INPUT = {"Concat", "Where", "Min", "Max"}
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow", "Neg", "Sqrt", "Exp", "Reciprocal", "Floor", "Ceil", "Round"}
# After these, a stored table is still that table.
CONVERSIONS = {"DequantizeLinear", "Cast", "Identity", "QuantizeLinear"}
GATHERS = {"Gather", "GatherElements", "GatherBlockQuantized"}
RECURRENT = {"LSTM", "GRU", "RNN"}
# Where a recurrent operator takes `sequence_lens`.
LENGTHS_OPERAND = 4


class Unknown(Exception):
    """A shape, a value or an amount of work cannot be told from the graph."""


def _infer_packed_gather(context: ShapeInferenceContext, node: ir.Node) -> None:
    """Rows of a table, whose bytes may each hold several values."""
    table, indices, scales = node.inputs[:3]
    table_shape, indices_shape = sizes(table), sizes(indices)
    if table is None or scales is None or table_shape is None or indices_shape is None:
        return
    per_byte = 8 // (node.attributes.get_int("bits") or 4) if table.dtype == ir.DataType.UINT8 else 1
    unpacked = [*table_shape[:-1], table_shape[-1] * per_byte]
    axis = (node.attributes.get_int("gather_axis") or 0) % len(unpacked)
    shape = ir.Shape([*unpacked[:axis], *indices_shape, *unpacked[axis + 1 :]])
    context.set_shape_and_dtype(node.outputs[0], shape, scales.dtype)


registry.register("com.microsoft", "GatherBlockQuantized", since_version=1)(_infer_packed_gather)


def _simplify_expansions(model: ir.Model) -> None:
    """In place. PyTorch turns each -1 of a shape into 1 with five nodes, through which no size can be followed."""
    for node in list(model.graph.all_nodes()):
        choice = inputs_of(node.inputs[1], "Where") if node.op_type == "Expand" else []
        if choice and inputs_of(choice[1], "ConstantOfShape") and inputs_of(choice[0], "Equal")[:1] == [choice[2]]:
            negated = ir.node("Neg", [choice[2]], name=f"{node.name}_negated")
            absolute = ir.node("Max", [choice[2], negated.outputs[0]], name=f"{node.name}_absolute")
            node.prepend([negated, absolute])
            node.replace_input_with(1, absolute.outputs[0])


def load_ir(graph: Graph) -> ir.Model:
    """With local functions inlined and every node named."""
    proto = graph.proto
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    model = from_proto(proto)
    for inner in model.graphs():
        for value in inner.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = None  # or shape inference would open a file that the model names
    return model


def stored_values(value: ir.Value | None) -> NDArray[Any] | None:
    """None unless it is a stored tensor of numbers, whose values were neither skimmed nor kept in another file."""
    tensor = ir.convenience.get_const_tensor(value) if value else None
    if tensor is None or isinstance(tensor, ir.ExternalTensor) or tensor.dtype == ir.DataType.STRING:
        return None
    if isinstance(tensor.raw, onnx.TensorProto) and tensor.size:
        has_values = any(field.name.endswith("_data") for field, _ in tensor.raw.ListFields())
        return tensor.numpy() if has_values else None
    return tensor.numpy()


class ConstantValues:
    """Evaluates what follows from constants, from shapes, and from inputs that are filled with one value."""

    def __init__(self, model: ir.Model, inputs: Sequence[Input]) -> None:
        self._opsets = dict(model.opset_imports)
        self._constant_inputs = {
            item.name: item for item in inputs if item.fill.rule == "constant" and not (item.samples or item.length_of)
        }
        # None marks a value that is not known, or is being evaluated.
        self._values: dict[ir.Value, NDArray[Any] | None] = {}

    def assume(self, value: ir.Value, array: NDArray[Any]) -> None:
        self._values[value] = array

    def of(self, value: ir.Value | None, depth: int = 0) -> NDArray[Any]:
        """What the value holds. Raises Unknown if that cannot be told."""
        if value is None:
            raise Unknown
        if value not in self._values and depth <= MAX_FOLD_DEPTH:
            self._values[value] = None
            with contextlib.suppress(Exception):  # whatever the evaluator cannot do is simply not known
                self._values[value] = self._evaluate(value, depth)
        array = self._values.get(value)
        if array is None:
            raise Unknown
        return array

    def _evaluate(self, value: ir.Value, depth: int) -> NDArray[Any]:
        if (stored := stored_values(value)) is not None:
            return stored
        node = value.producer()
        if node is None:
            model_input = self._constant_inputs[value.name or ""]
            return np.full(model_input.shape, model_input.fill.low, model_input.dtype)
        if node.op_type == "Shape":
            shape = sizes(node.inputs[0])
            if shape is not None:
                return np.array(shape[node.attributes.get_int("start") : node.attributes.get_int("end")], np.int64)
        if node.op_type in (*DATA_DEPENDENT, "Constant") or math.prod(sizes(value) or ()) > MAX_FOLD_ELEMENTS:
            raise Unknown
        from onnx.reference import ReferenceEvaluator  # slow to load, and most graphs do without it

        operands = {str(operand.name): self.of(operand, depth + 1) for operand in node.inputs if operand}
        outputs: Any = ReferenceEvaluator(ir.to_proto(node), opsets=self._opsets).run(None, operands)
        return np.asarray(outputs[value.index() or 0])


def _take_branches(model: ir.Model, constants: ConstantValues) -> bool:
    """Puts the branch that runs in place of its If. The other's shapes may not fit, which would stop inference."""
    taken = False
    for node in [node for node in model.graph if node.op_type == "If"]:
        with contextlib.suppress(Unknown):
            branch = node.attributes["then_branch" if constants.of(node.inputs[0]).all() else "else_branch"].as_graph()
            nodes, outputs, stored = list(branch), list(branch.outputs), list(branch.initializers.values())
            branch.outputs.clear()
            branch.initializers.clear()
            branch.remove(nodes)
            for value in stored:
                model.graph.initializers[str(value.name)] = value
            node.prepend(nodes)
            for value, made in zip(node.outputs, outputs, strict=True):
                made.name = value.name if made.producer() in nodes else made.name
                value.replace_all_uses_with(made, replace_graph_outputs=True)
            model.graph.remove(node, safe=True)
            taken = True
    return taken


def _fold_sizes(model: ir.Model, constants: ConstantValues) -> bool:
    """Gives their values to the operands that shape inference lacked, since it follows neither floats nor inputs."""
    folded = False
    for node in model.graph.all_nodes():
        if node.op_type not in SIZING_OPERANDS or sizes(node.outputs[0]) is not None:
            continue
        for operand in node.inputs[SIZING_OPERANDS[node.op_type] :]:
            if operand and ir.convenience.get_const_tensor(operand) is None:
                with contextlib.suppress(Unknown):
                    operand.const_value = ir.tensor(np.asarray(constants.of(operand)))
                    folded = True
    return folded


def load_call(graph: Graph, inputs: Sequence[Input], shapes: Mapping[str, Sequence[int | str]]) -> ir.Model:
    """As it runs on these inputs, with every shape that follows from `shapes` and from their constant fills."""
    model = load_ir(graph)
    _simplify_expansions(model)
    infer_shapes(model, shapes)
    for _ in range(MOST_PASSES):
        constants = ConstantValues(model, inputs)
        if not (_take_branches(model, constants) or _fold_sizes(model, constants)):
            break
        infer_shapes(model, shapes)
    return model


# Where the inputs go, which shows the values that each may hold, and what depends on those values.


def _before_conversions(value: ir.Value | None) -> ir.Value | None:
    while value and (node := value.producer()) and node.op_type in CONVERSIONS and node.inputs:
        value = node.inputs[0]
    return value


def _stored_integers(value: ir.Value | None) -> list[int]:
    """Empty if it is not stored, or was too large to be read."""
    values = stored_values(_before_conversions(value))
    return [] if values is None else [int(number) for number in values.flat if math.isfinite(number)]


def _stored_size(value: ir.Value | None, axis: int) -> int | None:
    table = _before_conversions(value)
    if table is None:
        return None
    stored = table if table.is_initializer() else ir.convenience.get_const_tensor(table)
    sizes = list(stored.shape or ()) if stored else []
    size = sizes[axis] if -len(sizes) <= axis < len(sizes) else None
    return size if isinstance(size, int) else None


def _table_rows(node: ir.Node, index: int) -> int | None:
    """The size of the table that this operand indexes, if it indexes one."""
    if node.op_type in GATHERS and index == 1:
        axis = node.attributes.get_int("axis") or node.attributes.get_int("gather_axis") or 0
        return _stored_size(node.inputs[0], axis)
    if node.op_type.endswith("EmbedLayerNormalization") and index in (0, 1):
        # Word ids index the third operand, and segment ids the fifth.
        return _stored_size(node.inputs[2 + 2 * index], axis=0)
    if node.op_type == "OneHot" and index == 0:
        return min(_stored_integers(node.inputs[1]), default=None)
    return None


def _offsets(node: ir.Node, index: int) -> list[int]:
    """What the node adds to this operand's values as it passes them on. Empty if it does anything else to them."""
    if node.op_type in PASS_ON_ANY_INPUT or (node.op_type in PASS_ON_FIRST_INPUT and index == 0):
        return [0]
    if node.op_type == "Add":
        return _stored_integers(node.inputs[1 - index])
    if node.op_type == "Sub" and index == 0:
        return [-number for number in _stored_integers(node.inputs[1])]
    return []


def _arrivals(fed: ir.Value, also_through: Collection[str] = ()) -> Iterator[tuple[ir.Node, int, int, int]]:
    """Each node and operand that an input's values reach, with the least and the most that was added on the way."""
    waiting, seen = [(fed, 0, 0)], {fed}
    while waiting:
        value, least, most = waiting.pop()
        for node, index in value.uses():
            yield node, index, least, most
            if offsets := [0] if node.op_type in also_through else _offsets(node, index):
                unseen = [made for made in node.outputs if made not in seen]
                waiting += [(made, least + min(offsets), most + max(offsets)) for made in unseen]
                seen.update(unseen)


def uses_of_integers(fed: ir.Value) -> Uses:
    low, highs, compared_with, is_length = 0, [], [], False
    for node, index, least, most in _arrivals(fed):
        if rows := _table_rows(node, index):
            low = max(low, -least)
            highs.append(rows - 1 - most)
        if node.op_type == "Equal":
            compared_with += [number - least for number in _stored_integers(node.inputs[1 - index])]
        if node.op_type in RECURRENT and index == LENGTHS_OPERAND:
            is_length = True
    return Uses(low=low, high=min(highs, default=None), compared_with=compared_with, is_length=is_length)


def sets_a_size(fed: ir.Value) -> bool:
    """Whether its values, as they are or after some arithmetic, decide the size of a tensor."""
    arrivals = _arrivals(fed, also_through=ARITHMETIC)
    return any(index >= SIZING_OPERANDS.get(node.op_type, math.inf) for node, index, _, _ in arrivals)


def _depends_on_data(node: ir.Node, varying: Collection[ir.Value]) -> bool:
    if node.op_type not in DATA_DEPENDENT:
        return False
    # A loop's work follows from its trip count and condition, and not from the values that it carries.
    deciding = node.inputs[:2] if node.op_type in ("Loop", "If") else node.inputs
    return any(value in varying for value in deciding)


def _fixes_batch(node: ir.Node, varying: Collection[ir.Value]) -> bool:
    """Whether it is a Reshape whose target is a constant with no 0 or -1, either of which could stand for the batch."""
    if node.op_type != "Reshape" or len(node.inputs) < 2 or node.inputs[0] not in varying:
        return False
    shape = stored_values(node.inputs[1])
    return shape is not None and shape.size > 0 and bool((shape > 0).all())


def find_traits(model: ir.Model, varying_inputs: Collection[str]) -> Traits:
    varying = downstream(value for value in model.graph.inputs if value.name in varying_inputs)
    nodes = list(model.graph.all_nodes())
    data_dependent = [node.op_type for node in nodes if _depends_on_data(node, varying)]
    places = [node.outputs[1] for node in model.graph if node.op_type == "TopK" and node.inputs[0] in varying]
    ranked = downstream(places)
    ranked_outputs = tuple(str(output.name) for output in model.graph.outputs if output in ranked)
    return Traits(
        data_dependent_op=data_dependent[-1] if data_dependent else None,
        ranked_outputs=ranked_outputs,
        reshape_fixes_batch=any(_fixes_batch(node, varying) for node in nodes),
    )
