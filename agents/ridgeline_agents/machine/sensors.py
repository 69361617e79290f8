"""Samples a device while a trial runs, where its driver allows. This runs in the agent, which is otherwise asleep."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ridgeline_agents.processes import every
from ridgeline_agents.protocol.measurements import SensorSummary
from ridgeline_agents.systems.linux import read_text

# Several readings for each tick of an energy counter, so that a tick's time is known.
INTERVAL_S = 0.02
# With fewer ticks than this, the error in their times would be too much of the span between them.
MIN_TICKS = 3
# NVML's reasons for holding clocks down, without those that only mean idle.
THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
# The clock in MHz, as the i915 and xe drivers give it. Neither makes a hwmon folder for an integrated GPU.
INTEL_CLOCKS = ("drm/card*/gt_act_freq_mhz", "tile0/gt0/freq0/act_freq")

# Where Linux counts the energy of Intel's and AMD's CPU packages.
POWERCAP = Path("/sys/class/powercap")


@dataclass(frozen=True)
class Reading:
    """`at` is by `time.monotonic`. `throttles` has the bits of `THROTTLES`."""

    at: float
    energy_j: float | None = None
    power_w: float | None = None
    clock_mhz: float | None = None
    memory_mb: float | None = None
    throttles: int = 0
    processes: int | None = None


# Takes a reading. Its argument says that this is the first, which alone looks for other processes.
Sensor = Callable[[bool], Reading]


def ask_nvml(nvml: Any, handle: object, name: str, *arguments: object) -> Any:
    """None where this card or driver does not answer."""
    with contextlib.suppress(nvml.NVMLError):
        return getattr(nvml, f"nvmlDeviceGet{name}")(handle, *arguments)


def _nvml(uuid: str) -> Sensor | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:  # such as a driver that was upgraded under the agent
        return None
    ask = partial(ask_nvml, pynvml, handle)

    def in_units(thousandths: int | None) -> float | None:
        return thousandths / 1e3 if thousandths else None

    def read(first: bool) -> Reading:
        energy_j, memory = in_units(ask("TotalEnergyConsumption")), ask("MemoryInfo")
        power_w = None if energy_j else in_units(ask("PowerUsage"))
        running = ask("ComputeRunningProcesses") if first else None
        return Reading(
            at=time.monotonic(),
            energy_j=energy_j,
            power_w=power_w,
            clock_mhz=ask("ClockInfo", pynvml.NVML_CLOCK_SM),
            memory_mb=memory.used / 1e6 if memory else None,
            throttles=ask("CurrentClocksThrottleReasons") or 0,
            processes=None if running is None else len(running),
        )

    return read


def number_in(path: Path | None, per_unit: float = 1) -> float | None:
    text = read_text(path) if path else None
    return int(text) / per_unit if text and text.isdigit() else None


def _find(folder: Path, *patterns: str) -> Path | None:
    return next((path for pattern in patterns for path in folder.glob(pattern)), None)


def is_amd_apu(folder: Path) -> bool:
    """Only an APU reports the north bridge's voltage."""
    return _find(folder, "hwmon/*/in1_input") is not None


def amd_memory_mb(folder: Path, which: str) -> float | None:
    """`which` is `total` or `used`. An APU's own memory is a small carve-out, and it borrows the rest."""
    own = number_in(folder / f"mem_info_vram_{which}", 1e6)
    borrowed = number_in(folder / f"mem_info_gtt_{which}", 1e6)
    if not is_amd_apu(folder):
        return own
    return None if own is None or borrowed is None else own + borrowed


