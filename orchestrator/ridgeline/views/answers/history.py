"""Each point of one model over time, with where it changed and why, as records, a plot and a table."""

from collections.abc import Sequence
from pathlib import Path

from ridgeline.core.errors import RidgelineError
from ridgeline.core.metrics import LATENCY
from ridgeline.core.point_key import SHORT_HASH
from ridgeline.core.records import Result, Trial
from ridgeline.core.text import capital, counted, number
from ridgeline.decide.history import Series, by_lineage, by_point, series_of
from ridgeline.formats.sources import model_location, model_name
from ridgeline.measure.base_lab import BaseLab
from ridgeline.stats.statistics import Estimate
from ridgeline.views import labels
from ridgeline.views.charts import GREY, STYLES, Dot, Options, Plot, axis, figure, linear_axis, trace
from ridgeline.views.layout import layout_of
from ridgeline.views.table import Table, columns_of, metric_column, words
from ridgeline_agents.protocol.enums import Status


def _lineages(lab: BaseLab, model: str) -> list[list[Result]]:
    results = lab.model_history(model_name(model)) if Path(model).exists() else lab.model_history(model)
    lineages = by_lineage(results or lab.model_history(model_name(model)))
    if not lineages:
        raise RidgelineError(f"No sweep has measured a model called {model}. `ridgeline results` shows the latest.")
    location = model_location(model)
    at_that_path = [lineage for lineage in lineages if any(old.model_location == location for old in lineage)]
    return at_that_path or lineages


def _point_labels(points: Sequence[Sequence[Result]]) -> list[str]:
    """The shapes are given only where nothing else tells two points apart."""
    latest = [results[-1] for results in points]
    named = [f"{labels.device_label(result)}: {labels.describe(result)}" for result in latest]
    return labels.told_apart(named, latest, [labels.shapes_label])


def series_in(lab: BaseLab, lineages: Sequence[Sequence[Result]], through: Result | None = None) -> list[Series]:
    """One for each point of each lineage. With `through`, only the one that holds that result."""

    def trials_of(results: Sequence[Result]) -> list[Trial]:
        return lab.trials([result.result_id for result in results])

    found = []
    for lineage in lineages:
        title = labels.model_title(lineage[-1])
        if len(lineages) > 1:
            title += f", file {(lineage[-1].model_sha256 or '')[:SHORT_HASH]}"
        points = by_point(lineage)
        for results, label in zip(points, _point_labels(points), strict=True):
            if not through or any(result.result_id == through.result_id for result in results):
                found.append(series_of(results, trials_of, title, label))
    return found


def history(lab: BaseLab, model: str) -> list[Series]:
    return series_in(lab, _lineages(lab, model))


def _rule_at(result: Result) -> Options:
    when = result.measured_at.isoformat()
    line = {"color": GREY, "dash": "dot", "width": 1.5}
    return {"type": "line", "x0": when, "x1": when, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def _tags(result: Result) -> str:
    return " ".join(map("=".join, (result.tags or {}).items()))


def _dot(result: Result, is_busy: bool) -> Dot:
    time = Estimate(result.latency_ms or 0, *LATENCY.interval_of(result))
    origin = f"{result.sweep} {_tags(result)}".rstrip()
    return Dot(result.measured_at.isoformat(), time, f"{origin}: {number(time.value)} ms", is_busy)


def history_plot(series: Series) -> Plot | None:
    results, steps = series.results, series.change_points
    timed = [result for result in results if result.status == Status.OK and result.latency_ms]
    if len(timed) < 2:
        return None
    is_busy = [result in series.disturbed for result in timed]
    dots = list(map(_dot, timed, is_busy))
    quiet = is_busy.count(False)
    title = f"No step stands out from the noise of {quiet} sweeps" if quiet > 1 else "Too few sweeps ran undisturbed"
    notes = [step.summary for step in steps]
    if any(is_busy):
        notes.append("Hollow points met other work, and have no part in finding steps.")
    if len(timed) < len(results):
        notes.append(f"{counted(len(results) - len(timed), 'sweep')} gave no right result.")
    y = linear_axis(capital(layout_of(timed[0].kind).own(LATENCY).heading))
    rules = [_rule_at(step.after) for step in steps]
    return Plot(
        subject=f"Over time: {series.model}; {series.point}",
        title=steps[-1].headline if steps else title,
        figure=figure([trace(dots, STYLES[0])], x=axis("Measured (UTC)"), y=y, shapes=rules),
        notes=notes,
    )


def _note(result: Result, series: Series) -> str:
    if result.status != Status.OK:
        return result.status
    if result in series.disturbed:
        return "busy"
    for point in series.change_points:
        if point.after == result:
            return "slower" if point.slowdown > 1 else "faster"
    return ""


def _origin(result: Result) -> dict[str, str]:
    file = (result.model_sha256 or "")[:SHORT_HASH]
    return {"measured (UTC)": f"{result.measured_at:%Y-%m-%d %H:%M}", "sweep": result.sweep, "file": file}


def history_table(series: Series, most_rows: int) -> Table:
    """Of its latest results."""
    results = series.results[-most_rows:]
    origins = columns_of([_origin(result) for result in results])
    figures = [metric_column(metric, results) for metric in layout_of(results[0].kind).over_time]
    tags = words("tags", list(map(_tags, results)))
    notes = words("note", [_note(result, series) for result in results])
    return Table([*origins, *figures, tags, notes]).without_empty_columns()
