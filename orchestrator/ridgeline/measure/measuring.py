"""Has an agent run an assignment's trials or its probe, and turns each reply into the ending of an attempt.

Some trials take turns with a yardstick: one case of a probe, which measures a ceiling beside them.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ridgeline.core.records import CeilingRow, Machine
from ridgeline.core.workload import workload_asked
from ridgeline.measure import recording
from ridgeline.measure.calibrating import probe_points
from ridgeline.measure.claiming import Assignment, takes_turns
from ridgeline.measure.examining import examine, training_sample
from ridgeline.measure.links.link import AgentClient
from ridgeline.measure.planning.binder import least_memory, work_of
from ridgeline.stats import roofline
from ridgeline.stats.compare import pair_slices
from ridgeline.stats.roofline import PER_CALL, Roof, needs_another_reading, reached_at
from ridgeline.stats.rounds import StoppingRule
from ridgeline.stats.summary import figures_of
from ridgeline.stats.work import Work, narrowing
from ridgeline.storage.model_store import ModelStore
from ridgeline.storage.queue import Claim, Ending, QueuedPoint
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.enums import PACKED_WEIGHTS, CeilingKind, Precision, Status
from ridgeline_agents.protocol.measurements import CurvePoint, Slice
from ridgeline_agents.protocol.tasks import (
    PROBE,
    SIDE_BY_SIDE,
    GroupMember,
    GroupRequest,
    Job,
    Outcome,
    ProbeJob,
    ProbeRequest,
    Yardstick,
)

# Two cases whose rates are this close reach the same ceiling, within the noise of a calibration.
NEAR_CEILING = 0.95
# A search spends a yardstick only on the points that go on.
FIRST_ROUND, FIRST_ROUND_IN_SEARCH = 1, 2
# Where other work spoils every yardstick, it is given up after this round.
LAST_ROUND = 5

AnyJob = TypeVar("AnyJob", Job, ProbeJob)


@dataclass(frozen=True)
class _Need:
    """What a job asks of its device in each call."""

    precision: str
    threads: int | None
    flops: int
    least_bytes: int

    def ceiling(self, kind: CeilingKind, roof: Roof) -> float | None:
        if kind == CeilingKind.COMPUTE:
            return roof.gflops(self.precision, self.threads)
        return roof.gb_per_s(self.threads, self.least_bytes)

    def floor(self, kind: CeilingKind, roof: Roof) -> float:
        ceiling = self.ceiling(kind, roof)
        amount = self.flops if kind == CeilingKind.COMPUTE else self.least_bytes
        return amount / ceiling if ceiling else 0.0


@dataclass(frozen=True, kw_only=True)
class PlannedYardstick:
    """`calibrated` is what the yardstick's runtime reached then, and `device_best` what any runtime did."""

    request: Yardstick
    kind: CeilingKind
    calibrated: float
    device_best: float

    def figures(self, yardstick: Sequence[Slice], trial: Sequence[Slice]) -> dict[str, float]:
        """For the trial to store. Empty if other work took the cores, since no true ceiling can be had then."""
        pair = pair_slices(yardstick, trial, "calls_per_s")
        if pair is None or not pair.clean:
            return {}
        giga_per_call = self.request.point.size / 1e9
        reached = giga_per_call * statistics.median(timed.calls_per_s for timed in yardstick)
        # A better runtime that could not run here is taken to have slowed as much, and never to have sped up.
        best = max(reached, self.device_best * min(1.0, reached / self.calibrated))
        return {PER_CALL[self.kind]: math.exp(pair.typical) * giga_per_call * best / reached}


def _binding_of(row: CeilingRow, device: Device) -> RuntimeBinding | None:
    for binding in device.bindings:
        is_same = (binding.runtime, binding.stored_provider, binding.python) == (row.runtime, row.provider, row.python)
        if is_same and "onnx" in binding.formats:
            return binding
    return None


def steadiest_product(row: CeilingRow) -> roofline.CurvePoint | None:
    """The product that set a compute ceiling, or the one on each core if that came near it.

    Threads that share a product all wait for the slowest core, which a model's threads may not. The highest point of
    the curve will not do either: it may be a quick figure from a lucky moment.
    """
    products = [point for point in roofline.curve_of(row) if point.is_product]
    on_each_core = [point for point in products if point.is_on_each_core and point.value >= NEAR_CEILING * row.value]
    return min(on_each_core or products, key=lambda point: abs(point.value - row.value), default=None)


