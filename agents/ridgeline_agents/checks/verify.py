"""Compares a point's outputs, sample by sample, with single runs of the reference.

The real samples that check a model are kept apart from those that calibrate it. Each share is spread over all.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.measurements import Check
from ridgeline_agents.protocol.settings import Input
from ridgeline_agents.trial.requests import spread_order
from ridgeline_agents.trial.sketch import holds_values
from ridgeline_agents.trial.tensors import Array, Feed, batch_of, real_sample_count, real_tokens, without_padding

# Ranges change little after so many.
MOST_CALIBRATION_SAMPLES = 32
# Each costs a run of the reference.
CHECKED_SAMPLES = 8

# A row is looked for this many places either side of its own.
MOST_PLACES_MOVED = 32
# Near ties at the cut-off bring other rows in. This share of the rows is not held against an output.
REPLACED_SHARE = 0.05

# Small batches run until this many samples are covered.
MIN_SAMPLES = 4
# Threads may add in another order, so two runs of one sample agree only this far.
REPEATABLE = 1e-4
RANDOM_OUTPUTS = "the model's outputs are random"


def checked_samples(count: int) -> list[int]:
    return spread_order(count)[:CHECKED_SAMPLES]


def _not_kept_for_the_check(count: int) -> list[int]:
    """The last to be scored come first. Of few samples, the check keeps half. A lone sample must do for both."""
    return spread_order(count)[min(CHECKED_SAMPLES, count - count // 2, count - 1) :][::-1]


def calibration_samples(count: int) -> list[int]:
    """At most half of `count` samples."""
    return _not_kept_for_the_check(count)[: max(min(count // 2, MOST_CALIBRATION_SAMPLES), 1)]


def judging_samples(count: int) -> list[int]:
    """Those by which a search chooses layers. Samples that set no range come first, since only they can be clipped."""
    calibrating = calibration_samples(count)
    others = _not_kept_for_the_check(count)[len(calibrating) :]
    return (others + calibrating)[:MOST_CALIBRATION_SAMPLES]


def _rows(array: Array) -> Array:
    """One sample's ranking runs along its first axis that is longer than 1."""
    count = next((size for size in array.shape if size > 1), 1)
    return array.reshape(count, -1)


def _pair_off(got: Array, expected: Array) -> list[tuple[int, int]]:
    """Places in each, every one used at most once, with the closest pairs of rows first."""
    candidates = []
    for place, row in enumerate(expected.astype(np.float64)):
        first = max(place - MOST_PLACES_MOVED, 0)
        gaps = np.square(got[first : place + MOST_PLACES_MOVED + 1] - row).sum(axis=1)
        candidates += [(gap, first + offset, place) for offset, gap in enumerate(gaps.tolist())]
    pairs = []
    free_got, free_expected = set(range(len(got))), set(range(len(expected)))
    for _, got_place, expected_place in sorted(candidates):
        if got_place in free_got and expected_place in free_expected:
            pairs.append((got_place, expected_place))
            free_got.remove(got_place)
            free_expected.remove(expected_place)
    return pairs + list(zip(sorted(free_got), sorted(free_expected), strict=True))


def lined_up(got: Array, expected: Array) -> tuple[Array, Array]:
    """The rows of each that match, in the same order, since near ties in a ranking change places under rounding.

    Single numbers are left alone: any has a near neighbour.
    """
    if not expected.size or not np.isfinite(got).all() or not np.isfinite(expected).all():
        return got, expected
    got_rows, expected_rows = _rows(got), _rows(expected)
    if expected_rows.shape[1] == 1 and expected.dtype.kind == "f":
        return got, expected
    pairs = _pair_off(got_rows, expected_rows)
    kept = pairs[: math.ceil(len(pairs) * (1 - REPLACED_SHARE))]
    return got_rows[[place for place, _ in kept]], expected_rows[[place for _, place in kept]]


class Mismatch(Exception):
    """The outputs cannot even be set side by side."""


