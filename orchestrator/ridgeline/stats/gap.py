"""Two results side by side: how they differ, which is faster, and the layers that add time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline.core.metrics import LATENCY, METRICS, Metric
from ridgeline.core.point_key import Difference, PointKey
from ridgeline.core.records import Result
from ridgeline.stats.compare import group, quiet_ratio
from ridgeline.stats.details import LayerCost, ResultDetails
from ridgeline.stats.statistics import Estimate

# Layers are matched by name if the names that two results share hold this much of the time of either. Otherwise a
# layer that was only renamed would seem to add all of its time.
MATCHED_SHARE = 0.8


def traits(result: Result) -> dict[str, Any]:
    """Everything that could account for a gap. None is unknown, or not set."""
    return PointKey.as_run(result).traits()


def differences(first: Result, second: Result) -> dict[str, Difference]:
    return PointKey.as_run(first).differences(PointKey.as_run(second))


def settings_of_work(first: Result, second: Result) -> set[str]:
    """Those that say what the work is, and not how it is done."""
    return {"model", *first.kind.axes, *second.kind.axes}


def ranked_by(result: Result) -> Metric:
    """What "best" means in its scenario."""
    return METRICS[result.scenario.main_metric]


def capacity_of(result: Result) -> float | None:
    """The samples that it can serve in a second. None if that is unknown, as where gaps or a load set its rate."""
    return result.samples_per_s if result.scenario.measures_capacity else None


def metric_for(first: Result, second: Result) -> Metric | None:
    """What two results can be compared by: their scenario's main metric if they share it, and otherwise latency."""
    shared = ranked_by(first) == ranked_by(second)
    candidates = [ranked_by(first)] if shared else []
    batches_differ = first.batch and second.batch and first.batch != second.batch
    if not (shared and batches_differ):  # a call's latency says nothing of the throughput at another batch
        candidates.append(LATENCY)
    return next((metric for metric in candidates if metric.of(first) and metric.of(second)), None)


def gain(details: ResultDetails, base: ResultDetails, by: Metric | None = None) -> Estimate:
    """How many times as fast as `base`."""
    metric = by or metric_for(details.result, base.result)
    assert metric
    return quiet_ratio(details.result, base.result, [*details.trials, *base.trials], metric)


@dataclass(frozen=True)
class LayerChange:
    """Times are for one sample."""

    name: str
    base_ms: float
    time_ms: float
    base_kernels: str
    kernels: str


def _sample_ms(costs: Sequence[LayerCost], details: ResultDetails) -> float:
    return sum(cost.time_ms for cost in costs) / (details.result.batch or 1)


def _kernels(costs: Sequence[LayerCost]) -> str:
    return ", ".join(sorted({cost.kernel for cost in costs}))


def _share_of_time(costs: Sequence[LayerCost], names: set[str]) -> float:
    total_ms = sum(cost.time_ms for cost in costs)
    return sum(cost.time_ms for cost in costs if cost.layer.name in names) / total_ms if total_ms else 0.0


def layer_changes(details: ResultDetails, base: ResultDetails) -> list[LayerChange]:
    """The most time added first. Layers are matched by name, or by family when the graphs differ too much."""
    if any(not side.costs or side.profile_is_doubtful for side in (details, base)):
        return []
    shared_names = {cost.layer.name for cost in details.costs} & {cost.layer.name for cost in base.costs}
    by_name = max(_share_of_time(side.costs, shared_names) for side in (details, base)) >= MATCHED_SHARE

    def match_by(cost: LayerCost) -> str:
        if (details.result.runtime == "torch") != (base.result.runtime == "torch"):  # its operators are not ONNX's
            return "Matrix work" if cost.is_matrix else "Other layers"
        return cost.layer.name if by_name else cost.family

    before, after = group(base.costs, match_by), group(details.costs, match_by)
    changes = []
    for name in before | after:
        old, new = before.get(name, []), after.get(name, [])
        changes.append(LayerChange(name, _sample_ms(old, base), _sample_ms(new, details), _kernels(old), _kernels(new)))
    return sorted(changes, key=lambda change: change.base_ms - change.time_ms)
