"""Questions put to a lab: why, which, and is it still as fast. Each reads records, and may run further sweeps."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ridgeline.core.errors import RidgelineError
from ridgeline.core.limits import Limits
from ridgeline.core.metrics import Metric, StopReason
from ridgeline.core.records import CeilingRow, Price, ProbeFailure, Result
from ridgeline.decide.deciding import decide
from ridgeline.decide.verdict import Verdict
from ridgeline.explain import confirmation
from ridgeline.explain.findings import Certainty, Finding, ordered
from ridgeline.measure.base_lab import BaseLab, OnProgress, ignore
from ridgeline.stats.details import ResultDetails
from ridgeline_agents.protocol.enums import Status

if TYPE_CHECKING:
    from ridgeline.measure.experiments.replay import Replays

# Each is a sweep of its own, so only the most important suspicions are tested.
MOST_EXPERIMENTS = 4


class Experiments:
    """Fetches what analysis needs from a lab, and runs the sweeps that analysis asks for."""

    def __init__(self, lab: BaseLab, on_progress: OnProgress = ignore) -> None:
        self.lab = lab
        self.on_progress = on_progress
        self._details: dict[str, ResultDetails] = {}

    @cached_property
    def replays(self) -> "Replays":
        from ridgeline.measure.experiments.replay import Replays  # slow to load, and only measuring needs it

        return Replays(self.lab, self.on_progress, self.details_of)

    @cached_property
    def ceilings(self) -> list[CeilingRow]:
        return self.lab.ceilings()

    @cached_property
    def prices(self) -> dict[str, Price | None]:
        """By the id of a device."""
        return {device.device_id: device.price for device in self.lab.known_devices()}

    @cached_property
    def _probe_failures(self) -> list[ProbeFailure]:
        return self.lab.probe_failures()

    def details_of(self, result: Result) -> ResultDetails:
        """The result with its timed trials, its layers and the lab's ceilings. Each is fetched once."""
        if result.result_id not in self._details:
            trials = self.lab.trials([result.result_id], raw=True)
            self._details[result.result_id] = ResultDetails(
                result=result,
                trials=[trial for trial in trials if trial.median_ms],
                layers=self.lab.layers(result.result_id),
                ceilings=self.ceilings,
                probe_failures=self._probe_failures,
            )
        return self._details[result.result_id]

    def _test(self, finding: Finding, target: ResultDetails | None) -> Finding:
        assert finding.experiment
        result = self.lab.result(finding.result_ids[0])
        try:
            same, changed = self.replays.measure_pair(result, finding.experiment.setting, finding.experiment.value)
        except RidgelineError as error:
            return confirmation.not_tested(finding, str(error))
        return confirmation.tested(finding, same=same, changed=changed, target=target)

    def confirm(self, findings: Sequence[Finding], target: ResultDetails | None = None) -> list[Finding]:
        """Run the paired experiment behind each suspicion. `target` is a faster result whose gap is in question."""
        suspected = [finding for finding in findings if finding.certainty == Certainty.SUSPECTED]
        chosen = [finding for finding in suspected if finding.experiment][:MOST_EXPERIMENTS]
        return ordered(self._test(finding, target) if finding in chosen else finding for finding in findings)

    def search_limits(self, results: Sequence[Result]) -> dict[str, Limits]:
        """By the id of each search that measured some of these results."""
        searches = dict.fromkeys(result.sweep_id for result in results if result.stopped == StopReason.SEARCH)
        return {sweep_id: self.lab.submission(sweep_id).spec.limits for sweep_id in searches}

    def own_limits(self, results: Sequence[Result]) -> Limits:
        """Those of the searches that measured all these results, if they agree. Any other results have none."""
        by_sweep = self.search_limits(results)
        limits = set(by_sweep.values()) if all(result.sweep_id in by_sweep for result in results) else set()
        return limits.pop() if len(limits) == 1 else Limits()

    def verdict(self, alike: Sequence[Result], limits: Limits, by: Metric | None = None) -> Verdict:
        """On one group of `like_for_like`. It measures nothing."""
        succeeded = [result.result_id for result in alike if result.status == Status.OK]
        return decide(alike, self.lab.trials(succeeded, raw=limits.needs_each_call), limits, by)
