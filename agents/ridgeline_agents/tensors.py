"""Makes the seeded, valid arrays that a model is fed."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline_agents.protocol import Fill, Input

Array = NDArray[Any]
Feed = dict[str, Array]


def parse_inputs(described: Sequence[dict[str, Any]]) -> list[Input]:
    return [Input(**{**item, "shape": tuple(item["shape"]), "fill": Fill(**item["fill"])}) for item in described]


def _values(spec: Input, shape: tuple[int, ...], seed: int) -> Array:
    fill = spec.fill
    random = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])
    values: Any
    if fill.rule == "constant":
        values = np.full(shape, fill.low)
    elif fill.rule == "count":
        values = np.broadcast_to(np.arange(shape[-1]) + fill.low, shape) if shape else fill.low
    elif fill.rule == "normal":
        values = random.standard_normal(shape, dtype=np.float32)
    elif np.dtype(spec.dtype).kind == "f":
        values = random.uniform(fill.low, fill.high, shape)
    else:
        values = random.integers(int(fill.low), int(fill.high), shape, endpoint=True)
    return np.array(values, dtype=spec.dtype, order="C")


def _tensor(spec: Input, first_sample: int) -> Array:
    """Sample n has the same values in whichever batch it appears."""
    axis = spec.batch_axis
    if axis is None:
        return _values(spec, spec.shape, 0)
    single = (*spec.shape[:axis], 1, *spec.shape[axis + 1 :])
    batch = np.empty(spec.shape, spec.dtype)  # allocated first, so that an absurd size fails at once
    if math.prod(spec.shape):
        for index in range(spec.shape[axis]):
            batch[(slice(None),) * axis + (slice(index, index + 1),)] = _values(spec, single, first_sample + index)
    return batch


def make_feed(inputs: Sequence[Input], first_sample: int = 0) -> Feed:
    return {spec.name: _tensor(spec, first_sample) for spec in inputs}
