"""What a lab says of its sweeps: how far each has come, and what removing or cleaning takes away."""

from dataclasses import dataclass, field
from datetime import datetime

from ridgeline.core.text import counted, duration, printable
from ridgeline_agents.protocol.enums import Status, TextEnum

# The statuses that do not read well after a count.
OUTCOMES: dict[str, str] = {
    Status.WRONG_OUTPUT: "with wrong outputs",
    Status.TIMEOUT: "timed out",
    Status.OUT_OF_MEMORY: "out of memory",
}
# The spec of an experiment or a check has this tag, with the id of the sweep that it serves. Its results do not.
SERVES_TAG = "serves"


class SweepState(TextEnum):
    """A sweep waits while none of its machines is online. A local one is interrupted while no process measures it."""

    RUNNING = "running"
    WAITING = "waiting"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    DONE = "done"


@dataclass(frozen=True)
class SweepStatus:
    """How far a sweep has come.

    `left_s` is an estimate, None until a trial has run. `waiting_for` has a sentence for each machine that holds it up.
    """

    id: str
    name: str
    state: SweepState
    created_at: datetime
    points: int
    finished: int
    ok: int
    trials: int
    spent_s: float
    left_s: float | None
    owner: str | None = None
    waiting_for: list[str] = field(default_factory=list)
    source: str = "ridgeline"
    skipped: dict[str, int] = field(default_factory=dict)
    probes_left: int = 0
    probe_failures: list[str] = field(default_factory=list)
    # How many of the finished points have each status other than `ok`.
    not_ok: dict[str, int] = field(default_factory=dict)
    # The ids of the results that a crash, a timeout or trouble in the lab left unmeasured. `resume` tries them again.
    lost: list[str] = field(default_factory=list)
    # Only an optimization has one.
    time_limit_s: float | None = None
    # How many of the finished points were cancelled after some of their trials.
    cut_short: int = 0
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def ended(self) -> bool:
        return self.state in (SweepState.DONE, SweepState.CANCELLED)

    @property
    def share_done(self) -> float:
        if self.time_limit_s:
            return 1.0 if self.ended else min(self.spent_s / self.time_limit_s, 1.0)
        return self.spent_s / (self.spent_s + self.left_s) if self.spent_s and self.left_s is not None else 0.0

    @property
    def progress(self) -> str:
        if self.probes_left and not self.waiting_for:
            return f"Calibrating: {counted(self.probes_left, 'probe')} left"
        waits = printable("".join(f"; {sentence}" for sentence in self.waiting_for))
        points, trials = counted(self.points, "point"), counted(self.trials, "trial")
        untried = self.not_ok.get(Status.CANCELLED, 0)
        if self.time_limit_s:  # its points are not known in advance
            tried = f"{counted(self.finished - untried, 'point')} tried, {trials}"
            return tried if self.ended else f"Optimizing: {tried}{waits}"
        outcomes = {"cut short": self.cut_short} | self.not_ok
        said = ", ".join(f"{count:,} {OUTCOMES.get(status, status)}" for status, count in outcomes.items() if count)
        points += f" ({said})" if said else ""
        if self.ended:
            return f"{self.finished - self.cut_short - untried} of {points}, {trials}"
        # Points take turns, so nearly all of them finish in the last round.
        left = f", about {duration(self.left_s)} left" if self.left_s and not waits else ""
        return f"{trials} so far on {points}{left}{waits}"


@dataclass(frozen=True, kw_only=True)
class ListedSweep:
    """A sweep, with what tells it from others in a list."""

    status: SweepStatus
    models: list[str]
    machines: list[str]
    tags: dict[str, str]
    # Set for an experiment or a check, which serves another sweep.
    purpose: str | None


@dataclass(frozen=True, kw_only=True)
class RemovedSweep:
    id: str
    name: str
    owner: str | None
    created_at: datetime
    results: int


@dataclass(frozen=True, kw_only=True)
class RemovedFile:
    """The lab's copy of a model with its weights, or of a file of samples."""

    name: str
    sha256: str
    bytes: int


@dataclass(frozen=True, kw_only=True)
class KeptFile:
    """One that stays, with a sweep that still uses it."""

    name: str
    sweep: str
    owner: str | None


@dataclass(frozen=True, kw_only=True)
class TidiedCache:
    """What went from a machine's cache. `bytes` is None if the machine is absent or busy, and has yet to do it."""

    machine: str
    bytes: int | None
    # Why it could not.
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Removal:
    """What was removed; or where `removed` is false, what would be."""

    sweeps: list[RemovedSweep]
    files: list[RemovedFile]
    removed: bool
    kept: list[KeptFile] = field(default_factory=list)
    caches: list[TidiedCache] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Cleaning:
    """What was freed."""

    # Uploads that no sweep names, copies that were cut off, and the files of forms that were never sent.
    leftover_bytes: int
    # Built-in models, converted Darknet models, and what was remembered of graphs.
    generated_bytes: int
    database_bytes: int
    caches: list[TidiedCache]
