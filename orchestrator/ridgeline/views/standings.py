"""Tables that rank results: a report's, a comparison's, the Pareto front, fleets, and sweeps side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from ridgeline.core.metrics import COST, LATENCY, THROUGHPUT, Metric
from ridgeline.core.records import Result, Trial
from ridgeline.core.sweeps import SweepStatus
from ridgeline.core.text import counted
from ridgeline.decide.capacity import Fleet, hourly_price_of
from ridgeline.decide.comparable import main_metric, trials_by_result
from ridgeline.decide.judging import judging
from ridgeline.decide.verdict import MODELLED_LATENCY, Verdict
from ridgeline.stats.compare import Rank, Standing, group, may_have_drifted, quiet_ratio, rank_against
from ridgeline.stats.contention import is_spoilt
from ridgeline.stats.gap import capacity_of
from ridgeline.stats.statistics import Estimate
from ridgeline.views import labels
from ridgeline.views.choices import WordedAssessment, word_exclusion, word_misses
from ridgeline.views.figures import times, written
from ridgeline.views.labels import Names
from ridgeline.views.layout import MEMORY, layout_of
from ridgeline.views.table import (
    INTERVAL,
    Cell,
    Column,
    Table,
    columns_of,
    metric_column,
    numbers,
    ratio_cell,
    ratio_column,
    result_names,
    words,
)
from ridgeline_agents.protocol.enums import Status

NOT_RANKED = "not ranked"
STANDING = "Its speed over that of the choice, or by cost its cost over the choice's."
PREDICTED = "The latency that Ridgeline predicted before it ran, from the device's probes."
PRICE = "The price that was given for its device, with any electricity. Its cost rests on this."
FLEET_MEANINGS = {
    "load each": "The samples that each machine takes in a second.",
    "modelled ms": "The latency in a simulated queue, at --percentile or the median.",
    "cost a million at the load": "Of the load's samples, so idle time is paid for too.",
}
DRIFT_NOTE = "A machine's speed can drift by a quarter between sweeps. `ridgeline check` settles smaller gaps."


def _shared(names: Names) -> list[str]:
    return [f"All of them: {names.shared()}."] if names.shared() else []


def _word_rank(standing: Standing, worse: str) -> str:
    """Of a rival. `worse` is the word for one that has lost."""
    if standing.is_unsettled:
        return "not settled"
    return {Rank.TIE: "a tie", Rank.SLOWER: worse, Rank.UNKNOWN: f"{worse}, in one run"}[standing.rank]


def _word_standing(standing: Standing, verdict: Verdict) -> str:
    if standing.rank == Rank.MISSES:
        return word_exclusion(verdict.assessment_of(standing.result))
    if standing.rank == Rank.BEST:
        return "the choice"
    return _word_rank(standing, "dearer" if verdict.by == COST else "slower")


def _relative(standing: Standing, verdict: Verdict) -> Estimate:
    return standing.speed.inverse if verdict.by == COST else standing.speed


def _standing_cell(standing: Standing, verdict: Verdict) -> Cell:
    word, ratio = _word_standing(standing, verdict), ratio_cell(_relative(standing, verdict))
    if standing.rank == Rank.MISSES:
        return Cell(word, note=word_misses(verdict.assessment_of(standing.result)))
    return Cell(word, 1) if standing.rank == Rank.BEST else replace(ratio, text=f"{word}, {ratio.text}")


def _fleet_cell(result: Result, fleets: Sequence[Fleet]) -> Cell:
    fleet = next((fleet for fleet in fleets if fleet.result.device_id == result.device_id), None)
    if fleet is None:
        return Cell("misses a limit", note="on any number of machines")
    if fleet.result == result:
        return Cell("its device's cheapest", note=counted(fleet.count, "machine"))
    assessment = next(each for each in fleet.considered if each.result == result)
    if assessment.fits:
        return Cell("no cheaper", note=f"than {fleet.result.short_id}, under these limits")
    where = "" if assessment.passed_over else "on any number of machines: "
    return Cell(word_exclusion(assessment), note=where + word_misses(assessment))


def _unranked_cell(result: Result, verdicts: Sequence[Verdict]) -> Cell:
    if result.status != Status.OK:
        return Cell(result.status.replace("_", " "))
    verdict = next((each for each in verdicts if result in each.results), None)
    if verdict is None:
        return Cell(NOT_RANKED, note="measured at another pace")
    if verdict.fleets and capacity_of(result):
        return _fleet_cell(result, verdict.fleets)
    return Cell(NOT_RANKED, note="" if verdict.by.of(result) else f"its {verdict.by.title} is unknown")


def result_table(results: Sequence[Result], verdicts: Sequence[Verdict], predicted_ms: Mapping[str, float]) -> Table:
    """A report's, with the best first. `predicted_ms` is by the id of a result."""
    ranked = [(standing, verdict) for verdict in verdicts for standing in verdict.standings]
    stands = {standing.result.result_id: _standing_cell(standing, verdict) for standing, verdict in ranked}
    rows = [standing.result for standing, _ in ranked]
    rows += [result for result in results if result.result_id not in stands]
    names = Names(results)
    layout = layout_of(results[0].kind)
    shown = layout.shown(list(layout.reported), rows)
    figures = [metric_column(metric, rows, meaning=layout.reported[metric]) for metric in shown]
    standings = [stands.get(row.result_id) or _unranked_cell(row, verdicts) for row in rows]
    columns = [
        result_names("result", rows, map(names.of, rows)),
        Column("standing", standings, meaning=STANDING),
        *figures,
        numbers("price an hour", map(hourly_price_of, rows), meaning=PRICE),
        numbers("predicted ms", [predicted_ms.get(row.result_id) for row in rows], 2, "~{}", PREDICTED),
    ]
    if len({row.sweep_id for row in rows}) > 1:
        sweeps = [Cell(row.sweep, row.sweep, f"{row.measured_at:%Y-%m-%d %H:%M}") for row in rows]
        columns.append(Column("sweep", sweeps))
    notes = _shared(names)
    if any(cell.note for column in figures for cell in column.cells):
        notes.append(f"The range that goes with a figure is its {INTERVAL}.")
    chosen = [place for place, (standing, _) in enumerate(ranked) if standing.rank == Rank.BEST]
    shared = f"{labels.model_title(results[0])}; {names.shared()}"
    return Table(columns, notes, [row.result_id for row in rows], chosen, shared).without_empty_columns()


