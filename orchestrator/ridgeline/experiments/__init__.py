"""Questions put to a lab: why, which, and is it still as fast. Each reads records, and may run further sweeps."""

from collections.abc import Sequence

from ridgeline.analysis import choice, confirmation
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Certainty, Finding, ordered
from ridgeline.errors import RidgelineError
from ridgeline.experiments.checking import Checked, Checker
from ridgeline.experiments.replay import Replays
from ridgeline.lab.interface import Lab, OnProgress, ignore
from ridgeline.records import Result
from ridgeline.sweeps.spec import Goal
from ridgeline_agents.protocol.enums import Status

# Each is a sweep of its own, so only the most important suspicions are tested.
MOST_EXPERIMENTS = 4


class Experiments:
    """Fetches what analysis needs from a lab, and runs the sweeps that analysis asks for."""

    def __init__(self, lab: Lab, on_progress: OnProgress = ignore) -> None:
        self._lab = lab
        self._replays = Replays(lab, on_progress, self.details_of)
        self._checker = Checker(lab, on_progress, self.details_of)
        self.ceilings = lab.ceilings()
        self._probe_failures = lab.probe_failures()
        self._details: dict[str, ResultDetails] = {}

    def details_of(self, result: Result) -> ResultDetails:
        """The result with its timed trials, its layers and the lab's ceilings. Each is fetched once."""
        if result.result_id not in self._details:
            trials = self._lab.trials([result.result_id], raw=True)
            self._details[result.result_id] = ResultDetails(
                result=result,
                trials=[trial for trial in trials if trial.median_ms],
                layers=self._lab.layers(result.result_id),
                ceilings=self.ceilings,
                probe_failures=self._probe_failures,
            )
        return self._details[result.result_id]

    def _test(self, finding: Finding, target: ResultDetails | None) -> Finding:
        assert finding.experiment
        result = self._lab.result(finding.result_ids[0])
        try:
            same, changed = self._replays.measure_pair(result, finding.experiment.setting, finding.experiment.value)
        except RidgelineError as error:
            return confirmation.not_tested(finding, str(error))
        return confirmation.tested(finding, same=same, changed=changed, target=target)

    def confirm(self, findings: Sequence[Finding], target: ResultDetails | None = None) -> list[Finding]:
        """Run the paired experiment behind each suspicion. `target` is a faster result whose gap is in question."""
        suspected = [finding for finding in findings if finding.certainty == Certainty.SUSPECTED]
        chosen = [finding for finding in suspected if finding.experiment][:MOST_EXPERIMENTS]
        return ordered(self._test(finding, target) if finding in chosen else finding for finding in findings)

    def recommend(self, results: Sequence[Result], goal: Goal) -> choice.Recommendation:
        """The best of these results under the goal's limits. It measures nothing."""
        succeeded = [result.result_id for result in results if result.status == Status.OK]
        needs_each_call = bool(goal.rate) or goal.percentile != choice.MEDIAN
        return choice.recommend(results, self._lab.trials(succeeded, raw=needs_each_call), goal.limits)

    def measure_afresh(self, result: Result, goal: Goal) -> choice.Assessment:
        return self._replays.measure_afresh(result, goal)

    def check(
        self, baseline: str | None, model: str | None = None, threshold: float = 0.07, rounds: int | None = None
    ) -> Checked:
        return self._checker.check(baseline, model, threshold, rounds)
