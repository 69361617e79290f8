"""Facts about this machine: who it is, what its CPU offers, and how busy it is."""

import contextlib
import functools
import os
import platform
import re
import time
import uuid
from collections.abc import Collection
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
CPUS = "sys/devices/system/cpu"
# A core rated below this share of the best is an efficiency core. Favoured cores of one sort differ by a tenth.
SLOW_CORE = 0.75


def read_text(path: Path | str) -> str | None:
    """A small system file, or None where this system has none."""
    try:
        return Path(path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return None


def machine_id(name: str) -> str:
    """Follows the installation and the name, never a software version. The name tells cloned images apart."""
    installation = read_text("/etc/machine-id") or (str(uuid.getnode()) if platform.system() != "Linux" else "")
    return "mac_" + digest([installation, name])[:20]


def _cpuinfo(*fields: str) -> str | None:
    found = re.search(rf"^(?:{'|'.join(fields)})\s*: (.+)$", read_text("/proc/cpuinfo") or "", re.MULTILINE)
    return found[1].strip() if found else None


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest cgroup limit on this process, in cores."""
    limits = []
    for line in (read_text(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            old = f"{read_text(folder / 'cpu.cfs_quota_us')} {read_text(folder / 'cpu.cfs_period_us')}"
            quota, period = (read_text(folder / "cpu.max") or old).split()
            if quota.isdigit():
                limits.append(int(quota) / int(period))
    return min(limits, default=None)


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
    if listed := read_text(root / "sys/devices/cpu_atom/cpus"):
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


@functools.cache
def _usable_fast_cores() -> int | None:
    """None too where a quota leaves no more cores than there are fast ones."""
    fast = fast_cores(allowed_cpus())
    return fast if fast and fast < usable_cores() else None


@functools.cache
def cpu_name() -> str:
    return " ".join((_cpuinfo("model name") or archspec.cpu.brand_string() or archspec.cpu.host().name).split())


def cpu_device() -> Device:
    name = cpu_name()
    flags = set((_cpuinfo("flags", "Features") or " ".join(archspec.cpu.host().features)).split())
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


class LoadMeter:
    """Counts the cores that others keep busy while our child runs. It reads counters twice and polls nothing."""

    def __init__(self) -> None:
        self._start = self._read()

    @staticmethod
    def _read() -> tuple[float, float, float]:
        busy, per_cpu = 0.0, psutil.cpu_times(percpu=True)
        for cpu in allowed_cpus():
            with contextlib.suppress(IndexError):
                times = per_cpu[cpu]._asdict()
                busy += sum(times.get(kind, 0.0) for kind in ("user", "nice", "system", "steal"))
        own = os.times()
        return time.monotonic(), busy, own.children_user + own.children_system

    def other_cores(self, child_cpu_s: float) -> float:
        """`child_cpu_s` is the child's own account, which is all that Windows offers."""
        wall_s, busy_s, children_s = (now - then for now, then in zip(self._read(), self._start, strict=True))
        return max(0.0, busy_s - max(children_s, child_cpu_s)) / wall_s
