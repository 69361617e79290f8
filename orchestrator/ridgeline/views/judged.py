"""The verdict on a group of results, by speed or by cost."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST, Metric
from ridgeline.core.records import Result
from ridgeline.decide.capacity import LEAST_LOAD, fleets
from ridgeline.decide.deciding import with_fleets
from ridgeline.decide.judging import judging
from ridgeline.decide.verdict import Verdict
from ridgeline.measure.experiments import Experiments
from ridgeline.views import labels
from ridgeline_agents.protocol.enums import Status

# By the value of --by. What speed means depends on the results.
CHOSEN_BY = {"speed": None, "cost": COST}


def chosen_by(name: str) -> Metric | None:
    if name not in CHOSEN_BY:
        raise RidgelineError(f"A choice cannot be made by {name}. {choices(name, CHOSEN_BY)}")
    return CHOSEN_BY[name]


def check_takes_a_rate(results: Sequence[Result]) -> None:
    for result in results:
        if refusal := judging(result).refuses_a_rate:
            raise RidgelineError(refusal)


def limits_for(experiments: Experiments, results: Sequence[Result], given: Limits) -> Limits:
    """With none given, a search is judged by its own."""
    limits = experiments.own_limits(results) if given == Limits() else given
    if limits.rate:
        check_takes_a_rate(results)
    return limits


def _unknown_costs(experiments: Experiments, results: Sequence[Result]) -> list[str]:
    sentences = []
    for result in results:
        if result.status != Status.OK or not result.samples_per_s or result.cost_per_million:
            continue
        if experiments.prices.get(result.device_id):
            why = "its power was not measured. Give `ridgeline price` its --watts"
        else:
            why = "it has no price. Give it one with `ridgeline price`"
        sentences.append(f"{labels.device_label(result)} is not ranked: {why}.")
    return list(dict.fromkeys(sentences))


def _nearest_miss(experiments: Experiments, alike: Sequence[Result], limits: Limits) -> Verdict:
    """Where no count of machines meets the limits. Capacity is then never the reason."""
    unloaded = experiments.verdict(alike, limits.at_rate(None), COST)
    if not unloaded.choice:
        return unloaded
    quickest = min(unloaded.fitting, key=lambda found: found.latency_ms or 0).result
    light_load = float(f"{2 * LEAST_LOAD * (quickest.samples_per_s or 0):.2g}")
    verdict = experiments.verdict([quickest], limits.at_rate(min(light_load, limits.rate or light_load)), COST)
    return replace(verdict, results=alike)


def _cheapest_fleet(experiments: Experiments, alike: Sequence[Result], limits: Limits) -> Verdict:
    if all(result.paced for result in alike):
        raise RidgelineError("Machines are counted from each setting's capacity. Sweep without --rate or --idle-ms.")
    trials = experiments.lab.trials([result.result_id for result in alike if result.status == Status.OK], raw=True)
    found = fleets(alike, trials, limits, experiments.prices)
    if not found or found[0].cost_per_hour is None:
        return replace(_nearest_miss(experiments, alike, limits), all_fleets=found)
    verdict = experiments.verdict([found[0].result], limits.at_rate(found[0].rate_each))
    return with_fleets(verdict, alike, found)


def by_cost(experiments: Experiments, alike: Sequence[Result], limits: Limits) -> Verdict:
    """With a rate, the cost is that of enough machines to bear it."""
    left_out = _unknown_costs(experiments, alike)
    if left_out and not any(result.cost_per_million for result in alike):
        raise RidgelineError(f"No cost is known. {left_out[0]}")
    verdict = _cheapest_fleet(experiments, alike, limits) if limits.rate else experiments.verdict(alike, limits, COST)
    return replace(verdict, left_out=left_out)


def judge_group(experiments: Experiments, alike: Sequence[Result], limits: Limits, by: Metric | None) -> Verdict:
    """On one group of `like_for_like`, under limits from `limits_for`. It measures nothing."""
    return by_cost(experiments, alike, limits) if by == COST else experiments.verdict(alike, limits, by)
