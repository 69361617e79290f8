"""Joins the operators of each attention and each RMS normalization into one of ONNX Runtime's own.

Its optimizer matches whole layers of known models, and misses today's exports. This matches only the softmax and the
two products around it, which every export has.
"""

import onnx_ir as ir

from ridgeline_agents.prepare import RewritesRequest, graphs
from ridgeline_agents.prepare.graphs import Editor, constant_of, inputs_of, rank_of

MICROSOFT = "com.microsoft"
# Between batch, token, head, channel and batch, head, token, channel.
SWAP_HEADS = [0, 2, 1, 3]


def _number(value: ir.Value | None) -> float | None:
    array = constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """What it is a multiple of, and the factor."""
    for op in ("Mul", "Div"):
        if (inputs := inputs_of(value, op)) and (factor := _number(inputs[1])):
            return inputs[0], factor if op == "Mul" else 1 / factor
    return value, 1.0


def _is_all_true(value: ir.Value) -> bool:
    if (array := constant_of(value)) is not None:
        return bool(array.all())
    if inputs := inputs_of(value, "Expand", "Unsqueeze"):
        return _is_all_true(inputs[0])
    if (inputs := inputs_of(value, "GreaterOrEqual")) and _number(inputs[1]) == 0:  # of positions, counted from 0
        positions = inputs[0]
        while inner := inputs_of(positions, "Unsqueeze"):
            positions = inner[0]
        counted = inputs_of(positions, "Range")
        return bool(counted) and (_number(counted[0]), _number(counted[2])) == (0, 1)
    return False


def _masks_nothing(mask: ir.Value) -> bool:
    """A model with no padding is still exported with a mask, which keeps the fastest kernel from running."""
    inputs = inputs_of(mask, "Where")
    return bool(inputs) and _number(inputs[1]) == 0 and _is_all_true(inputs[0])


def _by_token(edit: Editor, value: ir.Value, order: list[int]) -> ir.Value:
    """As batch, token and all the heads' channels. `order` transposes it to batch, token, head and channel."""
    transpose = value.producer()
    if transpose and transpose.op_type == "Transpose":
        first = list(transpose.attributes.get_ints("perm", ()))
        value, order = inputs_of(value, "Transpose")[0], [first[axis] for axis in order]
    return edit.op("Reshape", value if order == sorted(order) else edit.op("Transpose", value, perm=order), [0, 0, -1])


def _fuse_attention(last: ir.Node) -> bool:
    """softmax(queries @ keys * scale + mask) @ values, where the keys are transposed."""
    shares, values = inputs_of(last.outputs[0], "MatMul") or (None, None)
    if (guarded := inputs_of(shares, "Where")) and inputs_of(guarded[0], "IsNaN"):  # for rows that are all masked
        shares = guarded[2]
    softmax = shares.producer() if shares else None
    if not (values and softmax and softmax.op_type == "Softmax" and softmax.attributes.get_int("axis", -1) in (-1, 3)):
        return False
    (scores,), mask = inputs_of(shares, "Softmax"), None
    if added := inputs_of(scores, "Add"):
        scores, mask = added
    scores, scale = _unscaled(scores)
    if not (factors := inputs_of(scores, "MatMul")):
        return False
    (queries, of_queries), (keys, of_keys) = map(_unscaled, factors)
    if any(rank_of(value) != 4 for value in (queries, keys, values, mask or values)):
        return False
    heads, *others = (value.shape[1] for value in (queries, keys, values) if value.shape)
    if not isinstance(heads, int) or others != [heads, heads]:
        return False

    edit, scale = Editor(last), scale * of_queries * of_keys
    mask = None if mask and _masks_nothing(mask) else mask
    queries = _by_token(edit, queries, SWAP_HEADS)
    keys, values = _by_token(edit, keys, [0, 3, 1, 2]), _by_token(edit, values, SWAP_HEADS)
    if mask:  # it must have a row for each query
        rows = edit.op("Gather", edit.op("Shape", queries), [1])
        mask = edit.op("Expand", mask, edit.op("Concat", [1, 1], rows, [1], axis=0))
    inputs = [queries, keys, values, *([None, None, mask] if mask else [])]
    attended = edit.op("MultiHeadAttention", *inputs, domain=MICROSOFT, num_heads=heads, scale=scale)
    by_head = edit.op("Transpose", edit.op("Reshape", attended, [0, 0, heads, -1]), perm=SWAP_HEADS)
    by_head.shape = last.outputs[0].shape
    last.outputs[0].replace_all_uses_with(by_head)
    return True


def _fuse_norm(last: ir.Node) -> bool:
    """weight * (x * (1 / sqrt(mean(x ** 2) + epsilon)))"""
    weight, normalized = inputs_of(last.outputs[0], "Mul") or (None, None)
    given, inverse = inputs_of(normalized, "Mul") or (None, None)
    (root,) = inputs_of(inverse, "Reciprocal") or (None,)
    (padded,) = inputs_of(root, "Sqrt") or (None,)
    mean, epsilon = inputs_of(padded, "Add") or (None, None)
    squares, *_ = inputs_of(mean, "ReduceMean") or (None,)
    base, power = inputs_of(squares, "Pow") or (None, None)
    if not (given and base is given and _number(power) == 2 and _number(epsilon) and rank_of(weight) == 1):
        return False
    if not mean or not graphs.is_mean_of_rows(mean.producer()) or last.outputs[0].is_graph_output():
        return False
    fused = Editor(last).op("SimplifiedLayerNormalization", given, weight, axis=-1, epsilon=_number(epsilon))
    fused.shape = given.shape
    last.outputs[0].replace_all_uses_with(fused)
    return True


def apply(model: ir.Model, request: RewritesRequest) -> str | None:
    graphs.infer_shapes(model, {})
    model.opset_imports[MICROSOFT] = 1
    attentions = sum(map(_fuse_attention, list(model.graph)))
    norms = sum(map(_fuse_norm, list(model.graph)))
    counts = {"attention": attentions, "normalization": norms}
    return ", ".join(f"{what} fused {count} times" for what, count in counts.items() if count) or None
