"""Questions put to a lab: why, which, and is it still as fast. Each reads records, and may run further sweeps."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.analysis import choice
from ridgeline.analysis.contrasts import Contrast
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Finding, ordered
from ridgeline.errors import RidgelineError
from ridgeline.experiments.replay import Checked, Replays
from ridgeline.lab.interface import Lab, OnProgress, ignore
from ridgeline.metrics import LATENCY
from ridgeline.records import Result
from ridgeline.sweeps.spec import Goal

MOST_EXPERIMENTS = 4


class Experiments:
    def __init__(self, lab: Lab, on_progress: OnProgress = ignore) -> None:
        self._lab, self._on_progress = lab, on_progress
        self._replays = Replays(lab, on_progress, self.details_of)
        self.ceilings = lab.ceilings()
        self._probe_failures = lab.probe_failures()
        self._subjects: dict[str, ResultDetails] = {}

    def details_of(self, result: Result) -> ResultDetails:
        if result.result_id not in self._subjects:
            trials = [trial for trial in self._lab.trials([result.result_id], raw=True) if trial.median_ms]
            self._subjects[result.result_id] = ResultDetails(
                result, trials, self._lab.layers(result.result_id), self.ceilings, self._probe_failures
            )
        return self._subjects[result.result_id]

    def _test(self, finding: Finding, target: ResultDetails | None) -> Finding:
        assert finding.experiment
        experiment, result = finding.experiment, self._lab.result(finding.result_ids[0])
        try:
            same, changed = self._replays.measure_pair(result, experiment.setting, experiment.value)
        except RidgelineError as error:
            return replace(finding, summary=f"{finding.summary} It could not be tested: {error}")
        pair = Contrast(same, changed, experiment.setting, LATENCY if finding.cause == "queueing" else None)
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

    def confirm(self, findings: Sequence[Finding], target: ResultDetails | None = None) -> list[Finding]:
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
        return self._replays.measure_afresh(result, goal)

    def check(
        self, baseline: str | None, model: str | None = None, threshold: float = 0.07, rounds: int | None = None
    ) -> Checked:
        return self._replays.check(baseline, model, threshold, rounds)
