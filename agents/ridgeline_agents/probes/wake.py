"""How much longer a small call takes after the device has been left idle."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence

from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.runner import ProbeRunner, typical_s
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.trial.timing import Call, time_once

# Each gap in seconds, and how often it is tried.
GAPS = {0.001: 15, 0.01: 9, 0.1: 5, 1.0: 1, 2.0: 1}


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    return [Case("matmul", (256,) * 3)]


def _after(call: Call, gap_s: float) -> float:
    time.sleep(gap_s)
    return time_once(call)


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    with runner.ready(all_cases[0], runner.thread_counts[-1]) as call:
        tight_s = typical_s(call, 0.1)
        extra_us = {
            gap: [max(0.0, _after(call, gap) - tight_s) * 1e6 for _ in range(tries)] for gap, tries in GAPS.items()
        }
    points = [CurvePoint("idle", gap, statistics.median(found)) for gap, found in ({0: [0.0]} | extra_us).items()]
    long_idle = statistics.median(value for gap, found in extra_us.items() if gap >= 1 for value in found)
    yield Ceiling(CeilingKind.WAKE, long_idle, "µs", threads=runner.thread_counts[-1], curve=points)
