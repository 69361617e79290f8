"""Decides whether a replay is worse than its baseline: slower, wider in precision, or different in its outputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import unique
from functools import partial
from typing import Any

from ridgeline.core.metrics import FIRST_TOKEN, LATENCY, Metric
from ridgeline.core.point_key import SHORT_HASH
from ridgeline.core.records import Result, Trial
from ridgeline.decide.outputs import OutputComparison, Outputs, Quality
from ridgeline.decide.remarks import CheckStatus, Outcome
from ridgeline.stats.compare import speed_ratio
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.gap import LayerChange, layer_changes
from ridgeline.stats.statistics import Estimate, estimate, paired_ratio, unpaired_ratio
from ridgeline.stats.work import WIDTH_BYTES
from ridgeline_agents.protocol.enums import DeviceKind, Status

# Other work only ever adds time, so the call at this quantile of a trial shows the model best.
QUICK = 0.1
# A pass needs an interval that rules out this many times the threshold.
RULED_OUT = 2
# The machine's speed has changed when the control moves by this share of the threshold.
MACHINE_MOVED = 0.5
# Of the layers whose kernel changed, only those that add most time are listed.
MOST_KERNEL_CHANGES = 3
# Trials that ran alone and trials that took turns give the same absolute times.
COMPARABLE_METHODS = {1, 2}
# What follows from running a twin in another environment, and is no part of the runtime.
OF_AN_ENVIRONMENT = ("python", "numpy")
# What a trial records of its environment that could change a time. Its variables are watched too.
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
    "power_source",
    "power_mode",
    "niceness",
)

NOW_ENDS_SO = "It was ok, and is now {{ replay.status }}. {{ replay.reason or '' }}"


@unique
class Reason(Outcome):
    """What was found of a point's speed, or why nothing was. Its wording follows any slowdown that has an interval."""

    AS_FAST = CheckStatus.PASS, ""
    SLOWER = CheckStatus.REGRESSION, ""
    MACHINE_SLOWER = CheckStatus.CANNOT_TELL, "The machine is slower, which may be all of it."
    MACHINE_FASTER = CheckStatus.CANNOT_TELL, "The machine is faster, which may hide a slowdown."
    TOO_NOISY = CheckStatus.CANNOT_TELL, "Its timing is too noisy to judge; use more --rounds."
    ONE_TRIAL = CheckStatus.CANNOT_TELL, "One trial gives no interval. Use more --rounds, for the baseline too."
    NOW_FAILS = CheckStatus.REGRESSION, NOW_ENDS_SO
    CANCELLED = CheckStatus.CANNOT_TELL, NOW_ENDS_SO
    OTHER_DEVICE = (
        CheckStatus.CANNOT_TELL,
        "The baseline's times are from another device, so its speed cannot be judged. "
        "Give its file with --baseline-model, and it runs beside the new one.",
    )
    OTHER_METHOD = CheckStatus.NOT_COMPARABLE, "The baseline was measured by another method. Take a new one."
    OTHER_SHAPES = (
        CheckStatus.NOT_COMPARABLE,
        "Its inputs were {{ baseline | shapes }}, and are now {{ nearest | shapes }}, so the work is not the same.",
    )
    POINT_GONE = (
        CheckStatus.NOT_COMPARABLE,
        "The replay has no such point: the lab no longer offers {{ baseline.runtime }} with these settings "
        "on that device.",
    )


@dataclass(frozen=True)
class Speed:
    """`slowdown` is a time over the baseline's, and `machine` the same for the control.

    If the baseline ran again as a `twin`, `slowdown` is against that, and `machine` is the twin over the stored times.
    """

    reason: Reason
    slowdown: Estimate | None = None
    machine: Estimate | None = None
    # The slowdown with the control's taken out.
    adjusted: Estimate | None = None
    twin: Result | None = None


@dataclass(frozen=True)
class SetupChange:
    """A difference in the model's file, its precision or its environment. None is unset."""

    name: str
    before: object
    after: object

    def __str__(self) -> str:
        return f"{self.name}: {self.before or 'unset'} became {self.after or 'unset'}"


