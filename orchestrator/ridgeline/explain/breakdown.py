"""Splits the time of a call into its parts, and the ratio of two results' speeds into factors that multiply to it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ridgeline.core.metrics import Bound
from ridgeline.explain.engine import terms_of
from ridgeline.stats.compare import group
from ridgeline.stats.details import LayerCost, ResultDetails, floor_of
from ridgeline.stats.gap import gain
from ridgeline.stats.work import WIDTH_BYTES
from ridgeline_agents.protocol.enums import Precision

# A layer that works in place moves half of the bytes that are counted. One that is faster still did not move them.
MOST_FLOOR_OVER_TIME = 2
# An operator is slow when it takes this many times its floor, and loses this share of the call by it.
SLOW, LOSES = 4.0, 0.3
# Kernels that reach less than this share of what others reach on the device are leaving it unused.
LAGGING = 0.6
# A real layer takes longer to start than the probe's trivial one, so each is allowed this many launches.
LAUNCHES_ALLOWED = 3


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    """Parts of a call in milliseconds, which add up to it. `compute` or `memory` is its floor, whichever binds."""

    compute: float
    memory: float
    copies: float
    fallback: float
    conversions: float
    launches: float
    # Moving the tensors that layers hand to each other, which the floors leave out.
    layer_traffic: float
    # What the mean call takes beyond the median.
    slow_calls: float
    unexplained: float


def _layer_traffic_ms(details: ResultDetails) -> float:
    """What the layers' own floors add to the call's, as far as those of memory-bound layers account for it."""
    layers = [cost for cost in details.costs if cost.is_device_work]
    moving = [cost for cost in layers if not cost.is_compute_bound]
    moving_ms = sum(
        min(cost.floor_ms, cost.time_ms) for cost in moving if cost.floor_ms <= MOST_FLOOR_OVER_TIME * cost.time_ms
    )
    computing_ms = sum(min(cost.floor_ms, cost.time_ms) for cost in layers if cost.is_compute_bound)
    return max(0.0, min(moving_ms, moving_ms + computing_ms - details.floor_ms)) if details.floor_ms else 0.0


def break_down(details: ResultDetails) -> Breakdown:
    """The estimates can add up to more than the call, so each takes only what the surer ones before it have left."""
    left_ms = details.call_ms

    def take(wanted_ms: float | None) -> float:
        nonlocal left_ms
        taken_ms = min(wanted_ms or 0.0, left_ms)
        left_ms -= taken_ms
        return taken_ms

    conversions_ms = sum(cost.time_ms for cost in details.costs if cost.is_conversion)
    return Breakdown(
        copies=take(details.copies_ms),
        fallback=take((details.result.fallback_share or 0) * details.call_ms),
        compute=take(details.floor_ms if details.bound == Bound.COMPUTE else 0),
        memory=take(details.floor_ms if details.bound == Bound.MEMORY else 0),
        slow_calls=take(details.call_ms - details.typical_call_ms),
        layer_traffic=take(_layer_traffic_ms(details)),
        conversions=take(conversions_ms),
        launches=take(details.launches_ms),
        unexplained=left_ms,
    )


@dataclass(frozen=True, kw_only=True)
class OperatorCost:
    """All the layers of one operator. `floor_ms` allows for their launches, and for their being small."""

    op: str
    layers: list[LayerCost]
    time_ms: float
    floor_ms: float
    # The share of a call that it takes beyond that floor.
    lost: float


def slowest_operator(details: ResultDetails) -> OperatorCost | None:
    """The operator that loses most time against its floor, if it loses a lot."""
    if details.profile_is_doubtful:
        return None
    launch_ms = (details.own_roof.launch_us("operator") or 0) / 1e3 * LAUNCHES_ALLOWED
    judged = [cost for cost in details.costs if cost.floor_ms and cost.is_device_work]
    slow = []
    for op, layers in group(judged, lambda cost: cost.layer.op).items():
        time_ms = sum(cost.time_ms for cost in layers)
        floor_ms = sum(cost.floor_ms / (details.fill or 1) + launch_ms for cost in layers)
        lost = details.share(time_ms - floor_ms)
        if time_ms > SLOW * floor_ms and lost > LOSES:
            slow.append(OperatorCost(op=op, layers=layers, time_ms=time_ms, floor_ms=floor_ms, lost=lost))
    return max(slow, key=lambda operator: operator.lost, default=None)


# The ratio of two results' speeds

# Predicted copies can fill a whole call. The rest of it is taken to be at least this share.
LEAST_SHARE_NOT_COPYING = 0.01
# Ceilings and profiles are not known more closely than this.
NOTABLE_FACTOR = 1.05
# On a log scale, the most of a ratio that factors may leave over and still be said to explain it.
MOST_UNEXPLAINED = 0.67
SHARES_OF_A_CEILING = frozenset({"fill", "kernels"})
MOVING_A_CEILING = frozenset({"hardware", "precision"})


def _size(factor: float) -> float:
    return abs(math.log(factor))


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def _fp32_floor_ms(work: ResultDetails, device: ResultDetails) -> float | None:
    """The least time for one sample of `work`'s call, if it ran in fp32 on the device of `device`."""
    fp32_width = WIDTH_BYTES[Precision.FP32]
    widening = fp32_width / WIDTH_BYTES.get(work.precision or "", fp32_width)
    weight_bytes = (work.result.weight_bytes or 0) * widening
    if work.macs and terms_of(work.result).uses_each_weight_once:  # packed weights have no width, but can be counted
        weight_bytes = fp32_width * work.macs / (work.result.batch or 1)
    fp32_bytes = work.io_bytes + weight_bytes + (work.result.cache_bytes or 0)
    floor_ms = floor_of(device.compute_ms(work.macs, Precision.FP32), device.memory_ms(fp32_bytes, fp32_bytes))
    return _ratio(floor_ms, work.result.batch or 1)


