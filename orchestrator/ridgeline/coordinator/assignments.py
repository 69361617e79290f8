"""For each kind of task: how a claimed point becomes a request, and what records the reply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from ridgeline.coordinator import calibrating, recording
from ridgeline.coordinator.examining import examine
from ridgeline.coordinator.link import AgentClient
from ridgeline.records import Machine
from ridgeline.storage.graphs import work_of
from ridgeline.storage.model_store import ModelStore
from ridgeline.sweeps.stopping import StoppingRule
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.tasks import (
    MEASURE,
    PROBE,
    AnyReply,
    AnyRequest,
    Job,
    MeasureRequest,
    Outcome,
    ProbeJob,
    ProbeRequest,
    Task,
)
from ridgeline_db import queue

# A change to the database. It may be tried more than once, so the slow work comes before it.
Change = Callable[[sa.Connection], None]


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """A point that a machine has claimed. `spec` is its sweep's, as stored."""

    claim: queue.Claim
    spec: Mapping[str, Any]
    machine: Machine
    agent: AgentClient
    model_store: ModelStore

    def job(self, job_type: type[codec.Record]) -> codec.Record:
        fields = {name: value for name, value in self.claim.point.job.items() if name != "kind"}
        try:
            return codec.from_data(job_type, fields)
        except codec.CodecError as error:
            raise JobError(f"The queued job could not be read: {error}. Submit the sweep again.") from None

    def locate(self, job: Job | ProbeJob) -> tuple[Device, RuntimeBinding]:
        """Goes by what the machine offers now, since a restart may renumber its devices."""
        for device in self.machine.devices:
            for binding in device.routes:
                if device.key == job.device_key and binding.serves(job.settings):
                    return device, binding
        raise Unsupported(f"{self.machine.name} no longer offers {job.settings.runtime} on this device.")

    def ask(self, task: Task[AnyRequest, AnyReply], request: AnyRequest) -> AnyReply:
        """The agent's reply, or one that says why there is none."""
        try:
            return self.agent.run(task, request)
        except JobError as error:
            return task.reply(error.status, str(error))


def _run_trial(assignment: Assignment, job: Job) -> Outcome:
    try:
        device, binding = assignment.locate(job)
    except Unsupported as error:
        return Outcome(error.status, str(error))
    outcome = assignment.ask(MEASURE, MeasureRequest(job, binding))
    return replace(outcome, environment=replace(outcome.environment, driver=device.driver))


def _measure(assignment: Assignment) -> Change:
    claim = assignment.claim
    job = replace(assignment.job(Job), examine=claim.round == 1)
    outcome = _run_trial(assignment, job)
    examined = examine(job, outcome, work_of(assignment.model_store, job)) if outcome.examination else None
    return lambda connection: recording.record(connection, claim, outcome, examined, StoppingRule.of(assignment.spec))


def _probe(assignment: Assignment) -> Change:
    job = assignment.job(ProbeJob)
    device, binding = assignment.locate(job)
    outcome = assignment.ask(PROBE, ProbeRequest(job, binding))
    return lambda connection: calibrating.record_probe(
        connection, assignment.claim, outcome, device=device, binding=binding
    )


# Each has the agent do the task, and returns what records the reply. A JobError from one closes the point.
KINDS: dict[str, Callable[[Assignment], Change]] = {
    MEASURE.kind: _measure,
    PROBE.kind: _probe,
}


def _kind_of(point: queue.QueuedPoint) -> str:
    """A stored job names its `kind`, unless it is a trial or a probe, which the point's own columns tell apart."""
    implied = PROBE.kind if point.probe else MEASURE.kind
    return str(point.job.get("kind", implied))


def _close_unasked(connection: sa.Connection, claim: queue.Claim, error: JobError) -> None:
    if queue.end_attempt(connection, claim, queue.AttemptState.DONE):
        recording.close_point(connection, claim.point, error.status, str(error))


def carry_out(assignment: Assignment) -> Change:
    """Have the agent do the point's task, and return what records it. Raises AgentLost if the agent goes away."""
    kind = _kind_of(assignment.claim.point)
    try:
        if kind not in KINDS:
            raise Unsupported(f"This version of Ridgeline does not know the task {codec.quoted(kind)}. Upgrade it.")
        return KINDS[kind](assignment)
    except JobError as error:
        refusal = error
    return lambda connection: _close_unasked(connection, assignment.claim, refusal)
