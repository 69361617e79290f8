"""What a GGUF file's header says, and from its tensors' names and sizes, the arithmetic and the bytes of a token."""

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import Part, Port
from ridgeline.stats.work import NodeWork, Work
from ridgeline_agents.protocol.decoders import CachePart, Decoder, Lengths
from ridgeline_agents.protocol.enums import GGUF_TYPES, Precision

FILE_TYPES = {kind.value: kind.name.removeprefix("MOSTLY_") for kind in gguf.LlamaFileType}
FLOATS = {"F32": Precision.FP32, "F16": Precision.FP16, "BF16": Precision.BF16}
# The file types that llama.cpp takes a file for by its tensors, where their names differ.
BY_TENSORS = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "MXFP4": "MXFP4_MOE"}
LONGEST_KEPT_LIST = 4096
LIST_HEAD, STRING_HEAD = struct.Struct("<IQ"), struct.Struct("<Q")
TOKENS, OUTPUT = "token_embd.weight", "output.weight"
IN_BLOCK = re.compile(r"blk\.(\d+)\.(\w+)")
# A token reads one row of these.
TABLE = re.compile(r"(token|position)_embd\.")
LOGIT_BYTES = 4


@dataclass(frozen=True)
class Tensor:
    """`sizes` begin with that of a row."""

    type: str
    sizes: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class Header:
    """A list of texts, or a long one, has only its length among the `values`."""

    values: Mapping[str, Any]
    tensors: Mapping[str, Tensor]

    def precision(self, name: str) -> Precision:
        """As the file states it, unless its tensors show otherwise."""
        counts = Counter[str]()
        for tensor in self.tensors.values():
            counts[tensor.type] += tensor.size
        ((commonest, _),) = counts.most_common(1)
        if commonest in FLOATS:
            return FLOATS[commonest]
        stated = FILE_TYPES.get(self.values.get("general.file_type", -1), "")
        for kind in (stated, BY_TENSORS.get(commonest, commonest)):
            if kind.lower() in GGUF_TYPES:
                return Precision(kind.lower())
        raise RidgelineError(f"{name} has weights of type {commonest}, which Ridgeline does not know.")

    def number(self, key: str) -> int:
        """Of its architecture. 0 if it is not stated, and the largest if each layer has its own."""
        return int(np.max(self.values.get(f"{self.values['general.architecture']}.{key}", 0)))


def bytes_a_weight(kind: str) -> float:
    weights, size_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind.upper()]]
    return size_bytes / weights


class _Reader(gguf.GGUFReader):
    """The package makes arrays of every token and merge, which takes 3 to 30 s. This steps over them."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type == gguf.GGUFValueType.ARRAY and self.byte_order == "I":
            kind, count = LIST_HEAD.unpack_from(self.data.data, orig_offs)
            end, data = int(orig_offs) + LIST_HEAD.size, self.data.data
            if kind == gguf.GGUFValueType.STRING:
                for _ in range(count):
                    end += STRING_HEAD.size + STRING_HEAD.unpack_from(data, end)[0]
            elif count > LONGEST_KEPT_LIST or kind == gguf.GGUFValueType.ARRAY:
                end += count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
            else:
                return super()._get_field_parts(orig_offs, raw_type)
            return end - orig_offs, [np.array([count], np.uint64)], [0], [gguf.GGUFValueType.UINT64]
        return super()._get_field_parts(orig_offs, raw_type)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        for field in fields:
            if (kind := int(field.parts[4][0])) not in gguf.GGML_QUANT_SIZES:
                raise RidgelineError(f"has tensors of type {kind}, which the gguf package does not know")
        super()._build_tensors(start_offs, fields)


def read_header(paths: Sequence[Path], name: str) -> Header:
    """Of a model's pieces. Raises one of the signs of damage if one is cut short."""
    try:
        readers = [_Reader(path) for path in paths]
    except RidgelineError as error:
        raise RidgelineError(f"{name} {error}.") from None
    except OverflowError:
        raise ValueError("a size beyond any file's") from None
    values = {key: field.contents() for key, field in readers[0].fields.items()}
    if (count := values.get("split.count") or 1) != len(paths):
        raise RidgelineError(f"{name} is one of {count} pieces. Keep their names, which end in -of-{count:05}.gguf.")
    tensors = {
        each.name: Tensor(each.tensor_type.name, tuple(each.shape.tolist()), int(each.n_elements))
        for reader in readers
        for each in reader.tensors
    }
    return Header(values, tensors)


