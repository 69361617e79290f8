"""Puts into words a verdict, and how sure a table is. Every command and page shows these same sentences."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ridgeline.core.metrics import COST, FIRST_TOKEN, LATENCY, PREFILL, THROUGHPUT
from ridgeline.core.records import Result, Trial
from ridgeline.core.text import counted, number
from ridgeline.decide.comparable import model_standings, trials_by_result
from ridgeline.decide.judging import judging
from ridgeline.decide.remarks import ABOUT_LIMITS, ABOUT_TIMING, Doubt
from ridgeline.decide.verdict import Sureness, Verdict
from ridgeline.stats.compare import Rank, Standing, group, is_paired_by_slices, speed, that_took_turns
from ridgeline.stats.rounds import contests
from ridgeline.stats.statistics import Estimate
from ridgeline.views import labels
from ridgeline.views.choices import describe_limits, template, word, word_cost, word_figures, word_misses
from ridgeline.views.figures import times
from ridgeline_agents.protocol.enums import Status

AIMS = {
    LATENCY: "the lowest latency",
    FIRST_TOKEN: "the earliest first token",
    PREFILL: "the fastest prefill",
    COST: "the lowest cost",
}
# Where the choice was measured afresh already, and its limits are still in doubt.
AFTER_CONFIRMING = "Sweep it with more --rounds, or leave a margin."
SAME_POINT = "They are one point, measured again, so only its speed is in doubt."
# A wider interval is so lopsided that a share to either side would misstate it.
WIDEST_AS_SHARE = 0.5
ENDINGS = {Rank.TIE: ", which is a tie.", Rank.UNKNOWN: ", which does not settle their order."}


@dataclass(frozen=True, kw_only=True)
class WordedVerdict:
    """The one choice that some results support. They all do the same work, which `about` names."""

    about: str
    sureness: Sureness
    # None if no result has right outputs and meets the limits.
    choice: Result | None
    # Those that are shown to be as fast, to within 10%.
    ties: list[Result]
    # Those that may be as fast or faster, for all that the measurements show.
    unsettled: list[Result]
    # The choice and its figures, or why there is none.
    summary: str
    # How sure that is, and why.
    confidence: str
    # What would settle it, if anything is in doubt.
    next_step: str | None
    # The lossy ones that would have won, but lose too much or gain too little.
    passed_over: list[Result]
    # Those that failed, timed out or were cancelled, and so were not ranked.
    lost: list[Result]
    # The name of the gravest doubt, such as `other_work`.
    doubt: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, [self.summary, self.confidence, self.next_step]))


def _name(result: Result, verdict: Verdict) -> str:
    return labels.among(result, verdict.results)


def _results(rivals: Sequence[Standing]) -> list[Result]:
    return [rival.result for rival in rivals]


def _cheapest_fleet(verdict: Verdict, figures: str) -> str:
    fleet = verdict.fleets[0]
    limits = describe_limits(verdict.limits.at_rate(fleet.rate_each * fleet.count))
    machines = f"{counted(fleet.count, 'machine')} like {labels.device_label(fleet.result)}"
    return (
        f"For {limits}, the cheapest is {machines}, for {number(fleet.cost_per_hour)} an hour. "
        f"Each takes {number(fleet.rate_each)} samples/s, with {labels.describe(fleet.result)}: {figures}."
    )


def _opening(verdict: Verdict, choice: Result, limits: str) -> str:
    aim = f"{AIMS[COST]} with {limits}" if verdict.by == COST and limits else limits or AIMS.get(verdict.by)
    load = f" at {choice.offered_rate:g} samples/s" if choice.offered_rate and not verdict.limits.rate else ""
    return f"For {aim}{load}, choose" if aim else "Choose"


def _summary(verdict: Verdict) -> str:
    limits = describe_limits(verdict.limits)
    if not verdict.choice:
        return f"Nothing fits {limits}." if limits and verdict.assessments else "There is nothing to choose."
    if not verdict.holds:
        return f"Nothing is shown to fit{f' {limits}' if limits else ''}."
    choice = verdict.choice.result
    name, figures = _name(choice, verdict), word_figures(choice, verdict.fresh or verdict.choice, verdict.limits)
    if verdict.fleets:
        return _cheapest_fleet(verdict, figures)
    if verdict.by == COST:
        figures = f"{word_cost(choice)}, {figures}"
    if len(verdict.results) == 1 and not limits:
        return f"{name} gives {figures}."
    if verdict.has(Doubt.FROM_LOGS):  # too little is known of them to advise one
        best = "cheapest" if verdict.by == COST else "fastest"
        return f"The {best}{' that fits' if limits else ''} is {name}: {figures}."
    summary = f"{_opening(verdict, choice, limits)} {name}: {figures}."
    if other := verdict.starts_sooner:
        summary += f" The first token comes sooner with {_name(other, verdict)}, in {number(other.ttft_ms)} ms."
    return summary


def _passed_over(verdict: Verdict) -> list[str]:
    """The best of those that lose for each reason."""
    sentences = []
    for first, *alike in group(verdict.passed_over, lambda assessment: assessment.passed_over).values():
        assert first.lead
        lead = f"{number(first.lead.value)}x as cheap" if verdict.is_by_cost else f"{times(first.lead)} as fast"
        sentences.append(f"Passed over: {_name(first.result, verdict)} is {lead}, but {word_misses(first)}.")
        if others := sorted({str(each.result.precision) for each in alike} - {first.result.precision}):
            sentences.append(f"Likewise {' and '.join(others)}.")
    return sentences


def _why_unopposed(verdict: Verdict) -> str:
    if len(verdict.results) == 1:
        return "No other setting competes with it."
    if verdict.fleets:
        return "The counts of the other machines are modelled."
    if verdict.passed_over:
        return ""
    if len(verdict.assessments) == 1:
        return "No other result has right outputs and the figure that it is ranked by."
    if any(assessment.misses_only_unknowns for assessment in verdict.assessments):
        return "No other result is shown to fit."
    if describe_limits(verdict.limits):
        return "No other result fits."
    for lossy in (assessment for assessment in verdict.assessments if assessment.passed_over):
        return f"No other result keeps the model's answers. For {_name(lossy.result, verdict)}, {word_misses(lossy)}."
    return "No other result kept up with the load."


def _ties(verdict: Verdict) -> str:
    """The one with the lowest latency is named, since that may well decide between them."""
    first, *others = sorted(_results(verdict.ties), key=lambda tie: tie.latency_ms or math.inf)
    latency_matters = first.latency_ms and judging(first).wait == LATENCY
    latency = f", at a latency of {number(first.latency_ms)} ms" if latency_matters else ""
    more = f", and with {len(others)} more" if others else ""
    return f"{_name(first, verdict)}{latency}{more}"


def _lead(verdict: Verdict) -> str:
    runner_up = verdict.rivals[0]
    name, lead = _name(runner_up.result, verdict), times(runner_up.speed.inverse)
    if verdict.by == COST:
        return f"the next, {name}, costs {lead} as much"
    verb = judging(runner_up.result).verb if verdict.by == THROUGHPUT else "is"
    return f"it {verb} {lead} as fast as the next, {name}"


def _why_no_choice(verdict: Verdict) -> str:
    if nearest := verdict.nearest_miss:
        why = f"The nearest is {_name(nearest.result, verdict)}: {word_misses(nearest)}."
        return f"{why} But {word(verdict.doubts[0], verdict.results)}." if verdict.doubts else why
    if verdict.limits.rate and any(result.status == Status.OK for result in verdict.results):
        return "These results were measured at another pace, so they do not show what load they can bear."
    return "No result has both right outputs and a time."


def _sureness(verdict: Verdict) -> str:
    if not verdict.choice:
        return _why_no_choice(verdict)
    # After a sentence on another result, "that" would seem to mean that one.
    that, it = ("The choice", "The choice") if verdict.passed_over else ("That", "It")
    match verdict.sureness:
        case Sureness.UNSURE if not verdict.holds:
            return f"The best was {_name(verdict.choice.result, verdict)}, but {word(verdict.doubts[0])}."
        case Sureness.UNSURE:
            return f"{that} is not sure: {word(verdict.doubts[0], verdict.results)}."
        case Sureness.TIED:
            return f"{it} ties with {_ties(verdict)}."
        case Sureness.SURE:
            return f"{that} is sure: {_lead(verdict)}."
        case _:
            return _why_unopposed(verdict)


def _confidence(verdict: Verdict) -> str:
    lost = [doubt for doubt in verdict.doubts[1:] if doubt.kind == Doubt.RIVAL_LOST]
    also = [f"Also, {word(doubt, verdict.results)}." for doubt in lost]
    return " ".join(filter(None, [*_passed_over(verdict), _sureness(verdict), *also]))


def _only_repeats_are_open(verdict: Verdict) -> bool:
    """Every unsettled rival is the choice's own point, from another sweep."""

    def point(result: Result) -> tuple[object, ...]:
        return result.workload, result.device_id, result.runtime_version, labels.axes_of(result)

    assert verdict.choice
    return all(point(rival.result) == point(verdict.choice.result) for rival in verdict.unsettled)


