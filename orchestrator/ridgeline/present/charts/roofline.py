"""One device's results, and the layers of its best, under its ceilings."""

from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.analysis.compare import group
from ridgeline.analysis.details import ResultDetails
from ridgeline.present import labels
from ridgeline.present.charts.names import Names, escaped
from ridgeline.present.charts.plotting import Chart, Options, chart, log_axis, style, tooltips
from ridgeline.records import Result
from ridgeline.text import number

# A ceiling's line reaches this many times beyond the outermost point, on either side.
MARGIN = 3
NOTE = "Ceilings are for the whole device and main memory. Caches and Winograd's method can put a point above them."


@dataclass(frozen=True, kw_only=True)
class LayerDot:
    intensity: float
    gflops: float
    tooltip: str


def _layer_dots(details: ResultDetails) -> list[LayerDot]:
    """Of the layers whose work, traffic and time are all known."""
    dots = []
    for cost in details.costs:
        layer = cost.layer
        if layer.macs and layer.bytes and cost.time_ms:
            flops = 2 * layer.macs
            tooltip = f"{escaped(layer.name)}<br>{number(cost.time_ms)} ms"
            dots.append(LayerDot(intensity=flops / layer.bytes, gflops=flops / cost.time_ms / 1e6, tooltip=tooltip))
    return dots


def _layers_trace(dots: Sequence[LayerDot]) -> Options:
    return {
        "name": "layers of the best",
        "x": [dot.intensity for dot in dots],
        "y": [dot.gflops for dot in dots],
        "mode": "markers",
        "marker": {"color": "#777", "size": 5},
        **tooltips([dot.tooltip for dot in dots]),
    }


def _ceiling_trace(precision: str | None, *, gflops: float, gb_per_s: float, intensities: Sequence[float]) -> Options:
    """A line that rises with memory's ceiling as far as the ridge, and is level with compute's from there."""
    ridge = gflops / gb_per_s
    corners = [min(*intensities, ridge) / MARGIN, ridge, max(*intensities, ridge) * MARGIN]
    return {
        "name": f"{precision} ceiling",
        "x": corners,
        "y": [min(gflops, intensity * gb_per_s) for intensity in corners],
        "mode": "lines",
        **tooltips(f"{precision}: {number(gflops)} GFLOP/s; memory {number(gb_per_s)} GB/s"),
    }


def _results_trace(precision: str | None, results: Sequence[Result], names: Names) -> Options:
    return {
        "name": f"{precision} results",
        "x": [result.intensity for result in results],
        "y": [result.gflops for result in results],
        "mode": "markers",
        **names.tooltips(results),
    }


def roofline(results: Sequence[Result], best: ResultDetails, names: Names) -> Chart | None:
    """`results` are all of one device, and `best` is the fastest of them."""
    placed = [result for result in results if result.gflops and result.intensity]
    gb_per_s = best.roof.gb_per_s()
    if not placed or not gb_per_s:
        return None
    dots = _layer_dots(best)
    intensities = [result.intensity or 1 for result in placed] + [dot.intensity for dot in dots]

    traces = [_layers_trace(dots)] if dots else []
    by_precision = group(placed, lambda result: result.executed_precision or result.precision)
    for index, (precision, members) in enumerate(by_precision.items()):
        gflops = best.roof.gflops(precision)
        if gflops:
            ceiling = _ceiling_trace(precision, gflops=gflops, gb_per_s=gb_per_s, intensities=intensities)
            traces.append(ceiling | style(index))
        traces.append(_results_trace(precision, members, names) | style(index, marker_size=11))
    return chart(
        f"Roofline: {labels.device_label(best.result)}",
        note=NOTE,
        traces=traces,
        x=log_axis("Intensity (FLOP/byte)"),
        y=log_axis("Rate (GFLOP/s)"),
    )
