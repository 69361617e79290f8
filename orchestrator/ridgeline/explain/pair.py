"""Two results that differ in one setting: what their ratio shows, and how a rule makes a finding of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ridgeline.core.metrics import THROUGHPUT, Metric
from ridgeline.core.point_key import Difference
from ridgeline.core.records import Result
from ridgeline.decide.judging import judging
from ridgeline.explain.findings import UNEXPLAINED, Advice, Cause, Certainty, Fact, Finding, Impact, Kind, Severity
from ridgeline.stats.compare import DRIFT, group, may_have_drifted
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import DetailsOf, ResultDetails
from ridgeline.stats.gap import capacity_of, differences, gain, ranked_by, settings_of_work, traits
from ridgeline.stats.statistics import Estimate

# A smaller gain is not worth a change of settings.
MATTERS = 1.15
# That a setting changes little comes after nearly everything else.
LITTLE_EFFECT = Impact(Severity.NOTE, priority=0.1)
# Each result that is diagnosed has its trials and layers fetched, so only this many of a kind are.
MOST_DIAGNOSED = 12
# Scales the speed of a result that has only a latency to below any real throughput.
LATENCY_ONLY = 1e-9

MEASURE_MORE = Advice("Measure both with more --rounds before you choose.")
MEASURE_AGAIN = Advice("Measure again when the machine is quiet.")
INTERLEAVE_THEM = Advice("Measure both in one sweep, so that they take turns.")


def speed_score(result: Result) -> float:
    """Higher is faster. It is the throughput, where that shows what the device can do, and else goes by latency."""
    return capacity_of(result) or (LATENCY_ONLY / result.latency_ms if result.latency_ms else 0.0)


def device_bests(results: Iterable[Result], preferred: Sequence[Result] = ()) -> list[Result]:
    """Each device's first result in `preferred`, or else its fastest. The fastest of these comes first."""
    bests = []
    for on_device in group(results, lambda result: result.device_id).values():
        ids = {result.result_id for result in on_device}
        chosen = next((result for result in preferred if result.result_id in ids), None)
        bests.append(chosen or max(on_device, key=speed_score))
    return sorted(bests, key=speed_score, reverse=True)


@dataclass(frozen=True, kw_only=True)
class Series:
    """A sweep's results on one device that differ only in one setting, in the order of that setting."""

    setting: str
    results: Sequence[Result]
    # The sweep's results of the same work on other devices.
    elsewhere: Sequence[Result]
    details_of: DetailsOf

    def pair(self, base: Result, changed: Result) -> "Pair":
        return Pair(self.details_of(base), self.details_of(changed), self.setting, series=self)

    def ends(self) -> list["Pair"]:
        return [self.pair(self.results[0], self.results[-1])]


