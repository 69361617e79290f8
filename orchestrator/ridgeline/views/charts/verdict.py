"""The charts under a verdict: bars that rank its results, and what the batch does to throughput."""

import math
from collections.abc import Sequence

from ridgeline.core.metrics import COST, FIRST_TOKEN, THROUGHPUT, Better, Metric
from ridgeline.core.records import Result
from ridgeline.core.text import capital, counted, number
from ridgeline.decide.capacity import hourly_price_of
from ridgeline.decide.verdict import MODELLED_LATENCY, Verdict
from ridgeline.explain.rules.batch import Bend, Shape, bend_of
from ridgeline.stats.compare import WITHIN_ONE_TRIAL, Rank, Standing, group, rank
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import DetailsOf
from ridgeline.stats.gap import capacity_of, gain
from ridgeline.stats.statistics import Estimate
from ridgeline.views import labels
from ridgeline.views.charts import GREY, STYLES, Bar, Bars, Dot, Plot, figure, linear_axis, log_axis, trace
from ridgeline.views.choices import word_exclusion, word_misses
from ridgeline.views.figures import interval_of, written
from ridgeline.views.labels import Names
from ridgeline.views.layout import layout_of
from ridgeline_agents.protocol.enums import Status

# More than these would not fit a printed page. The table has the rest.
MOST_DEVICES, MOST_SETTINGS = 20, 8
WHISKERS = (
    "Whiskers are 95% intervals. A ratio can be surer than its two figures, so they may overlap where bars differ."
)
RING = {"mode": "markers", "marker": {"symbol": "circle-open", "size": 22, "color": GREY}, "hoverinfo": "skip"}

# Results of one sweep that differ only in batch, the smallest first.
Curve = list[Result]


def _size(result: Result, by: Metric, verdict: Verdict) -> Estimate | None:
    if by == MODELLED_LATENCY:
        assessment = verdict.assessment_of(result)
        return Estimate(assessment.latency_ms) if assessment and assessment.latency_ms else None
    value = by.of(result)
    return Estimate(value, *interval_of(by, result)) if value else None


def _bar(result: Result, by: Metric, verdict: Verdict, names: Names) -> Bar:
    size, assessment = _size(result, by, verdict), verdict.assessment_of(result)
    assert size
    misses = word_misses(assessment)
    price = f", at {number(hourly_price_of(result))} an hour" if by == COST else ""
    return Bar(
        label=names.of(result),
        size=size,
        text=f"{written(by, size.value)} {labels.unit_of(by, result)}",
        note=result.short_id + price + (f". {capital(word_exclusion(assessment))}: {misses}." if misses else ""),
        is_faint=bool(misses),
    )


def _conclusion(first: str, second: str, runner_up: Standing, by: Metric, verdict: Verdict) -> str:
    assessment = verdict.assessment_of(runner_up.result)
    if not verdict.choice:
        return "Nothing meets the limits"
    if assessment and assessment.passed_over:
        return f"{first} is chosen, and {second} is passed over"
    if runner_up.rank == Rank.MISSES:
        return f"Only {first} meets the limits"
    if by == MODELLED_LATENCY:
        return f"{first} should answer soonest under that load"
    if runner_up.rank == Rank.TIE:
        return f"{first} ties with {second}"
    if runner_up.is_unsettled:
        return f"{first} leads, but is not shown to beat {second}"
    lead = number(1 / runner_up.speed.value)
    return f"{second} costs {lead}x as much as {first}" if by == COST else f"{first} ran {lead}x as fast as {second}"


def _quoted(name: str) -> str:
    """A list of settings is hard to tell from the sentence around it."""
    return f"“{name}”" if "," in name else name


def _chart(subject: str, ranked: list[Standing], by: Metric, verdict: Verdict) -> Bars | None:
    bests = verdict.each_device_at_its_best([standing for standing in ranked if _size(standing.result, by, verdict)])
    of_devices = len({standing.result.device_id for standing in bests}) > 1
    if len(bests) < 2:
        return None
    shown = bests[: MOST_DEVICES if of_devices else MOST_SETTINGS]
    names = Names(verdict.results)
    name_of = names.device_of if of_devices else names.of
    first, second = (_quoted(name_of(standing.result)) for standing in shown[:2])
    bars = [_bar(standing.result, by, verdict, names) for standing in shown]

    notes = ["Shorter is better."] if by.better == Better.LOWER else []
    if any(bar.is_faint for bar in bars):
        notes.append("Faint bars are out of the running.")
    if any(bar.size.low for bar in bars):
        notes.append(WHISKERS)
    if more := len(bests) - len(shown):
        notes.append(f"The table has {counted(more, 'more device' if of_devices else 'more result')}.")
    if lacking := [each for each in verdict.results if each.status == Status.OK and not _size(each, by, verdict)]:
        notes.append(f"{counted(len(lacking), 'result')} with no known {by.title} cannot be shown.")
    subject += ": each device at its best" if of_devices else ": the best settings"
    return Bars(subject=subject, title=_conclusion(first, second, shown[1], by, verdict), bars=bars, notes=notes)


def _ranking(verdict: Verdict) -> Bars | None:
    by, limits = verdict.ranked_by, verdict.limits
    subject = capital(layout_of(verdict.results[0].kind).own(by).title)
    if by == MODELLED_LATENCY:
        subject = f"Modelled p{limits.percentile:g} latency at {limits.rate:,g} samples/s, in a simulated queue"
    return _chart(subject, verdict.standings, by, verdict)


def _also_by(by: Metric, subject: str, verdict: Verdict) -> Bars | None:
    """Of the results that fit, by a figure that the verdict does not go by."""
    fitting = [assessment.result for assessment in verdict.fitting]
    return None if verdict.by == by else _chart(subject, rank(fitting, verdict.trials_of(fitting), by), by, verdict)


