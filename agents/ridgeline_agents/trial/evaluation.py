"""Runs a model on real samples in their order, and keeps each one's answer, or all its outputs."""

from __future__ import annotations

import math
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgeline_agents.cache.product import Product
from ridgeline_agents.errors import Unsupported, failing_as
from ridgeline_agents.processes.program import Program
from ridgeline_agents.trial.loading import LocalModel, open_session
from ridgeline_agents.trial.padding import has_token_axis
from ridgeline_agents.trial.tensors import Array, Feed, Feeder, numeric
from ridgeline_agents.trial.timing import now

FILE = "answers.npz"
# With fewer, no time limit ends the run.
LEAST_SAMPLES = 16


@dataclass(frozen=True)
class Output:
    """One of a model's numeric outputs. Its `place` among them finds it where a converter has renamed it."""

    name: str
    place: int


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which output gives a sample's class, its embedding, and its sound."""

    classes: Output | None = None
    embedding: Output | None = None
    audio: Output | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    """For the first `count` samples, or as many as `limit_s` allows. With no `reading`, all outputs are kept."""

    model: LocalModel
    count: int
    reading: Reading | None
    limit_s: float | None = None
    folder: str = ""


PROGRAM = Program(__name__, EvaluationRequest, Product)


def _row(name: str, output: Array, index: int, batch: int) -> Array:
    if batch == 1:
        return output if output.shape[:1] == (1,) else output[np.newaxis]
    if output.shape[:1] != (batch,):
        raise Unsupported(f"Output {name} has no row for each sample of a batch. Use batch 1.")
    return output[index : index + 1]


def _samples(request: EvaluationRequest, feeder: Feeder) -> Iterator[tuple[Feed, Array | None]]:
    """Each sample's numeric outputs, with a batch axis of 1 and none of a batch's padding; and its mask."""
    session, _ = open_session(request.model, feeder.feed())
    deadline = now() + (request.limit_s or math.inf)
    for first in range(0, request.count, feeder.batch):
        if first >= LEAST_SAMPLES and now() > deadline:
            return
        outputs = numeric(session.outputs(feeder.feed(first)))
        masks = [feeder.token_mask(number) for number in range(first, first + feeder.batch)]
        longest = max(0 if mask is None else len(mask) for mask in masks)
        for index, mask in enumerate(masks[: request.count - first]):
            sample = {name: _row(name, output, index, feeder.batch) for name, output in outputs.items()}
            for name, row in sample.items():
                if mask is not None and has_token_axis(name, row, longest):
                    sample[name] = row[:, : len(mask)]
            yield sample, mask


def _pick(sample: Feed, output: Output) -> Array:
    return sample[output.name] if output.name in sample else list(sample.values())[output.place]


def _best_class(output: Array) -> float:
    """An output of one value is a label, or the score of the second of two classes."""
    return float(output.item() if output.size == 1 else output.argmax())


def _embedding(output: Array, mask: Array | None) -> Array:
    """The states of tokens are averaged over the real ones, as sentence-transformers does."""
    if mask is not None and output.ndim == 3 and output.shape[1] == len(mask):
        output = output[0, mask].mean(axis=0, dtype=np.float32)
    return output.astype(np.float32).ravel()


def _save_answers(path: str, samples: Iterator[tuple[Feed, Array | None]], reading: Reading) -> None:
    answers: dict[str, Any] = {"classes": [], "embeddings": [], "audio_lengths": []}
    for sample, mask in samples:
        if reading.classes:
            answers["classes"].append(_best_class(_pick(sample, reading.classes)))
        if reading.embedding:
            answers["embeddings"].append(_embedding(_pick(sample, reading.embedding), mask))
        if reading.audio:
            answers["audio_lengths"].append(max(_pick(sample, reading.audio).shape))
    np.savez(path, **answers)


def _save_outputs(path: str, samples: Iterator[tuple[Feed, Array | None]]) -> None:
    """As `numpy.savez` would, with the keys `number/name`, but one sample at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for number, (sample, _) in enumerate(samples):
            for name, row in sample.items():
                with archive.open(f"{number}/{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, row[0], allow_pickle=False)


def run(request: EvaluationRequest) -> Product:
    path = os.path.join(request.folder, FILE)
    samples = _samples(request, Feeder(request.model.inputs))
    with failing_as(f"{request.model.settings.runtime} could not run the model on all the samples"):
        if request.reading:
            _save_answers(path, samples, request.reading)
        else:
            _save_outputs(path, samples)
    return Product(main=FILE)