def _sysfs(folder: Path) -> Sensor:
    energy = _find(folder, "hwmon/*/energy1_input")
    # An APU reports the power of its whole package, CPU included.
    power = None if is_amd_apu(folder) else _find(folder, "hwmon/*/power1_average", "hwmon/*/power1_input")
    amd_clock, intel_clock = _find(folder, "hwmon/*/freq1_input"), _find(folder, *INTEL_CLOCKS)
    return lambda first: Reading(
        at=time.monotonic(),
        energy_j=number_in(energy, 1e6),
        power_w=number_in(power, 1e6),
        clock_mhz=number_in(amd_clock, 1e6) or number_in(intel_clock) or None,  # a sleeping GPU reports 0
        memory_mb=amd_memory_mb(folder, "used"),
    )


def sysfs_address(folder: Path) -> str | None:
    return f"sysfs:{folder}" if _find(folder, "hwmon", *INTEL_CLOCKS) else None


def cpu_address() -> str | None:
    return f"rapl:{POWERCAP}" if packages(POWERCAP) else None


def _open(address: str) -> Sensor | None:
    """An address is text, since bindings are stored with it: `nvml:UUID`, `sysfs:FOLDER` or `rapl:FOLDER`."""
    source, _, where = address.partition(":")
    if source == "rapl":
        counter = EnergyCounter(Path(where))
        return lambda first: Reading(at=time.monotonic(), energy_j=counter.joules())
    return _nvml(where) if source == "nvml" else _sysfs(Path(where))


@contextlib.contextmanager
def sampling(address: str | None) -> Iterator[list[Reading]]:
    """The list fills while the block runs, starting from before the trial. It stays empty if the sensor fails."""
    read = _open(address) if address else None
    if read is None:
        yield []
        return
    readings = [read(True)]
    with every(INTERVAL_S, lambda: readings.append(read(False))):
        yield readings


def _median_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _power_w(readings: Sequence[Reading]) -> float | None:
    """Between the first and the last tick of the energy counter, or else from the device's own figure."""
    ticks = [
        (new.at, new.energy_j)
        for old, new in itertools.pairwise(readings)
        if new.energy_j and new.energy_j != old.energy_j
    ]
    if len(ticks) < MIN_TICKS:
        return _median_of_known(reading.power_w for reading in readings)
    first_at, first_j = ticks[0]
    last_at, last_j = ticks[-1]
    return (last_j - first_j) / (last_at - first_at)


def summarize(readings: Sequence[Reading], start: float, end: float) -> SensorSummary | None:
    """What the device did between two times. The first reading is from before the trial."""
    if not readings:
        return None
    before = readings[0]
    inside = [reading for reading in readings if start <= reading.at <= end]
    throttled = {why for bit, why in THROTTLES.items() for reading in inside if reading.throttles & bit}
    used_mb = _median_of_known(reading.memory_mb for reading in inside)
    return SensorSummary(
        power_w=_power_w(inside),
        clock_mhz=_median_of_known(reading.clock_mhz for reading in inside),
        device_memory_mb=None if used_mb is None or before.memory_mb is None else max(0.0, used_mb - before.memory_mb),
        throttled=sorted(throttled),
        other_processes=before.processes,
    )


def packages(folder: Path) -> list[Path]:
    """Empty unless all can be read, which most systems allow only to root. Other zones overlap these."""
    zones = sorted(folder.glob("intel-rapl:*"))
    found = [zone for zone in zones if (read_text(zone / "name") or "").startswith("package")]
    return found if all(number_in(zone / "energy_uj") is not None for zone in found) else []


class EnergyCounter:
    """The sum over all packages. Each starts again from 0 every few minutes, so it must be read more often."""

    def __init__(self, folder: Path) -> None:
        self._last_uj = dict.fromkeys(packages(folder), 0.0)
        self._total_uj = 0.0

    def joules(self) -> float | None:
        for zone, last_uj in self._last_uj.items():
            now_uj = number_in(zone / "energy_uj")
            if now_uj is None:
                return None
            wrapped_uj = (number_in(zone / "max_energy_range_uj") or last_uj) if now_uj < last_uj else 0
            self._total_uj += now_uj + wrapped_uj - last_uj
            self._last_uj[zone] = now_uj
        return self._total_uj / 1e6 or None
