"""What the outcome of a paired experiment says about the finding that asked for it."""

from dataclasses import dataclass, replace

from ridgeline.analysis.contrasts.pair import Contrast
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Certainty, Experiment, Fact, Finding
from ridgeline.analysis.statistics import Estimate
from ridgeline.metrics import LATENCY


@dataclass(frozen=True, kw_only=True)
class Tested(Fact):
    WORDING = (
        "Tested: {{ experiment.setting }} {{ experiment.value }} is {{ gain | times }} as fast"
        "{% if experiment.helps and gap_closed is not none %}"
        ", which closes {{ [gap_closed, 0] | max | percent }} of the gap"
        "{% endif %}."
    )

    experiment: Experiment
    sweep: str
    gain: Estimate
    gap_closed: float | None

    def evidence(self) -> dict[str, object]:
        return {"experiment": self.sweep, "experiment_ratio": self.gain.value, "gap_closed": self.gap_closed}


@dataclass(frozen=True, kw_only=True)
class NotTested(Fact):
    WORDING = "It could not be tested: {{ reason }}"

    reason: str


def _gap_closed(pair: Contrast, target: ResultDetails | None) -> float | None:
    """The gap is to the target if there is one, and otherwise to the compute floor. None if there is no gap."""
    before = pair.base
    floor_ms = (before.compute_floor_ms or 0) / (before.result.batch or 1)
    gap_ms = before.sample_ms - (target.sample_ms if target else floor_ms)
    if gap_ms <= 0:
        return None
    return before.sample_ms * pair.share_saved / gap_ms


def _certainty(pair: Contrast, experiment: Experiment) -> Certainty:
    if pair.helped is None:
        return Certainty.SUSPECTED
    return Certainty.CONFIRMED if pair.helped == experiment.helps else Certainty.RULED_OUT


def tested(finding: Finding, *, same: ResultDetails, changed: ResultDetails, target: ResultDetails | None) -> Finding:
    """The finding, after its experiment measured the result again (`same`) beside its `changed` copy."""
    experiment = finding.experiment
    assert experiment
    pair = Contrast(same, changed, experiment.setting, by=LATENCY if experiment.by_latency else None)
    outcome = Tested(
        experiment=experiment, sweep=same.result.sweep, gain=pair.gain, gap_closed=_gap_closed(pair, target)
    )
    return replace(finding, facts=(*finding.facts, outcome), certainty=_certainty(pair, experiment))


def not_tested(finding: Finding, reason: str) -> Finding:
    """The finding, after its experiment failed to run."""
    return replace(finding, facts=(*finding.facts, NotTested(reason=reason)))