@dataclass(frozen=True)
class Pair:
    """`changed` is further along the setting: the larger batch, the lower precision, or else the faster of the two."""

    base: ResultDetails
    changed: ResultDetails
    setting: str
    # By default, throughput where both have one that counts.
    by: Metric | None = None
    # Given if the two were picked from a sweep.
    series: Series | None = None

    @cached_property
    def gain(self) -> Estimate:
        """How many times as fast `changed` is."""
        return gain(self.changed, self.base, self.by)

    @property
    def evidence(self) -> Evidence:
        return min(self.base.evidence, self.changed.evidence)

    @property
    def rate_name(self) -> str:
        return judging(self.base.result).throughput_name

    @property
    def share_saved(self) -> float:
        """The share of `base`'s time that the change saves."""
        return 1 - 1 / self.gain.value

    @cached_property
    def _differences(self) -> dict[str, Difference]:
        return differences(self.base.result, self.changed.result)

    @cached_property
    def values(self) -> tuple[Any, Any]:
        """The setting's value in `base`, and in `changed`."""
        base, changed = (traits(side.result).get(self.setting) for side in (self.base, self.changed))
        if base == changed:  # such as two files of one name, which only their difference tells apart
            return self._differences.get(self.setting, (base, changed))
        return base, changed

    @property
    def other_differences(self) -> dict[str, Difference]:
        """With any, the pair shows nothing of its own setting."""
        return {name: values for name, values in self._differences.items() if name != self.setting}

    @property
    def does_same_work(self) -> bool:
        first, second = self.base.result, self.changed.result
        if first.workload and second.workload:
            return first.workload == second.workload
        return not self._differences.keys() & settings_of_work(first, second)

    @property
    def is_paced(self) -> bool:
        """The scenario of either is not ranked by throughput, so the pair says nothing of that."""
        return any(ranked_by(side.result) != THROUGHPUT for side in (self.base, self.changed))

    @property
    def gained(self) -> bool:
        """By enough to matter, and by more than the noise if that is known."""
        return self.gain.value > MATTERS and not self.gain.covers(1)

    @property
    def surely_gained(self) -> bool:
        return self.gained and self.gain.low is not None

    @property
    def surely_did_not_gain(self) -> bool:
        return self.gain.high is not None and self.gain.high < MATTERS

    @property
    def is_open(self) -> bool:
        """It was measured, and could be anything from a loss to a gain that matters."""
        low, high = self.gain.low, self.gain.high
        if low is None or high is None:
            return False
        if may_have_drifted(self.base.result, self.changed.result):
            low, high = low / DRIFT, high * DRIFT
        return low <= 1 and high >= MATTERS

    @property
    def interleaved(self) -> bool:
        """They were measured in turns, more than once, which makes them a paired experiment."""
        first, second = self.base.result, self.changed.result
        together = (first.sweep_id, first.machine) == (second.sweep_id, second.machine)
        return together and self.gain.low is not None

    @property
    def to_narrow_it(self) -> Advice:
        return MEASURE_MORE if self.evidence == Evidence.TIMES else MEASURE_AGAIN

    def reversed(self) -> "Pair":
        return replace(self, base=self.changed, changed=self.base)

    # Findings

    def finding(
        self,
        cause: Cause,
        facts: Sequence[Fact],
        remedy: Advice,
        impact: Impact,
        kind: Kind = Kind.CAUSE,
        *,
        borne_out: bool = False,
    ) -> Finding:
        """`borne_out` says that the ratio is surely what the cause predicts. In a paired experiment, that is proof."""
        is_proved = borne_out and self.interleaved and not self.other_differences
        return Finding(
            cause,
            facts,
            [remedy],
            impact,
            certainty=Certainty.CONFIRMED if is_proved else Certainty.SUSPECTED,
            kind=kind,
            pair=self,
            result_ids=(self.base.result.result_id, self.changed.result.result_id),
        )

    def explained_by(self, reason: Finding, fact: Fact, *, at_least: Impact, borne_out: bool = False) -> Finding:
        """A fact about the pair, then a finding about one of the two, with its cause, remedies and experiment."""
        impact = max(at_least, reason.impact, key=lambda impact: impact.rank)
        return replace(
            self.finding(reason.cause, [fact, *reason.facts], reason.advice, impact, borne_out=borne_out),
            facts_of_pair=[fact],
            remedies=reason.remedies,
            experiment=reason.experiment,
            phase=reason.phase,
        )

    def gain_from_easing(self, limit: Finding | None, fact: Fact, remedy: Advice, impact: Impact) -> Finding:
        """A gain names a cause only where `limit` shows which one bound before the change."""
        cause, borne_out = (limit.cause, self.surely_gained) if limit else (UNEXPLAINED, False)
        return self.finding(cause, [fact], remedy, impact, Kind.GAIN, borne_out=borne_out)

    @property
    def rules_out_a_gain(self) -> bool:
        return self.surely_did_not_gain and self.interleaved and not self.other_differences

    def cost_of(self, cause: Cause, facts: Sequence[Fact], remedy: Advice, *, if_ruled_out: Advice) -> Finding:
        """For a cause that the change takes away, and that therefore holds only if the change gains."""
        if self.gained:
            impact = Impact(Severity.FAULT, share=self.share_saved)
            return self.finding(cause, facts, remedy, impact, borne_out=self.surely_gained)
        if self.rules_out_a_gain:
            return replace(self.finding(cause, facts, if_ruled_out, LITTLE_EFFECT), certainty=Certainty.RULED_OUT)
        to_settle_it = self.to_narrow_it if self.interleaved else INTERLEAVE_THEM
        return self.finding(cause, facts, to_settle_it, LITTLE_EFFECT, Kind.OPEN)
