"""Makes advice from a finding's remedies and from all that was measured.

A remedy names a setting that would ease a cause. What was measured of that setting then decides what is said: use the
best result's value; it was measured and lost; it is out of reach; or, where nothing speaks against it, try it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ridgeline.core.limits import About
from ridgeline.core.metrics import COST, THROUGHPUT
from ridgeline.core.point_key import has_files_precision
from ridgeline.core.records import Result
from ridgeline.decide.choice import PassedOver
from ridgeline.decide.comparable import pace
from ridgeline.decide.verdict import Verdict
from ridgeline.explain.engine import terms_of
from ridgeline.explain.findings import Advice, Finding, Proposal, Step, dead_end
from ridgeline.explain.pair import MATTERS, speed_score
from ridgeline.stats.details import DetailsOf
from ridgeline.stats.gap import differences, traits
from ridgeline_agents.protocol.enums import DeviceKind, Status, TextEnum

# The next batch worth trying takes at least this many times as long a call.
NEXT_BATCH_LATENCY = 1.5


class Loss(TextEnum):
    """Why a value that was measured is not the one to use. The text completes a sentence."""

    WRONG = "gives wrong outputs"
    FAILS = "does not run here"
    MISSES_LIMITS = "misses the limits"
    UNKNOWN_FIGURE = "is not shown to meet the limits"
    SLOWER = "was measured and is slower"
    NO_CHEAPER = "is no cheaper under these limits"
    NO_COST = "has no known cost"
    TIES = "is only as fast"
    NO_GAIN = "was tested and gained little"
    LOSES_QUALITY = "changes the answers too much"
    NOT_SCORED = "has not been scored on real samples"
    NOT_WORTH_ITS_LOSS = "is not shown to gain enough to be worth a loss of precision"


PASSED_OVER_FOR = {
    PassedOver.LOSES_QUALITY: Loss.LOSES_QUALITY,
    PassedOver.NOT_SCORED: Loss.NOT_SCORED,
    PassedOver.SMALL_GAIN: Loss.NOT_WORTH_ITS_LOSS,
}

# The remedy was measured, and did not lose.
USE_THE_BEST = Advice("Use {{ proposal.value | setting(proposal.setting) }}, as the best result on this device does.")
MEASURED_ELSEWHERE = Advice(
    "The sweep {{ sweep }} measured {{ value | setting(name) }} already. `ridgeline compare` ranks it with these."
)

# It was measured, and there is nothing more to be had from it.
ALREADY_IN_USE = dead_end("It already runs with the setting that would help.")
CHOOSE_THE_BEST = dead_end(
    "Choose {{ proposal.value | setting(name) }} over {{ value | setting(name) }}, which {{ loss }}."
)
NOT_SETTLED = dead_end(
    "It is not settled whether {{ value | setting(name) }} beats the choice: "
    "{{ 'sweep both with Ridgeline' if is_log else 'sweep with more --rounds' }}."
)
LEAVE_IT = dead_end("Leave {{ value | setting(name) }}, which {{ loss }}.")
LOST_ELSEWHERE = dead_end("Leave {{ value | setting(name) }}: in the sweep {{ sweep }}, it {{ loss }}.")
TRIED_BY_LADDER = dead_end("The optimization tried {{ value | setting(name) }} already, and its build does without.")
# Why a device has no best result, by what became of the value that was proposed.
WHY_NO_BEST = {
    Loss.MISSES_LIMITS: dead_end("No result on this device meets the limits, so there is no setting to adopt."),
    Loss.UNKNOWN_FIGURE: dead_end(
        "No result on this device is shown to meet the limits, so there is no setting to adopt."
    ),
    Loss.NO_COST: dead_end("The cost of this device is not known, so no setting is chosen for it."),
}

# It was not measured, and is not worth trying.
NO_MORE_CORES = dead_end("Every core is in use, so more threads would need a larger machine.")
NO_MORE_STREAMS = dead_end("Each stream needs a thread, and none is left.")
BATCH_BREAKS_LIMITS = dead_end("A larger batch would add more latency than the limits leave room for.")
BATCH_GAINED_LITTLE = dead_end(
    "Batch {{ large }} gives {{ gain | number }}x the throughput of batch {{ small }}, so a larger one is unlikely to "
    "gain much."
)
NOT_FROM_THIS_FILE = dead_end("Other precisions need the fp32 model: sweep it beside this file, with --parent.")
SEE_THE_OTHER_ADVICE = dead_end("Try what the earlier finding advises for this setting first.")


def _value(result: Result, setting: str) -> Any:
    return traits(result).get(setting)


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """What is known of one piece of work on the device that a finding is about."""

    # The result that the finding starts from, and then the other of a pair.
    concerned: Sequence[Result]
    device_ids: frozenset[str]
    verdict: Verdict
    # The same work on this device, from other sweeps.
    elsewhere: Sequence[Result]
    # The experiments on this device that gained too little.
    tried_in_vain: Sequence[Proposal]
    # The changes that its optimization judged on this device.
    rungs: Sequence[Result]
    cores: int | None

    @cached_property
    def _measured(self) -> list[Result]:
        here = [result for result in self.verdict.results if result.device_id in self.device_ids]
        return [result for result in here if result.status != Status.CANCELLED]

    @cached_property
    def _best(self) -> Result | None:
        """The verdict's choice, or what it would be if there were only this device."""
        return next((result for result in self.verdict.preferred if result.device_id in self.device_ids), None)

    @property
    def _start(self) -> Result:
        return self._best or self.concerned[0]

    def advise(self, remedy: Advice) -> Advice:
        """The remedy itself if nothing speaks against it, and otherwise what was measured of it."""
        proposal = remedy.proposal
        if not proposal:
            return remedy
        setting, start = proposal.setting, _value(self._start, proposal.setting)
        began_at = [_value(result, setting) for result in self.concerned]
        if self._best and all(proposal.asks_for(start, value) for value in began_at):
            if proposal.step == Step.USE:
                return remedy
            return ALREADY_IN_USE if set(began_at) == {start} else self._adopting_the_best(USE_THE_BEST, setting)
        for result in self._measured:
            if proposal.asks_for(value := _value(result, setting), start):
                return self._it_lost(setting, value)
        if proposal.step == Step.USE:  # it was measured, though on other work or at another pace
            return remedy
        return self._tried_elsewhere(proposal, start) or self._out_of_reach(proposal) or remedy

    def _adopting_the_best(self, advice: Advice, setting: str) -> Advice:
        return replace(advice, proposal=Proposal(Step.USE, setting, _value(self._start, setting)))

    def _it_lost(self, setting: str, value: object) -> Advice:
        loss = self._loss(setting, value)
        if loss is None:
            return NOT_SETTLED.of(name=setting, value=value, is_log=not self._start.workload)
        if not self._best:
            return WHY_NO_BEST.get(loss, LEAVE_IT).of(name=setting, value=value, loss=loss)
        return self._adopting_the_best(CHOOSE_THE_BEST.of(name=setting, value=value, loss=loss), setting)

    def _loss(self, setting: str, value: object) -> Loss | None:
        """None if it may not have lost."""
        verdict = self.verdict
        having_it = [result for result in self._measured if _value(result, setting) == value]
        ids = {result.result_id for result in having_it}
        if verdict.choice and verdict.choice.result is self._best:
            if any(tie.result.result_id in ids for tie in verdict.ties):
                return Loss.TIES
            if any(rival.result.result_id in ids for rival in verdict.unsettled):
                return None
        assessments = [each for each in verdict.considered if each.result.result_id in ids]
        if fitting := [each.result for each in assessments if each.fits]:
            if not verdict.is_by_cost:
                return Loss.SLOWER
            return Loss.NO_COST if setting == "device" and not any(map(COST.of, fitting)) else Loss.NO_CHEAPER
        if passed_over := [each.passed_over for each in assessments if each.passed_over]:
            return PASSED_OVER_FOR[passed_over[0]]
        if any(each.misses_only_unknowns for each in assessments):
            return Loss.UNKNOWN_FIGURE
        if right := [result for result in having_it if result.status == Status.OK]:
            return Loss.NO_COST if verdict.by == COST and not any(map(COST.of, right)) else Loss.MISSES_LIMITS
        return Loss.WRONG if any(result.status == Status.WRONG_OUTPUT for result in having_it) else Loss.FAILS

    def _tried_elsewhere(self, proposal: Proposal, start: object) -> Advice | None:
        """In an optimization, in an experiment, or in another sweep."""
        setting = proposal.setting
        for rung in self.rungs:
            if proposal.asks_for(value := _value(rung, setting), start):
                return TRIED_BY_LADDER.of(name=setting, value=value)
        for experiment in self.tried_in_vain:
            if experiment.setting == setting and proposal.asks_for(experiment.value, start):
                return LEAVE_IT.of(name=setting, value=experiment.value, loss=Loss.NO_GAIN)
        tried = [result for result in self.elsewhere if proposal.asks_for(_value(result, setting), start)]
        if not tried:
            return None
        right = [result for result in tried if result.status == Status.OK]
        wrong = [result for result in tried if result.status == Status.WRONG_OUTPUT]
        # Wrong outputs are nearly always a precision's doing, and one such result is enough to warn of it.
        example = wrong[0] if wrong and setting == "precision" else (right or wrong or tried)[0]
        advice = MEASURED_ELSEWHERE if example.status == Status.OK else LOST_ELSEWHERE
        loss = Loss.WRONG if example.status == Status.WRONG_OUTPUT else Loss.FAILS
        return advice.of(name=setting, value=_value(example, setting), sweep=example.sweep, loss=loss)

    def _out_of_reach(self, proposal: Proposal) -> Advice | None:
        """Of the workload, the machine, the limits or the file."""
        start, subject = self._start, self.concerned[0]
        if fixed := terms_of(start).fixed.get(proposal.setting):
            return fixed
        match proposal.step, proposal.setting:
            case Step.MORE, "threads" if self.cores and (start.threads or 0) >= self.cores:
                return NO_MORE_CORES
            case Step.MORE, "streams" if start.device_kind == DeviceKind.CPU:
                return NO_MORE_STREAMS if (start.streams or 1) >= (start.threads or 1) else None
            case Step.MORE, "batch":
                return self._against_a_larger_batch()
            case Step.TRY, "precision" if has_files_precision(subject):
                return None if subject.precision in terms_of(subject).wide_precisions(subject) else NOT_FROM_THIS_FILE
        return None

    def _against_a_larger_batch(self) -> Advice | None:
        start, limits = self._start, self.verdict.limits
        on_time = {limit: bound for limit, bound in limits.bounds.items() if limit.about == About.TIME}
        too_slow = any((limit.of(start) or 0) * NEXT_BATCH_LATENCY > bound for limit, bound in on_time.items())
        latency_decides = (self._best and limits.rate) or self.verdict.by != THROUGHPUT
        if too_slow or (latency_decides and not self.verdict.is_by_cost):
            return BATCH_BREAKS_LIMITS
        in_batch_alone = [result for result in self._measured if list(differences(start, result)) == ["batch"]]
        smaller = [result for result in in_batch_alone if (result.batch or 0) <= (start.batch or 0) / 2]
        rival = max(smaller, key=speed_score, default=None)
        if rival and speed_score(rival) * MATTERS > speed_score(start) > 0:
            gain = speed_score(start) / speed_score(rival)
            return BATCH_GAINED_LITTLE.of(small=rival.batch, large=start.batch, gain=gain)
        return None


