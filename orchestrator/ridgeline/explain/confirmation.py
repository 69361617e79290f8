"""What the outcome of a paired experiment says about the finding that asked for it."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.core.records import Result
from ridgeline.explain.engine import single_phase
from ridgeline.explain.findings import Advice, Certainty, Experiment, Fact, Finding, Proposal, Step
from ridgeline.explain.pair import LITTLE_EFFECT, MATTERS, Pair, speed_score
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import DetailsOf, ResultDetails
from ridgeline.stats.gap import differences, traits
from ridgeline_agents.protocol.enums import Status

TESTED = Fact(
    "Tested: {{ value | setting(pair.setting) }} {{ phase.verb if phase else 'is' }} {{ pair.gain | times }} as fast "
    "as {{ pair.values[0] | setting(pair.setting) }}"
    "{% if rules_it_out %}, which rules this cause out"
    "{% elif pair.gained and (gap_closed or 0) >= 0.01 %}, which closes {{ gap_closed | percent }} of the gap"
    "{% endif %}.",
    evidence=["experiment", "experiment_ratio", "gap_closed"],
)
NOT_TESTED = Fact("It could not be tested: {{ reason }}")
OTHER_WORK = "other work was running during the experiment."
NOT_THE_CAUSE = Advice("Change nothing on this account.")
NO_SURE_GAIN = Advice("The test did not bear this out, so change nothing on this account yet.")
ADD_IT_TO_THE_SWEEP = "Add {{ proposal.value | setting(proposal.setting) }} to the sweep, since it gains."


def _gap_closed(pair: Pair, target: ResultDetails | None) -> float | None:
    """The gap is to the target if there is one, and otherwise to the compute floor. None if there is neither."""
    before = pair.base
    if not target and not before.floor_ms:
        return None
    floor_ms = (before.compute_floor_ms or 0) / (before.result.batch or 1)
    gap_ms = before.sample_ms - (target.sample_ms if target else floor_ms)
    return before.sample_ms * pair.share_saved / gap_ms if gap_ms > 0 else None


def _speaks_against(pair: Pair, experiment: Experiment) -> bool:
    """Whether or not that is sure."""
    pair = pair.reversed() if experiment.reversed else pair
    return not pair.gained if experiment.helps else pair.gain.value > max(MATTERS, experiment.allowed_gain)


def _certainty(pair: Pair, experiment: Experiment) -> Certainty:
    pair = pair.reversed() if experiment.reversed else pair
    leaves_room = not experiment.helps and (pair.gain.low or 0) <= experiment.allowed_gain
    if pair.surely_did_not_gain or (pair.surely_gained and not leaves_room):
        return Certainty.CONFIRMED if pair.surely_gained == experiment.helps else Certainty.RULED_OUT
    return Certainty.SUSPECTED


def _remedies_after(finding: Finding, pair: Pair, experiment: Experiment, certainty: Certainty) -> Sequence[Advice]:
    adopt = Advice(ADD_IT_TO_THE_SWEEP, Proposal(Step.TRY, experiment.setting, experiment.value))
    if pair.gained and not experiment.helps and not experiment.reversed:
        return [adopt]
    if _speaks_against(pair, experiment):
        return [NOT_THE_CAUSE if certainty == Certainty.RULED_OUT else NO_SURE_GAIN]
    if certainty == Certainty.CONFIRMED and experiment.remedy:
        return [experiment.remedy]
    if pair.surely_gained and finding.advice.proposal == adopt.proposal:  # it asked for what has now been measured
        return [adopt, *finding.remedies[1:]]
    return finding.remedies


def tested(finding: Finding, *, same: ResultDetails, changed: ResultDetails, target: ResultDetails | None) -> Finding:
    """The finding, after its experiment measured the result again (`same`) beside its `changed` copy."""
    experiment = finding.experiment
    assert experiment
    pair = Pair(same, changed, experiment.setting, by=experiment.by)
    if pair.evidence == Evidence.STRUCTURE:
        return not_tested(finding, OTHER_WORK)
    certainty = _certainty(pair, experiment)
    # Noise hides a gain more often than it makes one, so only a gain that should not be there lowers a suspicion.
    is_doubted = certainty == Certainty.SUSPECTED and not experiment.helps and _speaks_against(pair, experiment)
    outcome = TESTED.of(
        pair=pair,
        value=experiment.value,
        phase=finding.phase,
        rules_it_out=certainty == Certainty.RULED_OUT,
        gap_closed=None if finding.phase and not target else _gap_closed(pair, target),
        experiment=same.result.sweep,
        experiment_ratio=pair.gain.value,
    )
    facts = finding.facts
    if certainty == Certainty.RULED_OUT:  # what suggested it keeps its evidence, and its claims are not repeated
        facts = [*finding.facts_of_pair, *(replace(fact, wording="") for fact in facts)]
    return replace(
        finding,
        facts=[*facts, outcome],
        certainty=certainty,
        remedies=_remedies_after(finding, pair, experiment, certainty),
        impact=LITTLE_EFFECT if is_doubted else finding.impact,
        tried_in_vain=None if pair.gained else Proposal(Step.TRY, experiment.setting, experiment.value),
    )


def _answers(experiment: Experiment, same: Result, other: Result) -> bool:
    """Whether `other` is the changed copy that it asks for. For a size of the work, any that is smaller will do."""
    if list(differences(same, other)) != [experiment.setting]:
        return False
    value = traits(other).get(experiment.setting)
    if experiment.setting in same.kind.axes:
        return bool(value < same.setting(experiment.setting))
    return bool(value == experiment.value)


def against_the_sweep(finding: Finding, sweep: Sequence[Result], details_of: DetailsOf) -> Finding:
    """A suspicion whose experiment the sweep holds, with another outcome than it predicts, says so.

    The predicted outcome is left to the finding about that pair, but for a gain in work of several phases, where no
    pair is made of two sizes or tells the phases apart.
    """
    experiment = finding.experiment
    if not experiment or finding.certainty != Certainty.SUSPECTED:
        return finding
    result = next(result for result in sweep if result.result_id == finding.result_ids[0])
    others = [other for other in sweep if other.sweep_id == result.sweep_id and other.status == Status.OK]
    copies = [other for other in others if other.workload and _answers(experiment, result, other)]
    if not copies or (finding.pair and finding.pair.setting == experiment.setting):
        return finding
    pair = Pair(details_of(result), details_of(max(copies, key=speed_score)), experiment.setting, by=experiment.by)
    is_news = pair.gained and not single_phase(pair.base)
    if not is_news and not _speaks_against(pair, experiment):
        return finding
    if not pair.gained and pair.setting in result.kind.axes:  # it may be only a little smaller
        return finding
    as_measured = replace(experiment, value=traits(pair.changed.result)[pair.setting])
    return tested(replace(finding, experiment=as_measured), same=pair.base, changed=pair.changed, target=None)


def not_tested(finding: Finding, reason: str) -> Finding:
    """The finding, after its experiment failed to run."""
    return finding.adding(NOT_TESTED.of(reason=reason))
