"""Small GGUF language models with random weights and a vocabulary of bytes."""

import gguf
import numpy as np

WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, CONTEXT = 256, 512, 2, 4, 2, 1024
TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256)), "\u2581".encode()]


def describe(writer, *, width=WIDTH, hidden=HIDDEN, layers=LAYERS, heads=HEADS, kv_heads=KV_HEADS, context=CONTEXT):
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama(path, experts=0, tied=False, tensors_in_a_piece=0, architecture="llama"):
    """With `experts`, two of them see each token. Returns the path of its first file."""
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_in_a_piece)
    describe(writer)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([2, 3, 3, *[6] * 256, 1])
    shapes = {"token_embd": (len(TOKENS), WIDTH), "output_norm": (WIDTH,)} | (
        {} if tied else {"output": (len(TOKENS), WIDTH)}
    )
    block = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "attn_q": (WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH)}
    block |= dict.fromkeys(("attn_k", "attn_v"), (WIDTH * KV_HEADS // HEADS, WIDTH))
    dense = {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        dense = {f"{name}_exps": (experts, *shape) for name, shape in dense.items()} | {
            "ffn_gate_inp": (experts, WIDTH)
        }
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in (block | dense).items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32 if "inp" in name else np.float16)
        writer.add_tensor(f"{name}.weight", values if shape[1:] else np.ones(shape, np.float32))
    finish(writer)
    return writer.format_shard_names(path)[0]
