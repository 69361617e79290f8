"""Works out what a reply means for the queue: its trial, its point's new result, and whether the point goes on.

It reads and writes nothing. The scheduler stores the records that it returns, in one transaction.
"""

import random
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ridgeline.core.copying import replace
from ridgeline.core.metrics import StopReason, Summary
from ridgeline.core.records import CeilingRow, Result, Trial
from ridgeline.core.text import counted, printable
from ridgeline.measure.calibrating import binding_key, conditions
from ridgeline.measure.claiming import Assignment, rule_at_end_of_round
from ridgeline.measure.examining import Examined
from ridgeline.stats.compare import group
from ridgeline.stats.contention import is_busy
from ridgeline.stats.roofline import Roof, placed
from ridgeline.stats.rounds import StoppingRule, closeness, contests, levelled
from ridgeline.stats.summary import span_s, with_trials
from ridgeline.storage.measurements import SAMPLE_KEY, SKETCH_KEY
from ridgeline.storage.queue import AttemptState, Claim, Ending, QueuedPoint
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.enums import FailureCode, PowerSource, Status
from ridgeline_agents.protocol.measurements import Executed
from ridgeline_agents.protocol.tasks import Outcome, ProbeOutcome, Reply
from ridgeline_db.schema import now

# An agent that goes away this often under one trial is probably being brought down by it.
MAX_LOSSES = 3
LOSSES = {FailureCode.AGENT_LOST: "The agent went away", FailureCode.NOT_RECORDED: "The lab could not record a trial"}
# A trial that breaks this often in one round will go on doing so. A hang costs a whole timeout, so it gets fewer tries.
MOST_TRIES, MOST_TRIES_AFTER_HANG = 3, 2
UNDER_LOAD = "Other work was running, so the figures may be low. Run `ridgeline calibrate` when the machine is quiet."
ON_BATTERY = "It ran on battery, so the figures may be low. Run `ridgeline calibrate` when the machine is plugged in."


def _times_in_round(claim: Claim, state: AttemptState) -> int:
    """How often this round has ended so, if this attempt does too."""
    return claim.setbacks.count((claim.round, state)) + 1


def _one_round_on(claim: Claim, reply: Reply) -> QueuedPoint:
    return replace(claim.point, rounds=claim.round, spent_s=claim.point.spent_s + reply.elapsed_s, turn=random.random())


def after_refusal(claim: Claim, error: JobError) -> Ending:
    """For a point that the agent cannot even be asked about."""
    return Ending(claim.attempt_id, AttemptState.DONE, claim.point.closed(error.status, str(error), error.code))


def after_loss(claim: Claim, code: FailureCode, why: str) -> Ending:
    """For an attempt that brought no reply, or one that could not be recorded."""
    point = claim.point
    if _times_in_round(claim, AttemptState.LOST) >= MAX_LOSSES:
        reason = f"{LOSSES[code]} {MAX_LOSSES} times while running this. The last time: {why}"
        point = point.closed(Status.FAILED, reason, code)
    return Ending(claim.attempt_id, AttemptState.LOST, point)


def after_probe(claim: Claim, outcome: ProbeOutcome, device: Device, binding: RuntimeBinding) -> Ending:
    if outcome.status == Status.CANCELLED:
        return Ending(claim.attempt_id, AttemptState.ABANDONED, claim.point)
    machine = outcome.environment.machine
    under_load = is_busy(outcome.other_load, machine.logical_cpus if machine else None)
    on_battery = machine is not None and machine.power_source == PowerSource.BATTERY
    troubles = [outcome.reason, UNDER_LOAD if under_load else None, ON_BATTERY if on_battery else None]
    point = _one_round_on(claim, outcome).closed(outcome.status, " ".join(filter(None, troubles)), outcome.failure_code)
    shared = {
        "point_id": point.id,
        "device_id": point.device_id,
        "probe": point.probe,
        "route": binding_key(binding),
        "conditions": conditions(device, binding),
        "runtime": binding.runtime,
        "runtime_version": binding.version,
        "provider": binding.stored_provider,
        "python": binding.python,
        "other_load": outcome.other_load,
        "under_load": under_load or on_battery,
    }
    ceilings = [shared | asdict(ceiling) for ceiling in outcome.ceilings]
    return Ending(claim.attempt_id, AttemptState.DONE, point, ceilings=ceilings)


# A trial


def _tries_allowed(claim: Claim, outcome: Outcome) -> int:
    """For a round whose trial broke. It is 0 if the trial gave an answer, such as times or a refusal of the model."""
    has_run_before = claim.round > 1
    if outcome.status == Status.TIMEOUT:  # one that never answered may only be slow
        return MOST_TRIES_AFTER_HANG if has_run_before else 1
    fails_anew = has_run_before and outcome.status in (Status.FAILED, Status.OUT_OF_MEMORY)
    return MOST_TRIES if outcome.crashed or fails_anew else 0


def _trial(claim: Claim, outcome: Outcome) -> Trial:
    environment = outcome.environment.as_stored()
    if outcome.executed:
        environment["runtime_version"] = outcome.executed.runtime_version
    timed: dict[str, Any] = {}
    if timing := outcome.timing:
        timed = vars(timing) | {"figures": timing.figures or None, "slices": timing.slices or None}
        timed["median_ms"] = statistics.median(timing.times_ms)
    return Trial(
        result_id=claim.point.id,
        round=claim.round,
        measured_at=now(),
        status=outcome.status,
        reason=printable(outcome.reason) if outcome.reason else None,
        group_id=outcome.group_id,
        other_load=outcome.other_load,
        load_average=outcome.load_average,
        sensors=asdict(outcome.sensors) if outcome.sensors else None,
        environment=environment,
        **timed,
    )


