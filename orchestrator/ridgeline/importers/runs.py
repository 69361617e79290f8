"""What an importer gives back."""

import math
from dataclasses import dataclass, field
from typing import Any

from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.measurements import Ceiling, Layer

NEVER_ZERO = ("latency_ms", "calls_per_s", "samples_per_s", "batch", "streams")
# The database holds these in 32 bits, and other whole numbers in 64.
SMALL_INTEGERS = ("batch", "streams", "threads", "calls")
SMALL_INTEGER_LIMIT = 2**31
NUMBER_LIMIT = 2**62


@dataclass(frozen=True)
class Run:
    """One run of another tool.

    `columns` are named as in the `results` view. An importer gives None for what the log does not say.
    `read_log` then leaves those out, and fills in `tool`.
    """

    columns: dict[str, Any] = field(default_factory=dict)
    model: str | None = None
    device: str | None = None
    device_kind: DeviceKind | None = None
    times_ms: list[float] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    ceilings: list[Ceiling] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tool: str = ""


def _check(name: str, value: float, *, may_be_zero: bool) -> None:
    limit = SMALL_INTEGER_LIMIT if name in SMALL_INTEGERS else NUMBER_LIMIT
    in_range = math.isfinite(value) and 0 <= value < limit
    if not in_range or (value == 0 and not may_be_zero):
        raise ValueError(f"{name} is {value}")


def check_figures(run: Run) -> None:
    """Raise ValueError for a figure that no real run could have."""
    for name, value in run.columns.items():
        if isinstance(value, int | float):
            _check(name, value, may_be_zero=name not in NEVER_ZERO)
    for time_ms in run.times_ms:
        _check("a time", time_ms, may_be_zero=False)
    for ceiling in run.ceilings:
        _check("a ceiling", ceiling.value, may_be_zero=True)