def _all_but_batch(result: Result) -> tuple[object, ...]:
    settings = [(name, value) for name, value in labels.axes_of(result).items() if name != "batch"]
    return result.sweep_id, result.device_id, result.model, result.source, result.runtime_version, *settings


def _curves(ranked: Sequence[Result]) -> list[Curve]:
    """In the order of their best results. Logs that repeat a batch make no curve, since something else differs."""
    usable = [result for result in ranked if result.batch and capacity_of(result)]
    curves = [
        sorted(members, key=lambda result: result.batch or 0) for members in group(usable, _all_but_batch).values()
    ]
    return [curve for curve in curves if 1 < len(curve) == len({result.batch for result in curve})]


def _in_one_run(bend: Bend, curve: Curve, details_of: DetailsOf) -> str | None:
    """With no intervals, a rise or a fall beyond one trial's noise is still news, as it is in the table."""
    smallest, other = curve[0], curve[-1] if bend.at is curve[0] else bend.at
    ratio = gain(details_of(other), details_of(smallest))
    is_spoilt = any(details_of(point).evidence == Evidence.STRUCTURE for point in curve)
    if ratio.low or is_spoilt or min(ratio.value, 1 / ratio.value) >= WITHIN_ONE_TRIAL:
        return None
    return f"In one run, batch {other.batch} gave {number(ratio.value)}x the throughput of batch {smallest.batch}"


def _batch_title(bend: Bend, curve: Curve) -> str:
    smallest, largest = curve[0].batch, curve[-1].batch
    rise = f"{number(bend.gain.value)}x batch {smallest}"
    match bend.shape:
        case Shape.KNEE:
            return f"Throughput levels off at batch {bend.at.batch}, at {rise}"
        case Shape.RISING:
            return f"Throughput is still rising at batch {largest}, at {rise}"
        case Shape.LEVEL:
            most_percent = math.ceil(100 * ((bend.most_later_gain or 1) - 1))
            gains = f"{most_percent}% at most" if most_percent > 0 else "nothing"
            return f"From batch {smallest} to {largest}, throughput gains {gains}"
        case Shape.FALLS | Shape.DIPS:
            fall = bend.fall
            assert fall
            then = ", and then recovers" if bend.shape == Shape.DIPS else ""
            lost = 1 - fall.kept.value
            return f"From batch {fall.high.batch} to {fall.low.batch}, throughput {bend.shape} by {lost:.0%}{then}"
        case Shape.UNCLEAR if bend.gain.low and bend.gain.low > 1:
            return f"Batch {bend.at.batch} gives {rise}, and it is not settled what larger ones do"
        case Shape.UNCLEAR:
            return "It is not settled what a larger batch gains"


def _dot(point: Result, verdict: Verdict, names: Names) -> Dot:
    rate = Estimate(point.samples_per_s or 0, *THROUGHPUT.interval_of(point))
    tooltip = f"{names.with_id(point)}: {number(rate.value)}/s, {number(point.latency_ms)} ms"
    return Dot(point.batch, rate, tooltip, is_hollow=bool(word_misses(verdict.assessment_of(point))))


def _by_batch(verdict: Verdict, details_of: DetailsOf) -> Plot | None:
    """With several devices, each has only its best curve. The title is about the first."""
    every_curve = _curves([assessment.result for assessment in verdict.assessments])
    by_device = group(every_curve, lambda curve: curve[0].device_id)
    curves = [own[0] for own in by_device.values()] if len(by_device) > 1 else every_curve
    curves = curves[: len(STYLES)]
    if not curves:
        return None
    names = Names([curve[0] for curve in every_curve], without="batch")
    bends = [bend_of([details_of(point) for point in curve]) for curve in curves]
    styled = list(zip(curves, STYLES, strict=False))
    in_full = Names(verdict.results, brief=False)
    traces = [trace([_dot(point, verdict, in_full) for point in curve], style) for curve, style in styled]
    legend = {names.of(curve[0]): style for curve, style in styled}

    notes = []
    if knees := [bend.at for bend in bends if bend.shape == Shape.KNEE]:
        traces.append({"x": [knee.batch for knee in knees], "y": [knee.samples_per_s for knee in knees], **RING})
        notes.append(
            "A ring marks a knee: the smallest batch within 10% of its line's best, if the line is level after."
        )
    if any(word_misses(verdict.assessment_of(point)) for curve in curves for point in curve):
        notes.append("Hollow points are out of the running.")
    if len(every_curve) > len(curves):
        notes.append(f"It shows {len(curves)} of {len(every_curve)} lines. The table has every result.")
    batches = sorted({point.batch or 0 for curve in curves for point in curve})
    x, y = log_axis("Batch", batches), linear_axis(labels.rate_unit(curves[0][0]))
    return Plot(
        subject=f"By batch: {names.of(curves[0][0])}",
        title=_in_one_run(bends[0], curves[0], details_of) or _batch_title(bends[0], curves[0]),
        figure=figure(traces, x=x, y=y),
        legend=legend if len(legend) > 1 else {},
        notes=notes,
    )


def verdict_charts(verdict: Verdict, details_of: DetailsOf) -> list[Bars | Plot]:
    """On one device, costs only repeat the speeds."""
    priced = {assessment.result.device_id for assessment in verdict.fitting if COST.of(assessment.result)}
    charts = [
        _ranking(verdict),
        _also_by(FIRST_TOKEN, "The first token", verdict),
        _also_by(COST, "Cost at full speed", verdict) if len(priced) > 1 else None,
        _by_batch(verdict, details_of),
    ]
    return [chart for chart in charts if chart]
