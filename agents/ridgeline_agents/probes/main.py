"""The probe process: runs one probe, and says which of its cases gave wrong numbers."""

from __future__ import annotations

import gc
import importlib
import time
from dataclasses import dataclass
from types import ModuleType

from ridgeline_agents.errors import WrongOutput
from ridgeline_agents.probes.runner import ProbeRunner
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Probe
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.tasks import ProbeJob


@dataclass(frozen=True, kw_only=True)
class ProbeRun:
    """`adapter` is the runtime's module, and `folder` holds the model of each case."""

    job: ProbeJob
    binding: RuntimeBinding
    adapter: str
    folder: str


@dataclass(frozen=True)
class ProbeReply:
    ceilings: list[Ceiling]
    caveat: str | None
    # The processor time that this process used.
    cpu_s: float


PROGRAM = Program(__name__, ProbeRun, ProbeReply, failure="It could not be measured")


def module_of(probe: Probe) -> ModuleType:
    return importlib.import_module(f"ridgeline_agents.probes.{probe}")


def run(request: ProbeRun) -> ProbeReply:
    runner = ProbeRunner(request.job, request.binding, request.adapter, request.folder)
    probe = module_of(request.job.probe)
    gc.disable()
    ceilings = list(probe.measure(runner, probe.cases(request.job, request.binding)))
    wrong = ", ".join(dict.fromkeys(case.name for case in runner.wrong_cases))
    if wrong and not ceilings:
        raise WrongOutput(f"Every case gave wrong numbers ({wrong}). Suspect the driver.")
    caveat = f"These cases gave wrong numbers, and were left out: {wrong}. Suspect the driver." if wrong else None
    return ProbeReply(ceilings, caveat, cpu_s=time.process_time())
