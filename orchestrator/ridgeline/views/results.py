"""A sweep's results as a terminal shows them: tables with the best marked, and the notes under them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ridgeline.core.metrics import LATENCY, THROUGHPUT, Metric, StopReason
from ridgeline.core.records import Result, Trial
from ridgeline.core.text import counted
from ridgeline.decide.comparable import like_for_like
from ridgeline.decide.judging import judging
from ridgeline.stats.compare import Rank, group, rank
from ridgeline.stats.gap import ranked_by
from ridgeline.stats.summary import warnings_of_other_work
from ridgeline.views import labels
from ridgeline.views.layout import ALWAYS_REPORTED, CEILING, layout_of
from ridgeline.views.table import Column, Table, metric_column, words
from ridgeline_agents.protocol.enums import Precision, Status

STOPS = {
    StopReason.TIGHT: "settled",
    StopReason.BUDGET: "too noisy to settle within --budget",
    StopReason.ROUNDS: "ran the rounds asked for",
    StopReason.UNFINISHED: "unfinished",
    StopReason.CANCELLED: "cut short",
    StopReason.SEARCH: "ran as often as the search needed",
}
# What the figures leave of 100 columns. Axes that need more share one column, which wraps.
AXES_WIDTH = 29
BEST, TIED, UNSETTLED = "*", "=", "?"
MEANINGS = {
    BEST: "best in its column",
    TIED: "tied for best, to within 10%",
    UNSETTLED: "may be the best in its column",
}
# The most results that a note names.
NAMED_IN_NOTE = 3

# By the name of a metric, the mark of each result that has one.
Marks = Mapping[str, Mapping[str, str]]


def _marks_in(metric: Metric, results: Sequence[Result], trials: Sequence[Trial]) -> dict[str, str]:
    """Only results of the same work and pace compete."""
    marks: dict[str, str] = {}
    competing = [result for result in results if result.workload and not result.overloaded]
    for members in like_for_like(competing):
        standings = rank(members, trials, metric)
        if len(standings) < 2 or standings[0].result.latency_low_ms is None:
            continue
        ties = [standing.result.result_id for standing in standings if standing.rank == Rank.TIE]
        unsettled = [standing.result.result_id for standing in standings if standing.is_unsettled]
        leader_mark = TIED if ties else BEST
        marks[standings[0].result.result_id] = UNSETTLED if unsettled else leader_mark
        marks |= dict.fromkeys(ties, TIED) | dict.fromkeys(unsettled, UNSETTLED)
    return marks


def marks_of(results: Sequence[Result], trials: Sequence[Trial]) -> Marks:
    """Results compete in their wait, and in their scenario's main metric. A rate that pauses set is no achievement."""
    entered: dict[tuple[Metric, str], list[Result]] = defaultdict(list)
    for result in results:
        for metric in {judging(result).wait, ranked_by(result)}:
            entered[metric, layout_of(result.kind).own(metric).name].append(result)
    return {column: _marks_in(metric, members, trials) for (metric, column), members in entered.items()}


def _settings(results: Sequence[Result], axes: Sequence[str]) -> list[Column]:
    settings = [labels.axes_of(result) for result in results]
    columns = [replace(words(name, [own.get(name) for own in settings]), is_figure=True) for name in axes]
    widths = [max(len(column.heading), *(len(cell.text) for cell in column.cells)) for column in columns]
    if sum(widths) + len(widths) <= AXES_WIDTH:
        return columns
    return [words("settings", [labels.describe(result, axes) for result in results])]


def _marked_column(metric: Metric, results: Sequence[Result], marks: Marks, intervals: bool) -> Column:
    column = metric_column(metric, results, intervals)
    own = [marks.get(metric.name, {}).get(result.result_id) for result in results]
    if not any(own):
        return column
    cells = [replace(cell, text=f"{cell.text} {mark or ' '}") for cell, mark in zip(column.cells, own, strict=True)]
    return replace(column, cells=cells)


def _ids(results: Sequence[Result]) -> Column:
    return words("result", [result.short_id for result in results])


