"""Two results side by side: how they differ, the gap as factors, and the layers that add time."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis.compare import Metric, speed_ratio
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.statistics import Estimate
from ridgeline.present import labels
from ridgeline.records import Result

FIELDS = (
    "model",
    "device",
    "runtime",
    "provider",
    "runtime_version",
    "precision",
    "io",
    "batch",
    "threads",
    "streams",
    "idle_ms",
    "source",
)


def traits(result: Result) -> dict[str, Any]:
    """Everything that could account for a gap. None is unknown."""
    found = {name: getattr(result, name) for name in FIELDS} | (result.dims or {}) | (result.options or {})
    if result.source == "ridgeline":
        found["device"] = labels.device_label(result)
        found["model"] = result.model if result.parent_sha256 in (None, result.model_sha256) else None
    # Tools use host memory unless told otherwise.
    return found | {"io": result.io or "host"}


def differences(first: Result, second: Result) -> dict[str, tuple[Any, Any]]:
    ours, theirs = traits(first), traits(second)
    # An option that Ridgeline did not set was at its default; one that a log does not mention is unknown.
    optional = {name for result in (first, second) if result.source == "ridgeline" for name in result.options or ()}
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    pairs |= {name: (pairs[name][0] or "not set", pairs[name][1] or "not set") for name in optional}
    found = {name: pair for name, pair in pairs.items() if None not in pair and pair[0] != pair[1]}
    sizes = [sorted(shape[1:] for shape in result.shapes.values()) for result in (first, second) if result.shapes]
    if "ridgeline" not in (first.source, second.source) and len(sizes) == 2 and sizes[0] != sizes[1]:
        found.setdefault("model", (f"inputs {sizes[0]}", f"inputs {sizes[1]}"))
    if "runtime" in found:
        found.pop("runtime_version", None)
    if (
        "model" not in found
        and first.model == second.model
        and first.model_sha256
        and second.model_sha256 not in (None, first.model_sha256)
    ):
        found["model"] = (first.model_sha256[:8], (second.model_sha256 or "")[:8])
    return found


def metric_for(first: Result, second: Result) -> Metric | None:
    if first.samples_per_s and second.samples_per_s and not (first.paced or second.paced):
        return "throughput"
    return "latency" if first.latency_ms and second.latency_ms else None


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
    known = subject.floors[0] is not None and subject.floor_ms > 0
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
