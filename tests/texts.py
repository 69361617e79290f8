"""A small tokenizer, and a model that takes its tokens."""

import json
from pathlib import Path

import numpy as np

import graphs
from graphs import INT64, node, noise, port

WORDS = ["[UNK]", "[PAD]", *["the", "cat", "sat", "on", "a", "mat", "and", "café"]]
WIDTH = 32


def tokenizer(folder="tok", limit=None):
    Path(folder).mkdir(exist_ok=True)
    model = {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    spec = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    Path(folder, "tokenizer.json").write_text(json.dumps(spec))
    settings = {"pad_token": "[PAD]", "model_max_length": limit or 10**30}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def sentences(path="text.txt", lengths=(2, 9, 3, 5, 7, 1, 4, 6, 8, 3)):
    words = WORDS[2:]
    lines = [" ".join(words[(line + place) % len(words)] for place in range(size)) for line, size in enumerate(lengths)]
    Path(path).write_text("\n".join(lines) + "\n", "utf-8")
    return path


def encoder(path="encoder.onnx", length="sequence", on_padding=0.0):
    """Each token's state is from its own embedding. `on_padding` is added where the mask is 0."""
    nodes = [
        node("Gather", ["table", "input_ids"], ["embedded"]),
        node("MatMul", ["embedded", "w"], ["mixed"], "project"),
        node("Cast", ["attention_mask"], ["mask"], to=graphs.FLOAT),
        node("Sub", ["one", "mask"], ["is_padding"]),
        node("Unsqueeze", ["is_padding", "last"], ["column"]),
        node("Mul", ["column", "junk"], ["added"]),
        node("Add", ["mixed", "added"], ["last_hidden_state"]),
    ]
    stored = {"table": noise(len(WORDS), WIDTH), "w": noise(WIDTH, WIDTH, seed=2), "last": [2]}
    stored |= {"one": noise(1) * 0 + 1, "junk": noise(1) * 0 + on_padding}
    inputs = [port(name, ["batch", length], INT64) for name in ("input_ids", "attention_mask")]
    return graphs.save(path, nodes, inputs, [port("last_hidden_state", ["batch", length, WIDTH])], stored)


def classifier(folder, classes=("glad", "sad"), seed=3):
    """With its tokenizer and the names of its classes beside it. With one class, it is a reranker."""
    nodes = [
        node("Gather", ["table", "input_ids"], ["embedded"]),
        node("ReduceSum", ["embedded", "tokens"], ["summed"], keepdims=0),
        node("MatMul", ["summed", "w"], ["logits"]),
    ]
    table = noise(len(WORDS), WIDTH)
    table[WORDS.index("[PAD]")] = 0
    stored = {"table": table, "w": noise(WIDTH, len(classes), seed=seed), "tokens": [1]}
    ports = [port("input_ids", ["batch", "sequence"], INT64)], [port("logits", ["batch", len(classes)])]
    graphs.save(f"{folder}/model.onnx", nodes, *ports, stored)
    Path(folder, "config.json").write_text(json.dumps({"id2label": dict(enumerate(classes))}))
    return tokenizer(folder)


def transformer(folder="net", place=0, guarded=False, also_gives=(), width=WIDTH):
    """One layer as torch.onnx.export writes it, and a head on the token at `place`. With its tokenizer and classes."""

    def heads(name, perm):
        return [
            node("MatMul", ["normal", f"w{name}"], [f"{name}_rows"]),
            node("Reshape", [f"{name}_rows", "by_head"], [f"{name}_heads"]),
            node("Transpose", [f"{name}_heads"], [name], perm=perm),
        ]

    guard = [node("IsNaN", ["soft"], ["is_nan"]), node("Where", ["is_nan", "zero", "soft"], ["shares"])]
    nodes = [
        node("Gather", ["table", "input_ids"], ["embedded"]),
        *(node("Pow", ["embedded", "two"], ["squares"]), node("ReduceMean", ["squares"], ["mean"], axes=[-1])),
        *(node("Add", ["mean", "tiny"], ["padded"]), node("Sqrt", ["padded"], ["root"])),
        *(node("Reciprocal", ["root"], ["inverse"]), node("Mul", ["embedded", "inverse"], ["unit"])),
        node("Mul", ["gain", "unit"], ["normal"]),
        *(node("Shape", ["input_ids"], ["sizes"]), node("Concat", ["sizes", "head_sizes"], ["by_head"], axis=0)),
        node("Concat", ["sizes", "rest"], ["by_token"], axis=0),
        *(*heads("q", [0, 2, 1, 3]), *heads("k", [0, 2, 3, 1]), *heads("v", [0, 2, 1, 3])),
        node("Cast", ["attention_mask"], ["is_real"], to=graphs.BOOL),
        *(node("Unsqueeze", ["is_real", "middle"], ["seen"]), node("Where", ["seen", "zero", "far"], ["mask"])),
        *(node("MatMul", ["q", "k"], ["products"]), node("Mul", ["products", "scale"], ["scaled"])),
        node("Add", ["scaled", "mask"], ["scores"]),
        node("Softmax", ["scores"], ["soft" if guarded else "shares"], axis=-1),
        *guard * guarded,
        *(node("MatMul", ["shares", "v"], ["mixed"]), node("Transpose", ["mixed"], ["back"], perm=[0, 2, 1, 3])),
        *(node("Reshape", ["back", "by_token"], ["joined"]), node("MatMul", ["joined", "wo"], ["attended"])),
        node("Add", ["attended", "embedded"], ["summed"]),
        node("LayerNormalization", ["summed", "gain"], ["states"], axis=-1),
        *(node("Gather", ["states", "place"], ["picked"], axis=1), node("MatMul", ["picked", "w"], ["logits"])),
    ]
    stored = {f"w{name}": noise(width, width, seed=seed) for seed, name in enumerate("qkvo")}
    stored |= {"table": noise(len(WORDS), width), "w": noise(width, 2, seed=5), "gain": 1 + noise(width)}
    stored |= {
        name: np.float32(value)
        for name, value in {"two": 2, "tiny": 1e-6, "zero": 0, "far": -1e30, "scale": 0.25}.items()
    }
    stored |= {"head_sizes": [-1, 16], "rest": [-1], "middle": [1, 2], "place": place}
    inputs = [port(name, ["batch", "sequence"], INT64) for name in ("input_ids", "attention_mask")]
    outputs = [port("logits", ["batch", 2]), *(port(name, ["batch", "sequence", width]) for name in also_gives)]
    graphs.save(f"{folder}/model.onnx", nodes, inputs, outputs, stored)
    Path(folder, "config.json").write_text(json.dumps({"id2label": {0: "glad", 1: "sad"}}))
    return tokenizer(folder)
