"""Puts the judgements of `check` into words."""

from dataclasses import dataclass

from ridgeline.analysis.regression import Change, Judgement, Reason, SetupChange, Verdict
from ridgeline.analysis.statistics import Estimate
from ridgeline.text import number

# A shared machine's speed drifts by less than this factor.
MACHINE_CHANGED = 1.25
# Where there is no slowdown with an interval, one of these is the whole reason.
NOT_MEASURED = {
    Reason.POINT_GONE: "The replay has no such point: its device, runtime or shapes have changed.",
    Reason.OTHER_METHOD: "The baseline was measured by another method. Take a new one.",
    Reason.ONE_TRIAL: "One trial gives no interval. Use more --rounds, for the baseline too.",
}
# These follow a slowdown that does not speak for itself.
DOUBTS = {
    Reason.MACHINE_SLOWER: "The machine is slower, which may be all of it.",
    Reason.MACHINE_FASTER: "The machine is faster, which may hide a slowdown.",
    Reason.TOO_NOISY: "That is too noisy to judge; use more --rounds.",
}


@dataclass(frozen=True, kw_only=True)
class WordedJudgement:
    """A judgement as it is shown. The fields are those of `check --json`."""

    verdict: Verdict
    reason: str
    baseline_id: str
    result_id: str | None
    slowdown: Estimate | None
    machine: Estimate | None
    changes: list[str]
    # The result of the baseline's own replay, if the verdict rests on that.
    twin_id: str | None


def _slowdown(slowdown: Estimate, machine: Estimate | None) -> str:
    calls = f"Calls take {number(slowdown.value)}x as long ({number(slowdown.low)}-{number(slowdown.high)})"
    return f"{calls}, and the control {number(machine.value)}x." if machine else f"{calls}."


def _beside_twin(slowdown: Estimate, machine: Estimate | None) -> str:
    bounds = f"{slowdown.low:.3f}-{slowdown.high:.3f}"
    calls = f"Calls take {slowdown.value:.3f}x as long ({bounds}) as the baseline's, which ran again beside them."
    if machine is None or 1 / MACHINE_CHANGED < machine.value < MACHINE_CHANGED:
        return calls
    return (
        f"{calls} The baseline itself takes {number(machine.value)}x as long as it did: "
        "the machine has changed, or something that is not recorded."
    )


def _reason(judgement: Judgement) -> str:
    if judgement.reason in NOT_MEASURED:
        return NOT_MEASURED[judgement.reason]
    if judgement.reason in (Reason.NOW_FAILS, Reason.CANCELLED):
        assert judgement.replay
        return f"It was ok, and is now {judgement.replay.status}: {judgement.replay.reason}"
    assert judgement.slowdown
    describe = _beside_twin if judgement.twin else _slowdown
    measured = describe(judgement.slowdown, judgement.machine)
    return f"{measured} {DOUBTS[judgement.reason]}" if judgement.reason in DOUBTS else measured


def _change(change: Change) -> str:
    if isinstance(change, SetupChange):
        return f"{change.name}: {change.before or 'unset'} became {change.after or 'unset'}"
    kernels = f"{change.base_kernels or 'none'} became {change.kernels or 'none'}"
    return f"kernel of {change.name}: {kernels} ({change.time_ms - change.base_ms:+.3g} ms a sample)"


def word_judgement(judgement: Judgement) -> WordedJudgement:
    return WordedJudgement(
        verdict=judgement.verdict,
        reason=_reason(judgement),
        baseline_id=judgement.baseline.result_id,
        result_id=judgement.replay.result_id if judgement.replay else None,
        slowdown=judgement.slowdown,
        machine=judgement.machine,
        changes=[_change(change) for change in judgement.changes],
        twin_id=judgement.twin.result_id if judgement.twin else None,
    )
