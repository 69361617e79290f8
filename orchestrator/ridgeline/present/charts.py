"""Plotly figures, as plain data. A chart with nothing to show is left out."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis.compare import best_per_device, fastest_first, group
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.explain import DetailsOf, knee
from ridgeline.metrics import LATENCY, THROUGHPUT
from ridgeline.present import labels
from ridgeline.records import Result
from ridgeline.text import number

# Okabe and Ito's colours, which stay apart for the colour-blind. Shapes repeat the distinction.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
SHAPES = ("circle", "square", "diamond", "triangle-up", "cross", "x", "pentagon", "triangle-down")
MOST_BARS, MOST_CALLS = 10, 300
PARTS = {
    "compute": "compute floor",
    "memory": "memory floor",
    "launches": "launches",
    "copies": "copies",
    "conversions": "conversions",
    "fallback": "CPU fallback",
    "unexplained": "unexplained",
}
Trace = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    figure: dict[str, Any]


def _text(text: str) -> str:
    """Plotly reads tags in labels."""
    return html.escape(text, quote=False)


def _style(index: int, size: int = 9) -> Trace:
    colour = COLOURS[index % len(COLOURS)]
    return {"marker": {"color": colour, "symbol": SHAPES[index % len(SHAPES)], "size": size}, "line": {"color": colour}}


def _axis(title: str, log: bool = False, **more: Any) -> dict[str, Any]:
    scale = (
        {"type": "log", "exponentformat": "SI", "dtick": "D2", "minorloglabels": "complete"}
        if log
        else {"rangemode": "tozero"}
    )
    return {"title": {"text": title}, "automargin": True, "gridcolor": "#e6e9ee", **scale, **more}


def _chart(
    title: str, note: str, traces: Sequence[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any
) -> Chart:
    legend = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "font": {"size": 11}}
    shared = {"margin": {"t": 16, "r": 16, "l": 48, "b": 48}, "legend": legend, "height": 380, "dragmode": False}
    return Chart(title, note, {"data": list(traces), "layout": shared | {"xaxis": x, "yaxis": y} | layout})


def _bars(results: Sequence[Result], low: str, value: str, high: str) -> dict[str, Any]:
    def reach(bound: str) -> list[float]:
        return [abs((getattr(result, bound) or getattr(result, value)) - getattr(result, value)) for result in results]

    return {"type": "data", "array": reach(high), "arrayminus": reach(low), "thickness": 1.2}


class Namer:
    """Labels results by what tells them apart."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._axes, self._places = labels.varying(results), len({labels.device_label(result) for result in results}) > 1

    def __call__(self, result: Result, without: str | None = None) -> str:
        settings = labels.describe(result, [name for name in self._axes if name != without])
        return _text(
            ", ".join(filter(None, [labels.device_label(result) if self._places else "", settings]))
            or labels.device_label(result)
        )


def _tips(results: Sequence[Result], name: Namer) -> Trace:
    lines = [
        f"{name(r)}<br>{number(r.latency_ms)} ms, {number(r.samples_per_s)} samples/s<br>{r.short_id}" for r in results
    ]
    return {"hovertext": lines, "hoverinfo": "text"}


def _rows(results: Sequence[Result], name: Namer) -> dict[str, Any]:
    """A y axis with a label for each bar, wrapped so that it fits a phone."""
    joined = [re.sub(r" (?=\d)", "\xa0", name(result)) for result in results]  # a number stays with its name
    wrapped = ["<br>".join(textwrap.wrap(text, 24, max_lines=3, break_long_words=False)) for text in joined]
    return {
        "tickvals": list(range(len(results))),
        "ticktext": wrapped,
        "autorange": "reversed",
        "automargin": True,
        "tickfont": {"size": 11},
    }


def _side_by_side(results: Sequence[Result], name: Namer) -> Iterator[Chart]:
    ranked = fastest_first(results, THROUGHPUT)
    bests = best_per_device(ranked, THROUGHPUT)
    if shown := (bests if len(bests) > 1 else ranked)[:MOST_BARS]:
        errors = _bars(shown, "samples_low_per_s", "samples_per_s", "samples_high_per_s")
        trace = {
            "type": "bar",
            "orientation": "h",
            "x": [r.samples_per_s for r in shown],
            "error_x": errors,
            "marker": {"color": COLOURS[4]},
        }
        title = "Each device at its best" if len(bests) > 1 else "The fastest settings"
        note = (
            "Whiskers are 95% intervals."
            if any(r.samples_low_per_s for r in shown)
            else "These runs have no intervals."
        )
        yield _chart(title, note, [trace | _tips(shown, name)], _axis("Throughput (samples/s)"), _rows(shown, name))


