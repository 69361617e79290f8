"""Compares a point's outputs, sample by sample, with single runs of the reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.measurements import Check
from ridgeline_agents.trial.tensors import Array, Feed

# Small batches run until this many samples are covered; large ones are checked at MAX_SAMPLES places.
MIN_SAMPLES, MAX_SAMPLES = 4, 8
# Threads may add in another order, so two runs of one sample agree only this far.
REPEATABLE = 1e-4


class Mismatch(Exception):
    """The outputs cannot even be set side by side."""


@dataclass(frozen=True)
class Plan:
    """The first sample of each call to make, and the samples to compare."""

    batch: int
    first_samples: list[int]
    samples: list[int]


def plan(batch: int) -> Plan:
    calls = math.ceil(MIN_SAMPLES / batch)
    spread = np.linspace(0, calls * batch - 1, min(calls * batch, MAX_SAMPLES))
    return Plan(batch, [call * batch for call in range(calls)], [round(place) for place in spread])


def _distance(got: Array, expected: Array) -> float:
    """Relative L2 error for floats; for labels and indices, the share that differ."""
    if expected.dtype.kind != "f" and expected.dtype.name not in ("uint8", "int8"):
        return float(np.mean(got != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    got, expected = got[finite].astype(np.float64), expected[finite].astype(np.float64)
    with np.errstate(all="ignore"):
        error = math.sqrt(np.square(got - expected).sum() / (np.square(expected).sum() or max(expected.size, 1)))
    return error if math.isfinite(error) else math.inf


def _sample_of(name: str, got: Array, single: Array, index: int, batch: int) -> Array:
    """One sample's part of an output, found by which axis grew with the batch."""
    if got.shape == single.shape or (batch == 1 and got.squeeze().shape == single.squeeze().shape):
        return got.reshape(single.shape)
    if got.size == single.size * batch:
        if got.ndim != single.ndim:  # a Squeeze took the batch axis from the single run
            return got.reshape(batch, *single.shape)[index, ...]
        axis = next(axis for axis, size in enumerate(got.shape) if size != single.shape[axis])
        if got.shape[axis] == single.shape[axis] * batch:
            size = single.shape[axis]
            parts = (range(index * size, (index + 1) * size), range(index, size * batch, batch))
            return min((got.take(part, axis) for part in parts), key=lambda part: _distance(part, single))
    raise Mismatch(f"Output {name} has the shape {list(got.shape)}, where one sample gives {list(single.shape)}.")


def _pairs(planned: Plan, calls: Sequence[Feed], singles: Sequence[Feed]) -> dict[str, list[tuple[Array, Array]]]:
    pairs: dict[str, list[tuple[Array, Array]]] = {}
    for sample, single in zip(planned.samples, singles, strict=False):
        call, index = divmod(sample, planned.batch)
        got = calls[call] if call < len(calls) else {}
        if got.keys() != single.keys() and len(got) == len(single):  # some converters rename outputs
            got = dict(zip(single, got.values(), strict=True))
        for name, expected in single.items():
            if name not in got:
                raise Mismatch(f"Output {name} is missing.")
            pairs.setdefault(name, []).append((_sample_of(name, got[name], expected, index, planned.batch), expected))
    return pairs


def _pooled(pairs: Sequence[tuple[Array, Array]]) -> float:
    return _distance(*(np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1)))


def _top1(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    """Only for one row of scores a sample."""
    expected = pairs[0][1]
    if expected.dtype.kind != "f" or expected.squeeze().ndim != 1:
        return None
    return float(np.mean([got.argmax() == expected.argmax() for got, expected in pairs]))


def _same(first: Feed, second: Feed, within: float) -> bool:
    return all(
        array.shape == second[name].shape and _distance(second[name], array) <= within for name, array in first.items()
    )


def compare(
    planned: Plan, calls: Sequence[Feed], singles: Sequence[Feed], tolerance: float, erratic: str | None
) -> Check:
    """`singles` has the reference's outputs for the planned samples, then for the first again."""
    if not singles or not any(np.isfinite(array).any() for single in singles for array in single.values()):
        return Check(CheckVerdict.UNVERIFIED, erratic or "the reference has no finite numbers for these inputs")
    if not _same(singles[0], singles[-1], REPEATABLE):
        return Check(CheckVerdict.UNVERIFIED, "the model's outputs are random")
    try:
        pairs = _pairs(planned, calls, singles)
    except Mismatch as mismatch:
        return Check(CheckVerdict.UNVERIFIED, erratic) if erratic else Check(CheckVerdict.WRONG, str(mismatch))
    # A label can flip on a near tie, so scores decide where there are any.
    scores = {name: found for name, found in pairs.items() if found[0][1].dtype.kind == "f"} or pairs
    error, worst = max((_pooled(found), name) for name, found in scores.items())
    top1 = _top1(next(iter(scores.values())))
    if math.isinf(error):
        return Check(CheckVerdict.WRONG, f"Output {worst} holds NaN or infinity where the reference does not.")
    if error > tolerance:
        if erratic:
            return Check(CheckVerdict.UNVERIFIED, erratic)
        against = "single runs of the reference" if planned.batch > 1 else "the reference"
        reason = f"Output {worst} is {error:.2g} from {against} (relative L2); the tolerance is {tolerance:g}."
        return Check(CheckVerdict.WRONG, reason, error, top1)
    if all(_same(singles[0], other, 0) for other in singles[1:]):
        return Check(CheckVerdict.UNVERIFIED, "every sample gives the same outputs, so the check shows little", error)
    return Check(CheckVerdict.RIGHT, None, error, top1)
