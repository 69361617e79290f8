"""A finding: a cause, the facts behind it, how much it matters, how sure it is, and what to do.

Findings hold no finished text. Facts and advice carry templates with their figures, and `views.sentences` fills them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any, Self

from ridgeline.core.metrics import Metric
from ridgeline.stats.contention import Evidence
from ridgeline_agents.protocol.enums import TextEnum

if TYPE_CHECKING:
    from ridgeline.explain.pair import Pair


class Cause(str):
    """The published name of a cause. What it says of settings lets it explain pairs that differ in them."""

    # Changing one of these settings can ease it.
    eased_by: Collection[str]
    # It can keep a change of one of these from gaining.
    holds_back: Collection[str]
    # Whether it slows the timed calls. A slow first call, for one, does not.
    takes_time: bool

    def __new__(
        cls, name: str, *, eased_by: Collection[str] = (), holds_back: Collection[str] = (), takes_time: bool = True
    ) -> Self:
        cause = super().__new__(cls, name)
        cause.eased_by, cause.holds_back, cause.takes_time = eased_by, holds_back, takes_time
        return cause


UNEXPLAINED = Cause("unexplained")


class Certainty(TextEnum):
    """A finding is suspected until a paired experiment confirms it or rules it out."""

    SUSPECTED = "suspected"
    CONFIRMED = "confirmed"
    RULED_OUT = "ruled_out"


class Kind(TextEnum):
    """What a finding is news of."""

    # A fault, or a limit.
    CAUSE = "cause"
    # A setting helps. The finding's cause is then the limit that it eases.
    GAIN = "gain"
    # Two results were too noisy to tell apart.
    OPEN = "open"


@dataclass(frozen=True)
class Phase:
    """A part of a workload's work that has its own time and its own limits, such as prefill."""

    name: str
    # Whether it consists of the timed calls, whose speed is the result's.
    is_timed: bool
    # Completes "batch 4 ... twice as fast".
    verb: str = "is"


class Severity(IntEnum):
    """From the mildest to the gravest."""

    # It describes a limit, or a small cost.
    NOTE = 1
    # Something is wrong, or a setting makes a large difference.
    FAULT = 2
    # The measurement cannot be true.
    INVALID = 3


@dataclass(frozen=True)
class Impact:
    """How much a finding matters. Findings are shown by severity, and within one severity by share."""

    severity: Severity
    # The part of the time that the cause accounts for, from 0 to 1. None where that cannot be measured.
    share: float | None = None
    # Orders the finding as if this were its share, where the real one is unknown or would mislead.
    priority: float | None = None

    @property
    def rank(self) -> tuple[Severity, float]:
        """The higher comes first."""
        if self.priority is not None:
            return self.severity, self.priority
        return self.severity, self.share or 0.0

    @property
    def is_fault(self) -> bool:
        return self.severity >= Severity.FAULT


@dataclass(frozen=True)
class Sentence:
    """A rule declares its wording once, as a Jinja template with the filters of `views.choices`."""

    wording: str
    figures: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def of(self, **figures: object) -> Self:
        return replace(self, figures=figures)


@dataclass(frozen=True)
class Fact(Sentence):
    """Something that was measured or worked out. Its wording may use `confirmed` too, and may be empty."""

    # The names of the figures that are published, as a finding's `evidence`.
    evidence: Sequence[str] = ()


class Step(Enum):
    """What advice does with a setting."""

    # Adopt a value that was measured.
    USE = auto()
    # Measure a value that was not.
    TRY = auto()
    # Measure a larger value, a smaller one, or any other.
    MORE = auto()
    LESS = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Proposal:
    """A change of one setting. Only USE and TRY name a `value`."""

    step: Step
    setting: str
    value: object = None

    def asks_for(self, value: Any, start: Any) -> bool:
        """Whether changing the setting from `start` to `value` is such a change."""
        if self.step in (Step.USE, Step.TRY):
            return bool(value == self.value)
        if value is None or start is None:
            return False
        if self.step == Step.OTHER:
            return bool(value != start)
        return bool(value > start if self.step == Step.MORE else value < start)


@dataclass(frozen=True)
class Advice(Sentence):
    """What to do next. If it names a setting, it must hold that as its `proposal`, which its wording may use."""

    proposal: Proposal | None = None
    # It only says why a remedy is of no use here, so any other remedy is better advice.
    is_dead_end: bool = False


def dead_end(wording: str) -> Advice:
    return Advice(wording, is_dead_end=True)


@dataclass(frozen=True)
class Experiment:
    """Measure the result beside a copy with one setting changed."""

    setting: str
    value: object
    # What the cause predicts: that the change makes it faster, or that it does not.
    helps: bool = True
    # What to judge by. By default, throughput where both have one.
    by: Metric | None = None
    # `helps` is about the result's own value over the changed one, as when int8 is said not to gain over fp32.
    reversed: bool = False
    # Where it predicts no gain: the most that its own figures leave room for. Only a greater gain rules it out.
    allowed_gain: float = 1.0
    # The remedy once the cause is confirmed, where the advice before was to find out.
    remedy: Advice | None = None


@dataclass(frozen=True)
class Finding:
    cause: Cause
    # In the order in which they are told.
    facts: Sequence[Fact]
    # What would ease the cause, the most promising first. `advice.advised` turns them into one that holds.
    remedies: Sequence[Advice]
    impact: Impact
    experiment: Experiment | None = None
    certainty: Certainty = Certainty.SUSPECTED
    kind: Kind = Kind.CAUSE
    phase: Phase | None = None
    # The most that other findings may rest on, given this one.
    leaves: Evidence = Evidence.TIMES
    # Given for two results.
    pair: "Pair | None" = None
    # Where the cause comes from a finding about one of the two: the facts about the pair, which hold whatever it is.
    facts_of_pair: Sequence[Fact] = ()
    result_ids: tuple[str, ...] = ()
    # The change that its experiment made, if that was run and gained too little.
    tried_in_vain: Proposal | None = None

    @property
    def advice(self) -> Advice:
        return self.remedies[0]

    def adding(self, *facts: Fact) -> "Finding":
        return replace(self, facts=[*self.facts, *facts])


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    """What matters most comes first, and what was ruled out comes last. Equals keep their order."""

    def standing(finding: Finding) -> tuple[bool, tuple[Severity, float], bool]:
        return finding.certainty != Certainty.RULED_OUT, finding.impact.rank, finding.cause.takes_time

    return sorted(findings, key=standing, reverse=True)
