"""What other work, or a battery, could have changed. Warnings, findings, verdicts, caveats and ceilings all ask here.

A result that met other work either kept its cores or lost them. If it lost them, its times show nothing. If it kept
them, the other work still shared its caches, its memory and its clock, and may have been its hyperthread. That can
lengthen its times, and moves a ratio only as far as it slows one of the two more than the other.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from ridgeline.core.records import Result, Trial
from ridgeline_agents.protocol.enums import DeviceKind, PowerSource
from ridgeline_agents.protocol.measurements import LEAST_CLEAN_SHARE, clean_turns

# Other load is read from counters that tick every 10 ms, and includes our own agent; below this it is noise.
BUSY_CORES = 0.3
# On a large machine, a little other work finds a free core.
BUSY_SHARE = 0.05
# Load is read from coarse counters, so the trial and other work may seem to want this many cores too many.
SLACK_CORES = 0.2
# Up to this share of the logical cores, no thread needs another's hyperthread or an efficiency core.
ROOMY_SHARE = 0.5
# Fewer trials give no interval for an allowance to widen.
FEWEST_CLEAN_TRIALS = 2

# The most that a result is slowed by sharing a core's hyperthreads, or the memory's bandwidth, with one neighbour.
SHARING = 2.0
# The most that it is slowed by losing its cores, for each thread, since they all wait for the one that is not running.
LOSING = 3.0
# Two results that took turns on the same cores met the same neighbour. The first factor is how much more it may slow
# one of them if they run the same kernels on like work, and the second if they do not.
LIKE_WORK, UNLIKE_WORK = 1.02, 1.1
# Work is alike if its arithmetic for each byte is within this factor.
LIKE_INTENSITY = 1.1
# One core can draw about this much from main memory, so a result that moves as much may do nothing but wait for it.
CORE_BYTES_PER_S = 10e9


class Evidence(IntEnum):
    """What a finding can rest on, from the hardest to spoil."""

    # What ran, and how. No time bears on it.
    STRUCTURE = 1
    # Ratios to what took turns with it: another result, or a yardstick.
    RATIOS = 2
    # Absolute times, profiles, and shares of a ceiling that was measured at another time.
    TIMES = 3


def busy_above(cores: int | None) -> float:
    """How many of a machine's `cores` other work may keep occupied without disturbing a measurement."""
    return max(BUSY_CORES, BUSY_SHARE * (cores or 0))


def is_busy(other_load: float | None, cores: int | None) -> bool:
    return (other_load or 0) > busy_above(cores)


def met_other_work(trial: Trial) -> bool:
    return is_busy(trial.other_load, trial.environment.get("logical_cpus"))


def trials_of(result: Result, trials: Iterable[Trial]) -> list[Trial]:
    """Wherever a function takes a result and trials, these may include those of other results."""
    return [trial for trial in trials if trial.result_id == result.result_id]


def machine_cores(result: Result, trials: Iterable[Trial]) -> int | None:
    counts = [trial.environment.get("logical_cpus") for trial in trials_of(result, trials)]
    return max(filter(None, counts), default=None)


def was_busy(result: Result, trials: Iterable[Trial]) -> bool:
    """Whether the machine was busy during a result's typical trial."""
    return is_busy(result.other_load, machine_cores(result, trials))


def _cores_wanted(result: Result) -> float:
    return (result.threads or 1) + (result.other_load or 0)


def was_short_of_cores(result: Result, trials: Sequence[Trial]) -> bool:
    cores = machine_cores(result, trials)
    return cores is not None and was_busy(result, trials) and _cores_wanted(result) > cores + SLACK_CORES


def gpu_sharers(trials: Iterable[Trial]) -> int:
    """The most other programs that had the GPU open."""
    return max((trial.sensors.get("other_processes") or 0 for trial in trials if trial.sensors), default=0)


def throttle_reasons(trials: Iterable[Trial]) -> list[str]:
    return sorted({reason for trial in trials if trial.sensors for reason in trial.sensors.get("throttled", ())})