def _curves(results: Sequence[Result], name: Namer) -> list[tuple[str, list[Result]]]:
    """The fastest lines of results that differ only in batch."""
    usable = [result for result in fastest_first(results, THROUGHPUT) if result.latency_ms and result.batch]
    lines = group(usable, lambda result: name(result, "batch"))
    return [(label, sorted(line, key=lambda result: result.batch or 0)) for label, line in lines.items()][
        : len(COLOURS)
    ]


def _batch_charts(results: Sequence[Result], name: Namer) -> Iterator[Chart]:
    curves = [
        (index, label, line)
        for index, (label, line) in enumerate(_curves(results, name))
        if len({r.batch for r in line}) > 1
    ]
    ticks = sorted({result.batch or 0 for _, _, line in curves for result in line})
    measures = {
        "Throughput": ("samples/s", ("samples_low_per_s", "samples_per_s", "samples_high_per_s")),
        "Latency": ("ms a call", ("latency_low_ms", "latency_ms", "latency_high_ms")),
    }
    for title, (unit, columns) in measures.items() if curves else ():
        traces = [
            {
                "name": label,
                "x": [r.batch for r in line],
                "y": [getattr(r, columns[1]) for r in line],
                "error_y": _bars(line, *columns),
            }
            | _style(index)
            | _tips(line, name)
            for index, label, line in curves
        ]
        knees = [knee(line) for _, _, line in curves]
        ring = {
            "mode": "markers",
            "marker": {"symbol": "circle-open", "size": 20, "color": "#333"},
            "hoverinfo": "skip",
        }
        traces.append(
            {"name": "knee", "x": [r.batch for r in knees], "y": [getattr(r, columns[1]) for r in knees]} | ring
        )
        x, y = _axis("Batch (samples a call)", True, tickvals=ticks), _axis(f"{title} ({unit})", title == "Latency")
        yield _chart(
            f"{title} against batch", "The knee is the smallest batch within 10% of its line's best.", traces, x, y
        )


def _trade_off(results: Sequence[Result], name: Namer) -> Iterator[Chart]:
    traces = [
        {
            "name": label,
            "x": [r.latency_ms for r in line],
            "y": [r.samples_per_s for r in line],
            "mode": "lines+markers",
        }
        | _style(index)
        | _tips(line, name)
        for index, (label, line) in enumerate(_curves(results, name))
    ]
    if sum(len(trace["x"]) for trace in traces) > 1:
        yield _chart(
            "Latency against throughput",
            "Up and to the left is better.",
            traces,
            _axis("Latency (ms a call)", True),
            _axis("Throughput (samples/s)"),
        )


def _roofline(members: Sequence[Result], best: ResultDetails, name: Namer) -> Iterator[Chart]:
    placed = [result for result in members if result.gflops and result.intensity]
    if not placed or not (bandwidth := best.roof.gb_per_s()):
        return
    layers = [cost for cost in best.costs if cost.layer.macs and cost.layer.bytes and cost.time_ms]
    spots = [
        (2 * (c.layer.macs or 0) / (c.layer.bytes or 1), 2 * (c.layer.macs or 0) / c.time_ms / 1e6) for c in layers
    ]
    reach = [result.intensity or 1 for result in placed] + [x for x, _ in spots]
    traces: list[Trace] = []
    for index, (precision, same) in enumerate(group(placed, lambda r: r.executed_precision or r.precision).items()):
        if peak := best.roof.gflops(precision):
            xs = [min(*reach, peak / bandwidth) / 3, peak / bandwidth, max(*reach, peak / bandwidth) * 3]
            tip = f"{precision}: {number(peak)} GFLOP/s; memory {number(bandwidth)} GB/s"
            roof = {
                "name": f"{precision} ceiling",
                "x": xs,
                "y": [min(peak, x * bandwidth) for x in xs],
                "mode": "lines",
            }
            traces.append(roof | _style(index) | {"hovertext": tip, "hoverinfo": "text"})
        dots = {
            "name": f"{precision} results",
            "x": [r.intensity for r in same],
            "y": [r.gflops for r in same],
            "mode": "markers",
        }
        traces.append(dots | _style(index, 11) | _tips(same, name))
    if spots:
        tips = [f"{_text(cost.layer.name)}<br>{number(cost.time_ms)} ms" for cost in layers]
        dots = {"name": "layers of the best", "x": [x for x, _ in spots], "y": [y for _, y in spots], "mode": "markers"}
        traces.insert(0, dots | {"marker": {"color": "#777", "size": 5}, "hovertext": tips, "hoverinfo": "text"})
    note = "Ceilings are for the whole device and main memory. Caches and Winograd's method can put a point above them."
    yield _chart(
        f"Roofline: {labels.device_label(best.result)}",
        note,
        traces,
        _axis("Intensity (FLOP/byte)", True),
        _axis("Rate (GFLOP/s)", True),
    )


