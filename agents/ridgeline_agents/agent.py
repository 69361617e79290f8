"""The agent: one a machine. It runs jobs one at a time and knows nothing of Ray or SQL."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from ridgeline_agents import NO_TELEMETRY
from ridgeline_agents.cache.files import Files
from ridgeline_agents.errors import JobError
from ridgeline_agents.machine import discovery, host
from ridgeline_agents.machine.slot import slot, slot_identity
from ridgeline_agents.processes.runner import Runner
from ridgeline_agents.protocol.devices import Host, RuntimeBinding
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import HashedFile, ModelFiles
from ridgeline_agents.protocol.tasks import Job, Outcome, ProbeJob
from ridgeline_agents.tasks.measure import Measurement
from ridgeline_agents.tasks.probe import run_probe

DEFAULT_CACHE_GB = 20.0
PRIVATE_VARIABLES = re.compile(r"RAY_|RIDGELINE_|HF_TOKEN")


def trial_variables() -> dict[str, str]:
    """This process's environment, to be taken before Ray changes it. Jobs run in it."""
    return {name: value for name, value in os.environ.items() if not PRIVATE_VARIABLES.match(name)} | NO_TELEMETRY


@dataclass(frozen=True)
class AgentConfig:
    """Set by whoever runs the agent, never by a sweep."""

    name: str
    cache: str
    shared_store: str | None = None
    cache_gb: float = DEFAULT_CACHE_GB
    labels: dict[str, str] = field(default_factory=dict)
    pythons: dict[str, str] = field(default_factory=dict)
    providers: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=trial_variables)


class Agent:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        shared = Path(config.shared_store) if config.shared_store else None
        self._files = Files(Path(config.cache) / "files", int(config.cache_gb * 1e9), shared)
        self._runner = self._new_runner()
        self._adapters = discovery.adapters()
        self._version = version("ridgeline")

    def _new_runner(self) -> Runner:
        return Runner(self._config.variables, Path(self._config.cache) / "scratch")

    def describe(self, only: Collection[str] | None = None) -> Host:
        """With `only`, other runtimes are not looked for."""
        config = self._config
        with slot():
            found = discovery.survey(self._new_runner, config.pythons, config.providers, only)
        return Host(host.machine_id(config.name), config.name, platform.platform(), found, config.labels)

    def abort(self) -> None:
        self._runner.abort()

    def close(self) -> None:
        self.abort()

    def _failure(self, error: JobError | OSError) -> Outcome:
        if isinstance(error, JobError):
            return Outcome(error.status, str(error))
        return Outcome(Status.FAILED, f"On {self._config.name}: {error.strerror or error}.")

    def store(self, bundle: ModelFiles, file: HashedFile, chunk: bytes, first: bool, held: str) -> Outcome | None:
        """Take part of a file that a job lacked. `held` is the slot that the sender has. An outcome is a failure."""
        try:
            with contextlib.nullcontext() if held == slot_identity() else slot():
                self._files.write(bundle, file, chunk, first)
        except (JobError, OSError) as error:
            return self._failure(error)
        return None

    def _work(self, job: Job | ProbeJob, binding: RuntimeBinding) -> Outcome:
        means = (
            self._adapters[binding.runtime],
            self._config.pythons.get(binding.python or ""),
            self._files,
            self._runner,
        )
        if isinstance(job, ProbeJob):
            return run_probe(job, binding, *means)
        if missing := self._files.missing(job.bundles):
            self._files.make_room(job.bundles)
            return Outcome(Status.FAILED, "The model did not stay in the agent's cache.", missing=missing)
        return Measurement(job, binding, *means).run()

    def run(self, job: Job | ProbeJob, binding: RuntimeBinding) -> Outcome:
        """Run one job on the device that `route` reaches. A failure is an outcome, never an exception."""
        self._runner.aborted = False
        with slot():
            start = time.monotonic()
            try:
                outcome = self._work(job, binding)
            except (JobError, OSError) as error:
                outcome = self._failure(error)
            return replace(
                outcome,
                environment=host.environment() | {"ridgeline": self._version} | outcome.environment,
                load_average=psutil.getloadavg()[0],
                elapsed_s=outcome.elapsed_s or time.monotonic() - start,
            )
