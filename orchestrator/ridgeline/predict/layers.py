"""Sees a model's layers as a runtime does.

It puts back together the functions that exporters spell out in several operators, and sorts layers into kinds whose
time grows alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ridgeline_agents.protocol.enums import TextEnum
from ridgeline_agents.protocol.network import Node, Tensor

# Convolution kernels work on channels in blocks of this many, and need a count that is a multiple of ALIGNMENT.
CHANNEL_BLOCK, ALIGNMENT = 16, 4
# A product with no more rows than this uses each weight too seldom to hide reading it.
FEW_ROWS = 2
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Pow"}
# A tensor times one of these functions of itself.
GATES = {"Erf": "Gelu", "Tanh": "Gelu", "Sigmoid": "Swish", "HardSigmoid": "HardSwish", "Clip": "SpeltHardSwish"}
MOST_IN_A_GATE = 8
# Their time is in that of the quantized layers beside them.
CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Identity", "Dropout"}

# By the name of a node's output: what takes its place, if anything does.
Replacements = dict[str, Node | None]


class Kind(TextEnum):
    """Users read these names, and stored samples have them."""

    CONVOLUTION = "convolutions"
    POINTWISE = "pointwise convolutions"
    DEPTHWISE = "depthwise convolutions"
    WIDE_DEPTHWISE = "wide depthwise convolutions"
    FIRST_CONVOLUTION = "convolutions of few channels"
    UNEVEN = "convolutions of uneven groups"
    TRANSPOSED = "transposed convolutions"
    PRODUCT = "matrix products"
    ROW_PRODUCT = "products of one row"
    ATTENTION = "attention"
    ROW_ATTENTION = "attention of one token"
    CLAMP = "ReLU and its kin"
    HARD_SWISH = "hard swish"
    SPELT_HARD_SWISH = "spelt-out hard swish"
    SWISH = "swish"
    GELU = "GELU"
    CURVE = "sigmoid and its kin"
    SCALE = "scales and shifts"
    BATCH_NORM = "batch normalization"
    SUM = "sums of tensors"
    BROADCAST = "broadcast arithmetic"
    NORM = "layer normalization"
    RESPONSE_NORM = "response normalization"
    SOFTMAX = "softmax"
    REDUCTION = "reductions"
    GLOBAL_POOL = "global pooling"
    MAX_POOL = "max pooling"
    AVERAGE_POOL = "average pooling"
    NEAREST = "nearest resizing"
    LINEAR = "linear resizing"
    TRANSPOSE = "transposes"
    ROW_SWAP = "transposes of whole rows"
    CONCAT = "concatenation"
    COPY = "copies"
    VIEW = "reshapes"
    # These are no layers.
    LAYOUT = "layout changes"
    MEMORY = "data beyond the caches"
    CALL = "the call itself"


CONVOLUTIONS = {Kind.CONVOLUTION, Kind.POINTWISE, Kind.DEPTHWISE, Kind.WIDE_DEPTHWISE, Kind.FIRST_CONVOLUTION}
ACTIVATIONS = {Kind.CLAMP, Kind.HARD_SWISH, Kind.SPELT_HARD_SWISH, Kind.SWISH, Kind.GELU, Kind.CURVE}
ELEMENTWISE = {*ACTIVATIONS, Kind.SCALE, Kind.BATCH_NORM, Kind.SUM, Kind.BROADCAST}
FUSED_ATTENTION = ("Attention", "MultiHeadAttention", "GroupQueryAttention")
BINARY = {
    *("Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Where", "RotaryEmbedding"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or"),
}
_OPERATORS = {
    Kind.TRANSPOSED: ["ConvTranspose"],
    Kind.CLAMP: ["Relu", "Clip", "LeakyRelu", "PRelu", "HardSigmoid", "Abs", "Neg", "Not"],
    Kind.HARD_SWISH: ["HardSwish"],
    Kind.SPELT_HARD_SWISH: ["SpeltHardSwish"],
    Kind.SWISH: ["Swish", "QuickGelu"],
    Kind.GELU: ["Gelu", "FastGelu", "BiasGelu"],
    Kind.CURVE: ["Sigmoid", "Tanh", "Erf", "Exp", "Sqrt", "Reciprocal", "Pow", "Sin", "Cos"],
    Kind.BATCH_NORM: ["BatchNormalization"],
    Kind.NORM: [
        *("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization", "InstanceNormalization"),
        *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "GroupNormalization"),
    ],
    Kind.RESPONSE_NORM: ["LRN"],
    Kind.SOFTMAX: ["Softmax", "LogSoftmax"],
    Kind.REDUCTION: ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ArgMax", "CumSum"],
    Kind.GLOBAL_POOL: ["GlobalAveragePool", "GlobalMaxPool"],
    Kind.MAX_POOL: ["MaxPool"],
    Kind.AVERAGE_POOL: ["AveragePool"],
    Kind.CONCAT: ["Concat"],
    Kind.COPY: ["Slice", "Split", "Gather", "GatherBlockQuantized", "Pad", "Expand", "Tile", "Cast", "Trilu", "IsNaN"],
    Kind.VIEW: ["Reshape", "Flatten", "Squeeze", "Unsqueeze"],
}
KIND_OF_OPERATOR = {op: kind for kind, ops in _OPERATORS.items() for op in ops}


def _convolution_kind(node: Node) -> Kind:
    channels, given_in_group, *window = node.inputs[1].shape
    group = node.number("group", 1)
    if group > 1 and given_in_group == 1 and channels % ALIGNMENT == 0:
        return Kind.DEPTHWISE if max(window) <= 3 else Kind.WIDE_DEPTHWISE
    if group > 1 and (given_in_group % CHANNEL_BLOCK or channels // group % CHANNEL_BLOCK):
        return Kind.UNEVEN
    if given_in_group < ALIGNMENT:
        return Kind.FIRST_CONVOLUTION
    if given_in_group % ALIGNMENT:
        return Kind.UNEVEN
    return Kind.POINTWISE if max(window) == 1 else Kind.CONVOLUTION


def _product_kind(node: Node) -> Kind:
    if node.weights:
        return Kind.ROW_PRODUCT if node.macs <= FEW_ROWS * node.weights.size else Kind.PRODUCT
    rows = node.output.shape[-2] if len(node.output.shape) > 1 else 1
    return Kind.ROW_ATTENTION if rows <= FEW_ROWS else Kind.ATTENTION


def kind_of(node: Node) -> Kind | None:
    """None for an operator that the probe has nothing like."""
    if node.op == "Conv":
        return _convolution_kind(node) if len(node.inputs[1].shape) > 2 else None
    if node.op in ("MatMul", "Einsum", *FUSED_ATTENTION):
        return _product_kind(node)
    if node.op in BINARY:
        if len(node.data) == 1:
            return Kind.SCALE
        return Kind.SUM if len({tensor.size for tensor in node.data}) == 1 else Kind.BROADCAST
    if node.op in ("Resize", "Upsample"):
        return Kind.NEAREST if node.attributes.get("mode", "nearest") == "nearest" else Kind.LINEAR
    if node.op == "Transpose":
        return Kind.ROW_SWAP if node.number("perm", 0) == len(node.output.shape) - 1 else Kind.TRANSPOSE
    return KIND_OF_OPERATOR.get(node.op)


class Links:
    """Which node makes each tensor, and which read it."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._producers = {tensor.name: node for node in nodes for tensor in node.outputs}
        self._consumers: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            for name in {tensor.name for tensor in node.data}:
                self._consumers[name].append(node)

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor.name)

    def consumers(self, tensor: Tensor) -> list[Node]:
        return self._consumers.get(tensor.name, [])

    def before(self, node: Node | None, *ops: str) -> Node | None:
        """The producer of its first input, if that is one of `ops`."""
        found = self.producer(node.data[0]) if node and node.data else None
        return found if found and found.op in ops else None

    def after(self, node: Node, *ops: str) -> Node | None:
        """Its only consumer, if that is one of `ops`."""
        found = self.consumers(node.output)
        return found[0] if len(found) == 1 and found[0].op in ops else None

    def constant_steps(self, node: Node, *ops: str) -> list[Node]:
        """The chain of `ops` after it that have no other varying input."""
        steps = []
        while (following := self.after(node, *ops)) and len(following.data) == 1:
            steps.append(following)
            node = following
        return steps