@dataclass(frozen=True, kw_only=True, eq=False)
class GgufPart(Part):
    header: Header
    # The tensors that generation uses.
    tensors: Mapping[str, Tensor]
    decoder: Decoder
    attention_layers: int

    def find_decoder(self, dims: Mapping[str, int]) -> Decoder:
        return self.decoder

    def _node(self, name: str, tensor: Tensor, batch: int, new: int) -> NodeWork:
        """Only a sequence's last token gets logits, and only some of a mixture's experts see each token."""
        tokens = batch if name == OUTPUT else batch * new
        share = self.header.number("expert_used_count") / tensor.sizes[-1] if "_exps" in name else 1
        op, read = "Mul", tensor.size * (1 - (1 - share) ** tokens)
        if TABLE.search(name):
            op, read = "Gather", min(tokens * tensor.sizes[0], tensor.size)
        elif len(tensor.sizes) > 1 and name.endswith(".weight"):
            op = "MatMul"
        return NodeWork(
            name=name,
            op=op,
            macs=round(tensor.size * share * tokens) if op == "MatMul" else 0,
            weight_bytes=round(read * bytes_a_weight(tensor.type)),
            data_bytes=0,
            varies=True,
            aliases=(name if name in self.header.tensors else TOKENS,),
            weights=round(read),
        )

    def _pass(self, batch: int, new: int, past: int) -> Work:
        number = self.header.number
        head = number("attention.key_length") or number("embedding_length") // max(number("attention.head_count"), 1)
        widths = number("attention.head_count") * (head + (number("attention.value_length") or head))
        attended = min(past + (new + 1) / 2, self.decoder.window or past + new)
        macs = round(self.attention_layers * widths * attended * new * batch)
        nodes = [self._node(name, tensor, batch, new) for name, tensor in self.tensors.items()]
        nodes.append(NodeWork("attention", "Attention", macs, weight_bytes=0, data_bytes=0, varies=True, aliases=()))
        return Work(nodes, [], input_bytes=4 * batch * new, output_bytes=LOGIT_BYTES * batch * self.decoder.vocabulary)

    def count_generation(self, decoder: Decoder, batch: int, lengths: Lengths) -> Work:
        prefill = self._pass(batch, lengths.prompt, lengths.depth)
        cache_bytes = self.decoder.cache_bytes(batch, lengths.mean_past)
        step = self._pass(batch, 1, lengths.mean_past)
        return replace(step, cache_bytes=cache_bytes, prefill_macs=prefill.macs, prefill=prefill)


def _cached_values(block: Mapping[str, Tensor]) -> int:
    """For each token. A recurrent layer's state does not grow."""
    if any(name.startswith("ssm_") for name in block) and "attn_k" not in block:
        return 0
    if "attn_qkv" in block:
        return block["attn_qkv"].sizes[1] - block["attn_output"].sizes[0]
    return sum(block[name].sizes[1] for name in ("attn_k", "attn_v", "attn_kv_a_mqa") if name in block)


def language_model(header: Header, name: str) -> GgufPart:
    architecture = header.values.get("general.architecture")
    is_causal = header.values.get(f"{architecture}.attention.causal", True)
    if TOKENS not in header.tensors or not is_causal or any(key.startswith("enc.") for key in header.tensors):
        kind = header.values.get("general.type", "model")
        raise RidgelineError(f"{name} is a GGUF {kind} of architecture {architecture}, which does not generate text.")
    blocks: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in header.tensors.items():
        if (found := IN_BLOCK.match(key)) and key.endswith(".weight"):
            blocks[found[1]][found[2]] = tensor
    drafting = {number for number, block in blocks.items() if "nextn" in block}  # for speculation, which is not run
    unused = tuple(f"blk.{number}." for number in drafting)
    used = {key: tensor for key, tensor in header.tensors.items() if not key.startswith(unused)}
    cached = [_cached_values(block) for number, block in blocks.items() if number not in drafting]
    decoder = Decoder(
        vocabulary=int(header.values.get("tokenizer.ggml.tokens") or header.tensors[TOKENS].sizes[1]),
        context=header.number("context_length") or None,
        cache=(CachePart(past="cache", present="cache", dtype="float16", sizes=(1, 1, sum(cached)), length_axis=1),),
        window=header.number("attention.sliding_window") or None,
    )
    return GgufPart(
        inputs=[Port(decoder.tokens.name, decoder.tokens.dtype, ("batch", "tokens"))],
        is_decoder=True,
        header=header,
        tensors={OUTPUT: header.tensors[TOKENS]} | used,
        decoder=decoder,
        attention_layers=sum(map(bool, cached)),
    )
