"""Scores a model's answers on real samples: against their labels, and against the answers of fp32."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.measurements import Scores
from ridgeline_agents.protocol.texts import Transcripts, rise_and_margin, words_of
from ridgeline_agents.trial.tensors import Array, Feed
from ridgeline_agents.workloads.calls.evaluation import Reading

# What outputs' names suggest. A row of floats is scored both ways if neither its name nor its values tell.
EMBEDDING = re.compile(r"embed|hidden|feature|pool", re.IGNORECASE)
CLASS_SCORES = re.compile(r"logit|prob|score|class|label|softmax", re.IGNORECASE)
# A narrower row of floats is no embedding.
LEAST_EMBEDDING = 32
# Class scores differ by more than this share of their mean.
LEVEL_SPREAD = 0.2
NO_CLASSES = "no output has one row of scores or one label for a sample. Use Lab.outputs for a metric of your own."


@dataclass(frozen=True)
class Answers:
    """Each is empty, or has an entry for each sample."""

    classes: Array
    embeddings: Array
    audio_lengths: Array
    relevance: Array
    # Each sample's tokens, as numbers with spaces between them.
    spelt: Array

    @classmethod
    def load(cls, path: Path) -> "Answers":
        with np.load(path) as stored:
            return cls(**stored)

    def __len__(self) -> int:
        return max(map(len, vars(self).values()))


def _is_row(output: Array) -> bool:
    """Of floats. Axes of 1 may follow it, as after pooling."""
    return output.dtype.kind == "f" and output.size > 1 and output.size in output.shape[:2]


def _is_token_states(name: str, output: Array, mask: Array | None) -> bool:
    has_a_row_a_token = mask is not None and output.ndim == 3 and output.shape[1] == len(mask)
    return has_a_row_a_token and output.dtype.kind == "f" and not CLASS_SCORES.search(name)


def _is_unit_vector(output: Array) -> bool:
    return bool(output.min() < 0 and np.isclose(np.linalg.norm(output), 1, atol=1e-3))


def _are_probabilities(output: Array) -> bool:
    return bool(output.min() >= 0 and np.isclose(output.sum(), 1, atol=1e-3))


def _is_level(output: Array) -> bool:
    """Its values are near to equal and far from 0, as measurements are. Which is largest then means nothing."""
    return bool(output.std() < LEVEL_SPREAD * abs(output.mean())) and not _are_probabilities(output)


def _class_output(single: Feed, has_labels: bool) -> str | None:
    labels = [name for name, output in single.items() if output.size == 1 and output.dtype.kind in "iub"]
    rows = [name for name, output in single.items() if _is_row(output) and not EMBEDDING.search(name)]
    rows = [name for name in rows if not _is_unit_vector(single[name])]
    named = [name for name in (*labels, *rows) if CLASS_SCORES.search(name)]
    rows = [name for name in rows if has_labels or not _is_level(single[name])]
    lone_scores = [name for name, output in single.items() if output.size == 1] if has_labels else []
    return next(iter(named + rows + lone_scores), None)


def _embedding_output(single: Feed, mask: Array | None) -> str | None:
    """BERT's pooler was trained for another task, so its token states come before it."""
    rows = [name for name, output in single.items() if _is_row(output) and not CLASS_SCORES.search(name)]
    rows = [name for name in rows if not _are_probabilities(single[name])]
    named = [name for name in rows if "embed" in name.lower()]
    states = [name for name, output in single.items() if _is_token_states(name, output, mask)]
    wide = [name for name in rows if EMBEDDING.search(name) or single[name].size >= LEAST_EMBEDDING]
    return next(iter(named + states + wide), None)