def comparison_table(standings: Sequence[Standing], verdict: Verdict) -> Table:
    """The speeds and the quality that a sweep shows, the figure that ranks them, and how each stands."""
    results = [standing.result for standing in standings]
    if not results:
        return Table([])
    layout, names = layout_of(results[0].kind), Names(results)
    metrics = [metric for metric in layout.at_a_glance(results) if metric != MEMORY]
    figures = [
        metric_column(each, results, intervals=False) for each in dict.fromkeys([*metrics, layout.own(verdict.by)])
    ]
    ratios: list[Estimate | None] = [_relative(standing, verdict) for standing in standings]
    if verdict.ranked_by == MODELLED_LATENCY:
        assessments = filter(None, map(verdict.assessment_of, results))
        figures.append(numbers("modelled ms", [assessment.latency_ms for assessment in assessments]))
        # The ratio of one that misses is of its throughput, which would not compare with the others.
        ratios = [None if standing.rank == Rank.MISSES else standing.speed for standing in standings]
    are_devices = 1 < len(results) == len({result.device_id for result in results})
    first = result_names("device at its best" if are_devices else "settings", results)
    figures.append(ratio_column("relative cost" if verdict.by == COST else "relative speed", ratios))
    columns = [first, *figures, words("standing", [_word_standing(standing, verdict) for standing in standings])]
    return Table(columns, shared=names.shared(labels.sizes_of(results[0]))).without_empty_columns()


def pareto_table(front: Sequence[WordedAssessment], best: WordedAssessment | None) -> Table:
    """Its rows are told from the best too, which may not be among them."""
    results = [found.result for found in front]
    names = Names([*results, best.result] if best and best.result not in results else results)
    wait = judging(results[0]).wait
    # An assessment's latency is at the limit's percentile, and under its load.
    waits_ms = [found.latency_ms if wait == LATENCY else wait.of(found.result) for found in front]
    columns = [
        replace(result_names("settings", results, map(names.of, results)), note_heading="Pareto front"),
        numbers(wait.heading, waits_ms),
        metric_column(THROUGHPUT, results, intervals=False),
        words("fits", ["yes" if found.fits else "no" for found in front]),
    ]
    return Table(columns)


def _fleet_row(fleet: Fleet) -> dict[str, float | None]:
    return {
        "machines": fleet.count,
        "load each": fleet.rate_each,
        "modelled ms": fleet.latency_ms,
        "cost an hour": fleet.cost_per_hour,
        "cost a million at the load": fleet.cost_per_million,
    }


def fleet_table(fleets: Sequence[Fleet]) -> Table:
    """The cheapest is first."""
    results = [fleet.result for fleet in fleets]
    figures = columns_of([_fleet_row(fleet) for fleet in fleets], FLEET_MEANINGS)
    first, names = result_names("each device at its cheapest", results), Names(results)
    return Table([first, *figures], _shared(names), chosen=[0], shared=names.shared())


def _dims(result: Result) -> frozenset[object]:
    return frozenset((result.dims or {}).items())