Setup = dict[str, object]
Change = SetupChange | LayerChange


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """Of one point."""

    baseline: Result
    replay: Result | None = None
    # Of its calls, and of its first token if it has one.
    speed: Speed
    first_token: Speed | None = None
    changes: Sequence[Change] = ()
    outputs: OutputComparison | None = None
    quality: Quality = field(default_factory=Quality)
    # For a point that is gone: the replay's result that comes nearest to it.
    nearest: Result | None = None

    @property
    def has_new_file(self) -> bool:
        return self.replay is not None and self.replay.model_sha256 != self.baseline.model_sha256

    @property
    def has_widened(self) -> bool:
        """A wider file was put in place of a narrow one, such as fp32 for int8."""
        if not self.replay:
            return False
        old, new = (WIDTH_BYTES.get(result.precision or "") for result in (self.baseline, self.replay))
        return old is not None and new is not None and new > old

    @property
    def has_lost_its_batch(self) -> bool:
        """The new file took this batch only after Ridgeline rewrote it, and the user will ship it as it is."""
        return bool(self.replay and self.has_new_file and self.replay.rebatched and not self.baseline.rebatched)

    @property
    def outputs_found(self) -> Outputs | None:
        """The same file was checked against its own reference, as in any sweep, so only a difference counts for it."""
        found = self.outputs.found if self.outputs else None
        return found if self.has_new_file or found in (Outputs.TOO_FAR, Outputs.MISSING, Outputs.RESHAPED) else None

    @property
    def reasons(self) -> list[Reason]:
        return [speed.reason for speed in (self.speed, self.first_token) if speed]

    @property
    def verdict(self) -> CheckStatus:
        if self.has_widened or self.has_lost_its_batch:
            return CheckStatus.REGRESSION
        outcomes = [*self.reasons, self.outputs_found]
        return gravest([self.quality.status, *(outcome.status for outcome in outcomes if outcome)])


def gravest(statuses: Iterable[CheckStatus]) -> CheckStatus:
    return max(statuses, key=list(CheckStatus).index)


def setup_of(result: Result, environment: Mapping[str, Any]) -> Setup:
    """`environment` is what one of its trials recorded."""
    setup: Setup = {
        "model file": (result.model_sha256 or "")[:SHORT_HASH],
        "executed precision": result.executed_precision or result.precision,
        "machine": result.machine,
        "device": result.device,
    }
    setup |= {name: environment.get(name) for name in WATCHED}
    setup |= environment.get("variables", {})
    return setup


def setup_changes(old: Setup, new: Setup) -> list[SetupChange]:
    return [SetupChange(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)]


def _changes(before: ResultDetails, after: ResultDetails) -> list[Change]:
    in_setup = setup_changes(setup_of(before.result, before.environment), setup_of(after.result, after.environment))
    in_kernels = [layer for layer in layer_changes(after, before) if layer.kernels != layer.base_kernels]
    return [*in_setup, *in_kernels[:MOST_KERNEL_CHANGES]]


def _call_ms(trial: Trial, result: Result, by_service_time: bool) -> float:
    """A call's time in one trial, as free of other work and of waiting as can be had."""
    if by_service_time:
        return trial.figure("service_ms") or 0.0
    if not trial.times_ms:
        return trial.median_ms or 0.0
    quantile = QUICK
    if result.scenario.latency_includes_waiting:
        quantile /= result.batch or 1  # only the last sample of a batch does not wait for it to fill
    return sorted(trial.times_ms)[int(len(trial.times_ms) * quantile)]


def _control_ms(trial: Trial) -> float:
    assert trial.control_ms
    return trial.control_ms


def _growth(figure: Callable[[Trial], float], before: ResultDetails, after: ResultDetails) -> Estimate:
    """How many times as large a figure of the trials has become."""
    old = estimate([figure(trial) for trial in before.trials])
    new = estimate([figure(trial) for trial in after.trials])
    return unpaired_ratio(new, old)


def _control_applies(before: ResultDetails, after: ResultDetails) -> bool:
    """The control runs on the CPU, through numpy, so it speaks only for that and only while numpy is the same."""
    if after.result.device_kind != DeviceKind.CPU:
        return False
    if before.environment.get("numpy") != after.environment.get("numpy"):
        return False
    return all(trial.control_ms for trial in (*before.trials, *after.trials))


def _reason(*, raw: Estimate, adjusted: Estimate, machine: Estimate | None, threshold: float) -> Reason:
    """`raw` is the slowdown as measured, and `adjusted` is that with the machine's own taken out."""
    if raw.high is None or adjusted.low is None or adjusted.high is None:
        return Reason.ONE_TRIAL
    limit = 1 + threshold
    machine_slowdown = machine.value if machine else 1.0

    both_over = min(raw.value, adjusted.value) > limit
    if both_over and adjusted.low > 1:
        return Reason.SLOWER
    if raw.value > limit and machine_slowdown > 1 + MACHINE_MOVED * threshold:
        return Reason.MACHINE_SLOWER

    both_within = max(raw.value, adjusted.value) <= limit
    far_over_is_ruled_out = min(raw.high, adjusted.high) < 1 + RULED_OUT * threshold
    if both_within and far_over_is_ruled_out:
        return Reason.AS_FAST
    if raw.high < limit and adjusted.low < 1:  # surely within the limit, and the control does not say otherwise
        return Reason.AS_FAST

    if adjusted.value > limit and machine_slowdown < 1 - MACHINE_MOVED * threshold:
        return Reason.MACHINE_FASTER
    return Reason.TOO_NOISY


def _time_ms_of(metric: Metric, *compared: ResultDetails) -> Callable[[Trial], float]:
    """The best figure for it that the trials of all these have."""
    if metric != LATENCY:
        return lambda trial: trial.figure(metric.name) or 0.0
    by_service_time = all(trial.figure("service_ms") for details in compared for trial in details.trials)
    return partial(_call_ms, result=compared[0].result, by_service_time=by_service_time)


