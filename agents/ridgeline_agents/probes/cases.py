"""The small models that probes run: their data, their work, and their right answers. Needs only numpy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgeline_agents.trial.tensors import Array, Feed

# Random values repeat after this many, a prime, so that no two pages are alike and large arrays fill quickly.
PERIOD = 1_000_003
ROW = 1024
# The steps of quantized operands, whose real values lie in -1..1.
STEP = np.float32(1 / 64)


@dataclass(frozen=True)
class Case:
    """`form` and its `sizes`: matmul (rows, inner, columns), conv (batch, channels, side), chain or rotations
    (operators), and read, add, upload or download (rows of 4 KiB). `numbers` is fp32, fp16, u8s8 or s8s8, the last two
    as `integer` operators or else as QDQ."""

    form: str
    sizes: tuple[int, ...]
    numbers: str = "fp32"
    integer: bool = False

    @property
    def name(self) -> str:
        return f"{self.form} {'x'.join(map(str, self.sizes))}"

    @property
    def file(self) -> str:
        return f"{self.name} {self.numbers}.onnx"

    @property
    def flops(self) -> int:
        if self.form == "conv":
            batch, channels, side = self.sizes
            return 2 * batch * channels**2 * 9 * side**2
        return 2 * math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        """Read plus written, each once."""
        return self.sizes[0] * ROW * 4 * (3 if self.form == "add" else 1)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        first, *rest = self.sizes
        by_form: dict[str, dict[str, tuple[int, ...]]] = {
            "matmul": {"x": self.sizes[:2]},
            "conv": {"x": (first, *rest, *rest[-1:])},
            "read": {"v": (1, first), "x": (first, ROW)},
            "add": {"x": (first, ROW), "z": (first, ROW)},
            "upload": {"x": (first, ROW)},
            "download": {"x": (1, ROW)},
        }
        return by_form.get(self.form, {"x": (1, 8)})

    @property
    def input_type(self) -> str:
        integers = {"u8s8": "uint8", "s8s8": "int8"} if self.integer else {}
        return {"fp16": "float16", **integers}.get(self.numbers, "float32")


def _random(shape: tuple[int, ...], seed: int) -> Array:
    """Never zeros or ones, on which a GPU draws less power and runs faster."""
    count = math.prod(shape)
    return np.resize(np.random.default_rng(seed).random(min(count, PERIOD), np.float32) * 2 - 1, count).reshape(shape)


def quantize(values: Array, dtype: str) -> Array:
    return (np.rint(values / STEP) + (128 if dtype == "uint8" else 0)).astype(dtype)


def weights(case: Case) -> Array:
    return _random((case.sizes[1], case.sizes[1], 3, 3) if case.form == "conv" else case.sizes[1:], 0)


def feed(case: Case) -> Feed:
    values = {name: _random(shape, seed) for seed, (name, shape) in enumerate(case.shapes.items(), 1)}
    kind = case.input_type
    return {name: quantize(x, kind) if "int" in kind else x.astype(kind, copy=False) for name, x in values.items()}


def error(case: Case, fed: Feed, output: Array) -> float:
    """The relative error of a part of the output, small enough to work out with no matrix library."""
    x, got = fed["x"], output[-1].astype(np.float32)
    last: Any = (x[-1] - np.float32(128 if x.dtype == np.uint8 else 0)) * (STEP if case.integer else 1)
    if case.form == "matmul":
        expected, got = np.einsum("k,kn->n", last, weights(case)), got * (STEP**2 if case.integer else 1)
    elif case.form == "conv":
        expected, got = np.einsum("chw,ochw->o", last[:, :3, :3], weights(case)), got[:, 1, 1]
        if case.integer:
            got = (got - (128 if output.dtype == np.uint8 else 0)) * conv_output_step(case)
    elif case.form == "read":
        expected, got = np.einsum("k,kn->n", fed["v"][0], x[:, -16:]), got[-16:]
    elif case.form == "chain":
        expected = last
        for _ in range(case.sizes[0]):
            expected = np.exp(expected) / np.exp(expected).sum()
    elif case.form == "rotations":
        expected = np.roll(last, -case.sizes[0])
    else:
        expected = last + fed["z"][-1] if case.form == "add" else last
    with np.errstate(all="ignore"):  # a broken kernel's output can be anything
        return math.sqrt(np.square(got - expected).sum() / np.square(expected).sum())


def conv_output_step(case: Case) -> np.float32:
    """Five standard deviations of a convolution's output fit in eight bits."""
    return np.float32(math.sqrt(case.sizes[1]) * 5 / 127)
