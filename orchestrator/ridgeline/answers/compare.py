"""Ranks results that do the same work, across devices or across settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.analysis.caveats import caveats
from ridgeline.analysis.compare import Standing, best_per_device, fastest_first, group, rank
from ridgeline.analysis.like_for_like import like_for_like
from ridgeline.analysis.verdict import Verdict, main_metric
from ridgeline.base_lab import BaseLab
from ridgeline.errors import RidgelineError, choices
from ridgeline.experiments import Experiments
from ridgeline.metrics import LATENCY, THROUGHPUT
from ridgeline.models.names import model_name
from ridgeline.present.caveats import describe_caveat
from ridgeline.present.verdicts import WordedVerdict, word_verdicts
from ridgeline.records import Result

RANKED_BY = {metric.title: metric for metric in (THROUGHPUT, LATENCY)}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One model's file, at one input size and one pace."""

    verdict: WordedVerdict
    # `throughput` or `latency`.
    by: str
    # The fastest first.
    standings: list[Standing]
    # What to bear in mind, such as that the runtime's versions differ.
    caveats: list[str]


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


def _rows(verdict: Verdict, every_setting: bool) -> Sequence[Result]:
    rows = fastest_first(verdict.results, verdict.by)
    if every_setting or len({row.device_id for row in rows}) == 1:
        return rows
    bests = best_per_device(rows, verdict.by)
    choice = verdict.choice
    return [*bests, choice.result] if choice and choice.result not in bests else bests


def compare(experiments: Experiments, subject: str | None, by: str, every_setting: bool) -> list[Comparison]:
    if by not in RANKED_BY:
        raise RidgelineError(f"Results cannot be ranked by {by}. {choices(by, RANKED_BY)}")
    lab = experiments.lab
    verdicts = []
    for alike in like_for_like(_subject(lab, subject)):
        metric = LATENCY if RANKED_BY[by] == LATENCY else main_metric(alike)
        if fastest_first(alike, metric):
            verdicts.append(experiments.verdict(alike, experiments.own_limits(alike), metric))
    comparisons = []
    for verdict, worded in zip(verdicts, word_verdicts(verdicts), strict=True):
        rows = _rows(verdict, every_setting)
        trials = lab.trials([row.result_id for row in rows])
        comparison = Comparison(
            verdict=worded,
            by=verdict.by.title,
            standings=rank(rows, trials, verdict.by),
            caveats=[describe_caveat(caveat) for caveat in caveats(rows, trials)],
        )
        comparisons.append(comparison)
    return comparisons
