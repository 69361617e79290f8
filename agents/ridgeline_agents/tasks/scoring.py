"""Runs a point's model over the real samples, on its own device, to score it or to keep its outputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ridgeline_agents.cache.product import Product
from ridgeline_agents.checks import scores
from ridgeline_agents.checks.scores import Answers
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.protocol.measurements import Scores
from ridgeline_agents.protocol.settings import Audio, Settings
from ridgeline_agents.tasks.local_job import LocalJob
from ridgeline_agents.tasks.references import EVALUATION_TIMEOUTS, Reference
from ridgeline_agents.tasks.variants import Variant
from ridgeline_agents.trial import evaluation
from ridgeline_agents.trial.evaluation import Output, Reading
from ridgeline_agents.trial.tensors import Feed, Feeder

# Without labels, a mean over more samples than these, or than the reference runs in this time, would add little.
MOST_UNLABELLED, UNLABELLED_LIMIT_S = 5000, 20.0
# Made-up samples have one size, and a few even out a model whose durations are random.
MADE_UP_CLIPS = 4


def evaluate(local: LocalJob, variant: Variant, count: int, reading: Reading | None) -> tuple[str, Path]:
    """The key and the path of what it saved. Points that differ only in threads, streams or load share it."""
    model = replace(local.model(variant.path), partial_batches=False)
    asked = model.settings
    alike = Settings(asked.runtime, asked.precision, asked.batch, io=asked.io, options=asked.options)
    key = digest(codec.to_data([variant.key, local.binding, alike, model.inputs, count, reading]))

    def make(folder: Path) -> Product:
        request = evaluation.EvaluationRequest(model=model, count=count, reading=reading, folder=str(folder))
        timeout_s = local.job.timeout_s * EVALUATION_TIMEOUTS
        return local.runner.run(evaluation.PROGRAM, request, timeout_s, local.interpreter)

    return key, local.cached(key, make)[0]


def score(local: LocalJob, variant: Variant, feeder: Feeder, singles: Sequence[Feed]) -> Scores | None:
    """`singles` has the reference's outputs for the first samples. None if there is nothing to score."""
    single = singles[0]
    if local.job.audio and local.job.audio.name in single and not local.job.labels:
        return None
    labels = np.load(local.files.path(local.job.labels), allow_pickle=False) if local.job.labels else None
    reading = scores.reading_for(singles, feeder.token_mask(0), has_labels=labels is not None)
    reference = Reference(local)
    if not (reading.classes or reading.embedding) or (labels is None and not reference.is_fp32):
        return None

    def read(path: Path) -> Answers:
        answers = Answers.load(path)
        return scores.as_classes(answers, single[reading.classes.name]) if reading.classes else answers

    count = min(feeder.count, MOST_UNLABELLED)
    limit_s: float | None = UNLABELLED_LIMIT_S
    if labels is not None and reading.classes:
        scores.check_labels(labels, single[reading.classes.name])
        count, limit_s = feeder.count, None
    of_fp32 = read(reference.answers(reading, count, limit_s)) if reference.is_fp32 else None
    _, path = evaluate(local, variant, len(of_fp32) if of_fp32 else count, reading)
    return scores.score(read(path), of_fp32, labels, variant.calibrated_on)


def audio_s(local: LocalJob, audio: Audio, feeder: Feeder, single: Feed) -> float:
    """The seconds of sound in an average sample, with no padding. Sound lies along an array's longest axis."""
    for spec in local.job.inputs:
        if spec.name == audio.name:
            return float(np.mean(feeder.shapes(spec).max(axis=1))) / audio.hz
    if audio.name not in single:
        raise JobError(f"{audio.name} is not an array of numbers.")
    reading = Reading(audio=Output(audio.name, list(single).index(audio.name)))
    count = min(feeder.count, MOST_UNLABELLED) or MADE_UP_CLIPS
    lengths = Answers.load(Reference(local).answers(reading, count, UNLABELLED_LIMIT_S)).audio_lengths
    # Where the time allowed only the first requests, the others are taken to give sound in proportion to their size.
    sizes = feeder.call_sizes(1) if feeder.varies else np.ones(len(lengths))
    return float(lengths.mean() * sizes.mean() / sizes[: len(lengths)].mean()) / audio.hz