def _next_step(verdict: Verdict) -> str | None:
    if not verdict.doubts:
        return None
    gravest = verdict.doubts[0]
    if gravest.kind in ABOUT_LIMITS and verdict.choice and not verdict.choice.result.workload:
        return Doubt.FROM_LOGS.next_step  # a log cannot be run again
    if gravest.kind == Doubt.SEPARATE_SWEEPS and _only_repeats_are_open(verdict):
        return SAME_POINT
    if gravest.kind in ABOUT_TIMING and verdict.fresh:
        return AFTER_CONFIRMING
    return template(gravest.kind.next_step).render(gravest.fields)


def _word_verdict(verdict: Verdict, about: str) -> WordedVerdict:
    return WordedVerdict(
        about=about,
        sureness=verdict.sureness,
        choice=verdict.choice.result if verdict.choice else None,
        ties=_results(verdict.ties),
        unsettled=_results(verdict.unsettled),
        summary=_summary(verdict),
        confidence=_confidence(verdict),
        next_step=_next_step(verdict),
        passed_over=[assessment.result for assessment in verdict.passed_over],
        lost=verdict.lost,
        doubt=verdict.doubts[0].kind.name.lower() if verdict.doubts else None,
    )


def word_verdicts(verdicts: Sequence[Verdict]) -> list[WordedVerdict]:
    """They are worded together, so that each `about` tells its work from the others'."""
    titles = labels.work_titles([verdict.results for verdict in verdicts])
    return list(map(_word_verdict, verdicts, titles))


