"""Two results side by side: how they differ, the gap as factors, and the layers that add time."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis.compare import speed_ratio
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.statistics import Estimate
from ridgeline.metrics import LATENCY, THROUGHPUT, Metric
from ridgeline.point_key import Difference, PointKey
from ridgeline.records import Result


def traits(result: Result) -> dict[str, Any]:
    """Everything that could account for a gap. None is unknown, or not set."""
    return PointKey.as_run(result).traits()


def differences(first: Result, second: Result) -> dict[str, Difference]:
    return PointKey.as_run(first).differences(PointKey.as_run(second))


def metric_for(first: Result, second: Result) -> Metric | None:
    if first.samples_per_s and second.samples_per_s and not (first.paced or second.paced):
        return THROUGHPUT
    return LATENCY if first.latency_ms and second.latency_ms else None


def gain(subject: ResultDetails, base: ResultDetails, by: Metric | None = None) -> Estimate:
    """How many times as fast as `base`."""
    metric = by or metric_for(subject.result, base.result)
    assert metric
    return speed_ratio(subject.result, base.result, [*subject.trials, *base.trials], metric)


def _fp32_floor_ms(device: ResultDetails, work: ResultDetails) -> float | None:
    """For one sample of `work`'s call, on `device`."""
    compute = device.compute_ms(work.result.macs, "fp32")
    widened = work.io_bytes + (work.result.weight_bytes or 0) * {"int8": 4, "fp16": 2, "bf16": 2}.get(
        work.precision or "", 1
    )
    floor = max(compute or 0, device.memory_ms(widened, widened) or 0)
    return floor / (work.result.batch or 1) if compute is not None and floor else None


def _terms(subject: ResultDetails) -> dict[str, float | None]:
    """What each cause multiplies this result's speed by."""
    batch, own_floor = subject.result.batch or 1, _fp32_floor_ms(subject, subject)
    known = subject.compute_floor_ms is not None and subject.floor_ms > 0
    matrix_ms = sum(cost.time_ms for cost in subject.costs if cost.is_matrix)
    copies = subject.copies_ms
    return {
        "precision": own_floor * batch / subject.floor_ms if own_floor and known else None,
        "fill": subject.fill,
        "copies": None if copies is None else max(1 - subject.share(copies), 0.01),
        "kernels": subject.floor_ms / matrix_ms / (subject.fill or 1) if matrix_ms and known else None,
    }


def factors(subject: ResultDetails, base: ResultDetails) -> dict[str, float | None]:
    """They multiply to the measured ratio. One that cannot be worked out is None, and is left in the rest."""
    ours, theirs = _terms(subject), _terms(base)
    found = {name: mine / other if (mine := ours[name]) and (other := theirs[name]) else None for name in ours}
    there, here, own = _fp32_floor_ms(base, base), _fp32_floor_ms(subject, base), _fp32_floor_ms(subject, subject)
    found = {"hardware": there / here if there and here else None} | found
    if here and own:  # a larger batch shares the weights; another model is other work
        macs = [(side.result.macs or 0) / (side.result.batch or 1) for side in (base, subject)]
        found["work"] = work = macs[0] / macs[1] if all(macs) else 1.0
        found["fill"] = (found["fill"] or 1) * here / own / work
    return found | {"rest": gain(subject, base).value / math.prod(value for value in found.values() if value)}


@dataclass(frozen=True)
class LayerChange:
    """Times are for one sample."""

    name: str
    base_ms: float
    time_ms: float
    base_kernels: str
    kernels: str


def layer_changes(subject: ResultDetails, base: ResultDetails) -> list[LayerChange]:
    """The most time added first. Layers are matched by name, or by family when the graphs differ too much."""
    if not (subject.costs and base.costs):
        return []
    shared = {cost.layer.name for cost in subject.costs} & {cost.layer.name for cost in base.costs}
    by_name = len(shared) > len(base.costs) / 2
    times: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    kernels: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for index, side in enumerate((base, subject)):
        for cost in side.costs:
            key = cost.layer.name if by_name else cost.family
            times[key][index] += cost.time_ms / (side.result.batch or 1)
            kernels[key][index].add(cost.layer.kernel or cost.layer.op)
    changes = [
        LayerChange(key, was, now, *(", ".join(sorted(k)) for k in kernels[key])) for key, (was, now) in times.items()
    ]
    return sorted(changes, key=lambda change: change.base_ms - change.time_ms)
