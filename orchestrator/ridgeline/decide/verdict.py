"""The one choice that a set of results supports, what ties with it, how sure that is, and what would settle it.

`views.verdicts` puts it into words.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST, FIRST_TOKEN, LATENCY, THROUGHPUT, Metric
from ridgeline.core.records import Result
from ridgeline.decide.capacity import Fleet
from ridgeline.decide.choice import Assessment, PassedOver, is_sure_gain
from ridgeline.decide.comparable import TrialsOf
from ridgeline.decide.judging import judging
from ridgeline.decide.remarks import Doubt, Remark
from ridgeline.stats.compare import (
    TIE_WITHIN,
    Rank,
    Standing,
    fastest_first,
    group,
    quiet_ratio,
    rank_against,
)
from ridgeline.stats.statistics import Estimate
from ridgeline_agents.protocol.enums import Status, TextEnum

# A point that ended so has no figures, and yet may be the best.
LOST = {Status.FAILED: "failed", Status.TIMEOUT: "timed out", Status.CANCELLED: "was cancelled"}
MODELLED_LATENCY = replace(LATENCY, title="modelled latency")


class Sureness(TextEnum):
    # Every other result that fits is slower.
    SURE = "sure"
    # Some are shown to be as fast, and the rest are slower.
    TIED = "tied"
    # No other result fits.
    UNOPPOSED = "unopposed"
    # There is a choice, and a reason to doubt it.
    UNSURE = "unsure"
    NO_CHOICE = "no_choice"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    # All that were considered, failures too.
    results: Sequence[Result]
    limits: Limits
    by: Metric
    trials_of: TrialsOf
    # Of the results that have right outputs and the figure. Those that fit come first, from the best down. Then come
    # those that are passed over, and those that miss a limit, the nearest first.
    assessments: Sequence[Assessment] = ()
    # The others that fit, the best first, with their speed against the choice's.
    rivals: Sequence[Standing] = ()
    # One of each kind, the gravest first.
    doubts: Sequence[Remark[Doubt]] = ()
    # The choice, measured afresh.
    fresh: Assessment | None = None
    # By cost under a rate: the fleet of each device that can bear it, the cheapest first.
    all_fleets: Sequence[Fleet] = ()
    # By cost: a sentence for each device whose cost is not known.
    left_out: Sequence[str] = ()

    @property
    def fleets(self) -> Sequence[Fleet]:
        """Empty unless one has a known cost. The choice is then one machine of the first, at its share of the load."""
        return self.all_fleets if self.all_fleets and self.all_fleets[0].cost_per_hour is not None else ()

    @property
    def considered(self) -> Sequence[Assessment]:
        """Its assessments, or with fleets those of every setting of their devices."""
        return [each for fleet in self.fleets for each in fleet.considered] or self.assessments

    @cached_property
    def _by_id(self) -> dict[str, Assessment]:
        return {assessment.result.result_id: assessment for assessment in self.assessments}

    def assessment_of(self, result: Result) -> Assessment | None:
        return self._by_id.get(result.result_id)

    @property
    def fitting(self) -> list[Assessment]:
        return [assessment for assessment in self.assessments if assessment.fits]

    @property
    def choice(self) -> Assessment | None:
        return next(iter(self.fitting), None)

    @property
    def ranked_by(self) -> Metric:
        """`by`, unless a rate has put a simulated queue or a count of machines in its place."""
        if self.fleets:
            return COST
        return MODELLED_LATENCY if self.choice and self.choice.modelled else self.by

    @property
    def is_by_cost(self) -> bool:
        return COST in (self.by, self.ranked_by)

    @property
    def preferred(self) -> list[Result]:
        """Those that fit, the best first. Of fleets, that is each device's cheapest."""
        return [fleet.result for fleet in self.fleets] or [assessment.result for assessment in self.fitting]

    @property
    def nearest_miss(self) -> Assessment | None:
        """Given only when nothing fits."""
        if self.choice:
            return None
        return min(self.assessments, key=lambda assessment: assessment.distance, default=None)

    @property
    def lost(self) -> list[Result]:
        return [result for result in self.results if result.workload and result.status in LOST]

    @property
    def passed_over(self) -> list[Assessment]:
        """The lossy ones that would have beaten the choice, the best first."""
        ahead = [assessment for assessment in self.considered if assessment.lead]
        return sorted(ahead, key=lambda assessment: assessment.lead.value if assessment.lead else 0, reverse=True)

    @property
    def ties(self) -> list[Standing]:
        return [rival for rival in self.rivals if rival.rank == Rank.TIE]

    @property
    def unsettled(self) -> list[Standing]:
        return [rival for rival in self.rivals if rival.is_unsettled]

    @property
    def sureness(self) -> Sureness:
        if not self.choice:
            return Sureness.NO_CHOICE
        if self.doubts:
            return Sureness.UNSURE
        if not self.rivals:
            return Sureness.UNOPPOSED
        return Sureness.TIED if self.ties else Sureness.SURE

    @property
    def holds(self) -> bool:
        """There is a choice, and measuring it afresh did not undo it."""
        return self.choice is not None and not self.has(Doubt.FAILED_AFRESH)

    @property
    def pareto(self) -> list[Assessment]:
        """The results that no other beats on both the wait for an answer and throughput, whatever the limits."""

        def wait_ms(assessment: Assessment) -> float:
            wait = judging(assessment.result).wait
            return (assessment.latency_ms if wait == LATENCY else wait.of(assessment.result)) or 0

        front: list[Assessment] = []
        for assessment in sorted(filter(wait_ms, self.assessments), key=wait_ms):
            if not front or (self.by in (THROUGHPUT, COST) and assessment.throughput > front[-1].throughput):
                front.append(assessment)
        return front

    @property
    def starts_sooner(self) -> Result | None:
        """Where decoding made the choice: another that fits, and surely gives its first token much sooner."""
        if not self.choice or not self.choice.result.ttft_ms or self.by != THROUGHPUT or self.limits.max_ttft_ms:
            return None
        choice, soonest = self.choice.result, fastest_first((each.result for each in self.fitting), FIRST_TOKEN)[0]
        if soonest == choice:
            return None
        lead = self._ratio(soonest, choice, FIRST_TOKEN)
        return soonest if lead.value > TIE_WITHIN and (lead.low or 0) > 1 else None

    def _ratio(self, result: Result, base: Result, by: Metric) -> Estimate:
        return quiet_ratio(result, base, self.trials_of([result, base]), by)

    def standing(self, rival: Assessment, choice: Assessment) -> Standing:
        if choice.modelled and choice.latency_ms and rival.latency_ms:
            # Two modelled latencies are taken to be as uncertain, in proportion, as the calls that they rest on.
            of_calls = self._ratio(rival.result, choice.result, LATENCY)
            speed = of_calls.times(choice.latency_ms / rival.latency_ms / of_calls.value)
        else:
            speed = self._ratio(rival.result, choice.result, self.by)
        return Standing(rival.result, speed, rank_against(rival.result, choice.result, speed))

    @cached_property
    def standings(self) -> list[Standing]:
        """The choice, its rivals, and then those that miss."""
        if not self.assessments:
            return []
        leader, *others = [assessment.result for assessment in self.assessments]
        misses = [
            Standing(each, self._ratio(each, leader, self.by), Rank.MISSES) for each in others[len(self.rivals) :]
        ]
        return [Standing(leader, Estimate(1.0), Rank.BEST if self.choice else Rank.MISSES), *self.rivals, *misses]

    def each_device_at_its_best(self, ranked: list[Standing]) -> list[Standing]:
        """If there is only one device, all of them."""
        by_device = group(ranked, lambda standing: standing.result.device_id)
        return list(map(self._best_of_device, by_device.values())) if len(by_device) > 1 else ranked

    def _best_of_device(self, own: list[Standing]) -> Standing:
        """A narrower precision that gains too little on another device's result may still be its own device's best."""
        narrower = [each.result for each in self.considered if each.passed_over == PassedOver.SMALL_GAIN]
        gaining = [each for each in narrower if is_sure_gain(self._ratio(each, own[0].result, self.by))]
        return next((standing for standing in own if standing.result in gaining), own[0])

    def has(self, kind: Doubt) -> bool:
        return any(doubt.kind == kind for doubt in self.doubts)

    def doubting(self, doubts: Iterable[Remark[Doubt]]) -> "Verdict":
        """With these too. The first of each kind takes the place of any that it had."""
        by_kind = group([*doubts, *self.doubts], lambda doubt: doubt.kind)
        return replace(self, doubts=[by_kind[kind][0] for kind in Doubt if kind in by_kind])
