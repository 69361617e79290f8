"""The steps of one probe on an agent: build its cases, then run it in a fresh process."""

import importlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ridgeline_agents import probes
from ridgeline_agents.machine import host
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.protocol.measurements import Ceiling
from ridgeline_agents.protocol.tasks import ProbeOutcome, ProbeRequest
from ridgeline_agents.tasks.workplace import Workplace


def run(asked: ProbeRequest, workplace: Workplace) -> ProbeOutcome:
    job, binding, files, runner = asked.job, asked.binding, workplace.files, workplace.runner
    adapter, python = workplace.adapter(binding), workplace.interpreter(binding)
    cases = importlib.import_module(f"{probes.__name__}.{job.probe}").cases(job, binding)

    def make(folder: Path) -> dict[str, Any]:
        from ridgeline_agents.probes.graphs import build

        for case in cases:
            (folder / case.file).write_bytes(build(case).SerializeToString())
        return {}

    folder, _ = files.product(digest([[asdict(case) for case in cases], probes.EDITION]), make, [])
    request = {"job": asdict(job), "route": asdict(binding), "adapter": adapter, "folder": str(folder)}
    meter = host.LoadMeter()
    answer = runner.run("ridgeline_agents.probes.runner", request, job.timeout_s + job.seconds, python)
    found = [codec.from_data(Ceiling, ceiling) for ceiling in answer["ceilings"]]
    return ProbeOutcome(Status.OK, answer["caveat"], ceilings=found, other_load=meter.other_cores(answer["cpu_s"]))
