"""The arithmetic and the bytes of a GGUF model's tokens, from the names and sizes of its tensors."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import Part, Port
from ridgeline.formats.gguf.header import Header, Tensor, bytes_a_weight
from ridgeline.stats.work import NodeWork, Work
from ridgeline_agents.protocol.decoders import CachePart, Decoder, Lengths
from ridgeline_agents.protocol.enums import GGUF_TYPES, Precision

TOKENS, OUTPUT = "token_embd.weight", "output.weight"
IN_BLOCK = re.compile(r"blk\.(\d+)\.(\w+)")
# A token reads one row of these.
TABLE = re.compile(r"(token|position)_embd\.")
LOGIT_BYTES = 4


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
        prefill, cache_bytes = (
            self._pass(batch, lengths.prompt, lengths.depth),
            self.decoder.cache_bytes(batch, lengths.mean_past),
        )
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
    used = {
        key: each
        for key, each in header.tensors.items()
        if not (found := IN_BLOCK.match(key)) or found[1] not in drafting
    }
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


def with_types(work: Work, precision: Precision, weight_types: Mapping[str, str]) -> Work:
    """In a derived file. Until its tensors' types are known, each product has the narrowest that it may get."""

    def retyped(node: NodeWork) -> NodeWork:
        kind = weight_types.get(node.aliases[0]) if node.aliases else None
        if not weight_types and node.op == "MatMul" and precision in GGUF_TYPES:
            kind = re.sub(r"(?<=_k)_[sml]$|_moe$", "", precision).replace("iq3_m", "iq3_s")
        return replace(node, weight_bytes=round(node.weights * bytes_a_weight(kind))) if kind else node

    return replace(
        work,
        nodes=list(map(retyped, work.nodes)),
        prefill=work.prefill and with_types(work.prefill, precision, weight_types),
    )
