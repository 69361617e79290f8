"""One model's results as a series for each point, with where its time changed, and what else changed there."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.core.metrics import FIRST_TOKEN, LATENCY, METRICS, Metric
from ridgeline.core.point_key import SHORT_HASH, PointKey
from ridgeline.core.records import Result, Trial
from ridgeline.core.text import number
from ridgeline.decide.comparable import TrialsOf
from ridgeline.decide.judging import judging
from ridgeline.decide.regression import Setup, SetupChange, setup_changes, setup_of
from ridgeline.stats.compare import group
from ridgeline.stats.contention import BUSY_CORES, was_disturbed
from ridgeline.stats.statistics import Estimate, find_steps
from ridgeline_agents.protocol.enums import DeviceKind, Status

# These are what a history is about. Everything else, the inputs' sizes included, makes another point.
MAY_CHANGE_OVER_TIME = ("model", "model_sha256", "parent_sha256", "workload", "runtime_version")
# The machine is a suspect when its control moved the same way, by at least this share of the step.
MACHINE_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class ChangePoint:
    """A step to a new level of latency."""

    # The last result at the old level, and the first at the new.
    before: Result
    after: Result
    # The new level over the old. Under 1, it became faster.
    slowdown: float
    # The same for a fixed matrix product, which shows the speed of a CPU itself.
    machine: float | None
    # What differs between the two in file, runtime, driver, machine and tags.
    changes: list[str]
    summary: str
    # The column that changed: `latency_ms`, or for generation `ttft_ms` too.
    figure: str = "latency_ms"

    @property
    def headline(self) -> str:
        """The first sentence of its summary."""
        return _headline(self.after, self.slowdown, METRICS[self.figure])


@dataclass(frozen=True, kw_only=True)
class Series:
    """One point over time."""

    # The model, and which file of that name it is if there are several.
    model: str
    # The device and the settings.
    point: str
    # Oldest first, failures included.
    results: list[Result]
    # Those that met other work, and so have no part in the change points.
    disturbed: list[Result]
    change_points: list[ChangePoint]


def by_lineage(results: Sequence[Result]) -> list[list[Result]]:
    """Groups the versions of one model: the files that replaced each other at one location.

    A location that only ever held files of another joins that one. A name alone ties nothing together.
    """
    by_location = group(results, lambda result: result.model_location or result.model_sha256)
    lineages: list[list[Result]] = []
    for members in sorted(by_location.values(), key=lambda members: -len(_files(members))):
        home = next((lineage for lineage in lineages if _files(members) <= _files(lineage)), None)
        if home is None:
            lineages.append(members)
        else:
            home += members
    in_order = [sorted(lineage, key=lambda result: result.measured_at) for lineage in lineages]
    return sorted(in_order, key=lambda lineage: lineage[-1].measured_at)


def _files(results: Sequence[Result]) -> set[str | None]:
    return {result.model_sha256 for result in results}


def by_point(lineage: Sequence[Result]) -> list[list[Result]]:
    """Each point's results, in their order. A point that never had a time is left out."""
    ended = [result for result in lineage if result.status != Status.CANCELLED]
    points = group(ended, lambda result: PointKey.asked(result).identity(apart_from=MAY_CHANGE_OVER_TIME))
    return [results for results in points.values() if any(result.latency_ms for result in results)]


def _setup(result: Result, trials: Sequence[Trial]) -> Setup:
    setup = setup_of(result, trials[-1].environment if trials else {})
    setup["method"] = result.method_version
    return setup | {f"tag {key}": value for key, value in (result.tags or {}).items()}


def _control_ms(trials: Sequence[Trial]) -> float | None:
    times_ms = [trial.control_ms for trial in trials if trial.control_ms]
    return statistics.median(times_ms) if times_ms else None


def _headline(after: Result, slowdown: float, metric: Metric) -> str:
    subject = "it"
    if after.ttft_ms:  # it has two times, so the one that changed is named
        subject = "the first token" if metric == FIRST_TOKEN else f"a {after.kind.call}"
    way = f"{number(slowdown)}x slower" if slowdown > 1 else f"{number(1 / slowdown)}x faster"
    return f"From {after.sweep} on, {subject} is {way}"


def _change_point(before: Result, after: Result, slowdown: float, metric: Metric, trials_of: TrialsOf) -> ChangePoint:
    old_trials, new_trials = trials_of([before]), trials_of([after])
    found = setup_changes(_setup(before, old_trials), _setup(after, new_trials))
    same_files = (before.model_sha256, before.parent_sha256) == (after.model_sha256, after.parent_sha256)
    if same_files and before.workload and after.workload and before.workload != after.workload:
        found.append(SetupChange("samples", before.workload[:SHORT_HASH], after.workload[:SHORT_HASH]))
    old_ms, new_ms = _control_ms(old_trials), _control_ms(new_trials)
    control_applies = after.device_kind == DeviceKind.CPU and "numpy" not in [change.name for change in found]
    machine = new_ms / old_ms if control_applies and old_ms and new_ms else None

    changes = list(map(str, found))
    summary = f"{_headline(after, slowdown, metric)}. "
    summary += f"Changed there: {'; '.join(changes)}." if changes else "Nothing that is recorded changed there."
    if machine and (machine - 1) / (slowdown - 1) >= MACHINE_SHARE:
        summary += f" The control took {number(machine)}x as long too, so it may be the machine."
    return ChangePoint(
        before=before,
        after=after,
        slowdown=slowdown,
        machine=machine,
        changes=changes,
        summary=summary,
        figure=metric.name,
    )


def series_of(results: Sequence[Result], trials_of: TrialsOf, model: str = "", point: str = "") -> Series:
    """`results` are one group of `by_point`. The trials of only a few are asked for, since a history may be long."""
    suspects = [old for old in results if (old.other_load or 0) > BUSY_CORES or old.power_w or old.clock_mhz]
    trials = trials_of(suspects) if suspects else []
    disturbed = [result for result in suspects if was_disturbed(result, trials)]
    left_out = {result.result_id for result in disturbed}
    sound = [old for old in results if old.status == Status.OK and old.latency_ms and old.result_id not in left_out]
    change_points = []
    for metric in dict.fromkeys([LATENCY, judging(results[0]).wait]):
        times = [Estimate(metric.of(result) or 0, *metric.interval_of(result)) for result in sound]
        for step in find_steps(times):
            before, after = sound[step.position - 1], sound[step.position]
            change_points.append(_change_point(before, after, step.ratio, metric, trials_of))
    change_points.sort(key=lambda change: change.after.measured_at)
    return Series(model=model, point=point, results=list(results), disturbed=disturbed, change_points=change_points)
