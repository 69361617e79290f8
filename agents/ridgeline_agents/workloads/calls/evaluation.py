"""The child processes that run a model on samples: the reference run, and one that keeps each real sample's answer."""

import itertools
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ridgeline_agents.checks import ReferenceRequest, ReferenceRun, save_reference
from ridgeline_agents.errors import Unsupported, failing_as
from ridgeline_agents.processes.program import MakeRequest, Program
from ridgeline_agents.protocol.enums import Feeding
from ridgeline_agents.protocol.measurements import SKETCHED_SAMPLES, Product, Stretch
from ridgeline_agents.runtimes import Session
from ridgeline_agents.trial.loading import LocalModel, open_session
from ridgeline_agents.trial.requests import spread_order
from ridgeline_agents.trial.sketch import Sketcher, sketch
from ridgeline_agents.trial.tensors import Array, Feed, Feeder, has_token_axis, numeric, real_tokens, save_outputs
from ridgeline_agents.trial.timing import now

FILE = "answers.npz"
# Part of the cache key of what it saves. Raise it when that changes.
EDITION = 4
# With fewer, no time limit ends the run.
LEAST_SAMPLES = 16
# Sorted samples wait for their turn in memory, so only so many batches are sorted together.
SORTED_BATCHES = 16
# Among the outputs of a session that generates: a list of each sample's tokens. Being no array, it is not checked.
TOKENS = "tokens"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which output gives a sample's class, its embedding, its sound, a reranker's score, and CTC's letters."""

    classes: str | None = None
    embedding: str | None = None
    audio: str | None = None
    relevance: str | None = None
    letters: str | None = None
    # All the reference's outputs. Its place among them finds one that a converter has renamed.
    names: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest(MakeRequest):
    """For the first `count` samples in `spread_order`, or as many as `limit_s` allows.

    With no `reading`, all outputs are kept, and in the samples' own order.
    """

    model: LocalModel
    count: int
    reading: Reading | None
    limit_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation(Product):
    """With a `reading`, it has sketches of the outputs, and of the embeddings as unit vectors."""

    of_outputs: list[Stretch] = field(default_factory=list)
    of_directions: list[Stretch] = field(default_factory=list)


@dataclass(frozen=True)
class _Sample:
    """Its numeric `outputs` have a batch axis of 1, and none of a batch's padding."""

    number: int
    outputs: Feed
    mask: Array | None
    tokens: list[int] | None


REFERENCE = Program(f"{__name__}:run_reference", ReferenceRequest, ReferenceRun)
EVALUATE = Program(f"{__name__}:evaluate", EvaluationRequest, Evaluation)


def run_reference(request: ReferenceRequest) -> ReferenceRun:
    """The first sample runs again at the end, which shows whether the outputs are random."""
    feeder = Feeder(request.model.inputs)
    session, _ = open_session(request.model, feeder.feed())
    first_few = range(SKETCHED_SAMPLES)
    outputs = {number: session.outputs(feeder.feed(number)) for number in {*request.samples, *first_few}}
    calls = [*(outputs[number] for number in request.samples), session.outputs(feeder.feed(request.samples[0]))]
    sketched = sketch([feeder.feed(number) for number in first_few], [outputs[number] for number in first_few])
    return save_reference(request, calls, sketched)


def _row(name: str, output: Array, index: int, batch: int) -> Array:
    if batch == 1:
        return output if output.shape[:1] == (1,) else output[np.newaxis]
    if output.shape[:1] != (batch,):
        raise Unsupported(f"Output {name} has no row for each sample of a batch. Use batch 1.")
    return output[index : index + 1]


def _of_batch(session: Session, feeder: Feeder, numbers: Sequence[int]) -> Iterator[_Sample]:
    given: dict[str, Any] = session.outputs(feeder.feed_of(numbers))
    outputs = numeric(given)
    tokens = given[TOKENS] if isinstance(given.get(TOKENS), list) else [None] * feeder.batch
    masks = [feeder.token_mask(number) for number in numbers]
    longest = max(0 if mask is None else len(mask) for mask in masks)
    for index, mask in enumerate(masks):
        sample = {name: _row(name, output, index, feeder.batch) for name, output in outputs.items()}
        for name, row in sample.items():
            if mask is not None and has_token_axis(name, row, longest):
                sample[name] = row[:, : len(mask)]
        yield _Sample(numbers[index], sample, mask, tokens[index])


