"""Measures again what a lab has measured before."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis import choice
from ridgeline.analysis.compare import group
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.regression import Judgement, Verdict, gravest_verdict, judge
from ridgeline.axes import AXIS_NAMED, asking_for
from ridgeline.errors import RidgelineError
from ridgeline.lab.interface import Lab, OnProgress
from ridgeline.point_key import PointKey
from ridgeline.records import Result
from ridgeline.sweeps.spec import Goal, SweepSpec, parse_spec
from ridgeline.sweeps.submission import Purpose
from ridgeline_agents.protocol.enums import Status

EXPERIMENT_ROUNDS = 7
# Each trial under an offered load lasts seconds, and times every sample.
LOADED_ROUNDS = 3
# A percentile is trusted with this many calls above it. Getting them may take at most so many rounds.
CALLS_IN_TAIL, MOST_ROUNDS = 7, 60
# Between two sweeps there is no pairing to cancel drift, so a replay takes more rounds than a sweep needs.
CHECK_ROUNDS = 12
# A check may be given another file for the model, and a reinstalled machine has new ids under its old names.
MAY_CHANGE_IN_CHECK = ("model_sha256", "parent_sha256", "workload", "fills", "runtime_version", "device_id")
# What an option of a runtime is taken to be when a sweep did not set it.
OPTION_OFF = "0"


@dataclass(frozen=True)
class Checked:
    verdict: Verdict
    sweep: str
    judgements: list[Judgement]


def _asking_only_for(result: Result, spec: SweepSpec) -> dict[str, Any]:
    """The fields of a sweep that has this one point of `spec`, without what `spec` says of its other models."""
    asked = result.settings
    inputs = {"", *asked["shapes"]}  # "" is a model's only input
    has_parent = result.parent_sha256 not in (None, result.model_sha256)
    return asking_for(asked) | {
        "models": [result.model],
        "parent": spec.parent if has_parent else None,
        "machine": [result.machine],
        "device": [result.device_id],
        "option": asked.get("options") or {},
        "dim": {name: size for name, size in asked["dims"].items() if name in spec.dim},
        "shape": {name: shape for name, shape in spec.shape.items() if name in inputs},
        "input": {name: file for name, file in spec.input.items() if name in inputs},
        "fill": {name: rule for name, rule in spec.fill.items() if name in inputs},
        "tolerance": spec.tolerance,
        "timeout": spec.timeout,
    }


def _as_replay(spec: SweepSpec, baseline: Sequence[Result], rounds: int) -> SweepSpec:
    """A search is replayed as a plain sweep of the batches that it measured."""
    changes: dict[str, Any] = {"name": None, "rounds": rounds, "calibrate": False}
    if spec.search:
        changes |= Goal(arrivals=spec.arrivals).model_dump()
        changes |= {"search": False, "batch": sorted({result.batch or 1 for result in baseline})}
    return spec.model_copy(update=changes)


def _identity_in_check(result: Result) -> str | None:
    return PointKey.asked(result).identity(apart_from=MAY_CHANGE_IN_CHECK)


def _replay_of(old: Result, replayed: Mapping[str | None, list[Result]]) -> Result | None:
    """`replayed` is by identity. Two cards of one name in one machine share theirs, and differ only in their ids."""
    matches = replayed.get(_identity_in_check(old), [])
    return max(matches, key=lambda new: new.device_id == old.device_id, default=None)


class Replays:
    def __init__(self, lab: Lab, on_progress: OnProgress, details_of: Callable[[Result], ResultDetails]) -> None:
        self._lab = lab
        self._on_progress = on_progress
        self._details_of = details_of

    def _again(self, result: Result, **changes: Any) -> list[Result]:
        """Measure one result afresh, with some fields of its sweep changed."""
        before = self._lab.submission(result.sweep_id)
        values = _asking_only_for(result, before.spec) | {"rounds": EXPERIMENT_ROUNDS, "calibrate": False}
        spec = parse_spec(values | changes)
        queued = self._lab.enqueue(before.model_copy(update={"spec": spec, "purpose": Purpose.EXPERIMENT}))
        return self._lab.results(self._lab.wait(queued.id, self._on_progress).id)

    def measure_pair(self, result: Result, name: str, value: Any) -> tuple[ResultDetails, ResultDetails]:
        """The result as it was, and with one axis or option changed, in one interleaved sweep."""
        if name in AXIS_NAMED:
            arms = self._again(result, **{name: [result.settings.get(name, AXIS_NAMED[name].default), value]})
        else:
            options = result.options or {}
            arms = self._again(result, option=options | {name: [options.get(name, OPTION_OFF), value]})
        for arm in arms:
            if arm.status != Status.OK:
                raise RidgelineError(arm.reason or arm.status)
        if len(arms) != 2:
            raise RidgelineError(f"{name} is already {value}.")
        same, changed = sorted(arms, key=lambda arm: PointKey.asked(arm).traits()[name] == value)
        return self._details_of(same), self._details_of(changed)

    def measure_afresh(self, result: Result, goal: Goal) -> choice.Assessment:
        """The best of many results is partly the luckiest. With a rate, the load is real and not modelled."""
        changes: dict[str, Any] = {}
        if goal.rate:
            changes = {"offered_rate": goal.rate, "arrivals": goal.arrivals, "rounds": LOADED_ROUNDS}
        elif goal.percentile > 50 and result.calls and result.rounds:
            calls_needed = CALLS_IN_TAIL / (1 - goal.percentile / 100)
            rounds_needed = math.ceil(calls_needed / (result.calls / result.rounds))
            changes = {"rounds": max(EXPERIMENT_ROUNDS, min(rounds_needed, MOST_ROUNDS))}
        (fresh,) = self._again(result, **changes)
        return choice.assess(fresh, self._details_of(fresh).trials, goal.limits)

    def check(
        self, baseline: str | None, model: str | None = None, threshold: float = 0.07, rounds: int | None = None
    ) -> Checked:
        """Replay a sweep. `model` stands in for its one model, such as a new export of it."""
        lab = self._lab
        old_results = [result for result in lab.results(baseline) if result.status == Status.OK]
        if not old_results:
            raise RidgelineError("The baseline has no successful result to check against.")
        before = lab.submission(old_results[0].sweep_id)
        spec = _as_replay(before.spec, old_results, rounds or CHECK_ROUNDS)
        files = dict(before.files)
        if model:
            if len(spec.models) > 1:
                raise RidgelineError("The baseline has several models, so one file cannot stand in for them.")
            files[spec.models[0]] = lab.send_model(model)
        queued = lab.enqueue(before.model_copy(update={"spec": spec, "files": files, "purpose": Purpose.CHECK}))
        replay = lab.wait(queued.id, self._on_progress)
        replayed = group(lab.results(replay.id), _identity_in_check)
        judgements = []
        for old in old_results:
            new = _replay_of(old, replayed)
            judgements.append(judge(self._details_of(old), self._details_of(new) if new else None, threshold))
        return Checked(gravest_verdict(judgements), replay.name, judgements)
