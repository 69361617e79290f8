"""The best throughputs: side by side, and over time."""

from collections.abc import Sequence

from ridgeline.analysis.compare import best_per_device, fastest_first
from ridgeline.analysis.history import by_lineage, by_point
from ridgeline.analysis.statistics import Estimate
from ridgeline.metrics import FIRST_TOKEN, THROUGHPUT
from ridgeline.point_key import SHORT_HASH
from ridgeline.present.charts.names import Names
from ridgeline.present.charts.plotting import (
    COLOURS,
    MOST_BARS,
    Chart,
    Options,
    chart,
    linear_axis,
    rate_axis,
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
        x=rate_axis(shown),
        y=names.bar_axis(shown),
    )


def first_tokens(results: Sequence[Result], names: Names) -> Chart | None:
    shown = fastest_first(results, FIRST_TOKEN)[:MOST_BARS]
    if not shown:
        return None
    times = [Estimate(result.ttft_ms or 0, result.ttft_low_ms, result.ttft_high_ms) for result in shown]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [time.value for time in times],
        "error_x": whiskers(times),
        "marker": {"color": COLOURS[1]},
        **names.tooltips(shown),
    }
    return chart(
        "Time to the first token",
        note="Shorter is better.",
        traces=[bars],
        x=linear_axis("First token (ms)"),
        y=names.bar_axis(shown),
    )


def _history_line(results: Sequence[Result], index: int, name: str, names: Names) -> Options:
    rates = [throughput_of(result) for result in results]
    return {
        "name": name,
        "x": [result.measured_at.isoformat() for result in results],
        "y": [rate.value for rate in rates],
        "error_y": whiskers(rates),
        "mode": "lines+markers",
        **style(index),
        **names.tooltips(results),
    }


def over_time(results: Sequence[Result]) -> Chart | None:
    """A line for each point that `history` lists, the most often measured first."""
    timed = [result for result in fastest_first(results, THROUGHPUT) if not result.paced]
    lineages = by_lineage(timed)
    points = [(lineage, point) for lineage in lineages for point in by_point(lineage)]
    if not points:
        return None
    points.sort(key=lambda found: -len(found[1]))
    names = Names(timed)
    traces = []
    for index, (lineage, point) in enumerate(points[: len(COLOURS)]):
        name = names.of(point[-1])
        if len(lineages) > 1:
            name += f", file {(lineage[-1].model_sha256 or '')[:SHORT_HASH]}"
        traces.append(_history_line(point, index, name, names))
    left_out = f" `ridgeline history` has {len(points) - len(traces)} more." if len(points) > len(traces) else ""
    return chart(
        "Over time",
        note=f"Each line keeps its device, settings and input sizes.{left_out}",
        traces=traces,
        x=linear_axis("Measured (UTC)"),
        y=rate_axis(timed),
        showlegend=True,
    )
