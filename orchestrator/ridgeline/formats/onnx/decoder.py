"""Recognizes a language model with a cache, as onnxruntime-genai's builder and optimum export one, and its work.

One that answers an encoder is joined to it, as optimum's merged export and our own have them.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import Part
from ridgeline.formats.onnx.graph import ANGLE_OPERANDS, Graph, whole_attribute
from ridgeline.formats.ports import BATCH_WORD, Port, Size, UnboundSizes, evaluate, flags_to_add, missing_dims
from ridgeline.stats.work import Work
from ridgeline_agents.protocol.decoders import Answering, Attended, CachePart, Decoder, Lengths, TypedInput
from ridgeline_agents.protocol.settings import Fill, Input

TOKENS, MASK, POSITIONS, BRANCH, LOGITS = "input_ids", "attention_mask", "position_ids", "use_cache_branch", "logits"
CACHE_POSITIONS, TOKEN_TYPES = "cache_position", "token_type_ids"
KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")
# What generation feeds besides a cache, and the ranks in which it does.
FED_RANKS = {
    **dict.fromkeys((TOKENS, MASK, POSITIONS, TOKEN_TYPES), (2,)),
    **dict.fromkeys((BRANCH, CACHE_POSITIONS), (1,)),
    **dict.fromkeys(KEPT_LOGITS, (0, 1)),
}
PAST = re.compile(r"^past(_key_values)?(?=[._])")
LENGTH = re.compile(r"seq|len", re.IGNORECASE)
POSITION_TABLE = re.compile(r"(^|\.)(wpe|embed_positions|position_embeddings)\.weight")
# In a graph's metadata: the context that its maker, or the configuration beside it, states.
CONTEXT_KEY = "ridgeline.context"
# The operator that can add to a cache in place.
SHARING_ATTENTION = "GroupQueryAttention"
# A decoder's inputs, and what its encoder calls them. Any other has the same name in both.
OF_ENCODER = {"encoder_hidden_states": "last_hidden_state", "encoder_attention_mask": "attention_mask"}


def _pasts(graph: Graph) -> list[Port]:
    return [port for port in graph.inputs if PAST.match(port.name)]


def looks_like_decoder(graph: Graph) -> bool:
    """By its names alone. `find_decoder` says whether it can generate."""
    return bool(_pasts(graph)) and any(port.name == TOKENS for port in graph.inputs)


def _check_ports(graph: Graph, attended: Collection[str]) -> None:
    names = [port.name for port in graph.inputs]
    if TOKENS not in names or LOGITS not in [port.name for port in graph.outputs]:
        raise RidgelineError(f"{graph.name} cannot generate: a decoder takes {TOKENS} and gives {LOGITS}.")
    if not _pasts(graph):
        raise RidgelineError(
            f"{graph.name} has no cache to generate with. Export it with one: optimum's task is "
            "text-generation-with-past."
        )
    for port in graph.inputs:
        if port.name not in (*FED_RANKS, *attended) and not PAST.match(port.name):
            raise RidgelineError(f"{graph.name} takes {port.name}, and generation feeds only tokens and a cache.")
        if port.name in FED_RANKS and port.sizes is not None and len(port.sizes) not in FED_RANKS[port.name]:
            raise RidgelineError(f"{graph.name} takes {port.name} with {len(port.sizes)} axes, unlike a usual decoder.")
    sizes = next(port.sizes for port in graph.inputs if port.name == TOKENS)
    if not sizes or isinstance(sizes[1], int):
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


def _batch(graph: Graph) -> Size:
    return next(port.sizes[0] for port in graph.inputs if port.name == TOKENS and port.sizes)


def _cache_part(graph: Graph, port: Port, attentions: _Attentions) -> CachePart:
    """A size that the file leaves open is 0."""
    presents = (PAST.sub("present", port.name), port.name.replace("past", "present", 1))
    present = next((output.name for output in graph.outputs if output.name in presents), None)
    declared, batch = port.sizes or (), _batch(graph)
    named = (axis for axis, size in enumerate(declared) if isinstance(size, str) and "batch" in size.lower())
    batch_axis = declared.index(batch) if isinstance(batch, str) and batch in declared else next(named, 0)
    growing = [
        axis for axis, size in enumerate(declared) if axis != batch_axis and (size is None or LENGTH.search(str(size)))
    ]
    if present is None or len(growing) != 1:
        raise RidgelineError(f"{port.name} of {graph.name} is not a cache that grows by a token at a time.")
    sizes = [size if isinstance(size, int) else 0 for size in declared]
    sizes[-1] = sizes[-1] or attentions.head_size(port.name) or 0
    sizes[growing[0]] = 1
    leading = declared[batch_axis]
    if isinstance(leading, int) and isinstance(batch, int):
        sizes[batch_axis] = max(leading // max(batch, 1), 1)
    elif leading == batch and len(declared) > 3:  # with no axis for the heads, this one may count them too
        sizes[batch_axis] = 1
    return CachePart(
        past=port.name,
        present=present,
        dtype=str(port.dtype),
        sizes=tuple(sizes),
        length_axis=growing[0],
        batch_axis=batch_axis,
        of_encoder=".encoder." in port.name,
    )


def _pass_inputs(graph: Graph, decoder: Decoder, batch: int, *, new: int, past: int) -> list[Input]:
    """Of a pass over `new` tokens that follow `past` others, with the fills that decide its work."""
    dtypes = {port.name: str(port.dtype) for port in graph.inputs}
    fills = {given.name: given.fill for given in decoder.constants} | {BRANCH: Fill("constant", past > 0)}
    shapes = decoder.shapes(batch, new, past)
    return [Input(name, dtypes[name], shape, None, fills.get(name, Fill("normal"))) for name, shape in shapes.items()]


def _with_open_sizes(graph: Graph, decoder: Decoder, dims: Mapping[str, int]) -> Decoder:
    """Those of what a pass over one token appends to its cache; or else those of `dims`."""
    from ridgeline.formats.onnx.inference import load_call  # slow to load

    inputs = _pass_inputs(graph, decoder, 1, new=1, past=1)
    shapes = {item.name: [size or f"open_{axis}" for axis, size in enumerate(item.shape)] for item in inputs}
    appended = {
        value.name: node.inputs[-1].shape
        for value in load_call(graph, inputs, shapes).graph.inputs
        for node in value.consumers()
        if node.op_type == "Concat" and node.inputs[-1]
    }
    declared = {port.name: port.sizes or () for port in graph.inputs}
    known = {**dims, str(_batch(graph)): 1, str(None): 1}  # a size with no name is the batch

    def size_of(part: CachePart, axis: int) -> int:
        """Inference may not reach the later layers, which use the first one's names."""
        shape, name = appended.get(part.past), str(declared[part.past][axis])
        if shape and len(shape) == len(part.sizes) and isinstance(inferred := shape[axis], int):
            known[name] = inferred
        size = evaluate(name, known) or int(bool(BATCH_WORD.match(name)))
        if not size:
            raise UnboundSizes(flags_to_add(graph.name, missing_dims(name, known), shapes={}))
        return size

    cache = [
        replace(part, sizes=tuple(size or size_of(part, axis) for axis, size in enumerate(part.sizes)))
        for part in decoder.cache
    ]
    return replace(decoder, cache=tuple(cache))