def _time_spent(subjects: Sequence[ResultDetails], name: Namer) -> Iterator[Chart]:
    if shown := [subject for subject in subjects if subject.breakdown["unexplained"] < subject.call_ms]:
        traces = [
            {
                "type": "bar",
                "orientation": "h",
                "name": label,
                "x": [100 * subject.share(subject.breakdown[part]) for subject in shown],
                "hovertext": [f"{label}: {number(subject.breakdown[part])} ms" for subject in shown],
                "hoverinfo": "text",
                "marker": {"color": "#c9ced6" if part == "unexplained" else COLOURS[index]},
            }
            for index, (part, label) in enumerate(PARTS.items())
            if any(subject.share(subject.breakdown[part]) > 0.005 for subject in shown)
        ]
        rows = _rows([subject.result for subject in shown], name)
        yield _chart(
            "Where the time goes",
            "A floor is the least that the device's ceilings allow.",
            traces,
            _axis("Share of a call (%)"),
            rows,
            barmode="stack",
        )


def _call_times(subjects: Sequence[ResultDetails], name: Namer) -> Iterator[Chart]:
    traces = []
    for index, subject in enumerate([subject for subject in subjects if subject.trials][:4]):
        trial = subject.trials[0]
        times = [*filter(None, [trial.first_ms]), *trial.warmup_ms, *trial.times_ms][:MOST_CALLS]
        tip = {"hovertemplate": "call %{x}: %{y:.3g} ms<extra></extra>", "mode": "lines+markers"}
        traces.append(
            {"name": name(subject.result), "x": list(range(1, len(times) + 1)), "y": times} | _style(index, 5) | tip
        )
    if any(len(trace["x"]) > 1 for trace in traces):
        yield _chart(
            "Call times from the first call on",
            "One trial of each, warm-up included.",
            traces,
            _axis("Call (number)"),
            _axis("Time (ms)"),
        )


def charts(results: Sequence[Result], details_of: DetailsOf) -> list[Chart]:
    name, steady = Namer(results), [result for result in results if not result.paced]
    ranked = fastest_first(steady, THROUGHPUT) or fastest_first(results, LATENCY)
    leaders = [details_of(result) for result in ranked[:MOST_BARS]]
    by_device = list(group(ranked, lambda result: result.device_id).values())[:MOST_BARS]
    return [
        *_side_by_side(steady, name),
        *_batch_charts(steady, name),
        *(chart for members in by_device for chart in _roofline(members, details_of(members[0]), name)),
        *_time_spent(leaders, name),
        *_trade_off(steady, name),
        *_call_times(leaders, name),
    ]


def history(results: Sequence[Result]) -> list[Chart]:
    """Each device's best in each sweep."""
    name, traces = Namer(results), []
    for index, members in enumerate(group(results, lambda result: result.device_id).values()):
        sweeps = group(members, lambda result: result.sweep_id).values()
        if line := [
            ranked[0] for found in sweeps if (ranked := fastest_first([r for r in found if not r.paced], THROUGHPUT))
        ]:
            errors = _bars(line, "samples_low_per_s", "samples_per_s", "samples_high_per_s")
            trace = {
                "name": _text(labels.device_label(line[0])),
                "x": [r.measured_at.isoformat() for r in line],
                "error_y": errors,
            }
            traces.append(
                trace
                | {"y": [r.samples_per_s for r in line], "mode": "lines+markers"}
                | _style(index)
                | _tips(line, name)
            )
    note = "Each device's best in each sweep. The settings may differ; the tooltips give them."
    return (
        [_chart("Over time", note, traces, _axis("Measured (UTC)"), _axis("Throughput (samples/s)"), showlegend=True)]
        if traces
        else []
    )
