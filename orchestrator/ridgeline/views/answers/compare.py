"""Ranks results that do the same work, across devices or across settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST, FIRST_TOKEN, LATENCY, THROUGHPUT, Metric
from ridgeline.core.records import Result
from ridgeline.decide.capacity import Fleet
from ridgeline.decide.comparable import Unfairness, caveats, like_for_like, main_metric
from ridgeline.decide.judging import judging
from ridgeline.decide.ladder import concluded
from ridgeline.decide.remarks import Doubt
from ridgeline.decide.verdict import Verdict
from ridgeline.formats.sources import model_name
from ridgeline.measure.base_lab import BaseLab
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.compare import Standing, fastest_first, group
from ridgeline.views.choices import word
from ridgeline.views.judged import judge_group, limits_for
from ridgeline.views.layout import layout_of
from ridgeline.views.standings import comparison_table, fleet_table
from ridgeline.views.table import Table
from ridgeline.views.verdicts import WordedVerdict, between_models, word_verdicts

# By the value of --by.
RANKED_BY = {"throughput": THROUGHPUT, "latency": LATENCY, "cost": COST, "ttft": FIRST_TOKEN}
# The caveats that a verdict with this doubt has given already.
TOLD_WITH = {
    Doubt.OTHER_WORK: (Unfairness.OTHER_WORK, Unfairness.ONLY_RATIOS),
    Doubt.ON_BATTERY: (Unfairness.ON_BATTERY,),
    Doubt.FROM_LOGS: (Unfairness.UNKNOWN_INPUTS,),
    Doubt.SEPARATE_SWEEPS: (Unfairness.SEPARATE_SWEEPS,),
}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One model's file, at one input size and one pace."""

    verdict: WordedVerdict
    # `throughput`, `latency`, `cost`; `call rate` for logs with no batch; `modelled latency` for a search with a rate.
    # For generation: `decode rate`, `first-token time`, or for logs of prompts `prefill rate`.
    by: str
    # The same, as the figure that it names.
    metric: Metric
    # The best first, and those that miss a limit last.
    standings: list[Standing]
    # What to bear in mind, such as that the runtime's versions differ.
    caveats: list[str]
    # By cost, with a rate: how many of each machine are needed. `standings` then has only the cheapest.
    fleets: list[Fleet]
    # The caveats that the verdict does not give.
    notes: list[str]
    # Of the fleets, or else of the standings and any other result that the verdict names.
    table: Table


def _subject(lab: BaseLab, name: str | None) -> list[Result]:
    if name is None:
        latest = group(lab.results(), lambda result: result.model)
        return [result for model, own in latest.items() for result in (lab.model_results(model) if model else own)]
    if found := lab.model_results(name) or lab.model_results(model_name(name)):
        return found
    try:
        return lab.results(name)
    except RidgelineError:
        raise RidgelineError(f"No model or sweep is called {name}. `ridgeline results` shows the latest.") from None


def _verdict(experiments: Experiments, alike: Sequence[Result], by: Metric, limits: Limits) -> Verdict | None:
    """None if no result has the figure."""
    metric = main_metric(alike) if by == THROUGHPUT else by
    if not fastest_first(alike, THROUGHPUT if by == COST else metric):
        return None
    return judge_group(experiments, alike, limits_for(experiments, alike, limits), metric)


def _comparison(verdict: Verdict, worded: WordedVerdict, every_setting: bool) -> Comparison:
    ranked = verdict.standings if every_setting else verdict.each_device_at_its_best(verdict.standings)
    rows = [standing.result for standing in ranked]
    found = caveats(rows, verdict.trials_of(rows))
    told = TOLD_WITH.get(verdict.doubts[0].kind, ()) if verdict.doubts else ()
    # The table also has any other setting that the verdict speaks of.
    ids = {result.result_id for result in rows}
    shown = [each for each in verdict.standings if each.result.result_id in ids or each.result.short_id in str(worded)]
    return Comparison(
        verdict=worded,
        by=layout_of(verdict.results[0].kind).own(verdict.ranked_by).title,
        metric=verdict.ranked_by,
        standings=ranked,
        caveats=[*map(word, found), *verdict.left_out],
        fleets=list(verdict.all_fleets),
        notes=[*(word(caveat) for caveat in found if caveat.kind not in told), *verdict.left_out],
        table=fleet_table(verdict.all_fleets) if verdict.all_fleets else comparison_table(shown, verdict),
    )


def compare(
    experiments: Experiments, subject: str | None, by: str, every_setting: bool, limits: Limits
) -> list[Comparison]:
    if by not in RANKED_BY:
        raise RidgelineError(f"Results cannot be ranked by {by}. {choices(by, RANKED_BY)}")
    if limits != Limits() and RANKED_BY[by] != COST:
        raise RidgelineError("`compare` takes limits only with --by cost. For the fastest, use `ridgeline recommend`.")
    groups = like_for_like(concluded(_subject(experiments.lab, subject)))
    if RANKED_BY[by] == FIRST_TOKEN and groups and all(judging(alike[0]).wait != FIRST_TOKEN for alike in groups):
        raise RidgelineError(f"--by ttft is for generation, and {groups[0][0].model} was not swept with --prompt.")
    verdicts = list(filter(None, (_verdict(experiments, alike, RANKED_BY[by], limits) for alike in groups)))
    return [_comparison(*each, every_setting) for each in zip(verdicts, word_verdicts(verdicts), strict=True)]


def across_models(lab: BaseLab, comparisons: list[Comparison]) -> list[str]:
    """How the models stood in the latest sweep, since only there did they all take turns."""
    if len(comparisons) < 2:
        return []
    shown = [standing.result for comparison in comparisons for standing in comparison.standings]
    latest = max(shown, key=lambda result: result.measured_at)
    results = lab.results(latest.sweep_id)
    return between_models(results, lab.trials([result.result_id for result in results]))
