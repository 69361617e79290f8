"""Samples a GPU while a trial runs, where its driver allows. This runs in the agent, which is otherwise asleep."""

import contextlib
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgeline_agents.host import read_text

INTERVAL_S = 0.02
# NVML's reasons for holding clocks down, without those that only mean idle.
THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@dataclass(frozen=True)
class Reading:
    at: float
    energy_j: float | None = None
    power_w: float | None = None
    clock_mhz: float | None = None
    memory_mb: float | None = None
    throttles: int = 0
    processes: int | None = None


def _nvml(uuid: str) -> Callable[[bool], Reading]:
    import pynvml

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def ask(name: str, *arguments: object) -> Any:
        with contextlib.suppress(pynvml.NVMLError):
            return getattr(pynvml, f"nvmlDeviceGet{name}")(handle, *arguments)

    def read(first: bool) -> Reading:
        energy, memory = ask("TotalEnergyConsumption"), ask("MemoryInfo")
        power = None if energy else ask("PowerUsage")
        running = ask("ComputeRunningProcesses") if first else None
        return Reading(
            time.monotonic(),
            energy and energy / 1e3,
            power and power / 1e3,
            ask("ClockInfo", pynvml.NVML_CLOCK_SM),
            memory and memory.used / 1e6,
            ask("CurrentClocksThrottleReasons") or 0,
            None if running is None else len(running),
        )

    return read


def _sysfs(folder: str) -> Callable[[bool], Reading]:
    def finder(pattern: str, unit: float) -> Callable[[], float | None]:
        path = next(Path(folder).glob(pattern), None)
        return lambda: int(text) / unit if path and (text := read_text(path) or "").isdigit() else None

    energy, power = finder("hwmon/*/energy1_input", 1e6), finder("hwmon/*/power1_[ai][vn]*", 1e6)
    amd_clock, intel_clock = finder("hwmon/*/freq1_input", 1e6), finder("drm/card*/gt_act_freq_mhz", 1)
    memory = finder("mem_info_vram_used", 1e6)
    return lambda _: Reading(time.monotonic(), energy(), power(), amd_clock() or intel_clock(), memory())


@contextlib.contextmanager
def sampling(sensor: str | None) -> Iterator[list[Reading]]:
    """The list fills while the block runs. Its first reading is from before the trial began."""
    readings: list[Reading] = []
    if sensor is None:
        yield readings
        return
    source, _, where = sensor.partition(":")
    read, done = (_nvml if source == "nvml" else _sysfs)(where), threading.Event()
    readings.append(read(True))

    def sample() -> None:
        while not done.wait(INTERVAL_S):
            readings.append(read(False))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def summarize(readings: Sequence[Reading], start: float, end: float) -> dict[str, Any] | None:
    """What the device did between two times. Power is taken between ticks of the energy counter, if it has one."""
    if not readings:
        return None
    inside = [reading for reading in readings if start <= reading.at <= end]
    ticks = [
        (new.at, new.energy_j)
        for old, new in itertools.pairwise(inside)
        if new.energy_j and new.energy_j != old.energy_j
    ]

    def median(name: str) -> float | None:
        values = [value for reading in inside if (value := getattr(reading, name)) is not None]
        return statistics.median(values) if values else None

    used, before = median("memory_mb"), readings[0].memory_mb
    return {
        "power_w": (ticks[-1][1] - ticks[0][1]) / (ticks[-1][0] - ticks[0][0]) if len(ticks) > 2 else median("power_w"),
        "clock_mhz": median("clock_mhz"),
        "device_memory_mb": None if used is None or before is None else max(0.0, used - before),
        "throttled": sorted({why for bit, why in THROTTLES.items() for reading in inside if reading.throttles & bit}),
        "other_processes": readings[0].processes,
    }