def _margins(estimates: Iterable[Estimate | None]) -> str | None:
    """Such as `sure to ±0.4% at best and ±12% at worst`."""
    widths = sorted(estimate.half_width or 0 for estimate in estimates if estimate and estimate.low and estimate.high)
    if not widths:
        return None
    best, worst = (f"±{number(100 * width, 2)}%" for width in (widths[0], widths[-1]))
    if widths[0] > WIDEST_AS_SHARE:
        return "too noisy to tell"
    if widths[-1] > WIDEST_AS_SHARE:
        return f"sure to {best} at best, and too noisy to tell at worst"
    return f"sure to {best}" if best == worst else f"sure to {best} at best and {worst} at worst"


def how_sure(results: Sequence[Result], trials: Sequence[Trial]) -> list[str]:
    """Of the results that took turns: their ratios to the best that rest on slices, and their own times."""
    sliced, trials_of, ratios = that_took_turns(results, trials), trials_by_result(trials), []
    for members in group(sliced, lambda result: (result.sweep_id, result.machine)).values():
        for contest in contests(members, trials):
            pair = contest.rival, contest.leader
            if contest.by != FIRST_TOKEN and is_paired_by_slices(*pair, trials_of(pair), LATENCY):
                ratios.append(contest.speed)
    sentences = []
    if margins := _margins(ratios):
        sentences.append(f"Ratios to the best that were measured side by side are {margins}.")
    # The table of a generation has no latency, and gives each of its own times an interval.
    if margins := _margins(speed(result, LATENCY) for result in sliced if judging(result).wait == LATENCY):
        sentences.append(f"Absolute times are {margins}, while the machine stays as it was.")
    return sentences


def between_models(results: Sequence[Result], trials: Sequence[Trial]) -> list[str]:
    """A sentence for each model that took turns with a faster one."""
    sentences = []
    for best, *others in model_standings(results, trials):
        leader = f"{best.result.model} ({best.result.short_id})"
        sizes = "".join(f", with {name} {size}" for name, size in (best.result.dims or {}).items())
        rate = judging(best.result).throughput_name
        for other in others:
            rival = f"{other.result.model} ({other.result.short_id})"
            ending = ENDINGS.get(other.rank, ".")
            ratio = f"{rival} has {times(other.speed)} the {rate} of {leader}"
            sentences.append(f"At their best in {best.result.sweep}{sizes}, {ratio}{ending}")
    return sentences
