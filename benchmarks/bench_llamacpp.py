"""SmolLM2-135M-Instruct on llama.cpp: our rates beside llama-bench's, our KL divergence beside llama-perplexity's,
and the time of a sweep beside llama-bench's by default. It uses the llama.cpp on PATH.
"""

import json
import pydoc_data.topics
import re
import subprocess
import tempfile
import time
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (numpy then knows bfloat16)
import numpy as np
from harness import command_s, finish, ratio, report, scratch_lab
from safetensors.numpy import load_file

import ggufs
from ridgeline import SweepSpec
from ridgeline.formats.sources import download
from ridgeline.stats.statistics import paired_ratio

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = ("q8_0", "q4_k_m", "q4_0")
PROMPT, GENERATED = 128, 64
# By depth.
PAIRS = {0: 15, 1024: 7}
HEADS, KV_HEADS, LAYERS = 9, 3, 30


def write_smollm2(path):
    writer = gguf.GGUFWriter(path, "llama")
    ggufs.describe(writer, width=576, hidden=1536, layers=LAYERS, heads=HEADS, kv_heads=KV_HEADS, context=8192)
    writer.add_rope_freq_base(100_000)
    tokenizer = json.loads(download(REPOSITORY, "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if token in special else 1 for token in range(len(vocabulary))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    for name, values in load_file(download(REPOSITORY, "model.safetensors")).items():
        if heads := {"q_proj": HEADS, "k_proj": KV_HEADS}.get(name.split(".")[-2]):  # llama.cpp rotates neighbours
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(
            names.get_name(name, [".weight"]), values.astype(np.float16 if values.ndim > 1 else np.float32)
        )
    ggufs.finish(writer)


def llama(program, *arguments):
    ran = subprocess.run(
        [f"llama-{program}", *map(str, arguments)], check=True, capture_output=True, text=True, errors="replace"
    )
    return ran.stdout


def bench(file, prompt, generated, depth):
    """With flash attention, as the server has by default."""
    flags = ["-m", file, "-t", 1, "-fa", 1, "-p", prompt, "-n", generated, "-d", depth, "-r", 1, "-o", "json"]
    return json.loads(llama("bench", *flags))[0]["avg_ts"]


def compare_rates(lab, file, depth):
    spec = SweepSpec(
        models=[file],
        prompt=PROMPT,
        generate=GENERATED,
        depth=depth,
        threads=1,
        device="cpu",
        rounds=1,
        calibrate=False,
    )
    ours, decoding, reading = [], [], []
    for _ in range(PAIRS[depth]):
        reading.append(bench(file, PROMPT, 0, depth))
        ours += lab.sweep(spec)
        decoding.append(bench(file, 0, GENERATED, depth + PROMPT))
    for phase, theirs, within in (("decode", decoding, 0.03), ("prefill", reading, 0.05)):
        found = paired_ratio([getattr(row, f"{phase}_tokens_per_s") for row in ours], theirs)
        figure = f"{ratio(found)} of {np.median(theirs):.3g} tokens/s"
        report(f"{phase} at depth {depth}", figure, f"within {within:.0%}", abs(found.value - 1) <= within)


def main(folder):
    wide, text, logits = folder / "smollm2-f16.gguf", folder / "text.txt", folder / "logits"
    write_smollm2(wide)
    text.write_text(" ".join(pydoc_data.topics.topics["types"].split())[:30_000])
    files = {kind: folder / f"{kind}.gguf" for kind in TYPES}
    for kind, file in files.items():
        llama("quantize", wide, file, kind)
    with scratch_lab() as lab:
        command_s("calibrate", "--device", "cpu", "--probe", "compute,memory,launch")
        ours_s = command_s(
            "sweep", wide, "--precision", ",".join(TYPES), "--threads", "1,2", "--device", "cpu", "--input", text
        )
        start = time.perf_counter()
        llama("bench", "-m", ",".join(map(str, files.values())), "-t", "1,2")
        theirs_s = time.perf_counter() - start
        report(
            "three types by two thread counts",
            f"{ours_s:.0f} s against {theirs_s:.0f} s",
            "no longer",
            ours_s <= theirs_s,
        )

        chunk = ["-c", 257, "-b", 257, "--chunks", 1, "--kl-divergence-base", logits]
        llama("perplexity", "-m", wide, "-f", text, *chunk)
        for row in (row for row in lab.results() if row.threads == 2):
            said = llama("perplexity", "-m", files[row.precision], *chunk, "--kl-divergence")
            theirs = float(re.search(r"Mean +KLD: +(\S+)", said)[1])
            report(
                f"KL of {row.precision}",
                f"{row.kl_divergence:.5f} against {theirs:.5f}",
                "within 2%",
                abs(row.kl_divergence / theirs - 1) <= 0.02,
            )
        for depth in PAIRS:
            compare_rates(lab, files["q4_0"], depth)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    finish()
