"""What a report says of each model at each size: its verdict first, then why, then every result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST, Metric
from ridgeline.core.records import Result
from ridgeline.core.text import number, printable
from ridgeline.decide.capacity import Fleet
from ridgeline.decide.comparable import by_work, caveats, worth_a_verdict
from ridgeline.decide.history import by_lineage
from ridgeline.decide.remarks import ABOUT_LIMITS, Doubt
from ridgeline.decide.verdict import Sureness, Verdict
from ridgeline.deploy.runtimes import snippet
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.compare import Standing, group
from ridgeline.stats.details import DetailsOf
from ridgeline.views import labels
from ridgeline.views.answers.explain import Explainer
from ridgeline.views.answers.history import history_plot, series_in
from ridgeline.views.answers.one_result import (
    Figure,
    accuracy_of,
    main_figures,
    roofline,
    slowest_layers,
    was_calibrated_under_load,
)
from ridgeline.views.charts import Bars, Plot
from ridgeline.views.charts.verdict import verdict_charts
from ridgeline.views.choices import word, word_limits_met, word_notes
from ridgeline.views.figures import times
from ridgeline.views.judged import judge_group
from ridgeline.views.labels import Names, device_labels
from ridgeline.views.sentences import WordedFinding
from ridgeline.views.standings import fleet_table, result_table
from ridgeline.views.table import Table
from ridgeline.views.verdicts import WordedVerdict, word_verdicts
from ridgeline_agents.protocol.enums import Status

# The table has the rest.
MOST_RIVALS = 4
SURENESS = {
    Sureness.SURE: "Sure",
    Sureness.TIED: "A tie",
    Sureness.UNOPPOSED: "Unopposed",
    Sureness.UNSURE: "Not sure",
    Sureness.NO_CHOICE: "No choice",
}


@dataclass(frozen=True, kw_only=True)
class Headline:
    """All but the first two are empty where there is no choice."""

    verdict: WordedVerdict
    sureness: str
    figures: list[Figure] = field(default_factory=list)
    # The device and all the settings.
    setup: str = ""
    accuracy: str = ""
    limits_met: list[str] = field(default_factory=list)
    ties: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Besides the one that the verdict gives.
    doubts: list[str] = field(default_factory=list)
    # Python that loads the model as the choice did.
    code: str = ""
    fleets: Table | None = None


def _fleet_figures(fleet: Fleet) -> list[Figure]:
    cost = Figure(
        number(fleet.cost_per_million), "is the cost of a million samples", "at this load, idle time included"
    )
    return [cost, *main_figures(replace(fleet.result, cost_per_million=None))]


def _rivals(rivals: Sequence[Standing], verdict: Verdict) -> list[str]:
    names = Names(verdict.results)
    said = []
    for rival in rivals[:MOST_RIVALS]:
        ratio = f"{times(rival.speed.inverse)} its cost" if verdict.by == COST else f"{times(rival.speed)} its speed"
        said.append(f"{names.of(rival.result)} ({rival.result.short_id}): {ratio}")
    if len(rivals) > MOST_RIVALS:
        said.append(f"{len(rivals) - MOST_RIVALS:,} more, in the table")
    return said


def _headline(verdict: Verdict, worded: WordedVerdict) -> Headline:
    sureness = SURENESS[verdict.sureness]
    choice = verdict.choice
    if not choice:
        return Headline(verdict=worded, sureness=sureness)
    result = choice.result
    device = device_labels(verdict.results)[result.device_id]
    version = labels.runtime_label(result)
    settings = labels.describe(result, labels.telling(result, ["runtime"] if version else []))
    other_doubts = [doubt for doubt in verdict.doubts[1:] if doubt.kind not in ABOUT_LIMITS]
    return Headline(
        verdict=worded,
        sureness=sureness,
        figures=_fleet_figures(verdict.fleets[0]) if verdict.fleets else main_figures(result),
        setup="; ".join(filter(None, [device, version, settings])),
        accuracy=accuracy_of(result),
        limits_met=word_limits_met(choice, verdict.limits),
        ties=_rivals(verdict.ties, verdict),
        unsettled=_rivals(verdict.unsettled, verdict),
        # Each doubt about a limit is told once: beside that limit, or else among the notes.
        notes=[*word_notes(choice, leave_out=(Doubt.NEAR_LIMIT, Doubt.QUALITY_NEAR_LIMIT)), *result.warnings],
        doubts=[word(doubt, verdict.results) for doubt in other_doubts],
        code="\n".join(map(printable, snippet(result))) if result.workload else "",
        fleets=fleet_table(verdict.fleets) if verdict.fleets else None,
    )


# Further models have only their verdict and their table.
MOST_EXPLAINED = 12
FINDINGS_SHOWN, OTHER_FINDINGS_SHOWN = 5, 3
# Many like devices have like findings, which would crowd out all others.
MOST_OF_ONE_TITLE = 2
# Of so many devices, the layers are shown.
MOST_PROFILES = 12


@dataclass(frozen=True, kw_only=True)
class Section:
    """One model at one size."""

    title: str
    # Its name, if Ridgeline measured it.
    model: str | None
    # One, or one for each load if all were measured under some.
    headlines: list[Headline]
    caveats: list[str]
    table: Table
    findings: Sequence[WordedFinding] = ()
    # About devices that no verdict chose, so that their advice is not taken for the choice's.
    other_findings: Sequence[WordedFinding] = ()
    # How many more there are.
    findings_left_out: int = 0
    charts: Sequence[Bars | Plot] = ()
    # Of each device but the first, whose layers are among the charts.
    other_layers: Sequence[Bars] = ()


def _without_repeats(findings: Sequence[WordedFinding]) -> list[WordedFinding]:
    by_title = group(findings, lambda finding: finding.title)
    return [finding for finding in findings if finding in by_title[finding.title][:MOST_OF_ONE_TITLE]]


def _layers(ranked: Sequence[Result], names: Names, details_of: DetailsOf) -> list[Bars]:
    """Of each device's best. Among logs, few have layers, so any that has them will do."""
    charts = []
    for own in list(group(ranked, lambda result: result.device_id).values())[:MOST_PROFILES]:
        candidates = [own[0], *(result for result in own[1:] if not result.workload)]
        drawn = (slowest_layers(details_of(result), names.of(result)) for result in candidates)
        if chart := next(filter(None, drawn), None):
            charts.append(chart)
    return charts


