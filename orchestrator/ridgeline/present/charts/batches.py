"""What the batch does to throughput and latency."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ridgeline.analysis.compare import fastest_first, group
from ridgeline.analysis.knee import knee
from ridgeline.analysis.statistics import Estimate
from ridgeline.metrics import THROUGHPUT
from ridgeline.present.charts.names import Names
from ridgeline.present.charts.plotting import (
    COLOURS,
    Chart,
    Options,
    chart,
    latency_of,
    linear_axis,
    log_axis,
    rate_axis,
    style,
    throughput_of,
    whiskers,
)
from ridgeline.records import Result

KNEE_RING = {"mode": "markers", "marker": {"symbol": "circle-open", "size": 20, "color": "#333"}, "hoverinfo": "skip"}


@dataclass(frozen=True)
class Line:
    """Results that differ only in batch, the smallest first. `index` gives it the same colour in every chart."""

    index: int
    name: str
    results: list[Result]

    @property
    def batches(self) -> list[int]:
        return [result.batch or 0 for result in self.results]

    def trace(self, names: Names) -> Options:
        """All but its coordinates."""
        return {"name": self.name, **style(self.index), **names.tooltips(self.results)}


def _lines(results: Sequence[Result], names: Names) -> list[Line]:
    """The fastest lines, as many as there are colours."""
    usable = [result for result in fastest_first(results, THROUGHPUT) if result.latency_ms and result.batch]
    by_name = group(usable, lambda result: names.of(result, without="batch"))
    lines = [
        Line(index, name, sorted(members, key=lambda result: result.batch or 0))
        for index, (name, members) in enumerate(by_name.items())
    ]
    return lines[: len(COLOURS)]


def _by_batch(
    results: Sequence[Result], names: Names, *, title: str, figure_of: Callable[[Result], Estimate], y: Options
) -> Chart | None:
    curves = [line for line in _lines(results, names) if len(set(line.batches)) > 1]
    if not curves:
        return None
    traces = []
    for curve in curves:
        figures = [figure_of(result) for result in curve.results]
        values = [figure.value for figure in figures]
        traces.append({"x": curve.batches, "y": values, "error_y": whiskers(figures), **curve.trace(names)})
    knees = [knee(curve.results) for curve in curves]
    knee_values = [figure_of(result).value for result in knees]
    traces.append({"name": "knee", "x": [result.batch for result in knees], "y": knee_values, **KNEE_RING})
    ticks = sorted({batch for curve in curves for batch in curve.batches})
    return chart(
        title,
        note="The knee is the smallest batch within 10% of its line's best.",
        traces=traces,
        x=log_axis("Batch (samples a call)") | {"tickvals": ticks},
        y=y,
    )


def throughput_by_batch(results: Sequence[Result], names: Names) -> Chart | None:
    y = rate_axis(results)
    return _by_batch(results, names, title="Throughput against batch", figure_of=throughput_of, y=y)


def latency_by_batch(results: Sequence[Result], names: Names) -> Chart | None:
    y = log_axis("Latency (ms a call)")
    return _by_batch(results, names, title="Latency against batch", figure_of=latency_of, y=y)


def trade_off(results: Sequence[Result], names: Names) -> Chart | None:
    lines = _lines(results, names)
    if sum(len(line.results) for line in lines) < 2:
        return None
    traces = []
    for line in lines:
        latencies = [result.latency_ms for result in line.results]
        rates = [result.samples_per_s for result in line.results]
        traces.append({"x": latencies, "y": rates, "mode": "lines+markers", **line.trace(names)})
    return chart(
        "Latency against throughput",
        note="Up and to the left is better.",
        traces=traces,
        x=log_axis("Latency (ms a call)"),
        y=linear_axis("Throughput (samples/s)"),
    )
