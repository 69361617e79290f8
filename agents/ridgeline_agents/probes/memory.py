"""Bandwidth against the size of the working set. Bytes are those read plus those written, each counted once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline_agents.jobs import Ceiling, ProbeJob
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.rig import GLANCE_S, Rig
from ridgeline_agents.protocol import Route

MIB = 2**20
# This many times the largest cache, so that next to none of it is served from there.
PAST_CACHE = 8
LARGEST_S = 0.3


def largest_bytes(job: ProbeJob) -> int:
    if job.device_kind == "cpu":
        sizes = Path("/sys/devices/system/cpu").glob("cpu0/cache/index*/size")
        cache = max((int(path.read_text().strip().rstrip("K")) * 1024 for path in sizes), default=0)
        wanted = min(max(256 * MIB, PAST_CACHE * cache * max(1, (job.settings.threads or 1) // 8)), 2048 * MIB)
    else:
        wanted = (1536 if job.device_kind == "dgpu" else 96 if job.device_kind == "software" else 256) * MIB
    return int(min(wanted, (job.memory_mb or 2e3) * 1e6 / 8))


def cases(job: ProbeJob, route: Route) -> list[Case]:
    largest = largest_bytes(job)
    sizes = [size for size in (MIB // 8, MIB // 2, 4 * MIB, 16 * MIB, 64 * MIB) if size < largest]
    return [Case(form, (size // Case(form, (1,)).bytes,)) for size in (*sizes, largest) for form in ("read", "add")]


def measure(rig: Rig, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    for threads in rig.thread_counts:
        rates = {case: rig.rate(case, threads, LARGEST_S if case in all_cases[-2:] else GLANCE_S) for case in all_cases}
        points = [
            {"case": case.form, "size": case.bytes, "value": rate * case.bytes / 1e9} for case, rate in rates.items()
        ]
        best = max(all_cases[-2:], key=lambda case: rates[case] * case.bytes)
        yield Ceiling("memory", rates[best] * best.bytes / 1e9, "GB/s", None, best.form, threads, curve=points)
