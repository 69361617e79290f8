"""Recognizes a language model with a cache, as onnxruntime-genai's builder and optimum export one."""

import re
from collections.abc import Mapping

import onnx

from ridgeline.errors import RidgelineError
from ridgeline.models.graph import Graph, Port, whole_attribute
from ridgeline_agents.protocol.decoders import CachePart, Decoder, TypedInput

TOKENS, MASK, POSITIONS, BRANCH, LOGITS = "input_ids", "attention_mask", "position_ids", "use_cache_branch", "logits"
PAST = re.compile(r"^past(_key_values)?(?=[._])")
LENGTH = re.compile(r"seq|len", re.IGNORECASE)
POSITION_TABLE = re.compile(r"(^|\.)(wpe|embed_positions|position_embeddings)\.weight")
# In a graph's metadata: the context that its maker, or the configuration beside it, states.
CONTEXT_KEY = "ridgeline.context"
# The operator that can add to a cache in place, and where it and RotaryEmbedding take their table of cosines.
SHARING_ATTENTION, COSINES_PLACE = "GroupQueryAttention", 7
ROTARY_COSINES_PLACE = 2
GENERATION_FLAGS = "--prompt 128 --generate 64"


def _pasts(graph: Graph) -> list[Port]:
    return [port for port in graph.inputs if PAST.match(port.name)]


def looks_like_decoder(graph: Graph) -> bool:
    """By its names alone. An encoder-decoder's half does not count."""
    names = {port.name for port in graph.inputs}
    pasts = {port.name for port in _pasts(graph)}
    return TOKENS in names and bool(pasts) and names - pasts <= {TOKENS, MASK, POSITIONS, BRANCH}


def _check_ports(graph: Graph) -> None:
    names = [port.name for port in graph.inputs]
    if graph.format != "onnx":
        raise RidgelineError(f"Generation needs an ONNX decoder, and {graph.name} is not ONNX.")
    if TOKENS not in names or LOGITS not in [port.name for port in graph.outputs]:
        raise RidgelineError(f"{graph.name} cannot generate: a decoder takes {TOKENS} and gives {LOGITS}.")
    if not _pasts(graph):
        raise RidgelineError(
            f"{graph.name} has no cache to generate with. Export it with one: optimum's task is "
            "text-generation-with-past."
        )
    unknown = [name for name in names if name not in (TOKENS, MASK, POSITIONS, BRANCH) and not PAST.match(name)]
    if unknown:
        raise RidgelineError(f"{graph.name} takes {unknown[0]}, and generation feeds only tokens and a cache.")
    sizes = next(port.sizes for port in graph.inputs if port.name == TOKENS)
    if not sizes or len(sizes) != 2 or isinstance(sizes[1], int):
        raise RidgelineError(
            f"{graph.name} does not take any number of tokens, so it cannot read a prompt. "
            "Give the merged export, or one with a variable length."
        )


class _Attentions:
    """What the graph's fused attention layers say of its cache."""

    def __init__(self, graph: Graph) -> None:
        self._users: dict[str, list[onnx.NodeProto]] = {}
        for node in graph.nodes:
            for name in node.input:
                self._users.setdefault(name, []).append(node)
        self._widths = {
            value.name: value.type.tensor_type.shape.dim[-1].dim_value
            for value in graph.proto.graph.value_info
            if value.type.tensor_type.shape.dim
        }

    def _of(self, past: str) -> onnx.NodeProto | None:
        """The one that is all that reads this input."""
        users = self._users.get(past, [])
        return users[0] if len(users) == 1 and users[0].op_type == SHARING_ATTENTION else None

    def adds_in_place(self, part: CachePart) -> bool:
        node = self._of(part.past)
        return node is not None and part.present in node.output and part.present not in self._users

    def head_size(self, past: str) -> int | None:
        """The builder leaves it as a name, but states the width of the attention's output."""
        node = self._of(past)
        if node is None:
            return None
        heads, width = whole_attribute(node, "num_heads"), self._widths.get(node.output[0])
        return width // heads if width and heads else None


def _cache_part(graph: Graph, port: Port, attentions: _Attentions, dims: Mapping[str, int]) -> CachePart:
    presents = (PAST.sub("present", port.name), port.name.replace("past", "present", 1))
    present = next((output.name for output in graph.outputs if output.name in presents), None)
    declared = port.sizes or ()
    growing = [axis for axis, size in enumerate(declared) if axis and (size is None or LENGTH.search(str(size)))]
    if present is None or len(growing) != 1:
        raise RidgelineError(f"{port.name} of {graph.name} is not a cache that grows by a token at a time.")
    sizes = []
    for axis, size in enumerate(declared):
        if axis in (0, *growing):
            size = 1
        elif isinstance(size, str):
            is_head_size = axis == len(declared) - 1
            size = dims.get(size) or (attentions.head_size(port.name) if is_head_size else None)
        if not size:
            raise RidgelineError(f"{graph.name} does not fix {declared[axis]}. Add --dim {declared[axis]}=SIZE.")
        sizes.append(size)
    return CachePart(past=port.name, present=present, dtype=str(port.dtype), sizes=tuple(sizes), length_axis=growing[0])


def _table_rows(graph: Graph) -> dict[str, int]:
    return {tensor.name: tensor.dims[0] for tensor in graph.tensors() if len(tensor.dims) == 2}


def _vocabulary(graph: Graph) -> int:
    sizes = next(port.sizes for port in graph.outputs if port.name == LOGITS) or ()
    if len(sizes) != 3:
        raise RidgelineError(f"The {LOGITS} of {graph.name} are not declared as batch, position and token.")
    if isinstance(sizes[2], int) and sizes[2]:
        return sizes[2]
    rows = _table_rows(graph)
    tables = [rows[node.input[0]] for node in graph.nodes if node.op_type == "Gather" and node.input[0] in rows]
    if not tables:
        raise RidgelineError(f"{graph.name} does not say how many tokens it knows. Export it with that size fixed.")
    return max(tables)


def _context(graph: Graph) -> int | None:
    """The least of what is stated, and of the rows in its tables of positions."""
    rows = _table_rows(graph)
    tables = [name for name in rows if POSITION_TABLE.search(name)]
    for node in graph.nodes:
        place = {SHARING_ATTENTION: COSINES_PLACE, "RotaryEmbedding": ROTARY_COSINES_PLACE}.get(node.op_type)
        if place is not None:
            tables += node.input[place : place + 1]
    stated = graph.metadata.get(CONTEXT_KEY, "")
    limits = [rows[name] for name in tables if name in rows] + ([int(stated)] if stated.isdecimal() else [])
    return min(limits, default=None)


def find_decoder(graph: Graph, dims: Mapping[str, int]) -> Decoder:
    """`dims` may give sizes of its cache that the file leaves open. The error says why it cannot generate."""
    _check_ports(graph)
    typed = {port.name: TypedInput(port.name, str(port.dtype)) for port in graph.inputs}
    attentions = _Attentions(graph)
    cache = tuple(_cache_part(graph, port, attentions, dims) for port in _pasts(graph))
    return Decoder(
        tokens=typed[TOKENS],
        mask=typed.get(MASK),
        positions=typed.get(POSITIONS),
        branch=BRANCH if BRANCH in typed else None,
        logits=LOGITS,
        cache=cache,
        can_share_cache=MASK in typed and all(map(attentions.adds_in_place, cache)),
        vocabulary=_vocabulary(graph),
        context=_context(graph),
    )