def _best_point(row: CeilingRow, need: _Need) -> CurvePoint | None:
    if row.kind == CeilingKind.MEMORY:
        best = max(reached_at(row, need.least_bytes), key=lambda point: point.value, default=None)
    else:
        best = steadiest_product(row)
    return CurvePoint(best.case, best.size, best.value) if best and best.case else None


def _kinds_in_turn(point: QueuedPoint) -> tuple[CeilingKind | None, ...]:
    return figures_of(workload_asked(point.settings)).yardsticks


def _yardstick_is_due(claim: Claim, roof: Roof) -> bool:
    """Each of its workload's ceilings gets a round. After that, only a reading that is in doubt does."""
    point = claim.point
    first_round = FIRST_ROUND_IN_SEARCH if point.wanted else FIRST_ROUND
    if not roof.rows or not first_round <= claim.round <= LAST_ROUND:
        return False
    if claim.round < first_round + len(_kinds_in_turn(point)):
        return True
    if not any(name in (trial.figures or {}) for trial in point.trials for name in PER_CALL.values()):
        return True  # other work spoilt every one so far
    return point.result is not None and needs_another_reading(point.result, point.trials, roof)


def plan_yardstick(
    claim: Claim, job: Job, work: Work, machine: Machine, device: Device, roof: Roof
) -> PlannedYardstick | None:
    """None if the device has no ceiling that can be measured again here."""
    asked = job.settings
    precision = Precision.INT8 if asked.precision in PACKED_WEIGHTS else asked.precision
    threads = min(asked.threads, device.cores or asked.threads) if asked.threads else None
    stored_bytes = int((work.weight_bytes + work.cache_bytes) * narrowing(job.counted_precision, asked.precision))
    need = _Need(precision, threads, 2 * work.macs, stored_bytes + work.input_bytes + work.output_bytes)
    kinds = _kinds_in_turn(claim.point)
    kind = kinds[(claim.round - 1) % len(kinds)] or max(PER_CALL, key=lambda kind: need.floor(kind, roof))

    rows = [row for row in roof.of(kind) if kind == CeilingKind.MEMORY or row.precision == precision]
    runnable = [row for row in rows if row.curve and _binding_of(row, device)]
    if not runnable:
        return None
    row = max(runnable, key=lambda row: (row.threads == threads, row.value))
    binding, point = _binding_of(row, device), _best_point(row, need)
    calibrated = need.ceiling(kind, Roof(runnable, row.device_id, row.runtime))
    device_best = need.ceiling(kind, roof)
    if not (binding and point and calibrated and device_best):
        return None
    *_, probe = probe_points(machine, device, binding, [kind], [precision])
    if kind == CeilingKind.COMPUTE and probe.job.settings.precision != precision:
        return None
    request = Yardstick(probe=ProbeRequest(probe.job, binding), point=point, variant=row.variant, threads=threads)
    return PlannedYardstick(request=request, kind=kind, calibrated=calibrated, device_best=device_best)


# Trials and probes


@dataclass(frozen=True)
class _PlannedTrial:
    """One that is ready to be asked for. `work` is counted only for an examination or a yardstick."""

    claim: Claim
    job: Job
    device: Device
    binding: RuntimeBinding
    roof: Roof
    work: Work | None
    yardstick: PlannedYardstick | None


def _located(claim: Claim, job_type: type[AnyJob], machine: Machine) -> tuple[AnyJob, Device, RuntimeBinding]:
    """Goes by what the machine offers now, since a restart may renumber its devices."""
    try:
        job = codec.from_data(job_type, claim.job)
    except codec.CodecError as error:
        raise JobError(f"The queued job could not be read: {error}. Submit the sweep again.") from None
    for device in machine.devices:
        for binding in device.bindings:
            if device.key == job.device_key and binding.serves(job.settings):
                return job, device, binding
    raise Unsupported(f"{machine.name} no longer offers {job.settings.runtime} on this device.")