def _against_the_control(before: ResultDetails, after: ResultDetails, threshold: float, metric: Metric) -> Speed:
    methods = {before.result.method_version, after.result.method_version}
    if not before.trials or (len(methods) > 1 and methods != COMPARABLE_METHODS):
        return Speed(Reason.OTHER_METHOD)
    time_ms = _time_ms_of(metric, before, after)
    raw = _growth(time_ms, before, after)
    adjusted, machine = raw, None
    if _control_applies(before, after):
        adjusted = _growth(lambda trial: time_ms(trial) / _control_ms(trial), before, after)
        machine = _growth(_control_ms, before, after)
    return Speed(_reason(raw=raw, adjusted=adjusted, machine=machine, threshold=threshold), raw, machine, adjusted)


def _against_the_twin(
    before: ResultDetails, after: ResultDetails, twin: ResultDetails, threshold: float, metric: Metric
) -> Speed:
    if metric != LATENCY or all(trial.slices for trial in after.trials):
        slowdown = speed_ratio(twin.result, after.result, [*after.trials, *twin.trials], metric)
    else:
        call_ms = _time_ms_of(metric, after, twin)
        rounds = list(zip(after.trials, twin.trials, strict=False))
        slowdown = paired_ratio([call_ms(new) for new, _ in rounds], [call_ms(old) for _, old in rounds])
    reason = _reason(raw=slowdown, adjusted=slowdown, machine=None, threshold=threshold)
    machine = _growth(_time_ms_of(LATENCY, before, twin), before, twin) if before.trials else None
    return Speed(reason, slowdown, machine, twin=twin.result)


def _runs_as_it_did(before: ResultDetails, twin: ResultDetails) -> bool:
    may_differ = OF_AN_ENVIRONMENT if twin.result.python != before.result.python else ()
    changes = [change for change in _changes(before, twin) if isinstance(change, SetupChange)]
    return all(change.name in may_differ for change in changes)


def _is_other_device(before: ResultDetails, after: ResultDetails) -> bool:
    """Stored times say nothing of such a device."""
    if before.result.device != after.result.device:
        return True
    has_moved = before.result.machine != after.result.machine
    return has_moved and before.environment.get("usable_cores") != after.environment.get("usable_cores")


def _twin_decides(before: ResultDetails, after: ResultDetails, twin: ResultDetails, beside: Speed) -> bool:
    has_new_file = after.result.model_sha256 != twin.result.model_sha256
    if (before.result.machine, before.result.device) != (after.result.machine, after.result.device):
        # On another machine, it is all that can speak for the baseline: for its file, or for its runtime.
        return has_new_file or twin.result.runtime_version == before.result.runtime_version
    # A twin under a new driver says nothing of the driver, but can still show that a new file is slower.
    return (has_new_file and beside.reason == Reason.SLOWER) or _runs_as_it_did(before, twin)


def _judge_calls(before: ResultDetails, after: ResultDetails, twin: ResultDetails | None, threshold: float) -> Speed:
    if twin and twin.result.status == Status.OK:
        beside = _against_the_twin(before, after, twin, threshold, LATENCY)
        if _twin_decides(before, after, twin, beside):
            return beside
    if _is_other_device(before, after):
        return Speed(Reason.OTHER_DEVICE)
    return _against_the_control(before, after, threshold, LATENCY)


def judge_gone(baseline: Result, nearest: Result | None) -> Judgement:
    """Of a point that the replay lacks. `nearest` is one of its results that is the same but for its shapes."""
    reason = Reason.OTHER_SHAPES if nearest and nearest.shapes != baseline.shapes else Reason.POINT_GONE
    return Judgement(baseline=baseline, speed=Speed(reason), nearest=nearest)


def judge(
    before: ResultDetails, after: ResultDetails, threshold: float, twin: ResultDetails | None = None
) -> Judgement:
    """The speed of one point of a baseline against its replay. `threshold` is the share of slowdown that counts.

    `twin` is the baseline, measured again beside the replay.
    """
    baseline, replay = before.result, after.result
    if replay.status != Status.OK:
        reason = Reason.CANCELLED if replay.status == Status.CANCELLED else Reason.NOW_FAILS
        return Judgement(baseline=baseline, replay=replay, speed=Speed(reason))
    speed, first_token = _judge_calls(before, after, twin, threshold), None
    if baseline.ttft_ms and twin and speed.twin:
        first_token = _against_the_twin(before, after, twin, threshold, FIRST_TOKEN)
    elif baseline.ttft_ms and speed.slowdown:
        first_token = _against_the_control(before, after, threshold, FIRST_TOKEN)
    changes = _changes(before, after)
    return Judgement(baseline=baseline, replay=replay, speed=speed, first_token=first_token, changes=changes)
