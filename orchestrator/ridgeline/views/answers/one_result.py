"""What pages show of one result: its slowest layers, its place under the ceilings, its figures and its trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline.core.metrics import CALL_RATE, COST, LATENCY, THROUGHPUT, Bound, Metric
from ridgeline.core.records import CeilingRow, Result, Trial
from ridgeline.core.text import counted, number
from ridgeline.decide.capacity import hourly_price_of
from ridgeline.decide.judging import judging
from ridgeline.explain.breakdown import break_down
from ridgeline.measure.base_lab import BaseLab
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.compare import group
from ridgeline.stats.details import LayerCost, ResultDetails
from ridgeline.stats.gap import ranked_by
from ridgeline.stats.statistics import Estimate
from ridgeline.stats.work import arithmetic_of
from ridgeline.views import labels
from ridgeline.views.answers.explain import explain
from ridgeline.views.charts import GREY, STYLES, Bar, Bars, Dot, Plot, Style, figure, log_axis, log_ticks, trace
from ridgeline.views.figures import error, interval_note, quality, reference_of, written
from ridgeline.views.sentences import BEATS_ITS_FLOOR, HAS_NO_FLOOR, PART_NAMES, WordedFinding, visible_parts
from ridgeline.views.table import Cell, Column, Table, numbers
from ridgeline_agents.protocol.enums import CeilingKind, Precision

MOST_LAYERS = 6
# One layer is the news from this share of a call on. Below it, the kind of layer that takes most is.
NOTABLE_SHARE = 0.2
# Rounding alone can leave less than this.
NOTABLE_OUTSIDE = 0.02
ROOFLINE_NOTE = (
    "Nothing should lie above the line: memory limits its slope, and arithmetic its level part. "
    "Caches and Winograd's method can put a point over it."
)
UNDER_LOAD = "These ceilings were calibrated under load or on battery, and may be too low. Calibrate again."
RESULT, CEILING, LAYER = STYLES[0], replace(STYLES[1], glyph="━"), Style(GREY, "circle", "•")


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"


def _layers_title(slowest: Sequence[LayerCost], details: ResultDetails, call: str) -> str:
    first = slowest[0]
    share = details.share(first.time_ms)
    if share >= NOTABLE_SHARE:
        return f"{first.layer.label} takes {_share(share)} of {call}"
    families = group(slowest, lambda cost: cost.family)
    times_ms = {family: sum(cost.time_ms for cost in members) for family, members in families.items()}
    family = max(times_ms, key=lambda name: times_ms[name])
    kind = family if family == "conversions" else f"{family} layers"
    return f"{kind} take {_share(details.share(times_ms[family]))} of {call}, and no one layer over {_share(share)}"


def _bar(cost: LayerCost, details: ResultDetails) -> Bar:
    floor = f"floor {number(cost.floor_ms)} ms" if cost.floor_ms else "floor unknown"
    if cost.beats_floor:
        floor = f"beats its floor of {number(cost.floor_ms)} ms"
    place = "on the CPU" if cost.layer.on_host else ""
    return Bar(
        label=cost.layer.label,
        size=Estimate(cost.time_ms),
        text=f"{number(cost.time_ms)} ms, {_share(details.share(cost.time_ms))}",
        note=", ".join(filter(None, [cost.layer.op, place, floor])),
        floor=None if cost.beats_floor else cost.floor_ms or None,
    )


def slowest_layers(details: ResultDetails, name: str) -> Bars | None:
    """`name` is what the result is called."""
    slowest = sorted((cost for cost in details.costs if cost.time_ms), key=lambda cost: -cost.time_ms)
    if not slowest:
        return None
    shown, rest = slowest[:MOST_LAYERS], slowest[MOST_LAYERS:]
    bars = [_bar(cost, details) for cost in shown]
    call = f"a {details.result.kind.call}"
    notes = [f"Shares are of the {number(details.call_ms)} ms that the device spends on {call}, on average."]
    if rest:
        rest_ms = sum(cost.time_ms for cost in rest)
        notes.append(f"Not shown: {counted(len(rest), 'layer')}, with {_share(details.share(rest_ms))}.")
    outside = details.share(details.typical_call_ms - sum(cost.time_ms for cost in slowest))
    if outside > NOTABLE_OUTSIDE:
        notes.append(f"The profile leaves {_share(outside)} outside any layer.")
    slow_calls = details.share(details.call_ms - details.typical_call_ms)
    if slow_calls > NOTABLE_OUTSIDE:
        notes.append(f"{_share(slow_calls)} comes of calls that are slower than the median.")
    if any(bar.floor for bar in bars):
        notes.append("A bar's solid part is its floor: the least time that the device's ceilings allow.")
    if any(cost.beats_floor for cost in shown):
        notes.append(BEATS_ITS_FLOOR)
    if details.profile_is_doubtful:
        notes.append("This profile was disturbed, so any one layer may look slower than it is.")
    subject = f"Time by layer: {name} ({details.result.short_id})"
    return Bars(subject=subject, title=_layers_title(slowest, details, call), bars=bars, notes=notes)


def _layer_dots(details: ResultDetails) -> list[Dot]:
    """Of the layers whose work, traffic and time are all known, and that ran under these ceilings."""
    dots = []
    for cost in details.costs:
        layer = cost.layer
        is_under_them = not layer.on_host and layer.precision in (None, details.precision)
        if layer.macs and layer.bytes and cost.time_ms and is_under_them:
            flops = 2 * layer.macs
            tooltip = f"{layer.label}: {number(cost.time_ms)} ms"
            dots.append(Dot(flops / layer.bytes, Estimate(flops / cost.time_ms / 1e6), tooltip))
    return dots


def was_calibrated_under_load(result: Result, ceilings: Sequence[CeilingRow]) -> bool:
    """Either of the two ceilings that its share rests on."""
    precision = arithmetic_of(result.executed_precision or result.precision or "")
    own = [row for row in ceilings if row.device_id == result.device_id and row.under_load]
    return any(
        row.kind == CeilingKind.MEMORY or (row.kind, row.precision) == (CeilingKind.COMPUTE, precision) for row in own
    )


def roofline(details: ResultDetails, name: str) -> Plot | None:
    """`name` is what the result is called. The ceilings are those that its own share was taken against."""
    result = details.result
    gflops, gb_per_s = result.ceiling_gflops, result.ceiling_gb_per_s
    if not (gflops and gb_per_s and result.gflops and result.intensity and result.ceiling_share):
        return None
    whole = Dot(result.intensity, Estimate(result.gflops), f"{number(result.gflops)} GFLOP/s")
    layers = _layer_dots(details)
    ridge = gflops / gb_per_s
    across = log_ticks([ridge / 2, ridge * 2, *(dot.x for dot in (whole, *layers))])
    up = log_ticks([gflops / 4, gflops * 1.1, *(dot.y.value for dot in (whole, *layers))])
    corners = [Dot(x, Estimate(min(gflops, x * gb_per_s)), "") for x in (across[0], ridge, across[-1])]
    traces = [
        trace(corners, CEILING, "lines") | {"hoverinfo": "skip"},
        trace(layers, LAYER, "markers", size=5),
        trace([whole], RESULT, "markers", size=13),
    ]
    legend = {"the whole model": RESULT} | ({"its layers": LAYER} if layers else {})
    legend[f"ceilings: {number(gflops)} GFLOP/s, {number(gb_per_s)} GB/s for data of its size"] = CEILING
    nearest = "memory" if result.bound == Bound.MEMORY else "arithmetic"
    return Plot(
        subject=f"Against the ceilings: {name} ({result.short_id})",
        title=f"It reaches {result.ceiling_share:.0%} of the device's ceiling for {nearest}",
        figure=figure(traces, x=log_axis("FLOP for each byte moved", across), y=log_axis("GFLOP/s", up)),
        legend=legend,
        notes=[UNDER_LOAD, ROOFLINE_NOTE] if was_calibrated_under_load(result, details.ceilings) else [ROOFLINE_NOTE],
    )


TRIAL_HEADINGS = {
    "median_ms": "median ms",
    "load_ms": "load ms",
    "first_ms": "first call ms",
    "other_load": "cores of other work",
}


@dataclass(frozen=True)
class Figure:
    value: str
    unit: str
    # Its interval, or that it has none.
    note: str


def _figure(metric: Metric, unit: str, result: Result) -> Figure:
    interval = interval_note(metric, result)
    note = f"95% interval {interval}" if interval else "no interval"
    if metric == COST:
        note = f"at full speed, for {number(hourly_price_of(result))} an hour; {note}"
    return Figure(written(metric, metric.of(result)), unit, note)


def main_figures(result: Result) -> list[Figure]:
    if ranked_by(result) == LATENCY:
        units = {LATENCY: "ms median latency"}
    else:
        units = {THROUGHPUT: labels.rate_unit(result)} if result.samples_per_s else {CALL_RATE: "calls/s"}
        units |= judging(result).headline
    units[COST] = f"is the cost of a million {result.kind.sample}s"
    return [_figure(metric, unit, result) for metric, unit in units.items() if metric.of(result)]


def accuracy_of(result: Result) -> str:
    if not result.workload:
        return "A log does not show whether the outputs were right."
    scores = quality(result)
    if result.kl_divergence is not None:
        scores = scores or [f"KL divergence {error(result.kl_divergence)} from {reference_of(result)}"]
    elif result.output_error is not None:
        inputs = "real samples" if result.has_real_samples else "made-up inputs"
        scores.append(f"an error of {error(result.output_error)} from the fp32 reference, on {inputs}")
    if not scores:
        return "Its outputs were not checked."
    needs_labels = result.precision != Precision.FP32 and result.accuracy is None and judging(result).has_samples
    return f"It has {', '.join(scores)}.{' No labels scored it.' if needs_labels else ''}"


@dataclass(frozen=True, kw_only=True)
class DescribedResult:
    result: Result
    figures: list[Figure]
    accuracy: str
    findings: list[WordedFinding]
    charts: list[Bars | Plot]
    trials: Table


def _where_time_goes(details: ResultDetails) -> Bars | None:
    parts_ms = visible_parts(break_down(details))
    if parts_ms.keys() <= {PART_NAMES["unexplained"]}:
        return None
    largest_first = sorted(parts_ms.items(), key=lambda part: -part[1])
    bars = [
        Bar(label=name, size=Estimate(time_ms), text=f"{number(time_ms)} ms, {details.share(time_ms):.0%}")
        for name, time_ms in largest_first
    ]
    largest, largest_ms = largest_first[0]
    title = f"The largest part, {details.share(largest_ms):.0%}, is {largest}"
    note = "A floor is the least time that the device's ceilings allow." if details.floor_ms else HAS_NO_FLOOR
    notes = [BEATS_ITS_FLOOR if details.floor_ms > details.call_ms else note]
    return Bars(subject="Where the time goes", title=title, bars=bars, notes=notes)


def _trial_table(trials: Sequence[Trial]) -> Table:
    names = [Cell(f"round {trial.round}", note=f"{trial.measured_at:%Y-%m-%d %H:%M:%S}") for trial in trials]
    figures = [numbers(heading, [trial.figure(name) for trial in trials]) for name, heading in TRIAL_HEADINGS.items()]
    return Table([Column("trial", names), *figures]).without_empty_columns()


def describe_result(lab: BaseLab, result_id: str) -> DescribedResult:
    experiments = Experiments(lab)
    result = lab.result(result_id)
    details = experiments.details_of(result)
    name = labels.device_label(result)
    has_times = bool(details.call_ms or result.latency_ms)
    charts = [_where_time_goes(details), slowest_layers(details, name), roofline(details, name)]
    findings = explain(experiments, result.result_id, vs=None, confirm=False).findings if has_times else []
    return DescribedResult(
        result=result,
        figures=main_figures(result),
        accuracy=accuracy_of(result) if has_times else "",
        findings=findings,
        charts=[chart for chart in charts if chart],
        trials=_trial_table(details.trials),
    )
