"""The agent: one a machine. It runs jobs one at a time and knows nothing of Ray or SQL."""

import os
import re
import time
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import psutil

from ridgeline_agents import NO_TELEMETRY, discovery, host
from ridgeline_agents.process import Runner
from ridgeline_agents.protocol import Executed, Host, Job, JobError, Outcome, Route, Timing
from ridgeline_agents.slot import slot
from ridgeline_agents.store import Store

PRIVATE_VARIABLES = re.compile(r"RAY_|RIDGELINE_|HF_TOKEN")


def trial_variables() -> dict[str, str]:
    """This process's environment, to be taken before Ray changes it. Jobs run in it."""
    return {name: value for name, value in os.environ.items() if not PRIVATE_VARIABLES.match(name)} | NO_TELEMETRY


@dataclass(frozen=True)
class AgentConfig:
    """Set by whoever runs the agent, never by a sweep."""

    name: str
    cache: str
    store: str
    variables: dict[str, str] = field(default_factory=trial_variables)


class Agent:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._store = Store(Path(config.store))
        self._runner = Runner(config.variables, Path(config.cache) / "scratch")
        self._adapters = discovery.adapters()
        self._version = version("ridgeline")

    def describe(self) -> Host:
        with slot():
            return discovery.discover(self._config.name, self._runner)

    def abort(self) -> None:
        self._runner.abort()

    def run(self, job: Job, route: Route) -> Outcome:
        """Run one job on the device that `route` reaches. A failure is an outcome, never an exception."""
        self._runner.aborted = False
        with slot():
            start = time.monotonic()
            try:
                outcome = self._trial(job, route)
            except JobError as error:
                outcome = Outcome(error.status, str(error))
            except OSError as error:
                outcome = Outcome("failed", f"On {self._config.name}: {error.strerror or error}.")
            return replace(
                outcome,
                environment=host.environment() | {"ridgeline": self._version} | outcome.environment,
                load_average=psutil.getloadavg()[0],
                elapsed_s=time.monotonic() - start,
            )

    def _trial(self, job: Job, route: Route) -> Outcome:
        request = {
            "adapter": self._adapters[route.runtime],
            "target": route.target,
            "model": str(self._store.path(job.model)),
            "settings": asdict(job.settings),
            "inputs": [asdict(spec) for spec in job.inputs],
        }
        meter = host.LoadMeter()
        answer = self._runner.run("ridgeline_agents.trial", request, job.timeout_s)
        return Outcome(
            "ok",
            timing=Timing(**answer["timing"]),
            executed=Executed(**answer["executed"]),
            environment=answer["environment"],
            other_load=meter.other_cores(answer["cpu_s"]),
        )
