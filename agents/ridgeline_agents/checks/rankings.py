"""Lines up an output that is sorted by score with the reference's, since near ties change places under rounding."""

import math

import numpy as np

from ridgeline_agents.trial.tensors import Array

# A row is looked for this many places either side of its own.
MOST_PLACES_MOVED = 32
# Near ties at the cut-off bring other rows in. This share of the rows is not held against an output.
REPLACED_SHARE = 0.05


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
    """The rows of each that match, in the same order. Single numbers are left alone: any has a near neighbour."""
    if not expected.size or not np.isfinite(got).all() or not np.isfinite(expected).all():
        return got, expected
    got_rows, expected_rows = _rows(got), _rows(expected)
    if expected_rows.shape[1] == 1 and expected.dtype.kind == "f":
        return got, expected
    pairs = _pair_off(got_rows, expected_rows)
    kept = pairs[: math.ceil(len(pairs) * (1 - REPLACED_SHARE))]
    return got_rows[[place for place, _ in kept]], expected_rows[[place for _, place in kept]]