def _kept_logits(graph: Graph, port: Port) -> Input:
    """For the last position alone. transformers takes either a count of positions, or their indices."""
    is_index = any(node.op_type == "Gather" and node.input[1] == port.name for node in graph.nodes)
    shape = (1,) * len(port.sizes or ())
    return Input(port.name, str(port.dtype), shape, batch_axis=None, fill=Fill("constant", -1 if is_index else 1))


def _table_rows(graph: Graph) -> dict[str, int]:
    return {tensor.name: tensor.dims[0] for tensor in graph.weights.tensors if len(tensor.dims) == 2}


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
        if node.op_type in ANGLE_OPERANDS:
            cosines, sines = ANGLE_OPERANDS[node.op_type]
            tables += node.input[cosines:sines]
    stated = graph.metadata.get(CONTEXT_KEY, "")
    limits = [rows[name] for name in tables if name in rows] + ([int(stated)] if stated.isdecimal() else [])
    return min(limits, default=None)


def find_decoder(graph: Graph, dims: Mapping[str, int], attended: Collection[str] = ()) -> Decoder:
    """`dims` may give sizes of its cache that the file leaves open. The error says why it cannot generate."""
    _check_ports(graph, attended)
    typed = {port.name: TypedInput(port.name, str(port.dtype)) for port in graph.inputs}
    attentions = _Attentions(graph)
    cache = tuple(_cache_part(graph, port, attentions) for port in _pasts(graph))
    decoder = Decoder(
        tokens=typed[TOKENS],
        mask=typed.get(MASK),
        positions=typed.get(POSITIONS),
        branch=BRANCH if BRANCH in typed else None,
        logits=LOGITS,
        cache=cache,
        can_share_cache=MASK in typed and all(map(attentions.adds_in_place, cache)),
        vocabulary=_vocabulary(graph),
        context=_context(graph),
        cache_positions=typed.get(CACHE_POSITIONS),
        token_types=typed.get(TOKEN_TYPES),
        constants=tuple(_kept_logits(graph, port) for port in graph.inputs if port.name in KEPT_LOGITS),
    )
    return decoder if all(all(part.sizes) for part in cache) else _with_open_sizes(graph, decoder, dims)


