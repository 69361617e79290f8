"""Linux, as /proc and /sys describe it. None stands for what a system does not say."""

import os
import platform
import re
from collections.abc import Collection
from pathlib import Path

from ridgeline_agents.protocol.devices import Cores
from ridgeline_agents.protocol.enums import PowerSource

ROOT = Path("/")
CPUS = "sys/devices/system/cpu"
# A core rated below this share of the best is an efficiency core. Favoured cores of one sort differ by a tenth.
SLOW_CORE = 0.75
KIB = 1024


def read_text(path: Path | str) -> str | None:
    """A small system file, or None where this system has none."""
    try:
        return Path(path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return None


def description() -> str:
    """The system's name, then a hyphen and its version."""
    return platform.platform()


def installation_id() -> str:
    """Stays the same through restarts, upgrades and changes of network."""
    return read_text("/etc/machine-id") or ""


def _cpuinfo(*fields: str) -> str | None:
    match = re.search(rf"^(?:{'|'.join(fields)})\s*: (.+)$", read_text("/proc/cpuinfo") or "", re.MULTILINE)
    return match[1].strip() if match else None


def architecture() -> str:
    """Of this process's code, whatever the CPU's own is. Every system gives it as Linux spells it."""
    return platform.machine()


def emulator() -> str | None:
    """What translates this process's code for a CPU of another architecture."""
    return None


def cpu_name() -> str | None:
    return _cpuinfo("model name")


def cpu_flags() -> set[str] | None:
    """Every system gives them as Linux spells them."""
    listed = _cpuinfo("flags", "Features")
    return set(listed.split()) if listed else None


def _cgroup_limit(folder: Path) -> float | None:
    """In cores, from cgroup v2's one file or v1's two. For no limit they say `max` and -1."""
    from_v1 = f"{read_text(folder / 'cpu.cfs_quota_us')} {read_text(folder / 'cpu.cfs_period_us')}"
    quota, period = (read_text(folder / "cpu.max") or from_v1).split()
    return int(quota) / int(period) if quota.isdigit() else None


def cpu_quota(root: Path = ROOT) -> float | None:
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


def _slow_cpus(cpus: Collection[int], root: Path) -> set[int]:
    """Intel lists its efficiency cores. Arm rates each core's capacity, and AMD's compact cores have a lower clock."""
    listed = read_text(root / "sys/devices/cpu_atom/cpus")
    if listed:  # such as `0-3,8`
        ranges = re.findall(r"(\d+)(?:-(\d+))?", listed)
        return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}
    for rating in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        rated = {cpu: int(read_text(root / CPUS / f"cpu{cpu}" / rating) or 0) for cpu in cpus}
        slow = {cpu for cpu, value in rated.items() if 0 < value < SLOW_CORE * max(rated.values())}
        if slow:
            return slow
    return set()


def fast_cores(cpus: Collection[int], root: Path = ROOT) -> int | None:
    """How many of the physical cores behind `cpus` are performance cores. None where all are of one sort."""
    fast = set(cpus) - _slow_cpus(cpus, root)
    if not fast or len(fast) == len(cpus):
        return None
    return _physical_cores(fast, root) or len(fast)


def cores() -> Cores:
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))
    return Cores(
        cpus=cpus,
        physical=_physical_cores(cpus, ROOT),
        fast=fast_cores(cpus),
        slow_cpus=frozenset(_slow_cpus(cpus, ROOT)),
        quota=cpu_quota(),
    )


def last_cache_bytes() -> int | None:
    files = (ROOT / CPUS).glob("cpu0/cache/index*/size")
    return max((int(file.read_text().strip().rstrip("K")) * KIB for file in files), default=None)


def governor(cpu: int) -> str | None:
    return read_text(ROOT / CPUS / f"cpu{cpu}/cpufreq/scaling_governor")


def power_source(root: Path = ROOT) -> PowerSource | None:
    """A mouse's battery is listed too, with the scope `Device`. A full one may say `Discharging` on the mains."""
    supplies = [folder for folder in root.glob("sys/class/power_supply/*") if read_text(folder / "scope") != "Device"]
    batteries = [folder for folder in supplies if read_text(folder / "type") == "Battery"]
    plugged_in = [read_text(folder / "online") for folder in supplies if folder not in batteries]
    if "1" in plugged_in:
        return PowerSource.MAINS
    if not batteries:
        return None
    is_draining = any(read_text(battery / "status") == "Discharging" for battery in batteries)
    return PowerSource.BATTERY if is_draining else PowerSource.MAINS


def power_mode(root: Path = ROOT) -> str | None:
    """The owner's choice between speed and saving power, in the system's own words."""
    profile = read_text(root / "sys/firmware/acpi/platform_profile")
    return profile or read_text(root / CPUS / "cpu0/cpufreq/energy_performance_preference")


def memory_left_bytes() -> int | None:
    """Under a container's limit."""
    limit, used = read_text("/sys/fs/cgroup/memory.max"), read_text("/sys/fs/cgroup/memory.current")
    return int(limit) - int(used) if limit and limit.isdigit() and used else None


def peak_memory_bytes() -> int | None:
    """Of this process. ru_maxrss starts from the parent's size, so it would report the agent for a small model."""
    peak = re.search(r"^VmHWM:\s*(\d+) kB", read_text("/proc/self/status") or "", re.MULTILINE)
    return int(peak[1]) * KIB if peak else None
