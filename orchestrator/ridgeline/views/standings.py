"""Tables that rank results: a report's, a comparison's, the Pareto front, fleets, and sweeps side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from ridgeline.core.metrics import CALL_RATE, COST, LATENCY, THROUGHPUT, Metric
from ridgeline.core.records import Result, Trial
from ridgeline.core.sweeps import SweepStatus
from ridgeline.core.text import counted, number
from ridgeline.decide.capacity import Fleet, hourly_price_of
from ridgeline.decide.judging import judging
from ridgeline.decide.verdict import Verdict, main_metric
from ridgeline.stats.compare import Rank, Standing, group, hardware_ratio, may_have_drifted, quiet_ratio, rank_against
from ridgeline.stats.contention import is_spoilt
from ridgeline.stats.gap import capacity_of
from ridgeline.stats.statistics import Estimate
from ridgeline.views import labels
from ridgeline.views.choices import WordedAssessment, word_misses
from ridgeline.views.figures import interval, times, written
from ridgeline.views.labels import Names
from ridgeline.views.layout import layout_of
from ridgeline.views.table import INTERVAL, Cell, Column, Table, columns_of, metric_column, numbers, result_names, words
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


def _shared(results: Sequence[Result]) -> list[str]:
    shared = Names(results).shared
    return [f"All of them: {shared}."] if shared else []


def _worse(by: Metric) -> str:
    return "dearer" if by == COST else "slower"


def _ratio_cell(ratio: Estimate, word: str = "") -> Cell:
    text = ", ".join(filter(None, [word, f"{number(ratio.value)}x"]))
    return Cell(text, ratio.value, interval(ratio.low, ratio.high) if ratio.low else "")


def _standing_cell(standing: Standing, verdict: Verdict) -> Cell:
    if standing.rank == Rank.MISSES:
        why_not = "passed over" if verdict.is_passed_over(standing.result) else "misses a limit"
        return Cell(why_not, note=word_misses(verdict.assessment_of(standing.result)))
    if standing.rank == Rank.BEST:
        return Cell("the choice", 1)
    by = verdict.by
    ratio = standing.speed.inverse if by == COST else standing.speed
    ranks = {Rank.TIE: "ties", Rank.SLOWER: _worse(by), Rank.UNKNOWN: f"{_worse(by)}, in one run"}
    word = "not settled" if standing.is_unsettled else ranks[standing.rank]
    return _ratio_cell(ratio, word)


def _fleet_cell(result: Result, fleets: Sequence[Fleet]) -> Cell:
    fleet = next((fleet for fleet in fleets if fleet.result.device_id == result.device_id), None)
    if fleet is None:
        return Cell("misses a limit", note="on any number of machines")
    if fleet.result == result:
        return Cell("its device's cheapest", note=counted(fleet.count, "machine"))
    assessment = next(each for each in fleet.considered if each.result == result)
    if not assessment.fits:
        if assessment.passed_over:
            return Cell("passed over", note=word_misses(assessment))
        return Cell("misses a limit", note=f"on any number of machines: {word_misses(assessment)}")
    return Cell("no cheaper", note=f"than {fleet.result.short_id}, under these limits")


def _unranked_cell(result: Result, verdicts: Sequence[Verdict]) -> Cell:
    if result.status != Status.OK:
        return Cell(result.status.replace("_", " "))
    verdict = next((each for each in verdicts if result in each.results), None)
    if verdict is None:
        return Cell(NOT_RANKED, note="measured at another pace")
    if verdict.fleets and capacity_of(result):
        return _fleet_cell(result, verdict.fleets)
    if not verdict.by.of(result):
        return Cell(NOT_RANKED, note=f"its {verdict.by.title} is unknown")
    return Cell(NOT_RANKED)


def result_table(results: Sequence[Result], verdicts: Sequence[Verdict], predicted_ms: Mapping[str, float]) -> Table:
    """A report's, with the best first. `predicted_ms` is by the id of a result."""
    ranked = [(standing, verdict) for verdict in verdicts for standing in verdict.standings()]
    stands = {standing.result.result_id: _standing_cell(standing, verdict) for standing, verdict in ranked}
    rows = [standing.result for standing, _ in ranked]
    rows += [result for result in results if result.result_id not in stands]
    layout = layout_of(results[0].kind)
    shown = layout.shown(list(layout.reported), rows)
    figures = [metric_column(metric, rows, meaning=layout.reported[metric]) for metric in shown]
    standings = [stands.get(row.result_id) or _unranked_cell(row, verdicts) for row in rows]
    columns = [
        result_names("result", rows, map(Names(results).of, rows)),
        Column("standing", standings, meaning=STANDING),
        *figures,
        numbers("price an hour", map(hourly_price_of, rows), meaning=PRICE),
        numbers("predicted ms", [predicted_ms.get(row.result_id) for row in rows], 2, "~{}", PREDICTED),
    ]
    if len({row.sweep_id for row in rows}) > 1:
        columns.append(
            Column("sweep", [Cell(row.sweep, row.sweep, f"{row.measured_at:%Y-%m-%d %H:%M}") for row in rows])
        )
    notes = _shared(results)
    if any(cell.note for column in figures for cell in column.cells):
        notes.append(f"The range that goes with a figure is its {INTERVAL}.")
    chosen = [place for place, (standing, _) in enumerate(ranked) if standing.rank == Rank.BEST]
    shared = f"{labels.model_title(results[0])}; {Names(results).shared}"
    return Table(columns, notes, [row.result_id for row in rows], chosen, shared).without_empty_columns()


