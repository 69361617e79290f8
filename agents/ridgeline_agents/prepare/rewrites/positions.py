"""Computes only the position that an output needs: a classifier's first token, or a decoder's last.

The Gather or Slice that picks it moves up through every operator that treats each row alone. In attention that is the
queries' side, so of the last layer only the keys and the values are still computed in full.
"""

from dataclasses import dataclass

import onnx_ir as ir

from ridgeline_agents.prepare import RewritesRequest, graphs
from ridgeline_agents.prepare.graphs import Editor, constant_of, rank_of

ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "Relu", "Gelu"),
    *("Where", "IsNaN", "Cast", "Identity", "Clip", "Max", "Min"),
}
# These mix the values from their `axis` on.
NORMALIZING = {"LayerNormalization", "RMSNormalization", "Softmax"}
FIRST, LAST, END = 0, -1, 2**63 - 1


@dataclass(frozen=True)
class Row:
    """The FIRST or the LAST along an axis, which is counted from the end. Both are right on an axis that broadcasts."""

    axis: int
    place: int


# By the place of each input of which a node needs only one row.
Needs = dict[int, Row]


def _picked(node: ir.Node) -> Row | None:
    """The one row that it takes from its first input, if it does."""
    rank = rank_of(node.inputs[0]) if node.op_type in ("Gather", "Slice") else 0
    given = [constant_of(value) for value in node.inputs[1:]] if rank else []
    numbers = [array.item() for array in given if array is not None and array.size == 1]
    if not given or len(numbers) < len(given):
        return None
    if node.op_type == "Gather":
        place, axis = numbers[0], node.attributes.get_int("axis", 0)
    else:
        place, end, axis, step = numbers + [0, 1][len(numbers) - 2 :]
        if step != 1 or not (end == 1 if place == FIRST else end >= 2**31 - 1):
            return None
    return Row(axis % rank - rank, place) if place in (FIRST, LAST) else None


def _reshaped_from(node: ir.Node, row: Row) -> Needs | None:
    """It must keep the sizes up to the row's axis, and the later ones must be known."""
    before, after = node.inputs[0].shape if node.inputs[0] else None, node.outputs[0].shape
    if before is None or after is None:
        return None
    kept = len(after) + row.axis + 1
    if kept > len(before) or not all(isinstance(size, int) for size in after[kept:]):
        return None
    return {0: Row(kept - 1 - len(before), row.place)} if graphs.are_equal(before[:kept], after[:kept]) else None


def _needs(node: ir.Node, row: Row) -> Needs | None:
    """For one row of its output. None if that takes all rows of its inputs."""
    op, rank = node.op_type if not node.domain else "", rank_of(node.outputs[0])
    if not rank or len(node.outputs) > 1 or any(value and value.shape is None for value in node.inputs):
        return None
    if op in ELEMENTWISE:
        shapes = {place: value.shape for place, value in enumerate(node.inputs) if value and value.shape}
        return {place: row for place, shape in shapes.items() if len(shape) >= -row.axis and shape[row.axis] != 1}
    if op in NORMALIZING:
        return {0: row} if row.axis < node.attributes.get_int("axis", -1) % rank - rank else None
    if op == "ReduceMean":
        return {0: row} if graphs.is_mean_of_rows(node) and row.axis < -1 else None
    if op == "MatMul":
        return {0: row} if row.axis == -2 and min(map(rank_of, node.inputs)) >= 2 else None
    if op == "Transpose":
        return {0: Row(node.attributes.get_ints("perm", range(rank)[::-1])[row.axis] - rank, row.place)}
    return _reshaped_from(node, row) if op == "Reshape" else None


def _narrowed_nodes(graph: ir.Graph) -> dict[ir.Node, tuple[Row, Needs]]:
    """From the outputs back, those of which every user needs the same one row. None stands for all rows."""
    wanted: dict[ir.Value, set[Row | None]] = {value: {None} for value in graph.outputs}
    narrowed = {}
    for node in reversed(graph):
        asked = {row for value in node.outputs for row in wanted.get(value, ())}
        if not asked:  # such as the Shape that fed a Reshape which no longer needs it
            continue
        needs, inputs = {0: picked} if (picked := _picked(node)) else {}, node.inputs
        row = asked.pop()
        if row and not asked and (of_row := _needs(node, row)) is not None:
            needs, inputs = of_row, inputs[:1] if node.op_type == "Reshape" else inputs
            narrowed[node] = row, needs
        for place, value in enumerate(inputs):
            if value:
                wanted.setdefault(value, set()).add(needs.get(place))
    return narrowed


def _sliced(edit: Editor, value: ir.Value, row: Row) -> ir.Value:
    return edit.op("Slice", value, [row.place], [1 if row.place == FIRST else END], [row.axis])


def _keep_last_logits(graph: ir.Graph, name: str) -> None:
    (logits,) = (value for value in graph.outputs if value.name == name)
    if rank_of(logits) == 3 and (last := logits.producer()) and not _picked(last):
        edit = Editor(last, after=True)
        edit.take_over_output(logits, _sliced(edit, logits, Row(-2, LAST)), ir.Shape([None] * 3))


def apply(model: ir.Model, request: RewritesRequest) -> str | None:
    graph = model.graph
    if any(node.op_type in ("If", "Loop", "Scan") for node in graph):  # their bodies may read any value
        return None
    graphs.infer_shapes(model, {})
    if request.last_of:
        _keep_last_logits(graph, request.last_of)
    narrowed = _narrowed_nodes(graph)
    for node, (row, needs) in narrowed.items():
        edit = Editor(node)
        for place, needed in needs.items():
            value = node.inputs[place]
            if value and value.producer() not in narrowed:
                node.replace_input_with(place, _sliced(edit, value, needed))
        if node.op_type == "Reshape":
            sizes = list(node.outputs[0].shape or ())
            kept = len(sizes) + row.axis + 1
            node.replace_input_with(1, edit.constant([0] * kept + sizes[kept:]))
            node.attributes.pop("allowzero", None)
    products = sum(node.op_type == "MatMul" for node in narrowed)
    return f"{products} of its matrix products computed for one position" if products else None