def _as_stored(examined: Examined) -> dict[str, Any]:
    found = examined.summary.known()
    if examined.sketch:
        found[SKETCH_KEY] = asdict(examined.sketch)
    if examined.sample:
        found[SAMPLE_KEY] = examined.sample.model_dump()
    return found


def _result(claim: Claim, first_found: Summary, executed: Executed, trials: Sequence[Trial], roof: Roof) -> Result:
    """`first_found` is from the point's examination. What the runtime says it did takes the place of what was asked."""
    result = claim.point.result_from(first_found)
    broken = [state for _, state in claim.setbacks].count(AttemptState.BROKEN)
    warnings = [f"{counted(broken, 'trial')} crashed, hung or failed, and had to be run again."] if broken else []
    result = replace(
        result,
        runtime_version=executed.runtime_version,
        threads=executed.threads,
        streams=executed.streams or result.streams,
        timer=executed.timer,
        enqueue_ms=executed.phases_ms.get("enqueue"),
        copy_ms=executed.phases_ms.get("copy"),
        compute_ms=executed.phases_ms.get("compute"),
        warnings=result.warnings + warnings,
        method_version=trials[-1].environment["method_version"],
        stopped=StopReason.UNFINISHED,
    )
    return placed(with_trials(result, trials), trials, roof)


def _stopped_or_going_on(point: QueuedPoint, rule: StoppingRule) -> QueuedPoint:
    rule = replace(rule, rounds=point.wanted or rule.rounds)
    if rule.rounds or not point.trials[-1].slices:  # otherwise its rivals decide, at the end of the round
        medians_ms = [trial.median_ms for trial in point.trials if trial.median_ms]
        if reason := rule.after_trial(medians_ms, point.spent_s, span_s(point.trials)):
            return point.stopped(StopReason.SEARCH if point.wanted else reason)
    return replace(point, left_s=rule.left_s(point.rounds, point.spent_s))


def after_trial(claim: Claim, outcome: Outcome, examined: Examined | None, roof: Roof, rule: StoppingRule) -> Ending:
    """Only a point's first trial is `examined`. One that was cancelled, or is to be run again, leaves no trace."""
    if outcome.status == Status.CANCELLED:
        return Ending(claim.attempt_id, AttemptState.ABANDONED, claim.point)
    tries_allowed = _tries_allowed(claim, outcome)
    state = AttemptState.BROKEN if tries_allowed else AttemptState.DONE
    if _times_in_round(claim, AttemptState.BROKEN) < tries_allowed:
        return Ending(claim.attempt_id, state, claim.point)

    trial, point = _trial(claim, outcome), _one_round_on(claim, outcome)
    if examined and examined.summary.status == Status.UNSUPPORTED:
        return Ending(claim.attempt_id, state, point.closed(Status.UNSUPPORTED, examined.summary.reason), trial)
    if outcome.executed is None:
        failed = point.closed(outcome.status, outcome.reason, outcome.failure_code)
        return Ending(claim.attempt_id, state, failed, trial)

    first_found = examined.summary if examined else Summary.from_row(claim.examination or {"status": Status.OK})
    trials = [*point.trials, trial]
    point = replace(point, trials=trials, result=_result(claim, first_found, outcome.executed, trials, roof))
    ending = Ending(claim.attempt_id, state, _stopped_or_going_on(point, rule), trial)
    return replace(ending, examination=_as_stored(examined), layers=examined.layers) if examined else ending


# The end of a round


def _sliced_trials(points: Sequence[QueuedPoint]) -> list[Trial]:
    return [trial for point in points for trial in point.trials if trial.slices]


def _results(points: Sequence[QueuedPoint]) -> list[Result]:
    return [point.result for point in points if point.result]


def _levelled(points: Sequence[QueuedPoint], ceilings: Sequence[CeilingRow]) -> list[QueuedPoint]:
    by_id = {point.id: point for point in points}
    for device_id, members in group(points, lambda point: point.device_id).items():
        roof = Roof(ceilings, device_id)
        for result in levelled(_results(members), _sliced_trials(members)):
            point = by_id[result.result_id]
            by_id[point.id] = replace(point, result=placed(result, point.trials, roof))
    return list(by_id.values())


def _settled(points: Sequence[QueuedPoint], rule: StoppingRule, stands_alone: bool) -> list[QueuedPoint]:
    """Of those that go on, the closest rivals come first, so that they share a group."""
    still_open = [point for point in points if point.open]
    undecided = contests(_results(still_open), _sliced_trials(points))
    spent_s = {point.id: point.spent_s for point in still_open}
    reasons = rule.after_round(_results(still_open), spent_s, undecided, stands_alone)
    turns = closeness(undecided)
    in_turn = [replace(point, turn=turns.get(point.id, point.turn)) for point in points]
    return [point.stopped(reasons[point.id]) if point.id in reasons else point for point in in_turn]


def points_to_save(assignment: Assignment, endings: Sequence[Ending]) -> list[QueuedPoint]:
    """Those of the endings. If they end the round, all that took turns too: levelled, and stopped once settled."""
    claimed = [ending.point for ending in endings]
    if assignment.others is None:
        return claimed
    points, rule = [*assignment.others, *claimed], rule_at_end_of_round(assignment.sweep)
    rounds_of_open = {point.rounds for point in points if point.open}
    if rounds_of_open and (rule is None or len(rounds_of_open) > 1):
        return claimed

    timed = [point for point in points if point.result and point.result.latency_ms]
    rivals = _levelled([point for point in timed if _sliced_trials([point])], assignment.ceilings)
    if rule:
        rivals = _settled(rivals, rule, stands_alone=assignment.has_other_machines or len(rivals) == 1)
    return list({point.id: point for point in (*claimed, *rivals)}.values())
