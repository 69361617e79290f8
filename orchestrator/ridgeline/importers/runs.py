"""What an importer gives back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from ridgeline.core.text import counted
from ridgeline.stats.compare import group
from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.measurements import Ceiling, Layer

# The most in one file.
MAX_RUNS = 10_000
NEVER_ZERO = ("latency_ms", "calls_per_s", "samples_per_s", "batch", "streams", "mean_ms", "a time")
# The database holds these in 32 bits, and other whole numbers in 64.
SMALL_INTEGERS = ("batch", "streams", "threads", "calls")
SMALL_INTEGER_LIMIT, NUMBER_LIMIT = 2**31, 2**62
# A figure of quality, and the ends of its interval, may be negative, or huge where the output is wrong.
UNBOUNDED = ("accuracy_drop", "wer_rise", "cosine", "kl_divergence", "output_error")
# The columns of latency, and the percentile that each is.
PERCENTILES = {"latency_ms": 50, "p90_ms": 90, "p99_ms": 99}
MEAN_LATENCY = "The latency is a mean, not a median."
# A message names this many of the parts that are left out for one reason, each in at most so many characters.
MOST_NAMED, LONGEST_NAME = 10, 300


@dataclass(frozen=True)
class Run:
    """One run of another tool.

    `columns` are named as in the `results` view. An importer gives None for what the log does not say.
    `read_log` then leaves those out, and fills in `tool` and `file`.

    A run's id is a hash of `columns`. Whatever an importer learns to read later goes in `extras`, which may hold the
    `model`, the `device` and more `options` too, so that a log keeps the id under which labs have stored it.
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
    file: str = ""
    machine: str | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    # It stands in for a median that the log does not give.
    mean_ms: float | None = None
    # Its calls over its duration, where the log prints a rate besides.
    counted_calls_per_s: float | None = None
    # How the batch was guessed, or why it was not. It is a warning, unless the user gives the batch.
    batch_doubt: str | None = None
    # Shared by the runs that are known to be of one device, where `device` does not say so.
    device_key: str | None = None

    @property
    def named_model(self) -> str | None:
        return self.model or self.extras.get("model")

    @property
    def named_device(self) -> str | None:
        return self.device or self.extras.get("device")


class Why(StrEnum):
    FAILED = "failed"
    UNFINISHED = "unfinished"
    NOT_UNDERSTOOD = "not_understood"
    # It is understood, and Ridgeline has no place for it, such as a row of totals.
    NOT_USED = "not_used"
    REPEATED = "repeated"


@dataclass(frozen=True)
class LeftOut:
    """A part of a file that gives no result. An importer yields it among its runs, and `read_log` fills in `file`.

    `name` lets the user find it: a row's text, a column's heading, or a run's command or error.
    """

    part: Literal["row", "run", "column", "table", "section"]
    why: Why
    name: str
    file: str = ""


@dataclass(frozen=True)
class Log:
    runs: list[Run]
    left_out: list[LeftOut]


def described(left_out: Iterable[LeftOut]) -> list[str]:
    """Lines that count them by file and reason, and name the first few of each."""
    lines = []
    for (file, part, why), alike in group(left_out, lambda one: (one.file, one.part, one.why)).items():
        lines.append(f"Left out {counted(len(alike), part)} of {file} ({why.replace('_', ' ')}):")
        lines += [f"  {one.name}" for one in alike[:MOST_NAMED]]
        if len(alike) > MOST_NAMED:
            lines.append(f"  and {len(alike) - MOST_NAMED:,} more")
    return lines


def check_figures(run: Run) -> None:
    """Raise ValueError for a figure that no real run could have."""
    figures = [*(run.columns | run.extras).items(), ("mean_ms", run.mean_ms)]
    figures += [("a time", time_ms) for time_ms in run.times_ms]
    figures += [("a ceiling", ceiling.value) for ceiling in run.ceilings]
    for name, value in figures:
        if isinstance(value, int | float):
            limit = SMALL_INTEGER_LIMIT if name in SMALL_INTEGERS else NUMBER_LIMIT
            in_range = math.isfinite(value) if name.startswith(UNBOUNDED) else 0 <= value < limit
            if not in_range or (value == 0 and name in NEVER_ZERO):
                raise ValueError(f"{name} is {value}")