def reading_for(singles: Sequence[Feed], mask: Array | None, has_labels: bool, has_queries: bool = False) -> Reading:
    """`singles` has the reference's outputs for the first samples, and `mask` is the first one's."""
    first = singles[0]

    def can_be_scored(name: str) -> bool:
        has_one_shape = all(other[name].shape == first[name].shape for other in singles)
        return has_one_shape or _is_token_states(name, first[name], mask)

    single = {name: array for name, array in first.items() if can_be_scored(name)}
    classes = _class_output(single, has_labels)
    if has_labels and not classes:
        raise JobError(NO_CLASSES)
    embedding = None if has_labels else _embedding_output(single, mask)
    lone_scores = (name for name, array in single.items() if array.size == 1 and array.dtype.kind == "f")
    relevance = next(lone_scores, None) if has_queries else None
    return Reading(classes=classes, embedding=embedding, relevance=relevance, names=tuple(first))


def reading_of_letters(single: Feed) -> Reading:
    for name, output in single.items():
        if output.ndim == 3:
            return Reading(letters=name, names=tuple(single))
    raise JobError("no output has a row of scores for each frame of the sound.")


def as_classes(answers: Answers, example: Array) -> Answers:
    """`example` is one sample's output. A lone score is a probability if all lie from 0 to 1, and else a logit."""
    if example.size > 1 or example.dtype.kind != "f":
        return answers
    are_probabilities = ((answers.classes >= 0) & (answers.classes <= 1)).all()
    return replace(answers, classes=answers.classes > (0.5 if are_probabilities else 0))


def check_labels(labels: Array, example: Array) -> None:
    if example.dtype.kind != "f":  # the model gives labels, which may be any numbers
        return
    class_count = max(example.size, 2)
    if labels.min() < 0 or labels.max() >= class_count:
        given = f"{labels.min()} to {labels.max()}"
        raise JobError(f"the labels run from {given}, and the model's classes from 0 to {class_count - 1}.")


def _mean_cosine(first: Array, second: Array) -> float:
    first, second = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(all="ignore"):
        cosines = (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    cosines[(first == second).all(axis=1)] = 1  # two zero vectors among them
    return float(np.nan_to_num(cosines, posinf=0, neginf=0).clip(-1, 1).mean())


def _by_chance(classes: Array, labels: Array) -> float:
    answered = Counter(classes.tolist())
    return sum(answered[label] for label in labels.tolist()) / len(labels) ** 2


def score(answers: Answers, of_fp32: Answers | None, labels: Array | None, calibrating: Collection[int]) -> Scores:
    """Calibration sees no label, so accuracy counts every sample. Agreement and cosine leave `calibrating` out."""
    scores = Scores(samples=len(answers))
    if labels is not None:
        is_right = answers.classes == labels
        scores = replace(scores, right=int(is_right.sum()), by_chance=_by_chance(answers.classes, labels))
        if of_fp32:
            was_right = of_fp32.classes == labels
            scores = replace(scores, lost=int((was_right & ~is_right).sum()), gained=int((is_right & ~was_right).sum()))
    unseen = [number for number in range(len(answers)) if number not in calibrating]
    if not of_fp32 or not unseen:
        return scores
    if len(answers.classes):
        scores = replace(scores, agreement=float((answers.classes[unseen] == of_fp32.classes[unseen]).mean()))
    if answers.embeddings.shape != of_fp32.embeddings.shape:
        raise JobError("its embeddings have another shape than the reference's.")
    if len(answers.embeddings):
        scores = replace(scores, cosine=_mean_cosine(answers.embeddings[unseen], of_fp32.embeddings[unseen]))
    return scores


def with_word_errors(
    scores: Scores, answers: Answers, of_fp32: Answers | None, truth: Transcripts, order: Sequence[int]
) -> Scores:
    """`order` has the number of each answer's sample."""

    def errors(of: Answers) -> Array:
        spelt = zip(order, of.spelt.tolist(), strict=True)
        return np.array([truth.errors(number, list(map(int, tokens.split()))) for number, tokens in spelt])

    own, words = errors(answers), [len(words_of(truth.texts[number])) for number in order]
    rise, margin = rise_and_margin((own - errors(of_fp32)).tolist(), words) if of_fp32 else (None, None)
    return replace(scores, word_error_rate=int(own.sum()) / sum(words), word_error_rise=rise, rise_margin=margin)
