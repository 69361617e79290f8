"""Replays a sweep for `check`. Each point has a twin beside it: the baseline itself, wherever that can still run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.analysis.compare import group
from ridgeline.analysis.details import DetailsOf
from ridgeline.analysis.regression import Judgement, Verdict, gravest_verdict, judge
from ridgeline.errors import RidgelineError
from ridgeline.lab.interface import Lab, OnProgress
from ridgeline.point_key import PointKey
from ridgeline.records import Machine, Result
from ridgeline.sweeps.spec import Goal, SweepSpec
from ridgeline.sweeps.submission import Purpose, Submission
from ridgeline_agents.protocol.devices import RuntimeBinding, runtime_label
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import ModelFiles

# Where there is no twin, no pairing cancels drift, so a replay takes more rounds than a sweep needs.
CHECK_ROUNDS = 12
# A check may be given another file for the model, and a reinstalled machine has new ids under its old names.
MAY_CHANGE_IN_CHECK = ("model_sha256", "parent_sha256", "workload", "fills", "runtime_version", "device_id")
TWIN_SUFFIX = " (baseline)"

# A replay's results, by their identity.
Replayed = Mapping[str | None, list[Result]]


@dataclass(frozen=True)
class Checked:
    verdict: Verdict
    sweep: str
    judgements: list[Judgement]


def _is_twin(model: str | None) -> bool:
    """A baseline has twins of its own if it was itself a replay."""
    return bool(model and model.endswith(TWIN_SUFFIX))


def _as_replay(spec: SweepSpec, baseline: Sequence[Result], rounds: int) -> SweepSpec:
    """A search is replayed as a plain sweep of the batches that it measured."""
    models = [name for name in spec.models if not _is_twin(name)]
    changes: dict[str, Any] = {"models": models, "name": None, "rounds": rounds, "calibrate": False}
    if spec.search:
        changes |= Goal(arrivals=spec.arrivals).model_dump()
        changes |= {"search": False, "batch": sorted({result.batch or 1 for result in baseline})}
    return spec.model_copy(update=changes)


def _old_runtime(old: Result, machines: Sequence[Machine]) -> RuntimeBinding | None:
    """The runtime's version that a result was measured with, in its own environment or else in any other."""
    devices = [device for machine in machines if machine.name == old.machine for device in machine.devices]
    bindings = [binding for device in devices if device.name == old.device for binding in device.routes]
    same = [binding for binding in bindings if (binding.runtime, binding.version) == (old.runtime, old.runtime_version)]
    return max(same, key=lambda binding: binding.python == old.python, default=None)


@dataclass(frozen=True)
class _Twins:
    """How a baseline runs again. `pythons` has the environment of each result whose runtime has moved to another."""

    copies_models: bool
    pythons: dict[str, str | None]

    @classmethod
    def of(cls, baseline: Sequence[Result], machines: Sequence[Machine], has_new_model: bool) -> "_Twins":
        found = [(old, binding) for old in baseline if (binding := _old_runtime(old, machines))]
        pythons = {old.result_id: binding.python for old, binding in found if binding.python != old.python}
        return cls(copies_models=has_new_model or len(found) > len(pythons), pythons=pythons)

    def added_to(self, replay: Submission, baseline: Sequence[Result], files: Mapping[str, ModelFiles]) -> Submission:
        """`files` are the baseline's."""
        spec = replay.spec
        copies = {name + TWIN_SUFFIX: files[name] for name in spec.models} if self.copies_models else {}
        runtimes = list(spec.runtime)
        if self.pythons:
            runtimes = runtimes or [runtime_label(old.runtime or "", old.python) for old in baseline]
            runtimes += [runtime_label(old.runtime or "", self._python_of(old)) for old in baseline]
        spec = spec.model_copy(update={"models": [*spec.models, *copies], "runtime": list(dict.fromkeys(runtimes))})
        return replay.model_copy(update={"spec": spec, "files": replay.files | copies})

    def _python_of(self, old: Result) -> str | None:
        return self.pythons.get(old.result_id, old.python)

    def find(self, old: Result, replayed: Replayed) -> Result | None:
        if not self.copies_models and old.result_id not in self.pythons:
            return None
        model = f"{old.model}{TWIN_SUFFIX}" if self.copies_models else old.model
        return _replay_of(replace(old, model=model, settings=old.settings | {"python": self._python_of(old)}), replayed)


def _identity_in_check(result: Result) -> str | None:
    return PointKey.asked(result).identity(apart_from=MAY_CHANGE_IN_CHECK)


def _replay_of(old: Result, replayed: Replayed) -> Result | None:
    """Two cards of one name in one machine share their identity, and differ only in their ids."""
    matches = replayed.get(_identity_in_check(old), [])
    return max(matches, key=lambda new: new.device_id == old.device_id, default=None)


class Checker:
    def __init__(self, lab: Lab, on_progress: OnProgress, details_of: DetailsOf) -> None:
        self._lab = lab
        self._on_progress = on_progress
        self._details_of = details_of

    def _candidate(self, before: Submission, baseline: Sequence[Result], model: str | None, rounds: int) -> Submission:
        spec = _as_replay(before.spec, baseline, rounds)
        files = dict(before.files)
        if model:
            if len(spec.models) > 1:
                raise RidgelineError("The baseline has several models, so one file cannot stand in for them.")
            files[spec.models[0]] = self._lab.send_model(model)
        return before.model_copy(update={"spec": spec, "files": files, "purpose": Purpose.CHECK})

    def check(self, sweep: str | None, model: str | None, threshold: float, rounds: int | None) -> Checked:
        """`model` stands in for the sweep's one model, such as a new export of it."""
        lab = self._lab
        succeeded = [result for result in lab.results(sweep) if result.status == Status.OK]
        baseline = [result for result in succeeded if not _is_twin(result.model)]
        if not baseline:
            raise RidgelineError("The baseline has no successful result to check against.")
        before = lab.submission(baseline[0].sweep_id)
        with lab.about_to_measure():
            candidate = self._candidate(before, baseline, model, rounds or CHECK_ROUNDS)
            twins = _Twins.of(baseline, lab.machines_for(before.runtimes), has_new_model=bool(model))
            queued = lab.enqueue(twins.added_to(candidate, baseline, before.files))
            replay = lab.wait(queued.id, self._on_progress)
        replayed = group(lab.results(replay.id), _identity_in_check)
        judgements = [
            self._judge(old, _replay_of(old, replayed), twins.find(old, replayed), threshold) for old in baseline
        ]
        return Checked(gravest_verdict(judgements), replay.name, judgements)

    def _judge(self, old: Result, new: Result | None, twin: Result | None, threshold: float) -> Judgement:
        return judge(
            self._details_of(old),
            self._details_of(new) if new else None,
            threshold,
            twin=self._details_of(twin) if twin else None,
        )
