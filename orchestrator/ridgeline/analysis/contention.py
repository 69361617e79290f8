"""The one definition of a busy machine, for warnings, findings, caveats and ceilings alike."""

from collections.abc import Iterable

from ridgeline.records import Result, Trial

# Other load is read from counters that tick every 10 ms, and includes our own agent; below this it is noise.
BUSY_CORES = 0.3
# On a large machine, a little other work finds a free core.
BUSY_SHARE = 0.05


def busy_above(cores: int | None) -> float:
    """How many of a machine's `cores` other work may keep occupied without disturbing a measurement."""
    return max(BUSY_CORES, BUSY_SHARE * (cores or 0))


def is_busy(other_load: float | None, cores: int | None) -> bool:
    return (other_load or 0) > busy_above(cores)


def machine_cores(result: Result, trials: Iterable[Trial]) -> int | None:
    """The logical cores of the machine that measured `result`. `trials` may include those of other results."""
    counts = [trial.environment.get("logical_cpus") for trial in trials if trial.result_id == result.result_id]
    return max(filter(None, counts), default=None)


def was_busy(result: Result, trials: Iterable[Trial]) -> bool:
    """Whether the machine was busy during a result's typical trial."""
    return is_busy(result.other_load, machine_cores(result, trials))
