"""Questions put to a lab: why, which, and is it still as fast. Each reads records, and may run further sweeps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.analysis import choice
from ridgeline.analysis.contrasts import Contrast
from ridgeline.analysis.findings import Experiment, Finding, ordered
from ridgeline.analysis.gap import traits
from ridgeline.analysis.regression import VERDICTS, Judgement, judge
from ridgeline.analysis.subject import Subject
from ridgeline.errors import RidgelineError
from ridgeline.lab.interface import Lab, OnProgress, ignore
from ridgeline.records import Result
from ridgeline.sweeps.spec import Goal, parse_spec

EXPERIMENT_ROUNDS, MOST_EXPERIMENTS = 7, 4
# Between two sweeps there is no pairing to cancel drift, so a replay takes more rounds than a sweep needs.
CHECK_ROUNDS = 12


@dataclass(frozen=True)
class Checked:
    verdict: str
    sweep: str
    judgements: list[Judgement]


class Inquiry:
    def __init__(self, lab: Lab, on_progress: OnProgress = ignore) -> None:
        self._lab, self._on_progress = lab, on_progress
        self.ceilings = lab.ceilings()
        self._probe_failures = lab.probe_failures()
        self._subjects: dict[str, Subject] = {}

    def look(self, result: Result) -> Subject:
        if result.result_id not in self._subjects:
            trials = [trial for trial in self._lab.trials([result.result_id], raw=True) if trial.median_ms]
            self._subjects[result.result_id] = Subject(
                result, trials, self._lab.layers(result.result_id), self.ceilings, self._probe_failures
            )
        return self._subjects[result.result_id]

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

    def _arms(self, result: Result, experiment: Experiment) -> tuple[Subject, Subject]:
        name, value = experiment.setting, experiment.value
        if name == "flush_denormals":
            found = self._again(result, option=(result.options or {}) | {name: ["0", value]})
        else:
            found = self._again(result, **{name: [result.settings.get(name) or 0, value]})
        if failed := [arm for arm in found if arm.status != "ok"]:
            raise RidgelineError(failed[0].reason or failed[0].status)
        if len(found) != 2:
            raise RidgelineError(f"{name} is already {value}.")
        same, changed = sorted(found, key=lambda arm: (arm.settings.get(name) or traits(arm).get(name) or 0) == value)
        return self.look(same), self.look(changed)

    def _test(self, finding: Finding, target: Subject | None) -> Finding:
        assert finding.experiment
        experiment, result = finding.experiment, self._lab.result(finding.result_ids[0])
        try:
            same, changed = self._arms(result, experiment)
        except RidgelineError as error:
            return replace(finding, summary=f"{finding.summary} It could not be tested: {error}")
        pair = Contrast(same, changed, experiment.setting, "latency" if finding.cause == "queueing" else None)
        # The gap is to the other result if there is one, and otherwise to the floor that the ceilings set.
        sample_ms = same.call_ms / (result.batch or 1)
        goal_ms = target.call_ms / (target.result.batch or 1) if target else (same.floors[0] or 0) / (result.batch or 1)
        closed = sample_ms * (1 - 1 / pair.gain.value) / (sample_ms - goal_ms) if sample_ms > goal_ms else None
        status = "suspected" if pair.helped is None else "confirmed" if pair.helped == experiment.helps else "ruled_out"
        told = f"Tested: {experiment.setting} {experiment.value} is {pair.times} as fast"
        told += f", which closes {max(closed, 0):.0%} of the gap." if closed is not None and experiment.helps else "."
        evidence = {"experiment": same.result.sweep, "experiment_ratio": pair.gain.value, "gap_closed": closed}
        return replace(
            finding, status=status, summary=f"{finding.summary} {told}", evidence=finding.evidence | evidence
        )

    def confirm(self, findings: Sequence[Finding], target: Subject | None = None) -> list[Finding]:
        """Run the paired experiment behind each suspicion. `target` is a faster result whose gap is in question."""
        open_ = [finding for finding in findings if finding.status == "suspected" and finding.experiment][
            :MOST_EXPERIMENTS
        ]
        return ordered(self._test(finding, target) if finding in open_ else finding for finding in findings)

    def recommend(self, results: Sequence[Result], goal: Goal) -> choice.Recommendation:
        ids = [result.result_id for result in results if result.status == "ok"]
        trials = self._lab.trials(ids, raw=bool(goal.rate) or goal.percentile != 50)
        return choice.recommend(results, trials, goal.limits)

    def measure_afresh(self, result: Result, goal: Goal) -> choice.Assessment:
        """The best of many results is partly the luckiest. With a rate, the load is real and not modelled."""
        changes: dict[str, Any] = {}
        if goal.rate:
            changes = {"offered_rate": goal.rate, "arrivals": goal.arrivals, "rounds": 3}
        elif goal.percentile > 50 and result.calls and result.rounds:  # enough calls for the percentile, within reason
            needed = 7 / (1 - goal.percentile / 100) / (result.calls / result.rounds)
            changes = {"rounds": max(EXPERIMENT_ROUNDS, min(math.ceil(needed), 60))}
        (fresh,) = self._again(result, **changes)
        return choice.assess(fresh, self.look(fresh).trials, goal.limits)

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

        new = {key(result): self.look(result) for result in lab.results(replay.id)}
        judgements = [judge(self.look(result), new.get(key(result)), threshold) for result in old]
        return Checked(
            max((judgement.verdict for judgement in judgements), key=VERDICTS.index), replay.name, judgements
        )
