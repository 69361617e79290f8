"""The rate of the best matrix product over minutes, which shows throttling."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from ridgeline_agents.probes import compute
from ridgeline_agents.probes.cases import Case
from ridgeline_agents.probes.runner import ProbeRunner, window_rates
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint

STEPS = 30
cases = compute.cases


def measure(runner: ProbeRunner, all_cases: Sequence[Case]) -> Iterator[Ceiling]:
    threads, step_s = runner.thread_counts[-1], runner.job.seconds / STEPS
    best = compute.leaders(compute.curve(runner, all_cases, threads))[0]
    with runner.ready(best, threads) as call:
        rates = [statistics.median(window_rates(call, step_s)) * best.flops / 1e9 for _ in range(STEPS)]
    points = [CurvePoint(best.name, (step + 1) * step_s, rate) for step, rate in enumerate(rates)]
    final = statistics.median(rates[-STEPS // 5 :])
    yield Ceiling(CeilingKind.SUSTAINED, final, "GFLOP/s", runner.job.settings.precision, None, threads, curve=points)