def _precision_gain(details: ResultDetails) -> float | None:
    """How much lower its floor is than in fp32."""
    sample_floor_ms = _ratio(details.floor_ms, details.result.batch or 1)
    return _ratio(_fp32_floor_ms(details, device=details), sample_floor_ms)


def _share_not_copying(details: ResultDetails) -> float | None:
    if details.copies_ms is None:
        return None
    return max(1 - details.share(details.copies_ms), LEAST_SHARE_NOT_COPYING)


def _kernel_efficiency(details: ResultDetails) -> float | None:
    """How near its matrix layers come to the floor, given how full they keep the device."""
    if details.profile_is_doubtful:
        return None
    matrix_ms = sum(cost.time_ms for cost in details.costs if cost.is_matrix)
    return _ratio(details.floor_ms, matrix_ms * (details.fill or 1))


def factors(details: ResultDetails, base: ResultDetails) -> dict[str, float | None]:
    """What each cause multiplies the speed of `details` by, against `base`. One that is None is left in `rest`."""
    base_there_ms = _fp32_floor_ms(base, device=base)
    # Each result has the ceilings of its own moments, and what those differ by on the same cores is not hardware.
    same_cores = (details.result.device_id, details.result.threads) == (base.result.device_id, base.result.threads)
    here = base if same_cores else details
    base_here_ms = _fp32_floor_ms(base, device=here)
    lower_floor = _ratio(base_here_ms, _fp32_floor_ms(details, device=here))
    fill = _ratio(details.fill, base.fill)
    work = None
    if lower_floor:
        # On one device, a floor is lower through less work, or through a larger batch that shares the weights.
        base_macs, macs = ((side.result.macs or 0) / (side.result.batch or 1) for side in (base, details))
        work = _ratio(base_macs, macs) or 1.0
        fill = (fill or 1) * lower_floor / work
    named = {
        "hardware": _ratio(base_there_ms, base_here_ms),
        "precision": _ratio(_precision_gain(details), _precision_gain(base)),
        "fill": fill,
        "copies": _ratio(_share_not_copying(details), _share_not_copying(base)),
        "kernels": _ratio(_kernel_efficiency(details), _kernel_efficiency(base)),
        "work": work,
    }
    return named | {"rest": gain(details, base).value / math.prod(filter(None, named.values()))}


def _keeps_its_ceilings(names: Sequence[str], notable: Sequence[str]) -> bool:
    """A share of a ceiling means nothing without the factors that moved that ceiling."""
    return SHARES_OF_A_CEILING.isdisjoint(names) or MOVING_A_CEILING.intersection(notable).issubset(names)


def that_explain(estimates: Mapping[str, float | None], ratio: float) -> dict[str, float]:
    """The factors that help to account for the ratio, with `rest` last. Empty if they account for too little.

    Each is an estimate, and one that leaves more to explain than there was without it is taken to be wrong.
    """
    known = {name: factor for name, factor in estimates.items() if factor and name != "rest"}
    notable = [name for name, factor in known.items() if _size(factor) > _size(NOTABLE_FACTOR)]

    def rest(names: Sequence[str]) -> float:
        return ratio / math.prod(known[name] for name in names)

    subsets = [names for count in range(len(notable) + 1) for names in itertools.combinations(notable, count)]
    subsets = [names for names in subsets if _keeps_its_ceilings(names, notable)]
    # Each factor must earn its place, so that two which cancel are not shown for a chance gain in fit.
    best = min(subsets, key=lambda names: _size(rest(names)) + len(names) * _size(NOTABLE_FACTOR))
    if not best or _size(rest(best)) > MOST_UNEXPLAINED * _size(ratio):
        return {}
    return {name: known[name] for name in best} | {"rest": rest(best)}
