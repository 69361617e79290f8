"""Fills in a point's summary from its trials."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ridgeline.core.copying import replace
from ridgeline.core.metrics import METRICS, AnySummary, Least, Median, Metric, Percentile, Quotient, Summary
from ridgeline.core.records import Trial
from ridgeline.core.text import counted, number
from ridgeline.core.workload import Workload
from ridgeline.stats.contention import gpu_sharers, met_other_work, ran_on_battery, throttle_reasons
from ridgeline.stats.statistics import estimate, is_one_spell, percentile, slices_range
from ridgeline.stats.work import Work
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Slice, clean_turns, counted_turns
from ridgeline_agents.protocol.tasks import Job, Outcome

# Below this, Python's lock is a visible part of a call when several streams compete for it.
SHORT_CALL_MS = 0.2
# Accidents disturb fewer slices than this.
NOTABLY_DISTURBED = 0.25
# A new shape is worth a warning where it adds so much to a call, as a ratio and in time.
COSTLY_NEW_SHAPE, NOTICEABLE_MS = 1.5, 1.0


class Figures:
    """What a workload adds to a result, which by default is nothing. Its module `figures` has one, as `FIGURES`."""

    # The ceilings to measure beside a point, a round for each. None stands for whichever binds it.
    yardsticks: tuple[CeilingKind | None, ...] = (None,)

    def asked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that a point's settings give, besides those of the same names."""
        return {}

    def examined(self, summary: Summary, job: Job, outcome: Outcome, work: Work | None) -> Summary:
        """With what its first trial found out."""
        return summary

    def with_rates(self, summary: AnySummary) -> AnySummary:
        """With what follows from its throughput and its energy."""
        return summary

    def with_shares(self, summary: AnySummary) -> AnySummary:
        """With what follows from its ceilings."""
        return summary


def figures_of(kind: Workload) -> Figures:
    figures: Figures = kind.part("figures").FIGURES
    return figures


def with_rates(summary: AnySummary) -> AnySummary:
    """With the figures that follow from its throughput."""
    return figures_of(summary.kind).with_rates(summary.with_real_time_factor())


def span_s(trials: Sequence[Trial]) -> float:
    """From the first trial to the last."""
    moments = [trial.measured_at for trial in trials]
    return (max(moments) - min(moments)).total_seconds()


def is_per_sample(metric: Metric) -> bool:
    return isinstance(metric.reducer, Median) and metric.reducer.per_sample


def figure_in(trial: Trial, metric: Metric, batch: int) -> float | None:
    """One trial's value of a metric that is a median over trials."""
    if not isinstance(metric.reducer, Median):
        return None
    value = trial.figure(metric.reducer.of or metric.name)
    if value is not None and metric.reducer.per_sample:
        return value * (trial.figure("mean_batch") or batch)
    return value


def slice_figure(metric: Metric) -> str | None:
    """The field of a Slice that the metric follows from, if there is one."""
    if not isinstance(metric.reducer, Median):
        return None
    name = metric.reducer.of or metric.name
    return name if name in Slice.__dataclass_fields__ else None


def _median(metric: Metric, trials: Sequence[Trial], batch: int) -> dict[str, float | None]:
    """The metric and the ends of its interval, by their names."""
    figures = [figure_in(trial, metric, batch) for trial in trials]
    values = [figure for figure in figures if figure is not None]
    if not values:
        return {}
    if metric.interval is None:
        return {metric.name: statistics.median(values)}
    median = estimate(values, span_s(trials))
    name, each_trial = slice_figure(metric), [trial.slices for trial in trials if trial.slices]
    if name and each_trial and is_one_spell(span_s(trials)):
        scale = batch if is_per_sample(metric) else 1
        in_slices = [getattr(slices[turn], name) * scale for slices in each_trial for turn in counted_turns(slices)]
        median = median.holding(*slices_range(in_slices))
    low, high = metric.interval
    return {metric.name: median.value, low: median.low, high: median.high}


