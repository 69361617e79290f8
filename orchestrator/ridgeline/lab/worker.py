"""The coordinator's side of one machine: claim a point, have the agent run it, store what came back."""

from typing import Protocol

from pydantic import TypeAdapter

from ridgeline.lab import ledger
from ridgeline.records import Machine
from ridgeline.sweeps.stopping import StoppingRule
from ridgeline_agents.protocol import Job, Outcome, Route
from ridgeline_db import queue, reads
from ridgeline_db.database import Database

JOBS = TypeAdapter(Job)


class AgentLost(Exception):
    """The agent died or went out of reach. Its job may still be running."""


class Link(Protocol):
    """A way to reach one agent."""

    def run(self, job: Job, route: Route) -> Outcome: ...


class Worker:
    def __init__(self, database: Database, machine: Machine, link: Link) -> None:
        self._database, self._machine, self._link = database, machine, link

    def step(self, sweep_id: str) -> bool:
        """Run the sweep's next trial on this machine. False if it has none."""
        with self._database.write() as connection:
            claim = queue.claim(connection, self._machine.id, sweep_id)
            rule = StoppingRule.of(reads.find_sweeps(connection, sweep_id, 1)[0]["spec"])
        if claim is None:
            return False
        try:
            outcome = self._run(JOBS.validate_python(claim.point["job"]))
        except AgentLost as lost:
            with self._database.write() as connection:
                ledger.record_loss(connection, claim, str(lost))
            return True
        with self._database.write() as connection:
            ledger.record(connection, claim, outcome, rule)
        return True

    def _run(self, job: Job) -> Outcome:
        for device in self._machine.devices:
            for route in device.routes:
                if (device.key, route.runtime) == (job.device_key, job.settings.runtime):
                    return self._link.run(job, route)
        return Outcome("unsupported", f"{self._machine.name} no longer offers {job.settings.runtime} on this device.")
