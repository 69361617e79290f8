"""Copies to and from the device, as a runtime makes them: a call with host IO, less the same call with device IO."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ridgeline_agents.jobs import Ceiling, ProbeJob
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.rig import Rig, typical_s
from ridgeline_agents.protocol import Route

KINDS = {"upload": "to_device", "download": "from_device"}
SIZES = (4096, 2**18, 2**22, 2**24, 2**26)
EACH_S = 0.1


def cases(job: ProbeJob, route: Route) -> list[Case]:
    return [Case(form, (size // 4096,)) for form in KINDS for size in SIZES]


def link_ceiling(kind: str, variant: str, seconds: Mapping[int, float]) -> Iterator[Ceiling]:
    """From the time to copy each size: the smallest gives the fixed cost, and the large the bandwidth."""
    points = [
        {"case": variant, "size": size, "value": size / spent / 1e9} for size, spent in seconds.items() if spent > 0
    ]
    if large := [size / spent / 1e9 for size, spent in seconds.items() if spent > 0 and size >= SIZES[-2]]:
        yield Ceiling(kind, max(large), "GB/s", None, variant, None, max(0.0, seconds[min(seconds)]) * 1e6, points)


def measure(rig: Rig, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    def call_s(case: Case, io: str) -> float:
        with rig.ready(case, None, io) as call:
            return typical_s(call, EACH_S)

    for form, kind in KINDS.items():
        added = {case.bytes: call_s(case, "host") - call_s(case, "device") for case in all_cases if case.form == form}
        yield from link_ceiling(kind, "pageable", added)
