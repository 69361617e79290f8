"""Finds the fewest layers to keep in float, by experiments on which are quantized.

Errors add roughly as their squares do, so a group of layers does at least the harm of its worst member. Halving the
most harmful group again and again therefore gives the layers in order of harm, without trying each.
"""

import heapq
from collections.abc import Callable, Sequence

from ridgeline_agents.protocol.measurements import Blame, Culprit

# Takes the layers to quantize, and returns the outputs' error.
ErrorWith = Callable[[Sequence[str]], float]


def find(
    layers: Sequence[str],
    error_with: ErrorWith,
    rough_error_with: ErrorWith,
    limit: float,
    has_time: Callable[[], bool],
) -> Blame:
    """`rough_error_with` is quicker, and only orders the layers."""

    def error_without(kept: Sequence[Culprit]) -> float:
        names = {culprit.name for culprit in kept}
        return error_with([layer for layer in layers if layer not in names])

    error = error_left = error_with(layers)
    groups = [(-error, list(layers))]  # a heap, with the most harmful first
    culprits: list[Culprit] = []
    while error_left > limit and groups and has_time():
        negative_error, group = heapq.heappop(groups)
        if len(group) == 1:
            culprits.append(Culprit(group[0], -negative_error))
            error_left = error_without(culprits)
            continue
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            heapq.heappush(groups, (-rough_error_with(half), half))

    # A later one may have made an earlier one needless.
    for culprit in reversed(culprits[:-1]):
        if error_left > limit or not has_time():
            break
        fewer = [other for other in culprits if other is not culprit]
        error_with_fewer = error_without(fewer)
        if error_with_fewer <= limit:
            culprits, error_left = fewer, error_with_fewer
    culprits.sort(key=lambda culprit: -culprit.error)
    return Blame(
        culprits=culprits, layer_count=len(layers), error=error, error_left=error_left, suffices=error_left <= limit
    )
