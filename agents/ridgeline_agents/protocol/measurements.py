"""What trials and probes find."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

MATRIX_LAYER = re.compile(r"(?i)(?!.*convert).*(conv|matmul|gemm|fullyconnected|attention|lstm|gru|rnn|einsum)")


# The variant of a transfer ceiling whose copies, if there are any, were too quick to time.
LOWER_BOUND = "at least: no copy was seen"


@dataclass(frozen=True)
class Timing:
    """What one trial process measured. `stopped` says what ended its window.

    `control_ms` times a fixed piece of work, to show how fast the machine was. `denormals` says that a call met some.
    """

    load_ms: float
    first_ms: float
    warmup_ms: list[float]
    settled: bool
    times_ms: list[float]
    calls_per_s: float
    stopped: str
    peak_memory_mb: float | None = None
    control_ms: float | None = None
    denormals: bool | None = None


@dataclass(frozen=True)
class Executed:
    """What the runtime says it did, whatever was asked. `phases_ms` has `enqueue`, `copy` and `compute`."""

    runtime_version: str
    threads: int | None
    timer: str
    streams: int | None = None
    phases_ms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Layer:
    """One step of the graph that the runtime really ran, after its fusions.

    `origins` are names from the model that it may stand for. `on_host` marks work that fell back to the CPU.
    `holds_matrix_work` is for a layer that does some, though its `op` does not say so.
    """

    name: str
    op: str
    kernel: str | None
    precision: str | None
    time_ms: float | None
    on_host: bool = False
    origins: tuple[str, ...] = ()
    holds_matrix_work: bool = False

    @property
    def is_matrix(self) -> bool:
        return self.holds_matrix_work or bool(MATRIX_LAYER.match(self.op))


@dataclass(frozen=True)
class Ceiling:
    """What a probe found. Each point of `curve` has a `case`, its `size` and its `value`."""

    kind: str
    value: float
    unit: str
    precision: str | None = None
    variant: str | None = None
    threads: int | None = None
    fixed_us: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """Outputs against the reference. `verdict` is `right`, `wrong` or `unverified`; `error` is against fp32."""

    verdict: str
    reason: str | None = None
    error: float | None = None
    top1: float | None = None


@dataclass(frozen=True)
class Examination:
    """What is found out once for a point. `recipe` and `variant_sha256` describe the file that ran, if we made it."""

    check: Check
    layers: list[Layer]
    notes: list[str]
    recipe: str | None = None
    variant_sha256: str | None = None
    build_ms: float | None = None
