"""What `optimize` saves, beside PyTorch, the plain export and Olive. It needs the `torch` extra and espeak-ng.

Every contender answers the same raw requests through a saved folder's `predict`, by turns. The peers take one request
at a time. OLIVE_PYTHON names an interpreter that has Olive. Name any of MODELS to run only those.
"""

import csv
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import samples
from harness import finish, ratio, report, scratch_lab

from ridgeline import SweepSpec
from ridgeline.formats.sources import open_model
from ridgeline.real_data.shares import divide
from ridgeline.stats.statistics import paired_ratio
from ridgeline_agents.checks.saturation import cpu_saturates
from ridgeline_agents.protocol.texts import edit_distance, rank_agreement, words_of

TIME_LIMIT, TURNS = "5m", 4
PEERS = ("PyTorch", "the plain export", "Olive")
# For each peer: the geometric mean with VNNI and without, and the least for any model.
TARGETS = dict(zip(PEERS, [(3, 2, 1), (2, 1.3, 0.98), (1.3, 1.3, 0.98)], strict=True))


def first(outputs):
    return next(iter(outputs.values()))


def agreement(ours, plain, case):
    return np.mean(first(ours).argmax(-1) == first(plain).argmax(-1))


def cosine(ours, plain, case):
    a, b = (list(outputs.values())[-1] for outputs in (ours, plain))
    return np.mean((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1))


def order(ours, plain, case):
    queries = [query for query, _ in case.requests]
    return rank_agreement(first(ours).ravel().tolist(), first(plain).ravel().tolist(), queries)


def error(ours, plain, case):
    return max(np.linalg.norm(ours[name] - plain[name]) / np.linalg.norm(plain[name]) for name in plain)


def rise(ours, plain, case):
    truths = [words_of(samples.SPOKEN[place % len(samples.SPOKEN)]) for place in range(len(case.requests))]
    errors = [sum(map(edit_distance, map(words_of, each["text"]), truths)) for each in (ours, plain)]
    return 100 * (errors[0] - errors[1]) / sum(map(len, truths))


def divergence(ours, plain, case):
    a, b = (each["logits"] - np.logaddexp.reduce(each["logits"], axis=-1, keepdims=True) for each in (ours, plain))
    return np.mean((np.exp(b) * (b - a)).sum(-1))


@dataclass
class Case:
    """`given` is for `optimize`, which also gets the `limit` that `quality` is held to."""

    model: str
    olive_type: str
    given: dict
    requests: list
    limit: tuple[str, float]
    quality: Callable
    # So many of the requests are timed in a turn.
    timed: int
    sizes: dict = field(default_factory=dict)

    def holds(self, value):
        return value >= self.limit[1] if self.limit[0].startswith("min") else value <= self.limit[1]


def rows(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if path.endswith(".tsv") else ","))[1:]


def cases():
    """The last four were not used while the steps were written."""
    reviews = [text for text, _ in rows(samples.write_reviews("reviews.csv"))]
    pairs, sentences = rows(samples.write_pairs("pairs.tsv")), samples.sentences(200)
    photos = sorted(map(str, Path(samples.write_photos("photos", 32)).rglob("*.jpg")))
    samples.write_recordings("recordings", "said.csv", 16)
    speech, text = [f"recordings/{number}.wav" for number in range(16)], samples.write_sentences("text.txt", 200)
    agrees, near = ("min_agreement", 0.95), ("min_cosine", 0.98)
    return {
        "classifier": Case(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "bert",
            {"input": reviews},
            reviews,
            agrees,
            agreement,
            200,
        ),
        "reranker": Case(
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            "bert",
            {"input": "pairs.tsv"},
            pairs,
            ("min_rank_agreement", 0.95),
            order,
            96,
        ),
        "cnn": Case("timm/resnet18.a1_in1k", "cnn", {"input": photos}, photos, ("max_error", 0.1), error, 32),
        "speech": Case(
            "openai/whisper-tiny",
            "bart",
            {"input": "recordings", "labels": "said.csv"},
            speech,
            ("max_wer_rise", 1),
            rise,
            4,
        ),
        "embedder": Case("intfloat/e5-small-v2", "bert", {"input": text}, sentences, near, cosine, 100),
        "vit": Case("facebook/dinov2-small", "vit", {"input": photos}, photos, near, cosine, 16),
        "detector": Case(
            "facebook/detr-resnet-50", "cnn", {"input": photos[::4]}, photos[::4], ("max_error", 0.2), error, 2
        ),
        "decoder": Case(
            "openai-community/gpt2",
            "gpt2",
            {"input": text},
            sentences[:16],
            ("max_kl", 0.02),
            divergence,
            8,
            {"prompt": 32, "generate": 16},
        ),
    }


