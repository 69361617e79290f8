"""The task `probe`: build a probe's cases, then run it in a fresh process."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ridgeline_agents import probes
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.machine import host
from ridgeline_agents.probes import runner
from ridgeline_agents.probes.cases import Case, build
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.enums import FailureCode, Status
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.protocol.tasks import ProbeOutcome, ProbeRequest
from ridgeline_agents.tasks import TaskContext

# A moment's work does not make a machine busy.
LOOKS = 5


def _write_models(cases: Sequence[Case], folder: Path) -> Product:
    for case in cases:
        (folder / case.file).write_bytes(build(case))
    return Product()


def prepare(request: ProbeRequest, context: TaskContext) -> tuple[runner.ProbeRun, list[Case]]:
    """What a probe's process is told, and its cases."""
    job, binding = request.job, request.binding
    cases = runner.module_of(job.probe).cases(job, binding)
    key = digest([codec.to_data(cases), probes.EDITION])
    folder, _ = context.files.product(key, partial(_write_models, cases), Product)
    return runner.ProbeRun(job, binding, context.adapters[binding.runtime], str(folder)), cases


def run(request: ProbeRequest, context: TaskContext) -> ProbeOutcome:
    job = request.job
    if job.most_other_load is not None and all(host.other_load_now() > job.most_other_load for _ in range(LOOKS)):
        reason = "Left out, since other work kept the machine too busy for a true ceiling. The next sweep tries again."
        raise Unsupported(reason, FailureCode.TOO_BUSY)
    probe_run, _ = prepare(request, context)
    interpreter = context.interpreter(request.binding)
    meter = host.LoadMeter()
    reply = context.runner.run(runner.PROBE, probe_run, job.timeout_s + job.seconds, interpreter)
    return ProbeOutcome(Status.OK, reply.caveat, ceilings=reply.ceilings, other_load=meter.other_cores(reply.cpu_s))