def _as_one(op: str, source: Tensor, parts: Sequence[Node]) -> Replacements:
    """One operator takes the place of the last of `parts`, and the others go."""
    last = parts[-1]
    gone: Replacements = dict.fromkeys(part.output.name for part in parts)
    return gone | {last.output.name: replace(last, op=op, inputs=(source,))}


def _derivation(node: Node, source: Tensor, links: Links) -> list[Node] | None:
    """The arithmetic that leads from `source` to this node. None if anything else does."""
    found: list[Node] = []
    waiting = list(node.data)
    while waiting:
        tensor = waiting.pop()
        if tensor.name == source.name:
            continue
        producer = links.producer(tensor)
        if producer is None or producer.op not in ARITHMETIC or len(found) > MOST_IN_A_GATE:
            return None
        found.append(producer)
        waiting += producer.data
    return found


def _gated(gate: Node, links: Links) -> Replacements:
    after_gate = [gate, *links.constant_steps(gate, "Add", "Mul", "Div")]
    join = links.after(after_gate[-1], "Mul")
    others = [tensor for tensor in join.data if tensor.name != after_gate[-1].output.name] if join else []
    if not join or not others:
        return {}
    source, halving = others[0], []
    before_gate = _derivation(gate, source, links)
    if before_gate is None and (half := links.producer(source)) and half.op == "Mul" and len(half.data) == 1:
        source, halving = half.data[0], [half]
        before_gate = _derivation(gate, source, links)
    if before_gate is None:
        return {}
    last_step = links.constant_steps(join, "Mul", "Div")[:1] if gate.op in ("Erf", "Tanh", "Clip") else []
    return _as_one(GATES[gate.op], source, [*before_gate, *halving, *after_gate, join, *last_step])