@dataclass(frozen=True)
class Plan:
    """The samples of each call to make, by their numbers, and the `places` among all those that are compared.

    The same `samples` are put in those places at every batch size, so that all can use the same runs of the reference.
    """

    batch: int
    calls: list[list[int]]
    places: list[int]
    samples: list[int]
    # Which positions hold real tokens, for the samples that have a mask.
    masks: Mapping[int, Array]
    # Whether a batch's samples were padded to its longest.
    padded: bool = False
    # The samples that calibrated the model, and so show too little of it.
    left_out: Collection[int] = ()


@dataclass(frozen=True)
class _Pair:
    """One output for one sample, from the point and from the reference."""

    got: Array
    expected: Array


def plan_for(inputs: Sequence[Input]) -> Plan:
    """Real samples differ more than made-up ones, so as many are checked as can be."""
    batch, real_count = batch_of(inputs), real_sample_count(inputs)
    if real_count > MIN_SAMPLES:
        return plan(batch, checked_samples(real_count))
    return plan(batch, range(min(math.ceil(MIN_SAMPLES / batch) * batch, CHECKED_SAMPLES)))


def plan(batch: int, samples: Sequence[int], masks: Mapping[int, Array] | None = None) -> Plan:
    """The samples lie evenly over as few calls as hold them, and others fill those up."""
    place_count = math.ceil(len(samples) / batch) * batch
    places = [round(place) for place in np.linspace(0, place_count - 1, len(samples))]
    placed = dict(zip(places, samples, strict=True))
    others = (number for number in itertools.count() if number not in samples)
    numbers = [placed[place] if place in placed else next(others) for place in range(place_count)]
    calls = [numbers[first : first + batch] for first in range(0, place_count, batch)]
    return Plan(batch, calls, places, list(samples), masks or {})


