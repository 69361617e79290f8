"""Bandwidth against the size of the working set. Bytes are those read plus those written, each counted once."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial

from ridgeline_agents.errors import WrongOutput
from ridgeline_agents.probes.cases import Case, Form, feed_from, random_values
from ridgeline_agents.probes.runner import CURVE_POINT_S, ProbeRunner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.systems import facts

MIB = 2**20
FORMS = (Form.READ, Form.ADD)
LARGEST_CASES = slice(-len(FORMS), None)
# Working sets that fit one cache or another. The largest of a curve depends on the device.
SMALLER_SIZES = (MIB // 8, MIB // 2, 4 * MIB, 16 * MIB, 64 * MIB)
# Past a GPU's caches. A software renderer gets less, because it is slow.
LARGEST_SIZES = {DeviceKind.DGPU: 1536 * MIB, DeviceKind.SOFTWARE: 96 * MIB}
DEFAULT_LARGEST = 256 * MIB
# A CPU's is this many times its last cache, so that little of it is served from there.
PAST_CACHE = 4
# A large CPU may have one such cache for each group of so many cores.
CORES_A_CACHE = 8
LARGEST_ON_CPU = 2048 * MIB
# A working set takes no more than this share of the device's memory, since a runtime may hold several copies.
MEMORY_SHARE = 1 / 8
ASSUMED_MEMORY_MB = 2000
# The largest size gives the ceiling, so it is timed for longer.
LARGEST_S = 0.2
# A form that reaches less than this share of the other's bandwidth is bound by its kernel, and skips the large sizes.
HOPELESS_SHARE = 0.1
LARGE_BYTES = 32 * MIB


def _past_the_caches(job: ProbeJob) -> int:
    if job.device_kind != DeviceKind.CPU:
        return LARGEST_SIZES.get(job.device_kind, DEFAULT_LARGEST)
    caches = max(1, (job.settings.threads or 1) // CORES_A_CACHE)
    wanted = max(DEFAULT_LARGEST, PAST_CACHE * (facts.last_cache_bytes() or 0) * caches)
    return min(wanted, LARGEST_ON_CPU)


def largest_bytes(job: ProbeJob) -> int:
    """The working set whose bandwidth is that of the device's memory."""
    memory_bytes = (job.memory_mb or ASSUMED_MEMORY_MB) * 1e6
    fits_mib = int(memory_bytes * MEMORY_SHARE / MIB)  # whole, since odd sizes get slower kernels
    return min(_past_the_caches(job), fits_mib * MIB)


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    """From the smallest up."""
    largest = largest_bytes(job)
    sizes = [size for size in SMALLER_SIZES if size < largest] + [largest]
    bytes_a_row = {form: Case(form, (1,)).bytes for form in FORMS}
    return [Case(form, (size // bytes_a_row[form],)) for size in sizes for form in FORMS]


def _bandwidths(runner: ProbeRunner, all_cases: Sequence[Case]) -> dict[int | None, dict[Case, float]]:
    """For each count of threads, the GB/s of each case that gives right numbers."""
    by_threads: dict[int | None, dict[Case, float]] = {threads: {} for threads in runner.thread_counts}
    latest_by_form: dict[Form, float] = {}
    for case in all_cases:
        seconds = LARGEST_S if case in all_cases[LARGEST_CASES] else CURVE_POINT_S
        best_latest = max(latest_by_form.values(), default=0)
        is_hopeless = latest_by_form.get(case.form, math.inf) < HOPELESS_SHARE * best_latest
        if is_hopeless and case.bytes > LARGE_BYTES:
            continue
        for threads, bandwidths in by_threads.items():
            with contextlib.suppress(WrongOutput):
                bandwidths[case] = runner.rate(case, threads, seconds) * case.bytes / 1e9
                latest_by_form[case.form] = bandwidths[case]
    return by_threads


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    most_values = max(sum(map(math.prod, case.shapes.values())) for case in all_cases)
    runner.feed = partial(feed_from, random_values((most_values,), seed=1))  # fresh pages take longer than the timing
    for threads, bandwidths in _bandwidths(runner, all_cases).items():
        largest = [case for case in all_cases[LARGEST_CASES] if case in bandwidths]
        if not largest:
            continue
        best = max(largest, key=lambda case: bandwidths[case])
        curve = [CurvePoint(case.form, case.bytes, gb_per_s) for case, gb_per_s in bandwidths.items()]
        yield Ceiling(CeilingKind.MEMORY, bandwidths[best], "GB/s", variant=best.form, threads=threads, curve=curve)