def _first_table(results: Sequence[Result], axes: Sequence[str], figures: Sequence[Column]) -> Table:
    """A result that failed has its status in place of the first figure's interval."""
    first, *others = figures
    cells = []
    for cell, result in zip(first.cells, results, strict=True):
        cells.append(cell if result.status == Status.OK else replace(cell, note=result.status))
    return Table([_ids(results), *_settings(results, axes), replace(first, cells=cells), *others])


def brief_table(results: Sequence[Result], axes: Sequence[str], marks: Marks) -> Table:
    """Of one model on one device."""
    metrics = layout_of(results[0].kind).at_a_glance(results)
    return _first_table(results, axes, [_marked_column(each, results, marks, each is metrics[0]) for each in metrics])


def full_tables(results: Sequence[Result], axes: Sequence[str], marks: Marks) -> list[Table]:
    """The main figures, and then any details. A throughput's interval would only mirror the latency's."""
    layout = layout_of(results[0].kind)
    metrics = [layout.main[0], *layout.shown(layout.main[1:], results)]
    figures = [_marked_column(each, results, marks, each != THROUGHPUT) for each in metrics]
    tables = [_first_table(results, axes, figures)]
    timed = [result for result in results if result.latency_ms]
    if details := layout.shown(layout.details, timed):
        columns = [metric_column(metric, timed, intervals=metric.name != LATENCY.name) for metric in details]
        tables.append(Table([_ids(timed), *columns]))
    return tables


def marks_legend(marks: Marks) -> list[str]:
    used = {mark for of_metric in marks.values() for mark in of_metric.values()}
    return ["   ".join(f"{mark} {meaning}" for mark, meaning in MEANINGS.items() if mark in used)] if used else []


def legends(results: Sequence[Result]) -> list[str]:
    by_kind = group(results, lambda result: result.kind)
    lines = [line for kind, alike in by_kind.items() for line in layout_of(kind).legends(alike)]
    if any(result.ceiling_share or result.prefill_share for result in results):
        lines.append(f"{CEILING.heading}: {ALWAYS_REPORTED[CEILING]}")
    return lines


def stop_reasons(results: Sequence[Result]) -> list[str]:
    sentences = []
    for members in group(results, lambda result: result.sweep_id).values():
        if stops := Counter(result.stopped for result in members if result.stopped):
            reasons = "; ".join(f"{counted(count, 'point')} {STOPS[why]}" for why, count in stops.items())
            sentences.append(f"Sweep {members[0].sweep}: {reasons}.")
    return sentences


def by_warning(results: Sequence[Result]) -> dict[str, list[Result]]:
    warned = defaultdict(list)
    for result in results:
        for warning in result.warnings:
            warned[warning].append(result)
    return dict(warned)


def about_other_work(trials: Sequence[Trial]) -> set[str]:
    """The warnings that these trials' results have of it, which differ only in their counts."""
    succeeded = [trial for trial in trials if trial.status == Status.OK]
    by_result = group(succeeded, lambda trial: trial.result_id).values()
    return {warning for own in by_result for warning in warnings_of_other_work(own)}


def notes(results: Sequence[Result], but: Collection[str] = ()) -> list[str]:
    """Reasons, recipes and warnings, each said once, with the results that it applies to."""
    failed = [result for result in results if result.reason]
    mixed = [result for result in results if result.precision == Precision.MIXED and result.recipe]
    by_note = group(failed, lambda result: f"{result.status}: {result.reason}")
    by_note |= group(mixed, lambda result: f"mixed is {result.recipe}.") | by_warning(results)
    sentences = []
    for note, own in by_note.items():
        if note in but:
            continue
        named = ", ".join(result.short_id for result in own[:NAMED_IN_NOTE])
        if len(own) == len(results) > 1:
            named = "All"
        elif len(own) > NAMED_IN_NOTE:
            named += f" and {len(own) - NAMED_IN_NOTE} more"
        sentences.append(f"{named}: {note}")
    return sentences
