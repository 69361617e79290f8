"""Measures again what a lab has measured before."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ridgeline.analysis import choice
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.gap import traits
from ridgeline.analysis.regression import VERDICTS, Judgement, judge
from ridgeline.errors import RidgelineError
from ridgeline.lab.interface import Lab, OnProgress
from ridgeline.records import Result
from ridgeline.sweeps.spec import Goal, parse_spec

EXPERIMENT_ROUNDS = 7
# Between two sweeps there is no pairing to cancel drift, so a replay takes more rounds than a sweep needs.
CHECK_ROUNDS = 12


@dataclass(frozen=True)
class Checked:
    verdict: str
    sweep: str
    judgements: list[Judgement]


class Replays:
    def __init__(self, lab: Lab, on_progress: OnProgress, details_of: Callable[[Result], ResultDetails]) -> None:
        self._lab, self._on_progress, self.details_of = lab, on_progress, details_of

    def _again(self, result: Result, **changes: Any) -> list[Result]:
        """Measure one result afresh, with some of its axes changed."""
        lab, asked = self._lab, result.settings
        before = lab.submission(result.sweep_id)
        axes = {
            name: [asked[name]]
            for name in ("precision", "batch", "threads", "streams", "io", "provider", "idle_ms")
            if asked.get(name)
        }
        kept = before.spec.model_dump(include={"shape", "input", "fill", "tolerance", "timeout"})
        linked = before.spec.parent if result.parent_sha256 not in (None, result.model_sha256) else None
        spec = (
            kept
            | axes
            | {
                "models": [result.model],
                "parent": linked,
                "machine": [result.machine],
                "runtime": [asked["runtime"] + (f"@{asked['python']}" if asked.get("python") else "")],
                "option": asked.get("options") or {},
                "dim": {name: size for name, size in asked["dims"].items() if name in before.spec.dim},
                "rounds": EXPERIMENT_ROUNDS,
                "calibrate": False,
            }
        )
        exact = parse_spec(spec | changes | {"device": [result.device_id]})
        queued = lab.enqueue(before.model_copy(update={"spec": exact, "purpose": "experiment"}))
        return lab.results(lab.wait(queued.id, self._on_progress).id)

    def measure_pair(self, result: Result, name: str, value: Any) -> tuple[ResultDetails, ResultDetails]:
        """The result as it was, and with one setting or option changed, in one interleaved sweep."""
        if name == "flush_denormals":
            found = self._again(result, option=(result.options or {}) | {name: ["0", value]})
        else:
            found = self._again(result, **{name: [result.settings.get(name) or 0, value]})
        if failed := [arm for arm in found if arm.status != "ok"]:
            raise RidgelineError(failed[0].reason or failed[0].status)
        if len(found) != 2:
            raise RidgelineError(f"{name} is already {value}.")
        same, changed = sorted(found, key=lambda arm: (arm.settings.get(name) or traits(arm).get(name) or 0) == value)
        return self.details_of(same), self.details_of(changed)

    def measure_afresh(self, result: Result, goal: Goal) -> choice.Assessment:
        """The best of many results is partly the luckiest. With a rate, the load is real and not modelled."""
        changes: dict[str, Any] = {}
        if goal.rate:
            changes = {"offered_rate": goal.rate, "arrivals": goal.arrivals, "rounds": 3}
        elif goal.percentile > 50 and result.calls and result.rounds:  # enough calls for the percentile, within reason
            needed = 7 / (1 - goal.percentile / 100) / (result.calls / result.rounds)
            changes = {"rounds": max(EXPERIMENT_ROUNDS, min(math.ceil(needed), 60))}
        (fresh,) = self._again(result, **changes)
        return choice.assess(fresh, self.details_of(fresh).trials, goal.limits)

    def check(
        self, baseline: str | None, model: str | None = None, threshold: float = 0.07, rounds: int | None = None
    ) -> Checked:
        """Replay a sweep. `model` stands in for its one model, such as a new export of it."""
        lab = self._lab
        old = [result for result in lab.results(baseline) if result.status == "ok"]
        if not old:
            raise RidgelineError("The baseline has no successful result to check against.")
        before = lab.submission(old[0].sweep_id)
        changes = {
            "name": None,
            "rounds": rounds or CHECK_ROUNDS,
            "calibrate": False,
            **Goal().model_dump(),
            "search": False,
        }
        spec = before.spec.model_copy(
            update=changes | ({"batch": sorted({r.batch or 1 for r in old})} if before.spec.search else {})
        )
        files = dict(before.files)
        if model:
            if len(spec.models) > 1:
                raise RidgelineError("The baseline has several models, so one file cannot stand in for them.")
            files[spec.models[0]] = lab.send_model(model)
        replay = lab.wait(
            lab.enqueue(before.model_copy(update={"spec": spec, "files": files, "purpose": "check"})).id,
            self._on_progress,
        )

        def key(result: Result) -> str:
            asked = {name: value for name, value in result.settings.items() if value and name != "fills"}
            return repr([result.model, result.machine, result.device, sorted(asked.items())])

        new = {key(result): self.details_of(result) for result in lab.results(replay.id)}
        judgements = [judge(self.details_of(result), new.get(key(result)), threshold) for result in old]
        return Checked(
            max((judgement.verdict for judgement in judgements), key=VERDICTS.index), replay.name, judgements
        )