def _figures(trials: Sequence[Trial], times_ms: Sequence[float], batch: int) -> dict[str, float | None]:
    """Every metric that follows from trials. `times_ms` are those of all their calls, in order of size."""
    figures: dict[str, float | None] = {}
    for metric in METRICS.values():
        match metric.reducer:
            case Median():
                figures |= _median(metric, trials, batch)
            case Least():
                values = [trial.figure(metric.name) for trial in trials]
                figures[metric.name] = min((value for value in values if value is not None), default=None)
            case Percentile(rank):
                figures[metric.name] = percentile(times_ms, rank)
            case Quotient(top, bottom):
                numerator, denominator = figures.get(top), figures.get(bottom)
                if numerator is not None and denominator:
                    figures[metric.name] = numerator / denominator
    return figures


def _warnings_about_the_machine(trials: Sequence[Trial]) -> Iterator[str]:
    if on_battery := sum(map(ran_on_battery, trials)):
        yield f"It ran on battery in {on_battery} of {len(trials)} trials, which may have slowed it."
    if unsettled := sum(trial.settled is False for trial in trials):
        yield f"Times were still falling when warm-up ended in {unsettled} of {len(trials)} trials."
    if niceness := max(trial.environment.get("niceness") or 0 for trial in trials):
        yield f"Trials ran at niceness {niceness}, so any other work came first."
    versions = sorted({str(trial.environment.get("runtime_version")) for trial in trials})
    if len(versions) > 1:
        yield f"The runtime changed between rounds ({', '.join(versions)}). Sweep again."
    if programs := gpu_sharers(trials):
        yield f"Other work was using the GPU: up to {counted(programs, 'program')}."
    if reasons := throttle_reasons(trials):
        yield f"The GPU was throttled: {', '.join(reasons)}."


def warnings_of_other_work(trials: Sequence[Trial]) -> Iterator[str]:
    if loads := [trial.other_load or 0 for trial in trials if met_other_work(trial)]:
        yield f"Other work kept up to {max(loads):.1f} cores busy in {len(loads)} of {len(trials)} trials."
    each_trial = [trial.slices for trial in trials if trial.slices]
    spoilt = [slices for slices in each_trial if not clean_turns(slices)]
    disturbed = [timed.disturbed for of_trial in each_trial for timed in of_trial]
    if spoilt:
        yield f"It waited for a core throughout {len(spoilt)} of {len(trials)} trials, whose times are too long."
    elif disturbed and (share := disturbed.count(True) / len(disturbed)) > NOTABLY_DISTURBED:
        yield f"It waited for a core during {share:.0%} of its timing, which is left out."


def with_trials(summary: AnySummary, trials: Sequence[Trial]) -> AnySummary:
    """`trials` all succeeded, and hold their raw times."""
    times_ms = sorted(time_ms for trial in trials for time_ms in trial.times_ms)
    summary = summary.with_fields(_figures(trials, times_ms, summary.batch or 1))
    summary = with_rates(replace(summary, rounds=len(trials), calls=len(times_ms)))
    warnings = [*summary.warnings, *warnings_of_other_work(trials), *_warnings_about_the_machine(trials)]
    if (summary.streams or 1) > 1 and (summary.latency_ms or 0) < SHORT_CALL_MS:
        warnings.append("Calls this short wait for Python's lock, so streams do worse here than in native code.")
    new_ms, known_ms = summary.new_shape_ms, summary.known_shape_ms
    if new_ms and known_ms and new_ms > COSTLY_NEW_SHAPE * known_ms and new_ms - known_ms > NOTICEABLE_MS:
        slower = f"{number(new_ms / known_ms, 2)}x as long as the next"
        warnings.append(f"The first call at each new shape takes {slower}. Warm a service up on the sizes it will get.")
    if summary.overloaded:
        warnings.append("It did not keep up with the load, so its latency only grows with the length of a trial.")
    return replace(summary, warnings=warnings)
