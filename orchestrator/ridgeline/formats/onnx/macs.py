"""Multiply-accumulates of each kind of operator, from its shapes. A rule raises Unknown when a shape is missing."""

import math
import re
from collections.abc import Callable

import onnx
import onnx_ir as ir

from ridgeline.formats.onnx.inference import Unknown
from ridgeline_agents.prepare.graphs import sizes

# ONNX Runtime's own ("contrib") operators that do no matrix work.
CONTRIB_WITHOUT_MATRIX_WORK = re.compile(
    r"\w*(Gelu|Norm|Normalization|Softmax|Pool|Dropout)|(De|Dynamic)?[qQ]uantizeLinear|RotaryEmbedding|Reorder\w+"
    r"|QLinear(Add|Mul|Concat|LeakyRelu|Sigmoid|Where|ReduceMean)|GatherBlockQuantized|BiasAdd|GridSample|Range|Trilu"
)
# Standard operators that hold matrix work. One that has no rule is not counted, where any other counts as none.
STANDARD_WITH_MATRIX_WORK = re.compile(r"\w*(Attention|Conv|MatMul)\w*|SequenceMap")
# The axes that an Einsum's "..." stands for get letters from here on, which no equation uses.
FIRST_ELLIPSIS_LETTER = 0x100


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    shape = sizes(value)
    if shape is None:
        raise Unknown
    return shape


def _input_shape(node: ir.Node, index: int) -> tuple[int, ...]:
    return _shape(node.inputs[index])


def _input_elements(node: ir.Node, index: int) -> int:
    return math.prod(_input_shape(node, index))


def _output_elements(node: ir.Node) -> int:
    return math.prod(_shape(node.outputs[0]))


def _has_input(node: ir.Node, index: int) -> bool:
    return len(node.inputs) > index and node.inputs[index] is not None


def _filter_elements(node: ir.Node) -> int:
    """The size of one of a convolution's filters. A quantized one takes a scale and a zero point before them."""
    weights_index = 3 if node.op_type.startswith("QLinear") else 1
    return math.prod(_input_shape(node, weights_index)[1:])


def _conv(node: ir.Node) -> int:
    return _output_elements(node) * _filter_elements(node)


def _conv_transpose(node: ir.Node) -> int:
    return _input_elements(node, 0) * _filter_elements(node)


def _matmul(node: ir.Node) -> int:
    summed_axis = -2 if node.attributes.get_int("transA") else -1
    return _output_elements(node) * _input_shape(node, 0)[summed_axis]


def _packed_matmul(node: ir.Node) -> int:
    """The weights are packed several to a byte, so the columns come from an attribute."""
    return _input_elements(node, 0) * (node.attributes.get_int("N") or 0)


def _spell_out_ellipsis(term: str, rank: int) -> str:
    """A letter for every axis. They count from the right, as broadcasting aligns them."""
    hidden_axes = rank - (len(term) - len("..."))
    letters = [chr(FIRST_ELLIPSIS_LETTER + place) for place in reversed(range(hidden_axes))]
    return term.replace("...", "".join(letters))


def _einsum(node: ir.Node) -> int:
    """Operands are taken pairwise from the left. A pair that sums over nothing is elementwise, not matrix work."""
    equation = (node.attributes.get_string("equation") or "").replace(" ", "")
    operands, arrow, written = equation.partition("->")
    extents: dict[str, int] = {}
    terms = []
    for index, term in enumerate(operands.split(",")):
        shape = _input_shape(node, index)
        letters = _spell_out_ellipsis(term, len(shape))
        terms.append(set(letters))
        for letter, size in zip(letters, shape, strict=True):
            extents[letter] = max(size, extents.get(letter, 1))

    # With no arrow, the output has each letter that occurs once. The axes of "..." are always kept.
    output = set(written) if arrow else {letter for letter in extents if operands.count(letter) == 1}
    output |= {letter for letter in extents if ord(letter) >= FIRST_ELLIPSIS_LETTER}
    total = 0
    left, *remaining = terms
    while remaining:
        right = remaining.pop(0)
        needed_later = output.union(*remaining)
        summed = (left & right) - needed_later
        if summed:
            total += math.prod(extents[letter] for letter in left | right)
        left = (left | right) & needed_later
    return total


