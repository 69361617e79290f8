"""Other work was using the machine or the GPU."""

from dataclasses import dataclass

from ridgeline.analysis.causes import Cause
from ridgeline.analysis.contention import machine_cores, was_busy
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Advice, Fact, Finding, Impact, Severity

CAUSE = Cause("contention")

# Load is read from coarse counters, so the trial and other work may seem to want this many cores too many.
SLACK_CORES = 0.2
# A trial that was short of cores casts doubt on its other findings, so this comes before nearly all of them.
SHORT_OF_CORES = Impact(severity=Severity.FAULT, priority=0.9)
# With cores to spare, only caches and memory were shared.
CORES_TO_SPARE = Impact(severity=Severity.NOTE, priority=0.3)

MEASURE_AGAIN = Advice("Measure again when the machine is quiet.")


@dataclass(frozen=True, kw_only=True)
class GpuShared(Fact):
    WORDING = "{{ processes | counted('other program') }} had the GPU open."
    EVIDENCE = ("processes",)

    processes: int


@dataclass(frozen=True, kw_only=True)
class CoresShared(Fact):
    WORDING = (
        "Other work kept {{ other_load | tenths }} of the {{ cores }} cores busy"
        "{% if short_of_cores %}, so the trial did not get all that it asked for{% endif %}."
    )
    EVIDENCE = ("other_load", "cores")

    other_load: float
    cores: int | None
    short_of_cores: bool


def _on_gpu(details: ResultDetails) -> Finding | None:
    readings = [trial.sensors for trial in details.trials if trial.sensors]
    processes = max((reading.get("other_processes") or 0 for reading in readings), default=0)
    if not processes:
        return None
    shared = GpuShared(processes=processes)
    return Finding(cause=CAUSE, facts=(shared,), advice=MEASURE_AGAIN, impact=Impact(severity=Severity.FAULT))


def _on_cpu(details: ResultDetails) -> Finding | None:
    result = details.result
    if not was_busy(result, details.trials):
        return None
    cores = machine_cores(result, details.trials)
    other_load = result.other_load or 0
    short_of_cores = (result.threads or 1) + other_load > (cores or 0) + SLACK_CORES
    return Finding(
        cause=CAUSE,
        facts=(CoresShared(other_load=other_load, cores=cores, short_of_cores=short_of_cores),),
        advice=MEASURE_AGAIN,
        impact=SHORT_OF_CORES if short_of_cores else CORES_TO_SPARE,
    )


def find(details: ResultDetails) -> Finding | None:
    return _on_gpu(details) or _on_cpu(details)