def _are_devices_at_their_best(results: Sequence[Result]) -> bool:
    return 1 < len(results) == len({result.device_id for result in results})


def comparison_table(standings: Sequence[Standing], by: Metric) -> Table:
    results = [standing.result for standing in standings]
    instead = {THROUGHPUT: CALL_RATE} if by == CALL_RATE else {}
    metrics = [instead.get(metric, metric) for metric in layout_of(results[0].kind).speeds]
    if by == COST:
        metrics.append(COST)
    names = result_names("device at its best" if _are_devices_at_their_best(results) else "settings", results)
    figures = [metric_column(metric, results, intervals=False) for metric in metrics]
    cells = [_ratio_cell(standing.speed) for standing in standings]
    ratios = Column("value" if by == COST else "speed", cells, is_figure=True, note_heading=INTERVAL)
    ranks = words("rank", [_worse(by) if standing.rank == Rank.SLOWER else standing.rank for standing in standings])
    return Table([names, *figures, ratios, ranks], _shared(results))


def hardware_shares(standings: Sequence[Standing]) -> list[str]:
    """For each device with less throughput than the first, how much of the gap their ceilings explain."""
    best, *others = results = [standing.result for standing in standings]
    if not _are_devices_at_their_best(results):
        return []
    sentences = []
    for other in others:
        hardware = hardware_ratio(best, other)
        if not (hardware and best.samples_per_s and other.samples_per_s and best.samples_per_s > other.samples_per_s):
            continue
        gap = best.samples_per_s / other.samples_per_s
        if hardware > gap:
            split = f"their ceilings alone would give {number(hardware)}x, but it uses less of its own"
        else:
            by_use = gap / hardware
            split = f"their ceilings account for {number(hardware)}x, and how well each is used for {number(by_use)}x"
        rate = layout_of(best.kind).own(THROUGHPUT).title
        sentences.append(f"{best.short_id} has {number(gap)}x the {rate} of {other.short_id}: {split}.")
    return sentences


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
    names = result_names("each device at its cheapest", results)
    return Table([names, *figures], _shared(results), chosen=[0], shared=Names(results).shared)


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
        word, slower = "slower", Standing(result, ratio, rank_against(result, base, ratio))
    else:
        word, slower = "faster", Standing(base, ratio.inverse, rank_against(base, result, ratio.inverse))
    if slower.is_unsettled:
        return "not settled"
    return {Rank.SLOWER: word, Rank.TIE: "a tie", Rank.UNKNOWN: f"{word}, in one run"}[slower.rank]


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

    trials_of = group(trials, lambda trial: trial.result_id)
    rows = []
    for alike in shared:
        own_trials = [trial for result in alike for trial in trials_of.get(result.result_id, [])]
        rows.append(_row_beside(alike, sweeps, own_trials))
    firsts = [alike[0] for alike in shared]
    columns = [words("point", map(Names(firsts).of if len(firsts) > 1 else labels.describe, firsts))]

    matched = [result for alike in shared for result in alike]
    notes = ["A ratio is to the oldest sweep that has the point."]
    if unshared := len(results) - len(matched):
        notes.append(
            f"Only the tables below have {counted(unshared, 'result')} that matched no point of another sweep."
        )
    for sweep, cells in zip(sweeps, zip(*rows, strict=True), strict=True):
        columns.append(Column(f"sweep {sweep.name}, {sweep.created_at:%Y-%m-%d %H:%M}", cells, is_figure=True))
        if differs := _what_differs(matched, sweep):
            notes.append(f"{sweep.name} has {differs}.")
    if any(may_have_drifted(alike[0], other) for alike in shared for other in alike[1:]):
        notes.append(DRIFT_NOTE)
    return Table(columns, notes, shared=Names(firsts).shared)