def _recurrent(node: ir.Node) -> int:
    """Each step of each sequence meets all the input weights and all the recurrent weights."""
    steps = math.prod(_input_shape(node, 0)[:2])
    return steps * (_input_elements(node, 1) + _input_elements(node, 2))


def _past_keys(node: ir.Node, cache_index: int) -> int:
    return _input_shape(node, cache_index)[-2] if _has_input(node, cache_index) else 0


def _standard_attention(node: ir.Node) -> int:
    """Each query meets each key once for its score and once for its value, masked or not."""
    keys = _input_shape(node, 1)[-2] + _past_keys(node, cache_index=4)
    return (_input_elements(node, 0) + _output_elements(node)) * keys


def _projecting_attention(node: ir.Node) -> int:
    """The contrib form, which also projects its input to queries, keys and values."""
    batch, length, _ = _input_shape(node, 0)
    weights_shape = _input_shape(node, 1)
    widths = node.attributes.get_ints("qkv_hidden_sizes") or [weights_shape[1] // 3] * 3
    query_width, _, value_width = widths
    keys = length + _past_keys(node, cache_index=8 if node.op_type == "QAttention" else 4)
    per_token = math.prod(weights_shape) + keys * (query_width + value_width)
    return batch * length * per_token


def _multi_head_attention(node: ir.Node) -> int:
    """Without a key input, the keys are packed into the first. Keys split by head have their length on axis 2."""
    key_shape = _input_shape(node, 1 if _has_input(node, 1) else 0)
    new_keys = key_shape[2] if len(key_shape) == 4 else key_shape[1]
    past_keys = _past_keys(node, cache_index=3 if node.op_type == "GroupQueryAttention" else 6)
    return 2 * _output_elements(node) * (new_keys + past_keys)


Rule = Callable[[ir.Node], int]

_OPERATORS_BY_RULE: dict[Rule, tuple[str, ...]] = {
    _conv: ("Conv", "ConvInteger", "QLinearConv", "FusedConv", "NhwcConv", "NhwcFusedConv", "DeformConv"),
    _conv_transpose: ("ConvTranspose", "QLinearConvTranspose", "ConvTransposeWithDynamicPads"),
    _matmul: (
        *("MatMul", "FusedMatMul", "TransposeMatMul"),
        *("MatMulInteger", "MatMulInteger16", "MatMulIntegerToFloat", "QLinearMatMul", "DynamicQuantizeMatMul"),
        *("Gemm", "FusedGemm", "QGemm", "GemmFastGelu"),
    ),
    _packed_matmul: ("MatMulNBits", "MatMulBnb4"),
    _einsum: ("Einsum",),
    _recurrent: ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"),
    _projecting_attention: ("Attention", "QAttention"),
    _multi_head_attention: ("MultiHeadAttention", "GroupQueryAttention"),
}
CONTRIB_RULES = {op: rule for rule, ops in _OPERATORS_BY_RULE.items() for op in ops}
# Attention is the one name that means different operators in the two domains.
STANDARD_RULES = {**CONTRIB_RULES, "Attention": _standard_attention}


def count_macs(node: ir.Node) -> int:
    """A node's multiply-accumulates. Raises Unknown for an operator, or a form of one, that has no rule."""
    op, is_standard = node.op_type, node.domain in ("", "ai.onnx")
    if not is_standard and not node.domain.startswith("com.microsoft"):
        raise Unknown
    if rule := (STANDARD_RULES if is_standard else CONTRIB_RULES).get(op):
        try:
            return rule(node)
        except (IndexError, ValueError):  # operands of a form that the rule does not know
            raise Unknown from None
    if CONTRIB_WITHOUT_MATRIX_WORK.fullmatch(op):
        return 0
    if is_standard and onnx.defs.has(op) and not STANDARD_WITH_MATRIX_WORK.fullmatch(op):
        return 0
    raise Unknown
