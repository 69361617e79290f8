"""The look that all charts share, in Plotly's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis.statistics import Estimate
from ridgeline.records import Result

# Okabe and Ito's colours, which stay apart for the colour-blind. Shapes repeat the distinction.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
SHAPES = ("circle", "square", "diamond", "triangle-up", "cross", "x", "pentagon", "triangle-down")
# More do not fit the height of a chart.
MOST_BARS = 10
LAYOUT = {
    "margin": {"t": 16, "r": 16, "l": 48, "b": 48},
    "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "font": {"size": 11}},
    "height": 380,
    "dragmode": False,
}

# A trace, an axis or a part of one, as Plotly reads it.
Options = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    figure: Options


def chart(title: str, *, note: str, traces: Sequence[Options], x: Options, y: Options, **layout: Any) -> Chart:
    return Chart(title, note, {"data": list(traces), "layout": {**LAYOUT, "xaxis": x, "yaxis": y, **layout}})


def _axis(title: str) -> Options:
    return {"title": {"text": title}, "automargin": True, "gridcolor": "#e6e9ee"}


def linear_axis(title: str) -> Options:
    return _axis(title) | {"rangemode": "tozero"}


def rate_axis(results: Sequence[Result]) -> Options:
    generates = any(result.generates for result in results)
    return linear_axis("Decode rate (tokens/s)" if generates else "Throughput (samples/s)")


def log_axis(title: str) -> Options:
    return _axis(title) | {"type": "log", "exponentformat": "SI", "dtick": "D2", "minorloglabels": "complete"}


def style(index: int, marker_size: int = 9) -> Options:
    """The colour and marker of a chart's series, by its place."""
    colour = COLOURS[index % len(COLOURS)]
    shape = SHAPES[index % len(SHAPES)]
    return {"marker": {"color": colour, "symbol": shape, "size": marker_size}, "line": {"color": colour}}


def tooltips(texts: str | list[str]) -> Options:
    """One for the whole trace, or one for each point."""
    return {"hovertext": texts, "hoverinfo": "text"}


def whiskers(estimates: Sequence[Estimate]) -> Options:
    """Error bars. One with no interval has no length."""
    above = [abs((figure.high or figure.value) - figure.value) for figure in estimates]
    below = [abs(figure.value - (figure.low or figure.value)) for figure in estimates]
    return {"type": "data", "array": above, "arrayminus": below, "thickness": 1.2}


def throughput_of(result: Result) -> Estimate:
    assert result.samples_per_s
    return Estimate(result.samples_per_s, result.samples_low_per_s, result.samples_high_per_s)


def latency_of(result: Result) -> Estimate:
    assert result.latency_ms
    return Estimate(result.latency_ms, result.latency_low_ms, result.latency_high_ms)