def opened(folder):
    spec = importlib.util.spec_from_file_location("run", Path(folder, "run.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def answers(run, case):
    """A decoder's are its logits, at each of a text's first tokens."""
    if not case.sizes:
        return run.predict(case.requests)
    tokens, batch = run.tokenizer().encode(" ".join(case.requests)).ids[:64], run.SETTINGS["batch"]
    append = run.sequences(run.loaded()[0], batch, len(tokens))
    return {"logits": np.array([append(np.full((batch, 1), token))[0] for token in tokens], np.float64)}


def seconds(run, requests, singly):
    time.sleep(0.2)  # the last contender's threads spin for a while
    start = time.perf_counter()
    for some in [[request] for request in requests] if singly else [requests]:
        run.predict(some)
    return time.perf_counter() - start


def plain_folder(lab, case, runtime, folder):
    spec = SweepSpec(
        models=[case.model], runtime=runtime, device="cpu", rounds=1, **case.sizes, input=case.given["input"]
    )
    return lab.save(lab.sweep(spec)[0], folder, with_samples=True)


def olives_best(case, plain, expected):
    """Its name, and its folder. Olive's user keeps the plain export if no recipe is faster within the limit."""
    files = sorted(path.name for path in plain.glob("*.onnx"))
    for file in files:
        made = plain.with_name(f"{plain.name}-{file}")
        made.mkdir()
        script = Path(__file__).with_name("olive_recipes.py")
        command = [os.environ["OLIVE_PYTHON"], script, plain / file, case.olive_type, plain / "examples.npz", made]
        ended = subprocess.run(["unshare", "-rn", *command], check=True, capture_output=True, text=True)
        print("".join(f"  {line}\n" for line in ended.stdout.splitlines() if line.startswith("Olive's")), end="")
    fitting = {"no recipe": opened(plain)}
    for recipe in sorted(path.stem for path in made.glob("*.onnx")):
        folder = shutil.copytree(
            plain, plain.with_name(f"{plain.name}-{recipe}"), ignore=shutil.ignore_patterns("*.onnx")
        )
        for file in files:
            own = plain.with_name(f"{plain.name}-{file}") / f"{recipe}.onnx"
            (folder / file).symlink_to((own if own.exists() else plain / file).absolute())
        try:
            run = opened(folder)
            value = case.quality(answers(run, case), expected, case)
        except Exception as failure:
            print(f"  Olive's {recipe} does not run: {str(failure)[:100]}")
            continue
        print(f"  Olive's {recipe}: {case.quality.__name__} {value:.4g}", flush=True)
        fitting |= {recipe: run} if case.holds(value) else {}
    few = case.requests[: max(case.timed // 4, 1)]
    best = min(fitting, key=lambda name: min(seconds(fitting[name], few, singly=True) for _ in range(3)))
    return best, fitting[best]


def preparing_s(run, result):
    """What a request adds to the reported time. Files are prepared on all cores."""
    return 0 if run.SETTINGS["reads"] == "text" else result.preprocess_ms / 1e3 / os.cpu_count()


def against_the_report(name, case, run, result):
    """On the held-out requests, as soon as they were measured."""
    queries = [request[0] for request in case.requests if not isinstance(request, str)]
    np.save("queries.npy", np.unique(queries, return_inverse=True)[1])
    requests = [case.requests[place] for place in divide(len(case.requests), {"queries.npy": "queries.npy"})[1]]
    took_s = statistics.median([seconds(run, requests, singly=False) for _ in range(4)][1:])
    share = (1 / result.samples_per_s + preparing_s(run, result)) * len(requests) / took_s
    report(f"{name}: its folder's speed over that reported", f"{share:.3f}x", "within 5%", abs(share - 1) <= 0.05)


def measure(lab, name, case):
    began = time.perf_counter()
    asked = case.given | case.sizes | dict([case.limit])
    (build,) = lab.optimize(case.model, device="cpu", time_limit=TIME_LIMIT, save=name, **asked).builds
    took_s = time.perf_counter() - began
    print(f"\n{name}, {case.model}, in {took_s:.0f} s: {'; '.join(step.name for step in build.steps if step.kept)}")
    print("  " + " ".join([*build.summary, *build.lost]), flush=True)
    ours = opened(name)
    if not case.sizes:  # a decoder's reported rate is that of decoding alone
        against_the_report(name, case, ours, build.result)
    plain = plain_folder(lab, case, "onnxruntime", f"{name}-plain")
    peers = {"PyTorch": opened(plain_folder(lab, case, "torch", f"{name}-torch")), "the plain export": opened(plain)}
    expected = answers(peers["the plain export"], case)
    recipe, peers["Olive"] = olives_best(case, plain, expected)
    quality = case.quality(answers(ours, case), expected, case)
    report(f"{name}: {case.quality.__name__} on all its requests", f"{quality:.4g}", case.limit, case.holds(quality))

    requests, times = case.requests[: case.timed], {key: [] for key in ("ours", *peers)}
    for turn in range(TURNS + 1):
        for key, run in list({"ours": ours, **peers}.items())[:: 1 if turn % 2 else -1]:
            times[key].append(seconds(run, requests if turn or key == "ours" else requests[:1], singly=key != "ours"))
    gains = {peer: paired_ratio(times[peer][1:], times["ours"][1:]) for peer in peers}
    print("  " + "; ".join(f"{ratio(gain)} {peer}" for peer, gain in gains.items()) + f" ({recipe})", flush=True)
    if name == "classifier":
        report("DistilBERT, from its export on", f"{took_s:.0f} s", "under 5 minutes", took_s < 300)
    return {peer: gain.value for peer, gain in gains.items()}


def main():
    with scratch_lab() as lab:
        os.chdir(lab.storage.home)
        found = []
        for name, case in cases().items():
            if name in sys.argv[1:] or not sys.argv[1:]:
                open_model(case.model, ["torch"])
                found.append(measure(lab, name, case))
                for folder in Path().glob(f"{name}*"):
                    shutil.rmtree(folder)
                lab.clean()
    for peer, (with_vnni, without, least) in TARGETS.items():
        gains, target = [each[peer] for each in found], without if cpu_saturates() else with_vnni
        mean = statistics.geometric_mean(gains)
        report(f"Over {peer}, geometric mean", f"{mean:.2f}x", f"{target}x", mean >= target)
        report(f"Over {peer}, the least", f"{min(gains):.2f}x", f"{least}x", min(gains) >= least)
    finish()


if __name__ == "__main__":
    main()
