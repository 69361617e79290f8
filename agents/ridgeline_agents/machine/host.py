"""Facts about this machine: who it is, what its CPU offers, and how busy it is."""

import functools
import operator
import os
import time
from importlib.metadata import version

import archspec.cpu
import psutil

from ridgeline_agents.protocol.devices import Cores, Device, MachineConditions
from ridgeline_agents.protocol.enums import DeviceKind, PowerSource
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.systems import control, facts, linux

# Raised when the way in which trials measure changes. In 1 each trial ran alone, and in 2 they take turns in groups.
METHOD_VERSION = 2
# CPU flags that decide which kernels a runtime can use, and the names we show.
CAPABILITIES = {
    "avx2": "AVX2",
    "avx512f": "AVX-512",
    "avx512_vnni": "VNNI",
    "avx_vnni": "VNNI",
    "avx512_bf16": "BF16",
    "avx512_fp16": "FP16",
    "amx_tile": "AMX",
    "asimddp": "DotProd",
    "asimdhp": "FP16",
    "i8mm": "I8MM",
    "bf16": "BF16",
    "sve": "SVE",
}
# The kinds of time in which a core is not free for us.
BUSY_TIMES = ("user", "nice", "system", "steal")
# Ten ticks of the kernel's counters.
LOOK_S = 0.1

# Long enough for a few ticks of the kernel's counters.
CPU_LOOK_S = 0.04
# A CPU counts as quiet if it was no busier than the quietest by more than this share of the time.
QUIET_MARGIN = 0.4
_version = functools.cache(version)


def machine_id(name: str) -> str:
    """Follows the installation and the name, never a software version. The name tells cloned images apart."""
    return "mac_" + digest([facts.installation_id(), name])[:20]


def _usable(cores: Cores) -> int:
    physical = cores.physical or psutil.cpu_count(logical=False) or len(cores.cpus)
    return max(1, min(physical, int(cores.quota or physical)))


def _usable_and_fast(cores: Cores) -> int | None:
    """None too where a quota leaves no more cores than there are fast ones."""
    return cores.fast if cores.fast and cores.fast < _usable(cores) else None


def usable_cores() -> int:
    """Physical cores that we may run on, within the quota. A second thread on a core slows matrix kernels."""
    return _usable(facts.cores())


@functools.cache
def cpu_name() -> str:
    """Under an emulator it is another, so that translated code's results never pass for the CPU's own."""
    name = facts.cpu_name() or archspec.cpu.brand_string() or archspec.cpu.host().name
    emulator = facts.emulator()
    return " ".join(name.split()) + (f" under {emulator}" if emulator else "")


def cpu_device() -> Device:
    name, cores, flags = cpu_name(), facts.cores(), set[str]()
    if not facts.emulator():  # the system and archspec would give the real CPU's, which translated code cannot use
        flags = facts.cpu_flags() or set(archspec.cpu.host().features)
    return Device(
        key=f"cpu:{name}",
        name=name,
        kind=DeviceKind.CPU,
        memory_mb=round(psutil.virtual_memory().total / 1e6),
        cores=_usable(cores),
        fast_cores=_usable_and_fast(cores),
        quota=cores.quota,
        capabilities=tuple(dict.fromkeys(shown for flag, shown in CAPABILITIES.items() if flag in flags)),
    )


def conditions(was_on_battery: bool = False) -> MachineConditions:
    """The conditions of a trial that are known outside its process. `was_on_battery` is from its start."""
    cores = facts.cores()
    return MachineConditions(
        cpu=cpu_name(),
        usable_cores=_usable(cores),
        fast_cores=_usable_and_fast(cores),
        logical_cpus=len(cores.cpus),
        cpu_quota=cores.quota,
        governor=linux.governor(cores.cpus[0]),
        system=facts.description(),
        method_version=METHOD_VERSION,
        ridgeline=_version("ridgeline"),
        power_source=PowerSource.BATTERY if was_on_battery else facts.power_source(),
        power_mode=facts.power_mode(),
    )


def load_average() -> float | None:
    return os.getloadavg()[0] if hasattr(os, "getloadavg") else None


def _busy_s(cpus: list[int]) -> dict[int, float]:
    times = psutil.cpu_times(percpu=True)
    known = [cpu for cpu in cpus if cpu < len(times)]
    return {cpu: sum(getattr(times[cpu], kind, 0.0) for kind in BUSY_TIMES) for cpu in known}


def other_load_now() -> float:
    """The cores that are busy over the next moment, in which we do nothing."""
    if _nothing_else_is_running():
        return 0.0
    meter = LoadMeter()
    time.sleep(LOOK_S)
    return meter.other_cores(0.0)


class LoadMeter:
    """Counts the cores that others keep busy while our child runs. It reads counters twice and polls nothing."""

    def __init__(self) -> None:
        self._cpus = facts.cores().cpus
        self._start = self._counters()
        self._end: tuple[float, float, float] | None = None

    def _counters(self) -> tuple[float, float, float]:
        """Seconds so far: of all work on our cores, of our own ended children, and by the clock."""
        busy_s, own = sum(_busy_s(self._cpus).values()), os.times()
        return busy_s, own.children_user + own.children_system, time.perf_counter()

    def stop(self) -> None:
        """End the stretch now, though the children's account of it comes later."""
        self._end = self._counters()

    def other_cores(self, child_cpu_s: float) -> float:
        """`child_cpu_s` is the child's own account, which is all that Windows offers."""
        busy_s, children_s, wall_s = map(operator.sub, self._end or self._counters(), self._start)
        return float(max(0.0, busy_s - max(children_s, child_cpu_s)) / wall_s)


def _nothing_else_is_running() -> bool:
    """Linux gives its count of threads that are running, this one included, over its count of all threads."""
    return " 1/" in (linux.read_text("/proc/loadavg") or "")


def cpu_for_round(round_number: int) -> int | None:
    """A fast CPU that is quiet now, and another each round, since each has its own speed. None if it cannot pin."""
    if not control.can_pin():
        return None
    cores = facts.cores()
    cpus = [cpu for cpu in cores.cpus if cpu not in cores.slow_cpus] or cores.cpus
    if _nothing_else_is_running():
        return cpus[round_number % len(cpus)]
    before = _busy_s(cpus)
    time.sleep(CPU_LOOK_S)
    busy = {cpu: busy_s - before[cpu] for cpu, busy_s in _busy_s(cpus).items()}
    quiet = [cpu for cpu in busy if busy[cpu] <= min(busy.values()) + QUIET_MARGIN * CPU_LOOK_S]
    return quiet[round_number % len(quiet)] if quiet else None


def free_memory_bytes() -> int:
    """What the machine has free, or a container's limit leaves."""
    free = int(psutil.virtual_memory().available)
    left = linux.memory_left_bytes()
    return free if left is None else min(free, left)
