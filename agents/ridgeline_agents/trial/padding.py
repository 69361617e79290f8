"""Takes out of an output what stands for padding. It means nothing, and differs most between precisions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ridgeline_agents.trial.tensors import Array

# The outputs with two axes that have a score for each token. Any other may only happen to be as wide as the text.
SPAN_SCORES = re.compile(r"start|end_", re.IGNORECASE)


def without_padding(batched: Array, single_shape: Sequence[int], batch: int) -> Array:
    """A batch's output, cut to the sizes that one of its samples gives alone."""
    if batched.ndim != len(single_shape):
        return batched
    sizes = list(single_shape)
    batch_axes = [axis for axis, size in enumerate(sizes) if size == 1 and batched.shape[axis] == batch]
    if not batch_axes:
        return batched
    sizes[batch_axes[0]] = batch
    return batched[tuple(slice(size) for size in sizes)]


def has_token_axis(name: str, sample: Array, length: int) -> bool:
    """`sample` is one sample's output, with its batch axis. `length` is that of its mask."""
    is_long_enough = sample.ndim > 2 or (sample.ndim == 2 and SPAN_SCORES.search(name) is not None)
    return is_long_enough and sample.shape[:2] == (1, length)


def real_tokens(name: str, sample: Array, mask: Array | None) -> Array:
    if mask is None or not has_token_axis(name, sample, len(mask)):
        return sample
    return sample[:, mask]