def _samples(request: EvaluationRequest, feeder: Feeder, order: Sequence[int]) -> Iterator[_Sample]:
    """In that order. Unless batches are sorted, a sample has the same neighbours however many samples are run."""
    session, _ = open_session(request.model, feeder.feed())
    deadline = now() + (request.limit_s or math.inf)
    is_sorted = Feeding.SORTED in request.model.inputs.feeding
    at_once = feeder.batch * (min(SORTED_BATCHES, math.ceil(request.count / feeder.batch)) if is_sorted else 1)
    for first in range(0, request.count, at_once):
        if first >= LEAST_SAMPLES and now() > deadline:
            return
        numbers = [order[place % len(order)] for place in range(first, first + at_once)]
        run = {each.number: each for batch in feeder.in_batches(numbers) for each in _of_batch(session, feeder, batch)}
        yield from (run[number] for number in numbers[: request.count - first])


def _best_class(output: Array) -> float:
    """An output of one value is a label, or the score of the second of two classes."""
    return float(output.item() if output.size == 1 else output.argmax())


def _letters(output: Array) -> list[int]:
    """As CTC reads its frames: a run of one token counts once."""
    return [token for token, _ in itertools.groupby(output[0].argmax(axis=-1).tolist())]


def _embedding(output: Array, mask: Array | None) -> Array:
    """The states of tokens are averaged over the real ones, as sentence-transformers does."""
    if mask is not None and output.ndim == 3 and output.shape[1] == len(mask):
        output = output[0, mask].mean(axis=0, dtype=np.float32)
    return output.astype(np.float32).ravel()


def _save_answers(path: str, samples: Iterator[_Sample], reading: Reading, feeder: Feeder) -> Evaluation:
    answers: dict[str, Any] = {name: [] for name in ("classes", "embeddings", "audio_lengths", "relevance", "spelt")}
    of_outputs, of_directions = Sketcher(), Sketcher()
    for sample in samples:
        outputs, direction = dict(zip(reading.names, sample.outputs.values(), strict=False)) | sample.outputs, {}
        if reading.classes:
            answers["classes"].append(_best_class(outputs[reading.classes]))
        if reading.embedding:
            embedding = _embedding(outputs[reading.embedding], sample.mask)
            answers["embeddings"].append(embedding)
            direction = {reading.embedding: embedding / (np.linalg.norm(embedding) or 1)}
        if reading.audio:
            answers["audio_lengths"].append(max(outputs[reading.audio].shape))
        if reading.relevance:
            answers["relevance"].append(outputs[reading.relevance].item())
        tokens = _letters(outputs[reading.letters]) if reading.letters else sample.tokens
        if tokens is not None:  # equal answers then have one class
            answers["spelt"].append(" ".join(map(str, tokens)))
            answers["classes"].append(zlib.crc32(answers["spelt"][-1].encode()))
        feed = feeder.feed_of([sample.number])
        of_outputs.add(feed, {name: real_tokens(name, row, sample.mask) for name, row in sample.outputs.items()})
        of_directions.add(feed, direction)
    np.savez(path, **answers)
    return Evaluation(main=FILE, of_outputs=of_outputs.stretches(), of_directions=of_directions.stretches())


def _without_batch_axis(sample: _Sample) -> Feed:
    if sample.tokens is not None:
        return {TOKENS: np.array(sample.tokens, int)}
    return {name: row[0, ...] for name, row in sample.outputs.items()}


def evaluate(request: EvaluationRequest) -> Evaluation:
    path = os.path.join(request.folder, FILE)
    feeder = Feeder(request.model.inputs)
    total = feeder.count or request.count
    with failing_as(f"{request.model.settings.runtime} could not run the model on all the samples"):
        if request.reading:
            return _save_answers(path, _samples(request, feeder, spread_order(total)), request.reading, feeder)
        save_outputs(path, map(_without_batch_axis, _samples(request, feeder, range(total))))
    return Evaluation(main=FILE)
