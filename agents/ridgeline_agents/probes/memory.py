"""Bandwidth against the size of the working set. Bytes are those read plus those written, each counted once."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from ridgeline_agents.errors import WrongOutput
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.runner import GLANCE_S, ProbeRunner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob

MIB = 2**20
# This many times the largest cache, so that next to none of it is served from there.
PAST_CACHE = 8
LARGEST_S = 0.3
# A form that reaches less than this share of the other's bandwidth is bound by its kernel, and skips the large sizes.
HOPELESS, LARGE = 0.1, 32 * MIB


def largest_bytes(job: ProbeJob) -> int:
    if job.device_kind == DeviceKind.CPU:
        sizes = Path("/sys/devices/system/cpu").glob("cpu0/cache/index*/size")
        cache = max((int(path.read_text().strip().rstrip("K")) * 1024 for path in sizes), default=0)
        wanted = min(max(256 * MIB, PAST_CACHE * cache * max(1, (job.settings.threads or 1) // 8)), 2048 * MIB)
    else:
        wanted = (
            1536 if job.device_kind == DeviceKind.DGPU else 96 if job.device_kind == DeviceKind.SOFTWARE else 256
        ) * MIB
    fits_mib = int((job.memory_mb or 2e3) * 1e6 / 8 / MIB)  # whole, since odd sizes get slower kernels
    return min(wanted, fits_mib * MIB)


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    largest = largest_bytes(job)
    sizes = [size for size in (MIB // 8, MIB // 2, 4 * MIB, 16 * MIB, 64 * MIB) if size < largest]
    return [Case(form, (size // Case(form, (1,)).bytes,)) for size in (*sizes, largest) for form in ("read", "add")]


def _bandwidths(runner: ProbeRunner, all_cases: Sequence[Case], threads: int | None) -> dict[Case, float]:
    """GB/s of each case that gives right numbers, from the smallest up."""
    found: dict[Case, float] = {}
    latest_by_form: dict[str, float] = {}
    for case in all_cases:
        lagging = latest_by_form.get(case.form, math.inf) < HOPELESS * max(latest_by_form.values(), default=0)
        if lagging and case.bytes > LARGE:
            continue
        with contextlib.suppress(WrongOutput):
            calls_per_s = runner.rate(case, threads, LARGEST_S if case in all_cases[-2:] else GLANCE_S)
            found[case] = latest_by_form[case.form] = calls_per_s * case.bytes / 1e9
    return found


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    for threads in runner.thread_counts:
        found = _bandwidths(runner, all_cases, threads)
        points = [CurvePoint(case.form, case.bytes, value) for case, value in found.items()]
        if largest := [case for case in all_cases[-2:] if case in found]:
            best = max(largest, key=lambda case: found[case])
            yield Ceiling(CeilingKind.MEMORY, found[best], "GB/s", None, best.form, threads, curve=points)
