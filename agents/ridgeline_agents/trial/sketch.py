"""Folds a model's outputs into a few sums that keep the distance between two models: a count sketch.

Sketches are stored, and compared across releases, so nothing here may change what it computes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from ridgeline_agents.protocol.measurements import OutputSketch, SketchedOutput
from ridgeline_agents.trial.tensors import Array, Feed, numeric

# Every point's check covers at least these first samples.
SAMPLES = 4
# With so many sums, a distance has a standard deviation of about 6% of itself.
SUMS = 128
# Values are folded this many at a time, so that a large output needs little further memory.
CHUNK = 2**20
# Outputs of these types are quantized values, where other integers are labels or indices.
QUANTIZED_TYPES = ("uint8", "int8")
# Keeps the sum of any output's squares within a float.
LARGEST_VALUE = 1e100


def _scrambled(numbers: Array) -> Array:
    """SplitMix64's mixing step. Numpy's own generators may change between its versions."""
    mixed = numbers + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    scrambled: Array = mixed ^ (mixed >> np.uint64(31))
    return scrambled


def _holds_values(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype.name in QUANTIZED_TYPES


def _sketch_output(name: str, samples: Sequence[Array]) -> SketchedOutput:
    flat = np.concatenate([sample.ravel() for sample in samples])
    sums, squares = np.zeros(SUMS), 0.0
    for start in range(0, flat.size, CHUNK):
        chunk = flat[start : start + CHUNK]
        keys = _scrambled(np.arange(start, start + chunk.size, dtype=np.uint64))
        if _holds_values(flat):
            weights = np.nan_to_num(chunk.astype(np.float64), posinf=0, neginf=0).clip(-LARGEST_VALUE, LARGEST_VALUE)
        else:  # a label is as far from its neighbour as from any other, so its value picks its sum
            keys = _scrambled(keys ^ chunk.astype(np.int64).view(np.uint64))
            weights = np.ones(chunk.size)
        signs = np.where(keys >> np.uint64(63), 1.0, -1.0)
        sums += np.bincount((keys % np.uint64(SUMS)).astype(np.intp), weights * signs, minlength=SUMS)
        squares += float(np.square(weights).sum())
    return SketchedOutput(
        name=name,
        shape=list(samples[0].shape),
        norm=squares**0.5,
        sums=[float(f"{total:.7g}") for total in sums],
        not_finite=int(flat.size - np.isfinite(flat).sum()),
    )


def _hash_of(feeds: Sequence[Feed]) -> str:
    """Of the values alone, since a new export may take int32 where the old took int64."""
    hashed = hashlib.sha256()
    for feed in feeds:
        for name in sorted(feed):
            hashed.update(f"{name}{feed[name].shape}".encode())
            hashed.update(feed[name].astype("<f4").tobytes())
    return hashed.hexdigest()


def sketch(feeds: Sequence[Feed], outputs: Sequence[Feed]) -> OutputSketch:
    """`outputs` are those of `feeds`, one sample each."""
    arrays = numeric(outputs[0])
    scores = [name for name, array in arrays.items() if array.dtype.kind == "f"]
    deciding = scores or list(arrays)  # a label can flip on a near tie, so scores decide where there are any
    sketched = [_sketch_output(name, [sample[name] for sample in outputs]) for name in deciding]
    return OutputSketch(_hash_of(feeds), sketched)
