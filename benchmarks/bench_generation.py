"""SmolLM2-135M-Instruct: our prefill and decoding beside onnxruntime-genai's, and our own work for a token.

onnxruntime-genai and PyTorch go into a scratch environment, where the builder makes the decoders. Name a folder in
GENERATION_FOLDER to keep all that for the next run. Each side is a process that is held still while the other generates.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from harness import finish, ratio, report

from ridgeline.analysis.statistics import paired_ratio
from ridgeline.models.decoder import find_decoder
from ridgeline.models.sources import download, open_model
from ridgeline_agents.machine import host
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.scenarios.generation import Generation
from ridgeline_agents.trial.loading import LocalModel, open_decoder
from ridgeline_agents.trial.sequences import tokens_of
from ridgeline_agents.trial.tensors import LocalInputs

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
VOCABULARY, GENERATED = 49_152, 64
TURNS = {64: 21, 1024: 11}
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
PEER = """
import json, sys, time
import onnxruntime_genai as og
folder, threads, generated, prompt = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4])
config = og.Config(folder)
config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
model = og.Model(config)
for _ in sys.stdin:
    params = og.GeneratorParams(model)
    params.set_search_options(max_length=len(prompt) + generated, min_length=len(prompt) + generated, do_sample=False)
    generator = og.Generator(model, params)
    start = time.perf_counter()
    generator.append_tokens(prompt)
    generator.generate_next_token()
    first = time.perf_counter()
    for _ in range(generated - 1):
        generator.generate_next_token()
    last = time.perf_counter()
    tokens = generator.get_sequence(0)[len(prompt):].tolist()
    del generator
    print(json.dumps({"first_s": first - start, "decode_s": last - first, "tokens": tokens}), flush=True)
"""


def serve_ours(folder, prompt):
    """As the peer does: one generation for each line of input."""
    opened = open_model(folder)
    lengths = Lengths(prompt=prompt, generate=GENERATED, depth=0)
    model = LocalModel(
        path=str(Path(folder, "model.onnx")),
        adapter="ridgeline_agents.runtimes.onnxruntime",
        target="CPUExecutionProvider",
        settings=Settings(threads=host.usable_cores()),
        inputs=LocalInputs(()),
        decoder=find_decoder(opened.graph, {}),
    )
    session, _ = open_decoder(model)
    native, in_runtime_s = session._sessions[0], []
    run = native.run_with_iobinding

    def timed_run(binding):
        start = time.perf_counter()
        run(binding)
        in_runtime_s.append(time.perf_counter() - start)

    native.run_with_iobinding = timed_run
    generation = Generation(session, model, lengths)
    for _ in sys.stdin:
        first_s = generation.start().first_token_s
        tokens, steps_s = [generation.latest.item()], []
        in_runtime_s.clear()
        while generation.steps_left:
            steps_s += generation.decode(1)
            tokens.append(generation.latest.item())
        own_share = 1 - sum(in_runtime_s) / sum(steps_s)
        print(
            json.dumps({"first_s": first_s, "decode_s": sum(steps_s), "tokens": tokens, "own": own_share}), flush=True
        )


def built(folder, precision):
    python, weights, decoder = folder / "venv/bin/python", folder / "smol", folder / f"smol-{precision}"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        packages = ["onnxruntime-genai==0.18.0", f"onnxruntime=={version('onnxruntime')}", "torch==2.13.0"]
        subprocess.run([python, "-m", "pip", "-q", "install", *packages, "transformers", "onnx", "onnx_ir"], check=True)
    if not weights.exists():
        weights.mkdir()
        for name in FILES:
            (weights / name).symlink_to(download(REPOSITORY, name))
    if not decoder.exists():
        builder = [python, "-m", "onnxruntime_genai.models.builder", "-i", weights, "-o", decoder]
        subprocess.run([*builder, "-p", precision, "-e", "cpu"], check=True, cwd=folder, env=os.environ | QUIET)
    return python, decoder


def generate_once(process):
    process.send_signal(signal.SIGCONT)
    print(file=process.stdin, flush=True)
    answer = json.loads(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    return answer


def side_by_side(python, decoder, prompt):
    """Each side's generations, without its first."""
    tokens = tokens_of(None, VOCABULARY, [0], prompt)[0].tolist()
    commands = [
        [sys.executable, __file__, decoder, prompt],
        [python, "-c", PEER, decoder, host.usable_cores(), GENERATED, json.dumps(tokens)],
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | QUIET}
    processes = [subprocess.Popen(list(map(str, command)), **pipes) for command in commands]
    answers = [[], []]
    try:
        for turn in range(TURNS[prompt] + 1):
            for side in (0, 1) if turn % 2 else (1, 0):
                answers[side].append(generate_once(processes[side]))
    finally:
        for process in processes:
            process.kill()
    return answers[0][1:], answers[1][1:]


def compare(python, decoder, prompt):
    ours, theirs = side_by_side(python, decoder, prompt)
    about = f"{decoder.name}, prompt {prompt}"
    for phase, figure in (("prefill", "first_s"), ("decode", "decode_s")):
        speed = paired_ratio([each[figure] for each in theirs], [each[figure] for each in ours])
        report(f"{about}: {phase} over onnxruntime-genai's", ratio(speed), "0.97x", speed.value >= 0.97)
    same = sum(our == their for our, their in zip(ours[0]["tokens"], theirs[0]["tokens"], strict=True))
    report(f"{about}: equal greedy tokens", f"{same} of {GENERATED}", "all", same == GENERATED)
    own = statistics.median(each["own"] for each in ours)
    report(f"{about}: our own work in a step", f"{own:.2%}", "under 2%", own < 0.02)


if sys.argv[1:]:
    serve_ours(sys.argv[1], int(sys.argv[2]))
else:
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("int4", "fp32"):
            for prompt in TURNS:
                compare(*built(Path(os.environ.get("GENERATION_FOLDER", scratch)), precision), prompt)
    finish()
