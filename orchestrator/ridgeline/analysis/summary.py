"""Turns a point's trials into the measured columns of its result."""

import statistics
from collections.abc import Sequence
from typing import Any

from ridgeline.analysis.contention import is_busy
from ridgeline.analysis.statistics import estimate, percentile
from ridgeline.metrics import Median, Metric
from ridgeline.records import Trial
from ridgeline.text import counted

# Below this, Python's lock is a visible part of a call when several streams compete for it.
SHORT_CALL_MS = 0.2


def _warnings(trials: Sequence[Trial], latency_ms: float, streams: int) -> list[str]:
    warnings = []
    if busy := [t.other_load or 0 for t in trials if is_busy(t.other_load, t.environment.get("logical_cpus"))]:
        warnings.append(f"Other work kept up to {max(busy):.1f} cores busy in {len(busy)} of {len(trials)} trials.")
    if unsettled := sum(trial.settled is False for trial in trials):
        warnings.append(f"Times were still falling when warm-up ended in {unsettled} of {len(trials)} trials.")
    if niceness := max(trial.environment.get("niceness") or 0 for trial in trials):
        warnings.append(f"Trials ran at niceness {niceness}, so any other work came first.")
    if len(versions := sorted({str(trial.environment.get("runtime_version")) for trial in trials})) > 1:
        warnings.append(f"The runtime changed between rounds ({', '.join(versions)}). Sweep again.")
    sensed = [trial.sensors for trial in trials if trial.sensors]
    if others := max((reading["other_processes"] or 0 for reading in sensed), default=0):
        warnings.append(f"Other work was using the GPU: up to {counted(others, 'program')}.")
    if reasons := sorted({reason for reading in sensed for reason in reading["throttled"]}):
        warnings.append(f"The GPU was throttled: {', '.join(reasons)}.")
    if streams > 1 and latency_ms < SHORT_CALL_MS:
        warnings.append("Calls this short wait for Python's lock, so streams do worse here than in native code.")
    return warnings


def _known(trials: Sequence[Trial], name: str) -> list[float]:
    return [value for trial in trials if (value := getattr(trial, name)) is not None]


def figure_in(trial: Trial, metric: Metric, batch: int) -> float | None:
    """One trial's value of a metric that is a median over trials."""
    if not isinstance(metric.reducer, Median):
        return None
    value: float | None = getattr(trial, metric.reducer.of or metric.name)
    if value is not None and metric.reducer.per_sample:
        return value * batch
    return value


def span_s(trials: Sequence[Trial]) -> float:
    moments = [trial.measured_at for trial in trials]
    return (max(moments) - min(moments)).total_seconds()


def summarize(trials: Sequence[Trial], batch: int, streams: int) -> dict[str, Any]:
    """`trials` all succeeded, and hold their raw times."""
    span = span_s(trials)
    latency, rate = estimate(_known(trials, "median_ms"), span), estimate(_known(trials, "calls_per_s"), span)
    pooled = sorted(time_ms for trial in trials for time_ms in trial.times_ms)
    medians = {
        name: statistics.median(values)
        for name in ("load_ms", "first_ms", "peak_memory_mb", "other_load")
        if (values := _known(trials, name))
    }
    for name in ("power_w", "clock_mhz", "device_memory_mb"):
        if values := [value for trial in trials if (value := (trial.sensors or {}).get(name)) is not None]:
            medians[name] = statistics.median(values)
    return medians | {
        "joules_per_sample": medians["power_w"] / (rate.value * batch) if "power_w" in medians else None,
        "latency_ms": latency.value,
        "latency_low_ms": latency.low,
        "latency_high_ms": latency.high,
        "p90_ms": percentile(pooled, 90),
        "p99_ms": percentile(pooled, 99),
        "calls_per_s": rate.value,
        "samples_per_s": rate.value * batch,
        "samples_low_per_s": rate.low and rate.low * batch,
        "samples_high_per_s": rate.high and rate.high * batch,
        "rounds": len(trials),
        "calls": len(pooled),
        "warnings": _warnings(trials, latency.value, streams),
    }
