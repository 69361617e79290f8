"""Chooses the best result under limits."""

import heapq
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.analysis.compare import group, speed_ratio
from ridgeline.analysis.statistics import percentile
from ridgeline.metrics import THROUGHPUT
from ridgeline.records import Result, Trial
from ridgeline.text import number
from ridgeline_agents.scenarios.arrivals import arrival_times

# Past this share of its capacity a queue grows without useful bound.
MOST_LOAD = 0.95
SIMULATED_SAMPLES = 20_000
# A miss this small may be one trial's noise.
NEARLY = 1.4


@dataclass(frozen=True)
class Limits:
    max_latency_ms: float | None = None
    percentile: float = 50
    max_memory_mb: float | None = None
    max_error: float | None = None
    rate: float | None = None
    arrivals: str = "poisson"


@dataclass(frozen=True)
class Assessment:
    """`latency_ms` is at the percentile asked for. `misses` has a sentence and a ratio for each limit broken."""

    result: Result
    latency_ms: float | None
    modelled: bool
    misses: dict[str, tuple[str, float]]
    notes: list[str]

    @property
    def fits(self) -> bool:
        return not self.misses

    @property
    def distance(self) -> float:
        return max((ratio for _, ratio in self.misses.values()), default=1.0)

    @property
    def too_big(self) -> bool:
        """A larger batch would miss too. Too little capacity is the one miss that it may cure."""
        return bool(self.misses) and ("rate" not in self.misses or len(self.misses) > 1)

    @property
    def nearly(self) -> bool:
        return self.misses.keys() == {"latency"} and self.distance < NEARLY

    @property
    def merit(self) -> float:
        """With a rate to keep up with, the lowest latency is best; otherwise the highest throughput."""
        return 1 / (self.latency_ms or math.inf) if self.modelled else self.result.samples_per_s or 0.0


def response_times(service_ms: Sequence[float], batch: int, streams: int, limits: Limits) -> list[float]:
    """Simulates samples that wait for their batch to fill, then for a free stream, and then are served."""
    assert limits.rate
    draw, free = random.Random(0), [0.0] * streams
    due = arrival_times(limits.rate / 1e3, max(SIMULATED_SAMPLES // batch, 20) * batch, limits.arrivals, draw)
    times: list[float] = []
    for start in range(0, len(due), batch):
        samples = due[start : start + batch]
        heapq.heapreplace(free, ended := max(free[0], samples[-1]) + draw.choice(service_ms))
        times += [ended - arrived for arrived in samples]
    return sorted(times)


def _latency(result: Result, trials: Sequence[Trial], limits: Limits, notes: list[str]) -> float | None:
    times = sorted(time_ms for trial in trials for time_ms in trial.times_ms)
    if limits.rate and not result.offered_rate and result.latency_ms:
        waits = response_times(times or [result.latency_ms], result.batch or 1, result.streams or 1, limits)
        return waits[int(len(waits) * limits.percentile / 100)]
    if limits.percentile == 50:
        return result.latency_ms
    if (found := percentile(times, limits.percentile)) is None and times:
        notes.append(f"{len(times)} calls are too few for p{limits.percentile:g}, so the slowest stands in for it.")
    return found or max(times, default=None) or {90.0: result.p90_ms, 99.0: result.p99_ms}.get(limits.percentile)


def assess(result: Result, trials: Sequence[Trial], limits: Limits) -> Assessment:
    """`trials` are the result's own, with raw times."""
    notes: list[str] = []
    misses: dict[str, tuple[str, float]] = {}
    if result.status != "ok":
        return Assessment(result, None, False, {"status": (f"it is {result.status}", math.inf)}, notes)
    capacity = (result.samples_per_s or 0) * MOST_LOAD
    if limits.rate and not result.offered_rate and capacity < limits.rate:
        ratio = limits.rate / capacity if capacity else math.inf
        misses["rate"] = f"it serves {number(result.samples_per_s)} samples/s, too few for {limits.rate:g}", ratio
    latency_ms = None if misses else _latency(result, trials, limits, notes)
    memory_mb = max(filter(None, (result.peak_memory_mb, result.device_memory_mb)), default=None)
    checks = {
        "latency": (result.latency_ms if misses else latency_ms, limits.max_latency_ms, " ms"),
        "memory": (memory_mb, limits.max_memory_mb, " MB"),
        "error": (result.output_error, limits.max_error, ""),
    }
    for name, (value, limit, unit) in checks.items():
        if limit is not None and value is None:
            misses[name] = f"its {name} is unknown", math.inf
        elif limit is not None and value is not None and value > limit:
            misses[name] = f"its {name} is {number(value)}{unit}, over {limit:g}", value / limit if limit else math.inf
    reach_ms = (latency_ms or 0) * (result.latency_high_ms or 0) / (result.latency_ms or 1)
    if not misses and reach_ms > (limits.max_latency_ms or math.inf):
        notes.append("Its interval reaches past the latency limit. --confirm measures it afresh.")
    return Assessment(result, latency_ms, bool(limits.rate and not result.offered_rate), misses, notes)


@dataclass(frozen=True)
class Recommendation:
    """`pareto` holds the results that no other beats on both latency and throughput, whatever the limits.

    `tied` says that the runner-up's throughput cannot be told from the best's.
    """

    best: Assessment | None
    runner_up: Assessment | None
    nearest_miss: Assessment | None
    pareto: list[Assessment]
    tied: bool = False


def recommend(results: Sequence[Result], trials: Sequence[Trial], limits: Limits) -> Recommendation:
    by_result = group(trials, lambda trial: trial.result_id)
    usable = [result for result in results if result.status == "ok" and not result.paced and result.samples_per_s]
    assessed = [assess(result, by_result.get(result.result_id, []), limits) for result in usable]
    fitting = sorted((found for found in assessed if found.fits), key=lambda found: -found.merit)
    front: list[Assessment] = []
    for found in sorted((found for found in assessed if found.latency_ms), key=lambda found: found.latency_ms or 0):
        if not front or (found.result.samples_per_s or 0) > (front[-1].result.samples_per_s or 0):
            front.append(found)
    miss = None if fitting else min(assessed, key=lambda found: found.distance, default=None)
    best, runner_up = [*fitting, None, None][:2]
    ratio = best and runner_up and not limits.rate and speed_ratio(runner_up.result, best.result, trials, THROUGHPUT)
    return Recommendation(best, runner_up, miss, front, bool(ratio and ratio.covers(1)))
