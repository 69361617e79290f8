"""What a device's ceilings allow, and where a result stands against them.

A ceiling comes from a probe's curve, or from a yardstick: the probe's case, timed in turn with a result's own slices.
"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ridgeline.core.copying import replace
from ridgeline.core.metrics import AnySummary, Bound, Summary
from ridgeline.core.records import CeilingRow, Trial
from ridgeline.stats.summary import figures_of
from ridgeline.stats.work import is_mostly_counted
from ridgeline_agents.protocol.enums import PACKED_WEIGHTS, CeilingKind, Precision
from ridgeline_agents.protocol.measurements import ON_EACH_CORE

# A sustained probe's starting rate is the best of this many readings, since the very first may be cold.
STARTING_READINGS = 3
# Each working set was measured by several kernels, whose sizes differ by a rounding within these bounds.
SAME_SIZE_ABOVE, SAME_SIZE_BELOW = 1.01, 0.9

# A trial's figures: what the device could have done at its ceiling in the time of one of the trial's calls.
PER_CALL = {CeilingKind.COMPUTE: "ceiling_gflop_per_call", CeilingKind.MEMORY: "ceiling_gb_per_call"}
# A stored ceiling is a high quantile and a reading is a median, so the two are often 10% apart.
FAR_FROM_STORED = 0.15
# The median of this many outvotes one disturbed process.
MOST_READINGS = 3


@dataclass(frozen=True)
class CurvePoint:
    """`size` is in FLOPs for a compute probe, bytes for a memory probe, and seconds for a sustained one.

    For the layer probe, it is how many times as slow as usual the machine was.
    """

    case: str | None
    size: float
    value: float

    @property
    def is_product(self) -> bool:
        return (self.case or "").startswith("matmul ")

    @property
    def is_on_each_core(self) -> bool:
        return (self.case or "").endswith(ON_EACH_CORE)

    @property
    def is_square_product(self) -> bool:
        side = round((self.size / 2) ** (1 / 3))
        return self.case == f"matmul {side}x{side}x{side}"


def curve_of(ceiling: CeilingRow) -> list[CurvePoint]:
    """Empty if the ceiling has no curve."""
    return [CurvePoint(point.get("case"), point["size"], point["value"]) for point in ceiling.curve or ()]


def share_kept(sustained: CeilingRow) -> float | None:
    """The rate at which a sustained probe ended, over that at which it started."""
    start = curve_of(sustained)[:STARTING_READINGS]
    return sustained.value / max(point.value for point in start) if start else None


def share_of_peak(products: Sequence[CurvePoint], flops: int) -> float:
    """The share of its best rate that a compute curve had reached by a product of about `flops`."""
    large_enough = [point.size for point in products if point.size >= flops / 2]
    if not large_enough:
        return 1.0
    size = min(large_enough)
    reached = max(point.value for point in products if point.size <= size)
    return reached / max(point.value for point in products)


def _for_threads(values: Iterable[tuple[int | None, float]], threads: int | None) -> float | None:
    """From values with their counts of threads, which for a GPU are None.

    Between two measured counts, the best grows in proportion from the lower until it meets the higher's.
    """
    best = dict(sorted(values, key=lambda measured: measured[1]))  # of each count, the highest comes last and stays
    if not best:
        return None
    if threads is None:
        return max(best.values())
    if threads in best:
        return best[threads]
    counts = [count for count in best if count]
    if not counts:
        return best[None]
    if threads > max(counts):
        return best[max(counts)]
    above = min(count for count in counts if count > threads)
    below = max((count for count in counts if count < threads), default=above)
    return min(best[above], best[below] * threads / below)


def reached_at(ceiling: CeilingRow, working_bytes: float) -> list[CurvePoint]:
    """A memory curve from the nearest smaller working set upward, so that its best errs on the high side."""
    curve = curve_of(ceiling)
    nearest = max((point.size for point in curve if point.size <= working_bytes * SAME_SIZE_ABOVE), default=0)
    return [point for point in curve if point.size >= nearest * SAME_SIZE_BELOW]


def bandwidth_at(ceiling: CeilingRow, working_bytes: float | None) -> float:
    if working_bytes is None or not ceiling.curve:
        return ceiling.value
    return max(point.value for point in reached_at(ceiling, working_bytes))


class Roof:
    """One device's ceilings. With `runtime`, only what that runtime reached; otherwise the best by any."""

    def __init__(self, ceilings: Sequence[CeilingRow], device_id: str, runtime: str | None = None) -> None:
        self.rows = [row for row in ceilings if row.device_id == device_id and runtime in (None, row.runtime)]

    def of(self, kind: str) -> list[CeilingRow]:
        return [row for row in self.rows if row.kind == kind]

    def gflops(self, precision: str | None, threads: int | None = None) -> float | None:
        """No runtime multiplies in int4, so the most that such weights can reach is int8's."""
        precision = Precision.INT8 if precision in PACKED_WEIGHTS else precision
        rows = [row for row in self.of(CeilingKind.COMPUTE) if row.precision == precision]
        return _for_threads([(row.threads, row.value) for row in rows], threads)

    def gb_per_s(self, threads: int | None = None, working_bytes: float | None = None) -> float | None:
        rates = [(row.threads, bandwidth_at(row, working_bytes)) for row in self.of(CeilingKind.MEMORY)]
        return _for_threads(rates, threads)

    def above(self, summary: Summary) -> dict[CeilingKind, float | None]:
        """The two ceilings for a result's precision, threads and size."""
        return {
            CeilingKind.COMPUTE: self.gflops(summary.executed_precision or summary.precision, summary.threads),
            CeilingKind.MEMORY: self.gb_per_s(summary.threads, summary.least_bytes),
        }

    def launch_us(self, variant: str) -> float | None:
        return min((row.value for row in self.of(CeilingKind.LAUNCH) if row.variant == variant), default=None)

    def ridge(self) -> float | None:
        """The FLOPs for each byte above which compute binds."""
        compute, memory = self.gflops(Precision.FP32), self.gb_per_s()
        return compute / memory if compute and memory else None