def _normalization(root: Node, links: Links) -> Replacements:
    """Around the square root of a mean of squares."""
    epsilon = links.before(root, "Add")
    mean = links.before(epsilon, "ReduceMean")
    square = links.before(mean, "Pow", "Mul")
    if not (epsilon and mean and square):
        return {}
    parts, source = [square, mean, epsilon, root], square.data[0]
    if centring := links.before(square, "Sub"):
        parts = [*filter(None, [links.producer(centring.data[-1])]), centring, *parts]
        source = centring.data[0]
    parts += links.constant_steps(root, "Reciprocal", "Div")
    division = links.after(parts[-1], "Div", "Mul")
    if not division:
        return {}
    parts += [division, *links.constant_steps(division, "Cast", "Mul", "Add")]
    return _as_one("LayerNormalization", source, parts)


def _without_conversions(nodes: Sequence[Node]) -> list[Node]:
    sources: dict[str, Tensor] = {}
    kept = []
    for node in nodes:
        inputs = tuple(sources.get(tensor.name, tensor) for tensor in node.inputs)
        if node.op in CONVERSIONS:
            sources |= {tensor.name: replace(tensor, stored=True) for tensor in node.outputs[1:]}
            sources[node.output.name] = inputs[0]
        elif any(not tensor.stored for tensor in inputs):
            kept.append(replace(node, inputs=inputs))
    return kept


def recognized(nodes: Sequence[Node]) -> list[Node]:
    nodes = _without_conversions(nodes)
    links = Links(nodes)
    replaced: Replacements = {}
    for node in nodes:
        if node.op in GATES:
            replaced |= _gated(node, links)
        elif node.op == "Sqrt":
            replaced |= _normalization(node, links)
    return list(filter(None, (replaced.get(node.output.name, node) for node in nodes)))
