"""Multiply-accumulates of each kind of operator, from its shapes. A rule raises Unknown when a shape is missing."""

import math
import re
from collections.abc import Callable

import onnx
import onnx_ir as ir

from ridgeline_agents.prepare.flow import sizes

# Contrib operators that do no matrix work.
PLAIN_CONTRIB = re.compile(
    r"\w*(Gelu|Norm|Normalization|Softmax|Pool|Dropout)|(De|Dynamic)?[qQ]uantizeLinear|RotaryEmbedding|Reorder\w+"
    r"|QLinear(Add|Mul|Concat|LeakyRelu|Sigmoid|Where|ReduceMean)|GatherBlockQuantized|BiasAdd|GridSample|Range|Trilu"
)


class Unknown(Exception):
    """The work cannot be counted."""


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    if (found := sizes(value)) is None:
        raise Unknown
    return found


def _in(node: ir.Node, index: int) -> tuple[int, ...]:
    return _shape(node.inputs[index])


def _given(node: ir.Node, index: int) -> bool:
    return len(node.inputs) > index and node.inputs[index] is not None


def _out(node: ir.Node) -> tuple[int, ...]:
    return _shape(node.outputs[0])


def _weights(node: ir.Node) -> tuple[int, ...]:
    return _in(node, 3 if node.op_type.startswith("QLinear") else 1)


def _conv(node: ir.Node) -> int:
    return math.prod(_out(node)) * math.prod(_weights(node)[1:])


def _conv_transpose(node: ir.Node) -> int:
    return math.prod(_in(node, 0)) * math.prod(_weights(node)[1:])


def _matmul(node: ir.Node) -> int:
    return math.prod(_out(node)) * _in(node, 0)[-2 if node.attributes.get_int("transA") else -1]


def _packed_matmul(node: ir.Node) -> int:
    return math.prod(_in(node, 0)) * (node.attributes.get_int("N") or 0)


def _einsum(node: ir.Node) -> int:
    """Operands are taken pairwise from the left. A pair that sums over nothing is elementwise, not matrix work."""
    left, arrow, result = (node.attributes.get_string("equation") or "").replace(" ", "").partition("->")
    extent: dict[str, int] = {}
    terms = []
    for index, term in enumerate(left.split(",")):
        shape = _in(node, index)
        hidden = "".join(chr(0x100 + place) for place in reversed(range(len(shape) - len(term) + 3)))
        terms.append(letters := term.replace("...", hidden))
        extent |= {letter: max(size, extent.get(letter, 1)) for letter, size in zip(letters, shape, strict=True)}
    kept = {c for c in extent if ord(c) >= 0x100 or (c in result if arrow else left.count(c) == 1)}
    total, held = 0, set(terms[0])
    for index, term in enumerate(terms[1:], 2):
        both, needed = held | set(term), kept.union(*terms[index:])
        total += math.prod(extent[letter] for letter in both) if (held & set(term)) - needed else 0
        held = both & needed
    return total


def _recurrent(node: ir.Node) -> int:
    return math.prod(_in(node, 0)[:2]) * (math.prod(_in(node, 1)) + math.prod(_in(node, 2)))


def _past(node: ir.Node, index: int) -> int:
    return _in(node, index)[-2] if _given(node, index) else 0


def _attention(node: ir.Node) -> int:
    """Each query meets each key once for its score and once for its value, masked or not."""
    query, key = _in(node, 0), _in(node, 1)
    return (math.prod(query) + math.prod(_out(node))) * (key[-2] + _past(node, 4))


def _fused_attention(node: ir.Node) -> int:
    """The contrib form, which projects its input too."""
    (batch, length, _), weights = _in(node, 0), _in(node, 1)
    query, _, value = node.attributes.get_ints("qkv_hidden_sizes") or [weights[1] // 3] * 3
    keys = length + _past(node, 8 if node.op_type == "QAttention" else 4)
    return batch * length * (math.prod(weights) + keys * (query + value))


def _head_attention(node: ir.Node) -> int:
    key = _in(node, 1 if _given(node, 1) else 0)
    keys = key[2 if len(key) == 4 else 1] + _past(node, 3 if node.op_type == "GroupQueryAttention" else 6)
    return 2 * math.prod(_out(node)) * keys


_FAMILIES: dict[Callable[[ir.Node], int], str] = {
    _conv: "Conv ConvInteger QLinearConv FusedConv NhwcConv NhwcFusedConv DeformConv",
    _conv_transpose: "ConvTranspose QLinearConvTranspose ConvTransposeWithDynamicPads",
    _matmul: "MatMul MatMulInteger QLinearMatMul FusedMatMul TransposeMatMul DynamicQuantizeMatMul "
    "MatMulIntegerToFloat MatMulInteger16 Gemm FusedGemm QGemm GemmFastGelu",
    _packed_matmul: "MatMulNBits MatMulBnb4",
    _einsum: "Einsum",
    _recurrent: "LSTM GRU RNN DynamicQuantizeLSTM",
    _fused_attention: "Attention QAttention",
    _head_attention: "MultiHeadAttention GroupQueryAttention",
}
RULES = {op: rule for rule, ops in _FAMILIES.items() for op in ops.split()}
# Standard operators that hold matrix work, for which there is no rule.
UNRULED = re.compile(r"\w*(Attention|Conv|MatMul)\w*|SequenceMap")


def macs(node: ir.Node) -> int:
    standard = node.domain in ("", "ai.onnx")
    rule = _attention if standard and node.op_type == "Attention" else RULES.get(node.op_type)
    if rule and (standard or node.domain.startswith("com.microsoft")):
        try:
            return rule(node)
        except (IndexError, ValueError):  # operands of a form that the rule does not know
            raise Unknown from None
    if standard and onnx.defs.has(node.op_type) and not UNRULED.fullmatch(node.op_type):
        return 0
    if (standard or node.domain.startswith("com.microsoft")) and PLAIN_CONTRIB.fullmatch(node.op_type):
        return 0
    raise Unknown
