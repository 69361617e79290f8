"""The best throughputs: side by side, and over time."""

from collections.abc import Sequence

from ridgeline.analysis.compare import best_per_device, fastest_first, group
from ridgeline.metrics import THROUGHPUT
from ridgeline.present import labels
from ridgeline.present.charts.names import Names, escaped
from ridgeline.present.charts.plotting import (
    COLOURS,
    MOST_BARS,
    Chart,
    Options,
    chart,
    linear_axis,
    style,
    throughput_of,
    whiskers,
)
from ridgeline.records import Result

BAR_COLOUR = COLOURS[4]


def side_by_side(results: Sequence[Result], names: Names) -> Chart | None:
    """Each device's best, or on one device its fastest settings."""
    ranked = fastest_first(results, THROUGHPUT)
    if not ranked:
        return None
    bests = best_per_device(ranked, THROUGHPUT)
    if len(bests) > 1:
        title, shown = "Each device at its best", bests[:MOST_BARS]
    else:
        title, shown = "The fastest settings", ranked[:MOST_BARS]
    rates = [throughput_of(result) for result in shown]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [rate.value for rate in rates],
        "error_x": whiskers(rates),
        "marker": {"color": BAR_COLOUR},
        **names.tooltips(shown),
    }
    has_intervals = any(rate.low for rate in rates)
    legend = "Whiskers are 95% intervals. Ratios can be surer, so bars may differ though their whiskers overlap."
    return chart(
        title,
        note=legend if has_intervals else "These runs have no intervals.",
        traces=[bars],
        x=linear_axis("Throughput (samples/s)"),
        y=names.bar_axis(shown),
    )


def _best_of_each_sweep(results: Sequence[Result]) -> list[Result]:
    bests = []
    for in_sweep in group(results, lambda result: result.sweep_id).values():
        unpaced = [result for result in in_sweep if not result.paced]
        bests += fastest_first(unpaced, THROUGHPUT)[:1]
    return bests


def _history_line(bests: Sequence[Result], index: int, names: Names) -> Options:
    rates = [throughput_of(result) for result in bests]
    return {
        "name": escaped(labels.device_label(bests[0])),
        "x": [result.measured_at.isoformat() for result in bests],
        "y": [rate.value for rate in rates],
        "error_y": whiskers(rates),
        "mode": "lines+markers",
        **style(index),
        **names.tooltips(bests),
    }


def over_time(results: Sequence[Result]) -> Chart | None:
    """Each device's best in each sweep."""
    names = Names(results)
    traces = []
    for index, on_device in enumerate(group(results, lambda result: result.device_id).values()):
        bests = _best_of_each_sweep(on_device)
        if bests:
            traces.append(_history_line(bests, index, names))
    if not traces:
        return None
    return chart(
        "Over time",
        note="Each device's best in each sweep. The settings may differ; the tooltips give them.",
        traces=traces,
        x=linear_axis("Measured (UTC)"),
        y=linear_axis("Throughput (samples/s)"),
        showlegend=True,
    )