def count_generation(graph: Graph, decoder: Decoder, batch: int, lengths: Lengths) -> Work:
    """Of its middle step. The cache stays on the device, so it counts as neither input nor output."""
    from ridgeline.formats.onnx.work import count_work  # slow to load

    step = count_work(graph, _pass_inputs(graph, decoder, batch, new=1, past=lengths.mean_past))
    prefill = count_work(graph, _pass_inputs(graph, decoder, batch, new=lengths.prompt, past=lengths.depth))
    cache_bytes = decoder.cache_bytes(batch, lengths.mean_past)
    nodes = list(step.nodes)
    # An attention that adds to its cache in place does not write all of it again.
    in_place = [place for place, node in enumerate(nodes) if node.op == SHARING_ATTENTION and decoder.can_share_cache]
    for place in in_place:
        nodes[place] = replace(nodes[place], data_bytes=max(nodes[place].data_bytes - cache_bytes // len(in_place), 0))
    logits_type = next(str(port.dtype) for port in graph.outputs if port.name == decoder.logits)
    return replace(
        step,
        nodes=nodes,
        input_bytes=step.input_bytes - cache_bytes,
        output_bytes=batch * decoder.vocabulary * np.dtype(logits_type).itemsize,
        cache_bytes=cache_bytes,
        prefill_macs=None if prefill.uncounted else prefill.macs,
        prefill=prefill,
    )


def attended_inputs(decoder: Part, encoder: Part) -> tuple[Attended, ...]:
    given = {port.name for port in encoder.outputs}
    return tuple(
        Attended(
            name=port.name,
            source=OF_ENCODER.get(port.name, port.name),
            dtype=str(port.dtype),
            sizes=tuple(size if isinstance(size, int) else 0 for size in port.sizes or ()),
        )
        for port in decoder.inputs
        if port.name in given or port.name in OF_ENCODER
    )


def _tokens(value: Any) -> tuple[int, ...]:
    return () if value is None else tuple(map(int, np.ravel(value)))


def _whisper_start(config: Mapping[str, Any]) -> list[tuple[int, ...]]:
    """The language, which it chooses unless the configuration does; the task; and that it gives no timestamps."""
    forced = dict(config.get("forced_decoder_ids") or ())
    languages, places = config.get("lang_to_id"), []
    if languages and config.get("is_multilingual", True):
        language = languages.get(f"<|{str(config.get('language')).strip('<|>')}|>", forced.get(1))
        task = config["task_to_id"].get(config.get("task"), forced.get(2, config["task_to_id"]["transcribe"]))
        places = [_tokens(language or list(languages.values())), _tokens(task)]
    return [*places, _tokens(config["no_timestamps_token_id"])]


def answering(config: Mapping[str, Any]) -> Answering:
    """From transformers' generation_config.json."""
    start = [_tokens(config["decoder_start_token_id"]), _tokens(config.get("forced_bos_token_id"))]
    if "no_timestamps_token_id" in config:
        start += _whisper_start(config)
    return Answering(
        start=tuple(filter(None, start)),
        ends=_tokens(config["eos_token_id"]),
        suppressed=_tokens(config.get("suppress_tokens")),
        suppressed_first=_tokens(config.get("begin_suppress_tokens")),
    )
