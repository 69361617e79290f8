"""Says which of several results is best, by how much, and whether the question is fair."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from ridgeline.analysis.contention import was_busy
from ridgeline.analysis.statistics import Estimate, paired_ratio, unpaired_ratio
from ridgeline.records import Result, Trial

Metric = Literal["throughput", "latency"]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# With fewer shared rounds, pairing loses more than it gains.
MIN_PAIRS = 3


@dataclass(frozen=True)
class Standing:
    """`speed` is relative to the best. `verdict` is `best`, `tie`, `slower`, or `unknown` with no interval."""

    result: Result
    speed: Estimate
    verdict: str


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def speed(result: Result, by: Metric) -> Estimate | None:
    """Higher is better under either metric."""
    if by == "throughput":
        rate = result.samples_per_s
        return Estimate(rate, result.samples_low_per_s, result.samples_high_per_s) if rate else None
    if not result.latency_ms:
        return None
    low, high = result.latency_low_ms, result.latency_high_ms
    return Estimate(1 / result.latency_ms, high and 1 / high, low and 1 / low)


def _speeds_by_round(result: Result, trials: Sequence[Trial], by: Metric) -> dict[int, float]:
    return {
        trial.round: trial.calls_per_s * (result.batch or 1) if by == "throughput" else 1 / trial.median_ms
        for trial in trials
        if trial.result_id == result.result_id and trial.calls_per_s and trial.median_ms
    }


def speed_ratio(result: Result, base: Result, trials: Sequence[Trial], by: Metric) -> Estimate:
    """How many times as fast as `base`. Paired by round where the two were interleaved on one machine."""
    top, bottom = speed(result, by), speed(base, by)
    assert top and bottom
    if (result.sweep_id, result.machine) == (base.sweep_id, base.machine):
        tops, bottoms = _speeds_by_round(result, trials, by), _speeds_by_round(base, trials, by)
        if len(shared := tops.keys() & bottoms.keys()) >= MIN_PAIRS:
            paired = paired_ratio([tops[n] for n in shared], [bottoms[n] for n in shared])
            # The ratio shown is that of the two figures shown; pairing supplies the interval.
            ratio = top.value / bottom.value
            return Estimate(ratio, min(paired.low or ratio, ratio), max(paired.high or ratio, ratio))
    return unpaired_ratio(top, bottom)


def fastest_first(results: Iterable[Result], by: Metric) -> list[Result]:
    """Only results that are `ok` take part."""
    timed = [(found.value, result) for result in results if result.status == "ok" and (found := speed(result, by))]
    return [result for _, result in sorted(timed, key=lambda pair: -pair[0])]


def rank(results: Iterable[Result], trials: Sequence[Trial], by: Metric) -> list[Standing]:
    ordered = fastest_first(results, by)
    by_result = group(trials, lambda trial: trial.result_id)
    standings = [Standing(best, Estimate(1.0), "best") for best in ordered[:1]]
    for result in ordered[1:]:
        both = by_result.get(result.result_id, []) + by_result.get(ordered[0].result_id, [])
        ratio = speed_ratio(result, ordered[0], both, by)
        standings.append(Standing(result, ratio, {True: "tie", False: "slower", None: "unknown"}[ratio.covers(1)]))
    return standings


def best_per_device(results: Iterable[Result], by: Metric) -> list[Result]:
    """A device appears once for each workload, lest it win by running a smaller input."""
    groups = group(fastest_first(results, by), lambda result: (result.device_id, result.workload))
    return [members[0] for members in groups.values()]


def caveats(results: Sequence[Result], trials: Sequence[Trial], precisions_may_differ: bool = False) -> list[str]:
    """The ways in which these results are not comparable."""

    def distinct(field: str, rows: Iterable[Result] = results) -> list[str]:
        return sorted({str(value) for result in rows if (value := getattr(result, field)) is not None})

    found = []
    if len(distinct("workload")) > 1:
        same_file = len(distinct("model_sha256")) == 1
        found.append(f"The {'inputs' if same_file else 'model files'} differ, so the work is not the same.")
    precisions = sorted({result.executed_precision or result.precision or "" for result in results} - {""})
    if len(precisions) > 1 and not precisions_may_differ:
        found.append(f"The precisions differ ({', '.join(precisions)}).")
    for runtime, members in group(results, lambda result: result.runtime).items():
        if len(versions := distinct("runtime_version", members)) > 1:
            found.append(f"The versions of {runtime} differ ({', '.join(versions)}).")
    if len(distinct("io")) > 1:
        found.append("Some times include the copies to and from the device, and some do not.")
    if len(distinct("method_version")) > 1 or len(distinct("source")) > 1:
        found.append("They were measured by different methods.")
    if busy := [result.short_id for result in results if was_busy(result, trials)]:
        found.append(f"Other work was running during {', '.join(busy)}.")
    if any(len({r.sweep_id for r in members}) > 1 for members in group(results, lambda r: r.machine).values()):
        found.append("Some come from separate sweeps on one machine; its drift between them is not in the intervals.")
    return found


def hardware_ratio(result: Result, base: Result) -> float | None:
    """How many times the throughput of `base` the two devices' ceilings alone would give."""
    if not (result.ceiling_share and base.ceiling_share and result.samples_per_s and base.samples_per_s):
        return None
    return (result.samples_per_s / result.ceiling_share) / (base.samples_per_s / base.ceiling_share)
