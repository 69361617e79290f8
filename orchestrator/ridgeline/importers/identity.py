"""The ids of an imported run. They follow from what it says, so a log has the same ones however it was saved."""

from dataclasses import asdict

from ridgeline.importers import clpeak
from ridgeline.importers.runs import Run
from ridgeline_agents.protocol.files import digest

# As many hexadecimal digits as the lab's own ids have.
ID_LENGTH = 20
# A run's copies in other sweeps share the digits of its key from here on, and differ in those that people type.
SHARED_FROM = 8


def short_digest(value: object) -> str:
    return digest(value)[:ID_LENGTH]


def run_key(run: Run) -> str:
    """Any change to it makes a lab store its logs a second time, so it keeps two readings that were since corrected.

    Layers and warnings do not count, so that a run is the same with and without its profile.
    """
    columns = dict(run.columns)
    if run.tool == "benchmark_app" and "precision" in columns:
        columns["executed_precision"] = columns["precision"]
    ceilings = [asdict(ceiling) for ceiling in run.ceilings]
    for ceiling in ceilings:
        if ceiling["variant"] == clpeak.LAUNCH_VARIANT:
            ceiling["variant"] = "call"
    content: dict[str, object] = {
        "columns": columns,
        "model": run.model,
        "device": run.device,
        "device_kind": run.device_kind,
        "times_ms": run.times_ms,
        "ceilings": ceilings,
        "layers": [],
        "warnings": [],
    }
    if run.tool == "table":  # whose rows may differ in nothing else
        content |= {"machine": run.machine, "mean_ms": run.mean_ms}
    return short_digest([run.tool, content])


def copy_key(key: str, sweep_id: str) -> str:
    return short_digest([key, sweep_id])[:SHARED_FROM] + key[SHARED_FROM:]


def shared_part(key: str) -> str:
    return key[SHARED_FROM:]