def _point_of(results: Sequence[Result]) -> Callable[[Result], tuple[object, ...]]:
    """What makes two results the same point. Sweeps of one model, device or size of input each may differ in that."""
    sweeps = group(results, lambda result: result.sweep_id).values()
    traits: list[Callable[[Result], object]] = [attrgetter("model"), attrgetter("device_id"), _dims]
    swept = [trait for trait in traits if any(len(set(map(trait, own))) > 1 for own in sweeps)]

    def point(result: Result) -> tuple[object, ...]:
        settings, sizes = labels.describe(replace(result, dims=None)), layout_of(result.kind).sizes(result)
        return settings, tuple(sizes.items()), *(trait(result) for trait in swept)

    if any(len(set(map(point, own))) < len(own) for own in sweeps):
        swept.append(labels.shapes_label)
    return point


def _change(result: Result, base: Result, ratio: Estimate) -> str:
    """The slower of the two stands against the other as it would in a table of results."""
    if ratio.value < 1:
        return _word_rank(Standing(result, ratio, rank_against(result, base, ratio)), "slower")
    return _word_rank(Standing(base, ratio.inverse, rank_against(base, result, ratio.inverse)), "faster")


def _other_inputs(result: Result, base: Result) -> str:
    """Empty if they have the same sizes. Otherwise the ratio is of unlike work, and is no gain or loss."""
    if layout_of(result.kind).sizes(result) or (result.workload and result.workload == base.workload):
        return ""
    ours, theirs = (sorted((side.shapes or {}).values()) for side in (result, base))
    if ours == theirs and (ours or result.dims == base.dims):
        return ""
    return f"on other inputs, {labels.shapes_label(result)}" if ours and theirs else "the inputs may differ"


def _cell_beside(result: Result | None, base: Result | None, by: Metric, trials: Sequence[Trial]) -> Cell:
    if result is None:
        return Cell()
    value = by.of(result)
    if result.status != Status.OK or not value:
        return Cell(result.status.replace("_", " ") if result.status != Status.OK else "no such figure")
    text = f"{written(by, value)} {labels.unit_of(by, result)}"
    if base is None or base is result:
        return Cell(text, value, result.short_id)
    ratio = quiet_ratio(result, base, trials, by)
    is_void = is_spoilt(result, trials) or is_spoilt(base, trials)
    change = "other work was running" if is_void else _other_inputs(result, base) or _change(result, base, ratio)
    return Cell(text, value, f"{times(ratio)} as fast: {change}")


def _what_differs(results: Sequence[Result], sweep: SweepStatus) -> str:
    """What its column does not share with all the others."""
    parts: list[str] = []
    for detail in (labels.model_title, labels.file_label, labels.device_label, labels.runtime_label):
        own = dict.fromkeys(detail(result) for result in results if result.sweep_id == sweep.id)
        if own.keys() != set(map(detail, results)):
            parts += own
    return "; ".join(filter(None, parts))


def _row_beside(alike: Sequence[Result], sweeps: Sequence[SweepStatus], trials: Sequence[Trial]) -> list[Cell]:
    by = main_metric(alike)
    base = next((result for result in alike if result.status == Status.OK and by.of(result)), None)
    in_sweep = {result.sweep_id: result for result in alike}
    return [_cell_beside(in_sweep.get(sweep.id), base, by, trials) for sweep in sweeps]


def side_by_side(sweeps: Sequence[SweepStatus], results: Sequence[Result], trials: Sequence[Trial]) -> Table:
    """The points that they share, each against the oldest sweep that has it."""
    sweeps = sorted(sweeps, key=lambda sweep: sweep.created_at)
    results = [result for sweep in sweeps for result in results if result.sweep_id == sweep.id]
    points = group(results, _point_of(results)).values()
    shared = [alike for alike in points if 1 < len(alike) == len({result.sweep_id for result in alike})]
    if not shared:
        return Table([], ["These sweeps share no point. Their results are ranked below."])

    trials_of = trials_by_result(trials)
    rows = [_row_beside(alike, sweeps, trials_of(alike)) for alike in shared]
    firsts = [alike[0] for alike in shared]
    columns = [words("point", map(Names(firsts).of if len(firsts) > 1 else labels.describe, firsts))]

    matched = [result for alike in shared for result in alike]
    notes = ["A ratio is to the oldest sweep that has the point."]
    if unshared := len(results) - len(matched):
        notes.append(f"Only the tables below have {counted(unshared, 'result')} that no other sweep has a match for.")
    for sweep, cells in zip(sweeps, zip(*rows, strict=True), strict=True):
        columns.append(Column(f"sweep {sweep.name}, {sweep.created_at:%Y-%m-%d %H:%M}", cells, is_figure=True))
        if differs := _what_differs(matched, sweep):
            notes.append(f"{sweep.name} has {differs}.")
    if any(may_have_drifted(alike[0], other) for alike in shared for other in alike[1:]):
        notes.append(DRIFT_NOTE)
    return Table(columns, notes, shared=Names(firsts).shared())
