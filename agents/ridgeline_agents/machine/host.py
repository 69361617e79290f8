"""Facts about this machine: who it is, what its CPU offers, and how busy it is."""

import functools
import os
import platform
import re
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import archspec.cpu
import psutil

from ridgeline_agents.protocol.devices import Device
from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.environment import MachineConditions
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.protocol.versions import METHOD_VERSION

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
CPUS = "sys/devices/system/cpu"
# A core rated below this share of the best is an efficiency core. Favoured cores of one sort differ by a tenth.
SLOW_CORE = 0.75
# Ten ticks of the kernel's counters.
LOOK_S = 0.1


def read_text(path: Path | str) -> str | None:
    """A small system file, or None where this system has none."""
    try:
        return Path(path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return None


def machine_id(name: str) -> str:
    """Follows the installation and the name, never a software version. The name tells cloned images apart."""
    installation = read_text("/etc/machine-id") or ""
    if not installation and platform.system() != "Linux":
        installation = str(uuid.getnode())
    return "mac_" + digest([installation, name])[:20]


def _cpuinfo(*fields: str) -> str | None:
    match = re.search(rf"^(?:{'|'.join(fields)})\s*: (.+)$", read_text("/proc/cpuinfo") or "", re.MULTILINE)
    return match[1].strip() if match else None


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _cgroup_limit(folder: Path) -> float | None:
    """In cores, from cgroup v2's one file or v1's two. For no limit they say `max` and -1."""
    from_v1 = f"{read_text(folder / 'cpu.cfs_quota_us')} {read_text(folder / 'cpu.cfs_period_us')}"
    quota, period = (read_text(folder / "cpu.max") or from_v1).split()
    return int(quota) / int(period) if quota.isdigit() else None


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest cgroup limit on this process, in cores."""
    limits = []
    for line in (read_text(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            limits.append(_cgroup_limit(root / "sys/fs/cgroup" / controllers / level))
    return min((limit for limit in limits if limit is not None), default=None)


def _physical_cores(cpus: Collection[int], root: Path) -> int | None:
    siblings = {read_text(root / CPUS / f"cpu{cpu}/topology/thread_siblings_list") for cpu in cpus}
    return None if None in siblings else len(siblings)


def usable_cores() -> int:
    """Physical cores that we may run on, within the quota. A second thread on a core slows matrix kernels."""
    cpus = allowed_cpus()
    physical = _physical_cores(cpus, Path("/")) or psutil.cpu_count(logical=False) or len(cpus)
    return max(1, min(physical, int(cpu_quota() or physical)))


def _cpu_list(text: str) -> set[int]:
    """From the kernel's form, such as `0-3,8`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def _slow_cpus(cpus: Collection[int], root: Path) -> set[int]:
    """Intel lists its efficiency cores. Arm rates each core's capacity, and AMD's compact cores have a lower clock."""
    listed = read_text(root / "sys/devices/cpu_atom/cpus")
    if listed:
        return _cpu_list(listed)
    for rating in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        rated = {cpu: int(read_text(root / CPUS / f"cpu{cpu}" / rating) or 0) for cpu in cpus}
        slow = {cpu for cpu, value in rated.items() if 0 < value < SLOW_CORE * max(rated.values())}
        if slow:
            return slow
    return set()


def fast_cores(cpus: Collection[int], root: Path = Path("/")) -> int | None:
    """How many of the physical cores behind `cpus` are performance cores. None where all are of one sort."""
    fast = set(cpus) - _slow_cpus(cpus, root)
    if not fast or len(fast) == len(cpus):
        return None
    return _physical_cores(fast, root) or len(fast)


def fast_cpus() -> list[int]:
    """The logical CPUs that we may run on, without the efficiency cores unless there are no others."""
    cpus = allowed_cpus()
    slow = _slow_cpus(cpus, Path("/"))
    return [cpu for cpu in cpus if cpu not in slow] or cpus


@functools.cache
def _usable_fast_cores() -> int | None:
    """None too where a quota leaves no more cores than there are fast ones."""
    fast = fast_cores(allowed_cpus())
    return fast if fast and fast < usable_cores() else None


@functools.cache
def cpu_name() -> str:
    name = _cpuinfo("model name") or archspec.cpu.brand_string() or archspec.cpu.host().name
    return " ".join(name.split())


def cpu_device() -> Device:
    name = cpu_name()
    listed = _cpuinfo("flags", "Features")
    flags = set(listed.split() if listed else archspec.cpu.host().features)
    return Device(
        key=f"cpu:{name}",
        name=name,
        kind=DeviceKind.CPU,
        memory_mb=round(psutil.virtual_memory().total / 1e6),
        cores=usable_cores(),
        fast_cores=_usable_fast_cores(),
        quota=cpu_quota(),
        capabilities=tuple(dict.fromkeys(shown for flag, shown in CAPABILITIES.items() if flag in flags)),
    )


@functools.cache
def _ridgeline_version() -> str:
    return version("ridgeline")


def conditions() -> MachineConditions:
    """The conditions of a trial that are known outside its process."""
    cpus = allowed_cpus()
    return MachineConditions(
        cpu=cpu_name(),
        usable_cores=usable_cores(),
        fast_cores=_usable_fast_cores(),
        logical_cpus=len(cpus),
        cpu_quota=cpu_quota(),
        governor=read_text(f"/{CPUS}/cpu{cpus[0]}/cpufreq/scaling_governor"),
        system=platform.platform(),
        method_version=METHOD_VERSION,
        ridgeline=_ridgeline_version(),
    )


@dataclass(frozen=True)
class _Counters:
    """Seconds so far: by the clock, of all work on our cores, and of our own ended children."""

    wall_s: float
    busy_s: float
    children_s: float


def _read_counters() -> _Counters:
    per_cpu = psutil.cpu_times(percpu=True)
    ours = [per_cpu[cpu] for cpu in allowed_cpus() if cpu < len(per_cpu)]
    busy_s = sum(getattr(times, kind, 0.0) for times in ours for kind in BUSY_TIMES)
    own = os.times()
    return _Counters(wall_s=time.monotonic(), busy_s=busy_s, children_s=own.children_user + own.children_system)


def other_load_now() -> float:
    """The cores that are busy over the next moment, in which we do nothing."""
    meter = LoadMeter()
    time.sleep(LOOK_S)
    return meter.other_cores(0.0)


class LoadMeter:
    """Counts the cores that others keep busy while our child runs. It reads counters twice and polls nothing."""

    def __init__(self) -> None:
        self._start = _read_counters()
        self._end: _Counters | None = None

    def stop(self) -> None:
        """End the stretch now, though the children's account of it comes later."""
        self._end = _read_counters()

    def other_cores(self, child_cpu_s: float) -> float:
        """`child_cpu_s` is the child's own account, which is all that Windows offers."""
        start, end = self._start, self._end or _read_counters()
        ours_s = max(end.children_s - start.children_s, child_cpu_s)
        others_s = end.busy_s - start.busy_s - ours_s
        return max(0.0, others_s) / (end.wall_s - start.wall_s)