def _caveats(experiments: Experiments, results: Sequence[Result]) -> list[str]:
    succeeded = [result for result in results if result.status == Status.OK]
    trials = experiments.lab.trials([result.result_id for result in succeeded])
    said = [word(caveat) for caveat in caveats(succeeded, trials)]
    placed = [result for result in succeeded if result.ceiling_share]
    if doubtful := [result for result in placed if was_calibrated_under_load(result, experiments.ceilings)]:
        devices = device_labels(results)
        named = ", ".join(dict.fromkeys(devices[result.device_id] for result in doubtful))
        said.append(f"The ceilings of {named} were calibrated under load or on battery, and may be too low.")
    return said


def _with_findings(
    section: Section, verdicts: Sequence[Verdict], results: Sequence[Result], findings: Sequence[WordedFinding]
) -> Section:
    device_of = {result.result_id: result.device_id for result in results}
    own = [finding for finding in findings if finding.result_ids[0] in device_of]
    chosen = {verdict.choice.result.device_id for verdict in verdicts if verdict.choice}
    apart = group(own, lambda finding: not chosen or device_of[finding.result_ids[0]] in chosen)
    shown = _without_repeats(apart.get(True, []))[:FINDINGS_SHOWN]
    others = _without_repeats(apart.get(False, []))[:OTHER_FINDINGS_SHOWN]
    return replace(
        section, findings=shown, other_findings=others, findings_left_out=len(own) - len(shown) - len(others)
    )


class _Charts:
    """A history that runs through several sections is drawn only in the first."""

    def __init__(self, experiments: Experiments) -> None:
        self._lab, self._details_of = experiments.lab, experiments.details_of
        self._with_history: set[str] = set()

    def _history(self, result: Result) -> Plot | None:
        if not result.workload or not result.model or result.result_id in self._with_history:
            return None
        found = series_in(self._lab, by_lineage(self._lab.model_history(result.model)), through=result)
        self._with_history |= {old.result_id for series in found for old in series.results}
        return history_plot(found[0]) if found else None

    def added_to(self, section: Section, verdicts: Sequence[Verdict], names: Names) -> Section:
        ranked = [assessment.result for verdict in verdicts for assessment in verdict.assessments]
        if not ranked:
            return section
        best, layers = ranked[0], _layers(ranked, names, self._details_of)
        charts = [chart for verdict in verdicts for chart in verdict_charts(verdict, self._details_of)]
        of_best = [*layers[:1], roofline(self._details_of(best), names.of(best)), self._history(best)]
        return replace(section, charts=[*charts, *filter(None, of_best)], other_layers=layers[1:])


def sections(experiments: Experiments, results: Sequence[Result], limits: Limits, by: Metric | None) -> list[Section]:
    """The verdicts are those that `recommend` gives for the same results, `limits` and `by`."""
    groups = by_work(results)
    verdicts = [judge_group(experiments, alike, limits, by) for alike in worth_a_verdict(results)]
    headlines = list(map(_headline, verdicts, word_verdicts(verdicts)))
    explained = [result for members in groups[:MOST_EXPLAINED] for result in members]
    findings = Explainer(experiments, explained, main=verdicts).of_all().findings
    lessons = [lesson for device in device_labels(results) for lesson in experiments.lab.lessons(device)]
    predicted_ms = {lesson.result_id: lesson.predicted_ms for lesson in lessons if lesson.predicted_ms}
    at_any_pace = [[replace(result, idle_ms=None, offered_rate=None) for result in members] for members in groups]

    found: list[Section] = []
    charts = _Charts(experiments)
    for title, members in zip(labels.work_titles(at_any_pace), groups, strict=True):
        ids = {result.result_id for result in members}
        places = [place for place, verdict in enumerate(verdicts) if verdict.results[0].result_id in ids]
        own = [verdicts[place] for place in places]
        left_out = [sentence for verdict in own for sentence in verdict.left_out]
        section = Section(
            title=title,
            model=members[0].model if members[0].workload else None,
            headlines=[headlines[place] for place in places],
            caveats=_caveats(experiments, members) + left_out,
            table=result_table(members, own, predicted_ms),
        )
        if len(found) < MOST_EXPLAINED:
            section = charts.added_to(_with_findings(section, own, members, findings), own, Names(members))
        found.append(section)
    return found
