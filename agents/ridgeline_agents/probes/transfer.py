"""Copies to and from the device, as a runtime makes them: a call with host IO, less the same call with device IO."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ridgeline_agents.probes.cases import ROW_BYTES, Case, Form
from ridgeline_agents.probes.runner import ProbeRunner
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, IoMode
from ridgeline_agents.protocol.measurements import LOWER_BOUND, Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.trial.timing import now, time_once

KINDS = {Form.UPLOAD: CeilingKind.TO_DEVICE, Form.DOWNLOAD: CeilingKind.FROM_DEVICE}
# In bytes, from one page up.
SIZES = (4096, 2**18, 2**22, 2**24, 2**26)
# From this size on, the fixed cost is too small to lower the bandwidth.
LARGE_BYTES = 2**24
# How long each size is timed.
EACH_S = 0.2
# Noise alone puts so many pairs on one side of zero less than once in a hundred.
LEAST_PAIRS = 7
# Two sessions of one model differ by about this share of a call.
RESOLUTION = 0.05


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    return [Case(form, (size // ROW_BYTES,)) for form in KINDS for size in SIZES]


def link_ceiling(kind: CeilingKind, variant: str, seconds: Mapping[int, float]) -> Ceiling | None:
    """From the time to copy each size: the smallest gives the fixed cost, and the large the bandwidth."""
    rates = {size: size / spent / 1e9 for size, spent in seconds.items() if spent > 0}
    large = [rate for size, rate in rates.items() if size >= LARGE_BYTES]
    if not large:
        return None
    points = [CurvePoint(variant, size, rate) for size, rate in rates.items()]
    fixed_us = max(0.0, seconds[min(seconds)]) * 1e6
    return Ceiling(kind, max(large), "GB/s", variant=variant, fixed_us=fixed_us, curve=points)


@dataclass(frozen=True)
class Added:
    """What host IO adds to a call: its typical time, and the least and the most that it may be."""

    typical_s: float
    least_s: float
    most_s: float


def added_time(host_s: Sequence[float], device_s: Sequence[float]) -> Added:
    """From calls that took turns. A small share of the call's own time is within what two sessions differ by."""
    differences = sorted(host - device for host, device in zip(host_s, device_s, strict=True))
    outliers = len(differences) // 10  # at each end
    resolution_s = RESOLUTION * statistics.median(device_s)
    return Added(
        typical_s=statistics.median(differences),
        least_s=differences[outliers] - resolution_s,
        most_s=max(differences[-1 - outliers], 0.0) + resolution_s,
    )


def _measure_added(runner: ProbeRunner, case: Case) -> Added:
    host_s: list[float] = []
    device_s: list[float] = []
    with (
        runner.ready(case, None, IoMode.HOST) as with_copies,
        runner.ready(case, None, IoMode.DEVICE) as without_copies,
    ):
        deadline = now() + EACH_S
        while len(host_s) < LEAST_PAIRS or now() < deadline:
            host_s.append(time_once(with_copies))
            device_s.append(time_once(without_copies))
    return added_time(host_s, device_s)


def runtime_ceiling(kind: CeilingKind, added: Mapping[int, Added]) -> Ceiling:
    """A GPU that shares the host's memory may copy nothing. Dividing by that noise would give any figure at all."""
    measurable = {size: extra.typical_s for size, extra in added.items() if extra.least_s > 0}
    fixed = {min(added): added[min(added)].typical_s}
    if measured := link_ceiling(kind, "pageable", fixed | measurable):
        return measured
    bound = max(size / extra.most_s / 1e9 for size, extra in added.items())
    return Ceiling(kind, bound, "GB/s", variant=LOWER_BOUND)


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    for form, kind in KINDS.items():
        added = {case.bytes: _measure_added(runner, case) for case in all_cases if case.form == form}
        yield runtime_ceiling(kind, added)