def _plan(assignment: Assignment, claim: Claim, store: ModelStore) -> _PlannedTrial:
    """Raises JobError if the agent cannot even be asked."""
    queued, device, binding = _located(claim, Job, assignment.machine)
    job = replace(queued, examine=claim.round == 1, sweep_id=claim.point.sweep_id)
    roof = Roof(assignment.ceilings, claim.point.device_id)
    wants_yardstick = takes_turns(claim.point) and _yardstick_is_due(claim, roof)
    work = work_of(store, job) if job.examine or wants_yardstick else None
    yardstick = plan_yardstick(claim, job, work, assignment.machine, device, roof) if wants_yardstick and work else None
    return _PlannedTrial(claim, job, device, binding, roof, work=work, yardstick=yardstick)


def _ask(agent: AgentClient, trials: Sequence[_PlannedTrial]) -> list[Outcome]:
    if not trials:
        return []
    members = [GroupMember(one.job, one.binding, one.yardstick.request if one.yardstick else None) for one in trials]
    reply = agent.run(SIDE_BY_SIDE, GroupRequest(tuple(members), trials[0].claim.round))
    if reply.status == Status.OK and len(reply.outcomes) != len(trials):
        reply = replace(reply, status=Status.FAILED, reason="The agent did not answer for every trial.")
    if reply.status == Status.OK:
        machine = reply.environment.machine
        return [
            replace(outcome, environment=replace(outcome.environment, machine=machine), load_average=reply.load_average)
            for outcome in reply.outcomes
        ]
    if reply.status == Status.CANCELLED or len(trials) == 1:
        return [Outcome(reply.status, reply.reason, reply.environment, failure_code=reply.failure_code)] * len(trials)
    # One model's files may be at fault, or all of them together may be too large for the agent's cache.
    return [outcome for trial in trials for outcome in _ask(agent, [trial])]


def _completed(trial: _PlannedTrial, outcome: Outcome) -> Outcome:
    """With what the coordinator knows and the agent does not."""
    if outcome.status == Status.OK and not (outcome.timing and outcome.executed):
        outcome = Outcome(Status.FAILED, "The agent said that the trial succeeded, but gave no times.")
    if outcome.status == Status.OUT_OF_MEMORY and (need := least_memory(trial.job)):
        outcome = replace(outcome, reason=f"{outcome.reason} {need}")
    if trial.yardstick and outcome.timing:
        figures = outcome.timing.figures | trial.yardstick.figures(outcome.yardstick_slices, outcome.timing.slices)
        outcome = replace(outcome, timing=replace(outcome.timing, figures=figures))
    return replace(outcome, environment=replace(outcome.environment, driver=trial.device.driver))


def _ending(
    assignment: Assignment, agent: AgentClient, store: ModelStore, trial: _PlannedTrial, outcome: Outcome
) -> Ending:
    outcome, files, examined = _completed(trial, outcome), {}, None
    if outcome.examination:
        try:
            files = codec.to_data(agent.fetch(trial.job, outcome.examination))
        except JobError as error:
            outcome = Outcome(error.status, str(error), failure_code=error.code)
    if outcome.examination:
        types = outcome.examination.weight_types
        examined = examine(trial.job, outcome, work_of(store, trial.job, types) if types else trial.work)
        if predictor := assignment.predictors.get(trial.claim.point.device_id):
            examined = replace(examined, sample=training_sample(trial.job, trial.work, examined.layers, predictor))
    rule = StoppingRule.of(assignment.sweep.spec)
    return replace(recording.after_trial(trial.claim, outcome, examined, trial.roof, rule), files=files)


def _probe(assignment: Assignment, agent: AgentClient) -> Ending:
    (claim,) = assignment.claims
    try:
        job, device, binding = _located(claim, ProbeJob, assignment.machine)
    except JobError as error:
        return recording.after_refusal(claim, error)
    return recording.after_probe(claim, agent.run(PROBE, ProbeRequest(job, binding)), device, binding)


def carry_out(assignment: Assignment, agent: AgentClient, store: ModelStore) -> list[Ending]:
    """One for each claim. Raises AgentLost if the agent goes away."""
    if assignment.is_probe:
        return [_probe(assignment, agent)]
    endings, trials = [], []
    for claim in assignment.claims:
        try:
            trials.append(_plan(assignment, claim, store))
        except JobError as error:
            endings.append(recording.after_refusal(claim, error))
    for trial, outcome in zip(trials, _ask(agent, trials), strict=True):
        endings.append(_ending(assignment, agent, store, trial, outcome))
    return endings
