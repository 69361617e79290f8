"""Decides whether a replay is slower than its baseline, and whether that is the model or the machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.gap import layer_changes
from ridgeline.analysis.statistics import Estimate, estimate, unpaired_ratio
from ridgeline.records import Trial
from ridgeline.text import number

# From the mildest to the gravest.
VERDICTS = ("pass", "not_comparable", "cannot_tell", "regression")
WATCHED = (
    "driver",
    "runtime_version",
    "python",
    "numpy",
    "system",
    "cpu",
    "usable_cores",
    "cpu_quota",
    "governor",
    "niceness",
)
# Other work only ever adds time, so a trial's quicker calls show the model best.
QUICK = 0.1


@dataclass(frozen=True)
class Judgement:
    """`slowdown` is of the call time, now over before; `machine` is the same for the control."""

    verdict: str
    reason: str
    baseline_id: str
    result_id: str | None = None
    slowdown: Estimate | None = None
    machine: Estimate | None = None
    changes: list[str] = field(default_factory=list)


def changes(before: ResultDetails, after: ResultDetails) -> list[str]:
    def facts(subject: ResultDetails) -> dict[str, object]:
        named = {name: subject.environment.get(name) for name in WATCHED} | subject.environment.get("variables", {})
        return {"model file": (subject.result.model_sha256 or "")[:8], "executed precision": subject.precision, **named}

    old, new = facts(before), facts(after)
    found = [
        f"{name}: {old.get(name) or 'unset'} became {new.get(name) or 'unset'}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    swapped = [change for change in layer_changes(after, before) if change.kernels != change.base_kernels]
    return found + [
        f"kernel of {c.name}: {c.base_kernels or 'none'} became {c.kernels or 'none'} "
        f"({c.time_ms - c.base_ms:+.3g} ms a sample)"
        for c in swapped[:3]
    ]


def _quick_ms(trial: Trial) -> float:
    return sorted(trial.times_ms)[int(len(trial.times_ms) * QUICK)] if trial.times_ms else trial.median_ms or 0.0


def _ratio(new: Sequence[float], old: Sequence[float]) -> Estimate:
    return unpaired_ratio(estimate(new), estimate(old))


def _verdict(raw: Estimate, adjusted: Estimate, machine: Estimate | None, threshold: float) -> tuple[str, str]:
    if raw.low is None or adjusted.low is None or raw.high is None or adjusted.high is None:
        return "cannot_tell", "One trial gives no interval. Use more --rounds on both sides."
    limit, told = 1 + threshold, f"Calls take {number(raw.value)}x as long ({number(raw.low)}-{number(raw.high)})"
    told += f", and the control {number(machine.value)}x." if machine else "."
    if min(raw.value, adjusted.value) > limit and adjusted.low > 1:
        return "regression", told
    if raw.value > limit and machine and machine.value > 1 + threshold / 2:
        return "cannot_tell", f"{told} The machine is slower, which may be all of it."
    if (max(raw.value, adjusted.value) <= limit and min(raw.high, adjusted.high) < 1 + 2 * threshold) or (
        raw.high < limit and adjusted.low < 1
    ):
        return "pass", told
    if adjusted.value > limit and machine and machine.value < 1 - threshold / 2:
        return "cannot_tell", f"{told} The machine is faster, which may hide a slowdown."
    return "cannot_tell", f"{told} That is too noisy to judge; use more --rounds."


def judge(before: ResultDetails, after: ResultDetails | None, threshold: float) -> Judgement:
    old = before.result
    if after is None:
        return Judgement(
            "not_comparable", "The replay has no such point: its device, runtime or shapes have changed.", old.result_id
        )
    new, ids = after.result, (old.result_id, after.result.result_id)
    if new.status != "ok":
        verdict = "cannot_tell" if new.status == "cancelled" else "regression"
        return Judgement(verdict, f"It was ok, and is now {new.status}: {new.reason}", *ids)
    changed = changes(before, after)
    if old.method_version != new.method_version or not before.trials:
        return Judgement(
            "not_comparable", "The baseline was measured by another method. Take a new one.", *ids, changes=changed
        )
    raw = adjusted = _ratio(*([_quick_ms(trial) for trial in side.trials] for side in (after, before)))
    machine = None
    # The control runs on the CPU, through numpy, so it speaks only for that and only while numpy is the same.
    controlled = new.device_kind == "cpu" and before.environment.get("numpy") == after.environment.get("numpy")
    if controlled and all(trial.control_ms for trial in (*before.trials, *after.trials)):
        machine = _ratio(*([trial.control_ms or 0 for trial in side.trials] for side in (after, before)))
        adjusted = _ratio(*([_quick_ms(t) / (t.control_ms or 1) for t in side.trials] for side in (after, before)))
    return Judgement(*_verdict(raw, adjusted, machine, threshold), *ids, raw, machine, changed)
