"""What the outcome of a paired experiment says about the finding that asked for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline.analysis.contention import was_disturbed
from ridgeline.analysis.contrasts.pair import Contrast
from ridgeline.analysis.details import DetailsOf, ResultDetails
from ridgeline.analysis.findings import Advice, Certainty, Experiment, Fact, Finding, Phase, Proposal, Step
from ridgeline.analysis.gap import differences, traits
from ridgeline.analysis.knee import speed_score
from ridgeline.analysis.statistics import Estimate
from ridgeline.axes import DEFAULT_LENGTHS
from ridgeline.records import Result
from ridgeline_agents.protocol.enums import Status

NOT_THE_CAUSE = Advice("Change nothing on this account.")
NO_SURE_GAIN = Advice("The test shows no sure gain, so change nothing on this account yet.")
ADD_IT_TO_THE_SWEEP = "Add {{ proposal.value | setting(proposal.setting) }} to the sweep, since it gains."
OTHER_WORK = "other work was running during the experiment."


@dataclass(frozen=True, kw_only=True)
class Tested(Fact):
    WORDING = (
        "Tested: {{ experiment.value | setting(experiment.setting) }} "
        "{{ 'reads tokens' if of_prefill else 'is' }} {{ gain | times }} as fast "
        "as {{ before | setting(experiment.setting) }}"
        "{% if experiment.helps and gap_closed is not none %}"
        ", which closes {{ [gap_closed, 0] | max | percent }} of the gap"
        "{% endif %}."
    )

    experiment: Experiment
    before: object
    sweep: str
    gain: Estimate
    gained: bool
    gap_closed: float | None
    of_prefill: bool = False

    def evidence(self) -> dict[str, object]:
        return {"experiment": self.sweep, "experiment_ratio": self.gain.value, "gap_closed": self.gap_closed}


@dataclass(frozen=True, kw_only=True)
class NotTested(Fact):
    WORDING = "It could not be tested: {{ reason }}"

    reason: str


def _gap_closed(pair: Contrast, target: ResultDetails | None) -> float | None:
    """The gap is to the target if there is one, and otherwise to the compute floor. None if there is no gap."""
    before = pair.base
    floor_ms = (before.compute_floor_ms or 0) / (before.result.batch or 1)
    gap_ms = before.sample_ms - (target.sample_ms if target else floor_ms)
    if gap_ms <= 0:
        return None
    return before.sample_ms * pair.share_saved / gap_ms


def _certainty(pair: Contrast, experiment: Experiment) -> Certainty:
    if pair.helped is None:
        return Certainty.SUSPECTED
    return Certainty.CONFIRMED if pair.helped == experiment.helps else Certainty.RULED_OUT


def _advice_after(finding: Finding, pair: Contrast, experiment: Experiment) -> Advice:
    if pair.gained == experiment.helps:
        return finding.advice
    if pair.gained:
        return Advice(ADD_IT_TO_THE_SWEEP, Proposal(Step.TRY, experiment.setting, experiment.value))
    return NOT_THE_CAUSE if pair.surely_did_not_gain else NO_SURE_GAIN


def tested(finding: Finding, *, same: ResultDetails, changed: ResultDetails, target: ResultDetails | None) -> Finding:
    """The finding, after its experiment measured the result again (`same`) beside its `changed` copy."""
    experiment = finding.experiment
    assert experiment
    if any(was_disturbed(side.result, side.trials) for side in (same, changed)):
        return not_tested(finding, OTHER_WORK)
    pair = Contrast(same, changed, experiment.setting, by=experiment.by)
    outcome = Tested(
        experiment=experiment,
        before=pair.values[0],
        sweep=same.result.sweep,
        gain=pair.gain,
        gained=pair.gained,
        gap_closed=None if finding.phase and not target else _gap_closed(pair, target),
        of_prefill=finding.phase == Phase.PREFILL,
    )
    return replace(
        finding,
        facts=(*finding.facts, outcome),
        certainty=_certainty(pair, experiment),
        advice=_advice_after(finding, pair, experiment),
    )


def _answers(experiment: Experiment, same: Result, other: Result) -> bool:
    """Whether `other` is the changed copy that it asks for. For a cache, any that is shorter will do."""
    if list(differences(same, other)) != [experiment.setting]:
        return False
    value = traits(other).get(experiment.setting)
    if experiment.setting in DEFAULT_LENGTHS:
        return bool(value < same.setting(experiment.setting))
    return bool(value == experiment.value)


def _already_measured(finding: Finding, sweep: Sequence[Result]) -> tuple[Result, Result] | None:
    """The finding's result and its changed copy, if the sweep holds the very experiment that the finding asks for."""
    experiment = finding.experiment
    if not experiment or not experiment.helps or finding.certainty != Certainty.SUSPECTED:
        return None
    if finding.comparison and finding.comparison.setting == experiment.setting:
        return None
    same = next(result for result in sweep if result.result_id == finding.result_ids[0])
    others = [other for other in sweep if other.sweep_id == same.sweep_id and other.status == Status.OK]
    copies = [other for other in others if other.workload and _answers(experiment, same, other)]
    return (same, max(copies, key=speed_score)) if copies else None


def against_the_sweep(finding: Finding, sweep: Sequence[Result], details_of: DetailsOf) -> Finding:
    """A suspicion whose remedy the sweep measured, to no gain, says so.

    A gain is left to the finding about that pair, except in generation, where no pair is made of two lengths.
    """
    measured = _already_measured(finding, sweep)
    if not measured or not finding.experiment:
        return finding
    same, changed = map(details_of, measured)
    setting = finding.experiment.setting
    gained = Contrast(same, changed, setting).gained
    if gained and not same.result.generates:
        return finding
    if not gained and setting in DEFAULT_LENGTHS:  # it may be only a little shorter
        return finding
    as_measured = replace(finding.experiment, value=traits(changed.result)[setting])
    return tested(replace(finding, experiment=as_measured), same=same, changed=changed, target=None)


def not_tested(finding: Finding, reason: str) -> Finding:
    """The finding, after its experiment failed to run."""
    return replace(finding, facts=(*finding.facts, NotTested(reason=reason)))
