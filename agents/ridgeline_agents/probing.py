"""The steps of one probe on an agent: build its cases, then run it in a fresh process."""

import importlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ridgeline_agents import host, probes
from ridgeline_agents.files import Files
from ridgeline_agents.jobs import Ceiling, Outcome, ProbeJob
from ridgeline_agents.process import Runner
from ridgeline_agents.protocol import Route, digest


def run_probe(job: ProbeJob, route: Route, adapter: str, python: str | None, files: Files, runner: Runner) -> Outcome:
    cases = importlib.import_module(f"{probes.__name__}.{job.probe}").cases(job, route)

    def make(folder: Path) -> dict[str, Any]:
        from ridgeline_agents.probes.graphs import build

        for case in cases:
            (folder / case.file).write_bytes(build(case).SerializeToString())
        return {}

    folder, _ = files.product(digest([[asdict(case) for case in cases], probes.EDITION]), make, [])
    request = {"job": asdict(job), "route": asdict(route), "adapter": adapter, "folder": str(folder)}
    meter = host.LoadMeter()
    answer = runner.run("ridgeline_agents.probes.rig", request, job.timeout_s + job.seconds, python)
    found = [Ceiling(**ceiling) for ceiling in answer["ceilings"]]
    return Outcome("ok", answer["caveat"], ceilings=found, other_load=meter.other_cores(answer["cpu_s"]))