def busy_calls_per_s(summary: Summary) -> float | None:
    """The rate of calls while the device was working. None where pauses cannot be told from work."""
    scenario = summary.scenario
    if scenario.measures_capacity:
        return summary.calls_per_s
    if scenario.latency_includes_waiting or not summary.latency_ms:
        return None
    return (summary.streams or 1) * 1e3 / summary.latency_ms


def against_ceilings(summary: AnySummary, roof: Roof) -> AnySummary:
    """With its place on the roofline. `roof` gives only the ceilings that it does not have yet."""
    calls_per_s = busy_calls_per_s(summary)
    if summary.macs is None or not calls_per_s or summary.cpu_layers:  # no one device's ceilings hold for a split
        return summary
    if not is_mostly_counted(summary.uncounted, summary.uncounted_share):
        return summary
    flops = 2 * summary.macs
    least_bytes = summary.least_bytes
    gflops = flops * calls_per_s / 1e9
    compute = summary.ceiling_gflops or roof.gflops(summary.executed_precision or summary.precision, summary.threads)
    memory = summary.ceiling_gb_per_s or roof.gb_per_s(summary.threads, least_bytes)
    intensity = flops / least_bytes if least_bytes else None
    summary = replace(summary, gflops=gflops, intensity=intensity, ceiling_gflops=compute, ceiling_gb_per_s=memory)
    summary = figures_of(summary.kind).with_shares(summary)
    if (flops and not compute) or (least_bytes and not memory):  # the missing ceiling may be the one that binds
        return summary
    shares = {
        Bound.COMPUTE: gflops / compute if compute else 0.0,
        Bound.MEMORY: least_bytes * calls_per_s / 1e9 / memory if memory else 0.0,
    }
    bound = max(shares, key=lambda ceiling: shares[ceiling])
    return replace(summary, bound=bound, ceiling_share=shares[bound]) if shares[bound] else summary


def _readings(summary: Summary, trials: Sequence[Trial], kind: CeilingKind) -> list[float]:
    """The ceiling that each round's yardstick shows, on a machine as fast as the summary's."""
    of_yardstick = Precision.INT8 if summary.precision in PACKED_WEIGHTS else summary.precision
    if kind == CeilingKind.COMPUTE and (summary.executed_precision or summary.precision) != of_yardstick:
        return []
    if not summary.calls_per_s:
        return []
    return [per_call * summary.calls_per_s for trial in trials if (per_call := trial.figure(PER_CALL[kind]))]


def ceiling_beside(summary: Summary, trials: Sequence[Trial], kind: CeilingKind) -> float | None:
    """None if no yardstick of that kind ran, or it ran in another precision than the result turned out to."""
    readings = _readings(summary, trials, kind)
    return statistics.median(readings) if readings else None


def needs_another_reading(summary: Summary, trials: Sequence[Trial], roof: Roof) -> bool:
    """A reading far from the stored ceiling means that the machine has changed, or that one process was disturbed."""
    for kind, ceiling in roof.above(summary).items():
        readings = _readings(summary, trials, kind)
        if not ceiling or len(readings) >= MOST_READINGS:
            continue
        if any(abs(reading / ceiling - 1) > FAR_FROM_STORED for reading in readings):
            return True
    return False


def placed(summary: AnySummary, trials: Sequence[Trial], roof: Roof) -> AnySummary:
    """On the roofline: against the ceilings that were measured beside its trials, or else against the stored ones."""
    compute = ceiling_beside(summary, trials, CeilingKind.COMPUTE)
    memory = ceiling_beside(summary, trials, CeilingKind.MEMORY)
    return against_ceilings(replace(summary, ceiling_gflops=compute, ceiling_gb_per_s=memory), roof)


def rescaled(row: CeilingRow, factor: float) -> CeilingRow:
    """The ceiling on a device that is `factor` times as fast."""
    curve = [point | {"value": point["value"] * factor} for point in row.curve or ()]
    return replace(row, value=row.value * factor, curve=curve or None)