def _distance(got: Array, expected: Array) -> float:
    """Relative L2 error for values; for labels and indices, the share that differ."""
    if not holds_values(expected):
        return float(np.mean(got != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    got = got[finite].astype(np.float64)
    expected = expected[finite].astype(np.float64)
    with np.errstate(all="ignore"):
        scale = np.square(expected).sum()
        if scale == 0:  # nothing to be relative to, so take the root of the mean square
            scale = max(expected.size, 1)
        error = math.sqrt(np.square(got - expected).sum() / scale)
    return error if math.isfinite(error) else math.inf


def _sample_of(name: str, got: Array, single: Array, *, index: int, batch: int) -> Array:
    """One sample's part of an output, found by which axis grew with the batch."""
    if got.shape == single.shape:
        return got
    if batch == 1 and got.squeeze().shape == single.squeeze().shape:
        return got.reshape(single.shape)
    if got.size == single.size * batch:
        if got.ndim != single.ndim:  # a Squeeze took the batch axis from the single run
            return got.reshape(batch, *single.shape)[index, ...]
        axis = next(axis for axis, size in enumerate(got.shape) if size != single.shape[axis])
        size = single.shape[axis]
        if got.shape[axis] == size * batch:
            # The batch was merged into this axis. Samples lie either one after another or interleaved.
            in_a_block = got.take(range(index * size, (index + 1) * size), axis)
            interleaved = got.take(range(index, size * batch, batch), axis)
            return min(in_a_block, interleaved, key=lambda part: _distance(part, single))
    raise Mismatch(f"Output {name} has the shape {list(got.shape)}, where one sample gives {list(single.shape)}.")


def _deciding_pairs(planned: Plan, calls: Sequence[Feed], singles: Sequence[Feed]) -> dict[str, list[_Pair]]:
    """A label can flip on a near tie, so scores decide where there are any."""
    pairs: dict[str, list[_Pair]] = {}
    for number, place, single in zip(planned.samples, planned.places, singles, strict=False):
        if number in planned.left_out:
            continue
        call, index = divmod(place, planned.batch)
        outputs = calls[call] if call < len(calls) else {}
        if outputs.keys() != single.keys() and len(outputs) == len(single):  # some converters rename outputs
            outputs = dict(zip(single, outputs.values(), strict=True))
        mask = planned.masks.get(number)
        for name, expected in single.items():
            if name not in outputs:
                raise Mismatch(f"Output {name} is missing.")
            whole = without_padding(outputs[name], expected.shape, planned.batch) if planned.padded else outputs[name]
            got = _sample_of(name, whole, expected, index=index, batch=planned.batch)
            pairs.setdefault(name, []).append(_Pair(real_tokens(name, got, mask), real_tokens(name, expected, mask)))
    scores = {name: samples for name, samples in pairs.items() if samples[0].expected.dtype.kind == "f"}
    return scores or pairs


def _distance_over_all(pairs: Sequence[_Pair]) -> float:
    got = np.concatenate([pair.got.ravel() for pair in pairs])
    expected = np.concatenate([pair.expected.ravel() for pair in pairs])
    return _distance(got, expected)


def _top1(pairs: Sequence[_Pair]) -> float | None:
    """The share of samples with the same best class. None unless a sample's output is one row of scores."""
    if not all(pair.expected.dtype.kind == "f" and pair.expected.squeeze().ndim == 1 for pair in pairs):
        return None
    return float(np.mean([pair.got.argmax() == pair.expected.argmax() for pair in pairs]))


def _agree(first: Feed, second: Feed, within: float) -> bool:
    return all(
        array.shape == second[name].shape and _distance(second[name], array) <= within for name, array in first.items()
    )


def is_repeatable(singles: Sequence[Feed]) -> bool:
    """The reference ran its first sample again at the end."""
    return _agree(singles[0], singles[-1], within=REPEATABLE)


def compare(
    planned: Plan,
    calls: Sequence[Feed],
    singles: Sequence[Feed],
    tolerance: float,
    erratic: str | None,
    ranked: Sequence[str] = (),
) -> Check:
    """`singles` has the reference's outputs for the planned samples, then for the first again.

    `erratic` says why outputs may differ without being wrong. With it, a difference leaves them unverified.
    `ranked` names the outputs whose rows may change places.
    """
    if not any(np.isfinite(array).any() for single in singles for array in single.values()):
        return Check(CheckVerdict.UNVERIFIED, erratic or "the reference has no finite numbers for these inputs")
    if not is_repeatable(singles):
        return Check(CheckVerdict.UNVERIFIED, RANDOM_OUTPUTS)
    try:
        deciding = _deciding_pairs(planned, calls, singles)
    except Mismatch as mismatch:
        return Check(CheckVerdict.UNVERIFIED, erratic) if erratic else Check(CheckVerdict.WRONG, str(mismatch))
    errors = {name: _distance_over_all(pairs) for name, pairs in deciding.items()}
    for name in ranked:
        if errors.get(name, 0) > tolerance:
            matched = [_Pair(*lined_up(pair.got, pair.expected)) for pair in deciding[name]]
            errors[name] = _distance_over_all(matched)
    error, worst_output = max((error, name) for name, error in errors.items())
    top1 = _top1(next(iter(deciding.values())))
    if math.isinf(error):
        return Check(CheckVerdict.WRONG, f"Output {worst_output} holds NaN or infinity where the reference does not.")
    if error > tolerance:
        if erratic:
            return Check(CheckVerdict.UNVERIFIED, erratic)
        against = "single runs of the reference" if planned.batch > 1 else "the reference"
        reason = f"Output {worst_output} has a relative error of {error:#.2g} against {against}"
        reason += f"; the tolerance is {tolerance:g}."
        if planned.padded and not planned.masks:
            reason += " The model takes no mask, so the padding of a batch may be the cause."
        return Check(CheckVerdict.WRONG, reason, error=error, top1=top1)
    for name, pairs in deciding.items():
        expected = np.concatenate([pair.expected.ravel() for pair in pairs])
        if expected.size and not np.isfinite(expected).any():
            return Check(CheckVerdict.UNVERIFIED, f"output {name} is all NaN or infinity, in the reference too")
    if all(_agree(singles[0], other, within=0) for other in singles[1:]):
        reason = "every sample gives the same outputs, so the check shows little"
        return Check(CheckVerdict.UNVERIFIED, reason, error=error)
    return Check(CheckVerdict.RIGHT, error=error, top1=top1)
