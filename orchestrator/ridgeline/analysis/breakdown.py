"""Where the time of a call goes."""

from dataclasses import dataclass

from ridgeline.analysis.details import ResultDetails

# The layers' floors stand for the call's only if they come to this much of it. Otherwise work is missing from them.
LAYERS_COVER = 0.9


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    """Parts of a call in milliseconds, which add up to it. `compute` and `memory` are floors."""

    compute: float
    memory: float
    copies: float
    fallback: float
    conversions: float
    launches: float
    unexplained: float


def _floors_ms(details: ResultDetails) -> tuple[float, float]:
    """The time that compute binds and the time that memory binds: layer by layer if possible, or else as a whole."""
    layers = [cost for cost in details.costs if cost.is_device_work]
    compute_ms = sum(min(cost.floor_ms, cost.time_ms) for cost in layers if cost.is_compute_bound)
    memory_ms = sum(min(cost.floor_ms, cost.time_ms) for cost in layers if not cost.is_compute_bound)
    if layers and compute_ms + memory_ms >= LAYERS_COVER * min(details.floor_ms, details.call_ms):
        return compute_ms, memory_ms
    if (details.compute_floor_ms or 0) >= (details.memory_floor_ms or 0):
        return details.floor_ms, 0.0
    return 0.0, details.floor_ms


def break_down(details: ResultDetails) -> Breakdown:
    """The estimates can add up to more than the call, so each takes only what the surer ones before it have left."""
    left_ms = details.call_ms

    def take(wanted_ms: float | None) -> float:
        nonlocal left_ms
        taken_ms = min(wanted_ms or 0.0, left_ms)
        left_ms -= taken_ms
        return taken_ms

    compute_ms, memory_ms = _floors_ms(details)
    return Breakdown(
        copies=take(details.copies_ms),
        fallback=take((details.result.fallback_share or 0) * details.call_ms),
        compute=take(compute_ms),
        memory=take(memory_ms),
        conversions=take(sum(cost.time_ms for cost in details.costs if cost.is_conversion)),
        launches=take(details.launches_ms),
        unexplained=left_ms,
    )
