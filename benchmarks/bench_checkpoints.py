"""Checkpoints beside the libraries that people run them with. It needs the `torch` extra, jiwer and espeak-ng.

Name any of `exports`, `pytorch`, `whisper` and `start` to run only those.
"""

import contextlib
import csv
import statistics
import sys
import time

import numpy as np
from harness import command_s, finish, ratio, report, scratch_lab
from samples import write_recordings, write_reviews

from ridgeline import RidgelineError, SweepSpec
from ridgeline.formats.sources import open_model
from ridgeline.measure.planning.plan import Plan
from ridgeline.stats.statistics import paired_ratio
from ridgeline_agents.protocol.decoders import ENCODER_FILE

DISTILBERT, WHISPER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "openai/whisper-tiny"
FAMILIES = [
    *(DISTILBERT, "cross-encoder/ms-marco-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"),
    *("timm/resnet18.a1_in1k", "google/vit-base-patch16-224", "facebook/dinov2-small", "facebook/detr-resnet-50"),
    *(WHISPER, "facebook/wav2vec2-base-960h", "google-t5/t5-small"),
    *("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
]
PAIRS = 6


def exports(lab):
    failed = []
    for name in FAMILIES:
        start = time.perf_counter()
        try:
            open_model(name, ["torch"])
            print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
        except RidgelineError as error:
            failed.append(name)
            print(error)
    report("Checkpoints that export and verify", f"{len(FAMILIES) - len(failed)} of {len(FAMILIES)}", "all", not failed)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def pytorch(lab):
    import torch
    import transformers

    torch.set_num_threads(1)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT).eval()
    feed = {"input_ids": torch.randint(30_000, (1, 64)), "attention_mask": torch.ones(1, 64, dtype=torch.int64)}

    def bare_ms():
        with torch.inference_mode():
            return 1e3 * statistics.median([_seconds(lambda: model(**feed)) for _ in range(12)][2:])

    spec = SweepSpec(
        models=[DISTILBERT], runtime="torch", threads=1, dim={"sequence_length": 64}, rounds=1, calibrate=False
    )
    pairs = [(lab.sweep(spec)[0].latency_ms, bare_ms()) for _ in range(PAIRS)]
    found = paired_ratio(*zip(*pairs, strict=True))
    report("The PyTorch row over a bare loop", ratio(found), "within 2%", abs(found.value - 1) <= 0.02)


def _hand_written(paths, rules):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    encoder, decoder = (onnxruntime.InferenceSession(paths[name], options) for name in (ENCODER_FILE, "_main.onnx"))
    crosses = [port.name.replace("last_hidden_state", "encoder_hidden_states") for port in encoder.get_outputs()]
    pasts = [port.name for port in decoder.get_inputs() if port.name.startswith("past")]

    def transcribe(features):
        feed = dict(zip(crosses, encoder.run(None, {"input_features": features}), strict=True))
        feed |= dict.fromkeys(pasts, np.zeros((1, 6, 0, 64), np.float32))

        def step(*tokens):
            logits, *presents = decoder.run(None, feed | {"input_ids": np.array([tokens])})
            feed.update(zip(pasts, presents, strict=True))
            return logits[0, -1]

        (first,), languages, (task,), (plain,) = rules.start
        logits, tokens = step(languages[step(first)[list(languages)].argmax()], task, plain), []
        logits[list(rules.suppressed_first)] = -np.inf
        while True:
            logits[list(rules.suppressed)] = -np.inf
            if (token := int(logits.argmax())) in rules.ends:
                return tokens
            tokens.append(token)
            logits = step(token)

    return transcribe


def whisper(lab):
    import jiwer
    import torch
    import transformers

    from ridgeline.real_data.sound import _waveform
    from ridgeline_agents.protocol.settings import Settings
    from ridgeline_agents.trial.loading import LocalModel, open_session
    from ridgeline_agents.trial.tensors import LocalInputs

    folder, transcripts = write_recordings("recordings", "transcripts.csv")
    spec = SweepSpec(models=[WHISPER], input=folder, labels=transcripts, device="cpu", rounds=1, calibrate=False)
    (result,) = lab.sweep(spec)
    ours = [list(tokens) for tokens in lab.outputs(result)["tokens"]]

    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER).eval()
    with open(transcripts, encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    sounds = [_waveform(lab.storage.home / folder / row["file"], 16_000) for row in rows]
    features = [processor(sound, sampling_rate=16_000, return_tensors="np").input_features for sound in sounds]
    theirs = [model.generate(torch.from_numpy(each), num_beams=1, do_sample=False)[0].tolist() for each in features]
    theirs = [[token for token in tokens if token < processor.tokenizer.eos_token_id] for tokens in theirs]
    equal = sum(mine == other for mine, other in zip(ours, theirs, strict=True))
    report("Answers with the tokens of transformers' generate", f"{equal} of {len(rows)}", "all", equal == len(rows))

    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.RemoveMultipleSpaces(), jiwer.Strip()])
    wer = jiwer.wer(plain([row["text"] for row in rows]), plain(processor.batch_decode(theirs)))
    report(
        "The word error rate",
        f"{result.word_error_rate:.4f}",
        f"jiwer's {wer:.4f}",
        abs(result.word_error_rate - wer) < 1e-9,
    )

    job = Plan.of(spec).calls[0].job
    local = LocalModel(
        path=str(lab.storage.models.path(job.model)),
        adapter="ridgeline_agents.runtimes.onnxruntime",
        target="CPUExecutionProvider",
        settings=Settings(threads=1, max_tokens=job.settings.max_tokens),
        inputs=LocalInputs(job.inputs, {"input_features": folder}),
        decoder=job.decoder,
    )
    session, _ = open_session(local, {"input_features": features[0]}, False)
    by_hand = _hand_written(open_model(WHISPER).paths, job.decoder.answering)
    times = [
        (_seconds(lambda each=each: by_hand(each)), _seconds(session.bind(0, {"input_features": each})))
        for each in [features[0], *features, *features]
    ][1:]
    found = paired_ratio(*zip(*times, strict=True))
    report("Whisper's speed over a hand-written loop's", ratio(found), "0.97x", found.value >= 0.97)


def start(lab):
    """Up to a plan, which is all that differs."""
    flags = ["--input", write_reviews("reviews.csv"), "--dry-run"]
    as_onnx = [open_model(DISTILBERT).paths["_main.onnx"], "--tokenizer", f"hf:{DISTILBERT}"]
    pairs = [(command_s("sweep", DISTILBERT, *flags), command_s("sweep", *as_onnx, *flags)) for _ in range(PAIRS + 1)][
        1:
    ]
    found = paired_ratio(*zip(*pairs, strict=True))
    report("A second start from a checkpoint over one from its ONNX file", ratio(found), "1x", found.value <= 1)


with scratch_lab() as scratch, contextlib.chdir(scratch.storage.home):
    for case in (exports, pytorch, whisper, start):
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            case(scratch)
finish()