def was_disturbed(result: Result, trials: Sequence[Trial]) -> bool:
    """Whether other work competed for the device that was measured, so that its times may be too long.

    Work on a CPU shares caches and memory even with cores to spare. Any other device needs only a core to feed it.
    """
    if gpu_sharers(trials_of(result, trials)):
        return True
    if result.device_kind == DeviceKind.CPU:
        return was_busy(result, trials)
    return was_short_of_cores(result, trials)


def _kept_its_cores(result: Result, trials: Sequence[Trial]) -> bool:
    """Whether most of its trials rest on slices that waited for no core."""
    cores = machine_cores(result, trials)
    own = [trial.slices for trial in trials_of(result, trials) if trial.slices]
    if not cores or result.device_kind != DeviceKind.CPU:
        return False
    if any(timed.disturbed is None for slices in own for timed in slices):  # only Linux tells
        has_room = _cores_wanted(result) <= ROOMY_SHARE * cores
    else:  # a thread that waits out a whole slice is not seen to, so the load must have left gaps too
        has_room = _cores_wanted(result) <= cores + 1 - LEAST_CLEAN_SHARE
    clean = [slices for slices in own if clean_turns(slices)]
    return has_room and len(clean) >= FEWEST_CLEAN_TRIALS and len(clean) > len(own) / 2


def evidence_left(result: Result, trials: Sequence[Trial]) -> Evidence:
    """The most that other work left standing."""
    if not was_disturbed(result, trials):
        return Evidence.TIMES
    return Evidence.RATIOS if _kept_its_cores(result, trials) else Evidence.STRUCTURE


def is_spoilt(result: Result, trials: Sequence[Trial]) -> bool:
    """It shared its GPU, or is not known to have kept its cores, so that not even a ratio can rest on it."""
    return evidence_left(result, trials) == Evidence.STRUCTURE


def most_slowdown(result: Result, trials: Sequence[Trial]) -> float:
    """How many times as fast it may be on a quiet machine. It is never slower there."""
    threads = result.threads if result.device_kind == DeviceKind.CPU else None
    slowdowns = {Evidence.TIMES: 1.0, Evidence.RATIOS: SHARING, Evidence.STRUCTURE: LOSING * (threads or 1)}
    return slowdowns[evidence_left(result, trials)]


def _is_like_work(first: Result, second: Result) -> bool:
    kernels = [(side.runtime, side.precision, side.batch, side.streams, side.options) for side in (first, second)]
    lower, higher = sorted(side.intensity or 0 for side in (first, second))
    return kernels[0] == kernels[1] and 0 < higher <= LIKE_INTENSITY * lower


def _more_for_its_traffic(result: Result, other: Result) -> float:
    """How much more than `other` it may be slowed by a neighbour that empties the caches and loads the memory."""
    own, others = (side.least_bytes * (side.calls_per_s or 0) for side in (result, other))
    exposed_share = max(0.0, own - others) / max(own, CORE_BYTES_PER_S)
    return 1 + exposed_share * (SHARING - 1)


def allowance(result: Result, other: Result, trials: Sequence[Trial], *, side_by_side: bool) -> float:
    """How many times better it may do against `other` on a quiet machine. It is 1 if either is spoilt.

    `side_by_side` says that their ratio rests on turns that were clean for both, on the same cores.
    """
    worst = min(evidence_left(result, trials), evidence_left(other, trials))
    if worst != Evidence.RATIOS:
        return 1.0
    if not side_by_side:
        return most_slowdown(result, trials)
    return (LIKE_WORK if _is_like_work(result, other) else UNLIKE_WORK) * _more_for_its_traffic(result, other)


def ran_on_battery(trial: Trial) -> bool:
    """Many laptops then hold their clocks down."""
    return bool(trial.environment.get("power_source") == PowerSource.BATTERY)


def was_on_battery(result: Result, trials: Iterable[Trial]) -> bool:
    return any(map(ran_on_battery, trials_of(result, trials)))
