"""Invented records, for testing analysis."""

import itertools
from datetime import UTC, datetime

from ridgeline.analysis.details import ResultDetails
from ridgeline.records import CeilingRow, LayerRow, Result, Trial

WHEN = datetime(2026, 1, 1, tzinfo=UTC)
NUMBERS = itertools.count(1)


def ceiling(kind, value, device_id="cpu", **fields):
    unit = {"compute": "GFLOP/s", "launch": "µs", "wake": "µs"}.get(kind, "GB/s")
    defaults = {"runtime": "onnxruntime", "precision": "fp32" if kind == "compute" else None}
    return CeilingRow(
        machine="m", device_id=device_id, kind=kind, value=value, unit=unit, measured_at=WHEN, **defaults | fields
    )


def result(latency_ms, batch=1, streams=1, spread=0.01, **fields):
    rate = streams * 1e3 / latency_ms
    defaults = {
        "result_id": f"res_{next(NUMBERS):06}",
        "sweep": "s",
        "sweep_id": "swp_1",
        "model": "m.onnx",
        "machine": "m",
        "device": "Some CPU",
        "device_id": "cpu",
        "device_kind": "cpu",
        "runtime": "onnxruntime",
        "precision": "fp32",
        "io": "host",
        "status": "ok",
        "workload": "w",
        "latency_low_ms": latency_ms * (1 - spread),
        "latency_high_ms": latency_ms * (1 + spread),
        "calls_per_s": rate,
        "samples_per_s": rate * batch,
        "samples_low_per_s": rate * batch * (1 - spread),
        "samples_high_per_s": rate * batch * (1 + spread),
    }
    return Result(measured_at=WHEN, latency_ms=latency_ms, batch=batch, streams=streams, **defaults | fields)


def subject(found, ceilings=(), layers=(), medians=(), **trial):
    """`layers` are (op, time_ms, fields). With `medians` or trial fields, it gets trials."""
    made = [
        LayerRow(
            result_id=found.result_id,
            position=at,
            name=f"{op}_{at}",
            op=op,
            time_ms=ms,
            **{"precision": "fp32"} | fields,
        )
        for at, (op, ms, fields) in enumerate(layers)
    ]
    shared = {"result_id": found.result_id, "measured_at": WHEN, "status": "ok", **trial}
    medians = medians or [found.latency_ms] * (5 if trial else 0)
    trials = [Trial(round=at, median_ms=ms, calls_per_s=1e3 / ms, **shared) for at, ms in enumerate(medians)]
    return ResultDetails(found, trials, made, ceilings)
