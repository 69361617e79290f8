"""Plotly figures, as plain data. A chart with nothing to show is left out."""

from collections.abc import Sequence

from ridgeline.analysis.compare import fastest_first, group
from ridgeline.analysis.details import DetailsOf
from ridgeline.metrics import LATENCY, THROUGHPUT
from ridgeline.present.charts import batches, calls, roofline, throughput
from ridgeline.present.charts.names import Names
from ridgeline.present.charts.plotting import MOST_BARS, Chart
from ridgeline.records import Result


def charts(results: Sequence[Result], details_of: DetailsOf) -> list[Chart]:
    """The charts of one workload's successful results, in the order of the page."""
    names = Names(results)
    unpaced = [result for result in results if not result.paced]
    ranked = fastest_first(unpaced, THROUGHPUT) or fastest_first(results, LATENCY)
    leaders = [details_of(result) for result in ranked[:MOST_BARS]]
    devices = list(group(ranked, lambda result: result.device_id).values())[:MOST_BARS]
    if any(result.generates for result in results):
        of_generation = [
            throughput.side_by_side(results, names),
            throughput.first_tokens(results, names),
            batches.throughput_by_batch(results, names),
            calls.where_time_goes(leaders, names),
        ]
        return [chart for chart in of_generation if chart]
    candidates = [
        throughput.side_by_side(unpaced, names),
        batches.throughput_by_batch(unpaced, names),
        batches.latency_by_batch(unpaced, names),
        *(roofline.roofline(on_device, details_of(on_device[0]), names) for on_device in devices),
        calls.where_time_goes(leaders, names),
        batches.trade_off(unpaced, names),
        calls.call_times(leaders, names),
    ]
    return [chart for chart in candidates if chart]


def history(results: Sequence[Result]) -> list[Chart]:
    """The charts of one model's results from many sweeps."""
    chart = throughput.over_time(results)
    return [chart] if chart else []
