"""What tables and charts need of every workload. Each has its `LAYOUT` in `workloads/*/table.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ridgeline.core.metrics import COST, METRICS, Metric, Percentile
from ridgeline.core.records import Result
from ridgeline.core.workload import Workload

MEMORY, CEILING = METRICS["peak_memory_mb"], METRICS["ceiling_share"]
# The last columns of every report, with their meanings.
ALWAYS_REPORTED = {
    MEMORY: "The most that its process held on the host.",
    CEILING: (
        "How near it comes to the device's measured limit on arithmetic or memory. "
        "Over 100% means that the runtime skips some, as Winograd's method does, or that a probe ran slowly."
    ),
    COST: "Of samples or generated tokens, at full speed and at the machine's price.",
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    # The columns of a history.
    over_time: Sequence[Metric]
    # Those of a terminal's one table. The first has its interval, and a failure is named there.
    brief: Sequence[Metric]
    # From the best measure of quality to the roughest. That table shows the first that its results have.
    quality: Sequence[Metric]
    # Those of the two tables under --verbose.
    main: Sequence[Metric]
    details: Sequence[Metric]
    # Those of a report's table, each with its meaning.
    reported: Mapping[Metric, str]
    # Whether a figure that a result has is worth a column.
    is_telling: Callable[[Metric, Result], bool]
    # What a terminal says under the tables of these results.
    legends: Callable[[Sequence[Result]], list[str]]
    # The sizes of its work, by name, where the shapes of the inputs do not give them.
    sizes: Callable[[Result], dict[str, int]] = lambda result: {axis: result.setting(axis) for axis in result.kind.axes}
    # What its answers are set against.
    reference: str = "fp32"
    # The general metrics that it has its own name for.
    own_names: Mapping[Metric, Metric] = field(default_factory=dict)

    def own(self, metric: Metric) -> Metric:
        return self.own_names.get(metric, metric)

    def shown(self, metrics: Sequence[Metric], results: Sequence[Result]) -> list[Metric]:
        """Those that say something of any of the results."""
        return [
            metric
            for metric in metrics
            if any(metric.of(result) is not None and self.is_telling(metric, result) for result in results)
        ]

    def at_a_glance(self, results: Sequence[Result]) -> list[Metric]:
        """Speed, memory, and the best measure of quality. A tail that only some have calls enough for is left out."""
        first, *others = self.brief
        timed = [result for result in results if result.latency_ms]
        others = [each for each in others if not isinstance(each.reducer, Percentile) or all(map(each.of, timed))]
        return [first, *self.shown(others, results), *self.shown(self.quality, results)[:1]]


def layout_of(kind: Workload) -> Layout:
    layout: Layout = kind.part("table").LAYOUT
    return layout