def _place(result: Result) -> tuple[str | None, str]:
    return result.workload, result.device_id


def advised(
    findings: Sequence[Finding],
    verdicts: Sequence[Verdict],
    details_of: DetailsOf,
    elsewhere: Sequence[Result] = (),
    rungs: Sequence[Result] = (),
) -> list[Finding]:
    """The findings, each with the one piece of advice that holds. They come most important first.

    `verdicts` cover every result that they concern. `elsewhere` is what other sweeps measured of the same models, and
    `rungs` what their optimizations tried.
    """
    verdict_of = {result.result_id: verdict for verdict in verdicts for result in verdict.results}
    results = {result.result_id: result for verdict in verdicts for result in verdict.results}
    elsewhere = [other for other in elsewhere if other.result_id not in results and other.status != Status.CANCELLED]
    # What earlier findings ask to have measured, since no later one may send that setting another way.
    asked_for: dict[tuple[object, str], Proposal] = {}

    def measurements_for(finding: Finding) -> Measurements:
        subject, *others = (results[result_id] for result_id in finding.result_ids)
        verdict, place = verdict_of[subject.result_id], _place(subject)
        # Two logs of one device have different ids if only one of them names it.
        on_device = [subject, *(other for other in others if "device" not in differences(subject, other))]
        if finding.advice.proposal and finding.advice.proposal.setting == "device":
            on_device = list(verdict.results)
        device_ids = frozenset(result.device_id for result in on_device)
        neighbours = [other for other in findings if _place(results[other.result_ids[0]]) == place]
        concerned = [subject, *(other for other in others if other.device_id in device_ids)]
        return Measurements(
            concerned=concerned,
            device_ids=device_ids,
            verdict=verdict,
            elsewhere=[other for other in elsewhere if _place(other) == place and pace(other) == pace(subject)],
            tried_in_vain=[other.tried_in_vain for other in neighbours if other.tried_in_vain],
            rungs=[rung for rung in rungs if (rung.sweep_id, rung.device_id) == (subject.sweep_id, subject.device_id)],
            cores=details_of(subject).environment.get("usable_cores"),
        )

    def advice_for(finding: Finding) -> Advice:
        measurements, place = measurements_for(finding), _place(results[finding.result_ids[0]])
        dead_ends = []
        for advice in map(measurements.advise, finding.remedies):
            trial = advice.proposal if advice.proposal and advice.proposal.step != Step.USE else None
            if trial and asked_for.setdefault((place, trial.setting), trial) != trial:
                dead_ends.append(SEE_THE_OTHER_ADVICE)
            elif advice.is_dead_end:
                dead_ends.append(advice)
            else:
                return advice
        return dead_ends[0]

    return [replace(finding, remedies=[advice_for(finding)]) for finding in findings]
