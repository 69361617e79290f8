"""What it means that two results differ in one setting. Each rule gets the pair, and returns a Finding or None."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.analysis.causes import diagnose
from ridgeline.analysis.causes.limits import AFTER_FAILED_PROBE, describe_traffic
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import FAULT, Experiment, Finding
from ridgeline.analysis.gap import differences, factors, gain, layer_changes, traits
from ridgeline.analysis.statistics import Estimate
from ridgeline.metrics import Metric
from ridgeline.present import labels
from ridgeline.text import number

# A smaller gain is not worth a change of settings.
MATTERS = 1.15
# Threads scale well when they give this share of their count.
SCALES = 0.7
WIDTHS = {"fp32": 4, "tf32": 3, "bf16": 2, "fp16": 2, "int8": 1}


@dataclass(frozen=True)
class Contrast:
    """`changed` has the higher batch, thread count or gap, the lower precision, or device IO; else it is the faster."""

    base: ResultDetails
    changed: ResultDetails
    setting: str
    by: Metric | None = None

    @cached_property
    def gain(self) -> Estimate:
        return gain(self.changed, self.base, self.by)

    @property
    def times(self) -> str:
        low, high = self.gain.low, self.gain.high
        return f"{number(self.gain.value)}x" + (f" ({number(low, 2)}-{number(high, 2)})" if low and high else "")

    @property
    def values(self) -> tuple[object, object]:
        return traits(self.base.result).get(self.setting), traits(self.changed.result).get(self.setting)

    def finding(self, cause: str, summary: str, advice: str, weight: float, holds: bool | None = None) -> Finding:
        """`holds` says whether the pair bears the cause out, and counts only if it was a paired experiment."""
        first, second = self.base.result, self.changed.result
        paired = first.sweep_id == second.sweep_id and first.machine == second.machine and self.gain.low is not None
        status = "suspected" if holds is None or not paired else "confirmed" if holds else "ruled_out"
        evidence = {
            "ratio": self.gain.value,
            "ratio_low": self.gain.low,
            "ratio_high": self.gain.high,
            self.setting: self.values,
        }
        return Finding(cause, summary, advice, evidence, weight, None, status, [first.result_id, second.result_id])

    @property
    def gained(self) -> bool:
        """By enough to matter, and by more than the noise if that is known."""
        return self.gain.value > MATTERS and not self.gain.covers(1)

    @property
    def helped(self) -> bool | None:
        """None when the interval allows either answer."""
        if self.gained and self.gain.low:
            return True
        return False if (self.gain.high or math.inf) < MATTERS else None


def _first_of(subject: ResultDetails, causes: Sequence[str]) -> Finding | None:
    return next((finding for finding in diagnose(subject) if finding.cause in causes), None)


def _extend(
    pair: Contrast, found: Finding | None, lead: str, otherwise: tuple[str, str], holds: bool | None, weight: float
) -> Finding:
    """A sentence about the pair, then the reason that one of the two gives by itself."""
    cause, advice = (found.cause, found.advice) if found else otherwise
    made = pair.finding(
        cause, f"{lead} {found.summary}" if found else lead, advice, max(weight, found.weight if found else 0), holds
    )
    return replace(made, evidence=made.evidence | found.evidence, experiment=found.experiment) if found else made


def _forbids_batching(limit: Finding, gained: float) -> bool:
    """Arithmetic and the traffic of activations grow with the batch, so a measured gain outranks them as a cause."""
    if limit.cause == "compute_bound":
        return bool(limit.evidence["share"] * gained > 1)
    return limit.experiment is not None and not limit.experiment.helps


def batch(pair: Contrast) -> Finding:
    small, large = pair.values
    lead = f"Batch {large} gives {pair.times} the throughput of batch {small}."
    if pair.gained:
        found = _first_of(pair.base, ("memory_bound", "launch_bound", "underfilled", "compute_bound"))
        found = None if found and _forbids_batching(found, pair.gain.value) else found
        lead += "" if found else f" Batch {small} leaves the device underfilled."
        made = _extend(
            pair,
            found,
            lead,
            ("underfilled", ""),
            None if found and found.cause == "compute_bound" else pair.helped or None,
            FAULT,
        )
        return replace(
            made, advice=f"Use batch {large} if a latency of {number(pair.changed.result.latency_ms)} ms will do."
        )
    found = _first_of(pair.base, ("compute_bound", "memory_bound", "transfer_bound"))
    holds = True if pair.helped is False and found and found.cause == "compute_bound" else None
    return _extend(
        pair,
        found,
        lead,
        ("unexplained", f"Stay with batch {small}."),
        holds,
        FAULT if found else 0.1,
    )


def precision(pair: Contrast) -> Finding:
    full, low = pair.values
    ceilings = [
        side.roof.gflops(str(name), side.result.threads) for side, name in ((pair.base, full), (pair.changed, low))
    ]
    allows = (
        f", where its ceiling allows {number(ceilings[1] / ceilings[0], 2)}x" if ceilings[0] and ceilings[1] else ""
    )
    lead = f"{low} gives {pair.times} the throughput of {full}{allows}."
    if pair.gained:
        limit = _first_of(pair.base, ("compute_bound", "memory_bound"))
        error = pair.changed.result.output_error
        advice = f"Use {low} if " + (
            f"an output error of {error:.2g} will do." if error else "its outputs are good enough."
        )
        # Narrower numbers save arithmetic and traffic alike, so the gain alone does not show which one bound.
        holds = True if limit and pair.helped else None
        return pair.finding(limit.cause if limit else "compute_bound", lead, advice, FAULT + 0.1, holds)
    found = _first_of(
        pair.changed, ("no_fast_path", "conversion_overhead", "cpu_fallback", "launch_bound", "transfer_bound")
    )
    unknown = "Only kernel names show whether the fast path ran: profile it (benchmark_app -pc shows jit:ir)."
    otherwise = ("unexplained", f"Stay with {full}.") if pair.changed.layers else ("no_fast_path", unknown)
    return _extend(pair, found, lead, otherwise, True if found and pair.helped is False else None, FAULT + 0.3)


def threads(pair: Contrast) -> Finding:
    few, many = pair.base.result.threads or 1, pair.changed.result.threads or 1
    lead = f"{many} threads give {pair.times} the throughput of {few}."
    if (found := _first_of(pair.changed, ("oversubscribed", "contention"))) and found.weight > FAULT:
        return _extend(
            pair,
            found,
            lead,
            ("", ""),
            True if found.cause == "oversubscribed" and pair.helped is False else None,
            FAULT,
        )
    if pair.gain.value > max(MATTERS, SCALES * many / few):
        limit = _first_of(pair.base, ("compute_bound", "memory_bound"))
        return pair.finding(
            limit.cause if limit else "compute_bound",
            lead,
            "It scales, so more cores would help.",
            0.4,
            pair.helped or None,
        )
    found = _first_of(pair.changed, ("memory_bound", "launch_bound", "underfilled", "efficiency_cores"))
    return _extend(pair, found, lead, ("underfilled", "Give the spare cores to more --streams."), None, 0.5)


def streams(pair: Contrast) -> Finding:
    few, many = pair.values
    latencies = f"{number(pair.base.result.latency_ms)} to {number(pair.changed.result.latency_ms)} ms"
    lead = f"{many} calls in flight give {pair.times} the throughput of {few}, and take latency from {latencies}."
    if pair.gained:
        return pair.finding(
            "underfilled",
            f"{lead} One call leaves the device partly idle.",
            f"Use {many} streams for throughput.",
            0.8,
            pair.helped or None,
        )
    return pair.finding(
        "queueing",
        f"{lead} They only share the device.",
        f"Use --streams {few}.",
        0.6,
        True if pair.helped is False else None,
    )


def io(pair: Contrast) -> Finding:
    sized = next((side for side in (pair.base, pair.changed) if side.io_bytes), None)
    summary = f"Device memory gives {pair.times} the throughput of host memory"
    if not pair.gained:
        return pair.finding(
            "transfer_bound", f"{summary}, which shows no cost of copies.", "Host IO will do.", 0.1, pair.helped
        )
    summary += f", so copies take {1 - 1 / pair.gain.value:.0%} of the time" + (
        f" ({describe_traffic(sized)})." if sized else "."
    )
    return pair.finding(
        "transfer_bound",
        summary,
        "Keep tensors on the device, or drop outputs that you do not use.",
        FAULT + 1 - 1 / pair.gain.value,
        pair.helped,
    )


def idle(pair: Contrast) -> Finding:
    slowed = Contrast(pair.changed, pair.base, pair.setting)
    summary = (
        f"After {pair.changed.result.idle_ms:g} ms idle a call takes {slowed.times} as long: "
        f"{number(pair.changed.call_ms)} ms, against {number(pair.base.call_ms)}."
    )
    matters = slowed.gained
    advice = (
        "Keep the device warm with small calls, or turn its power saving off."
        if matters
        else "Pauses cost little here."
    )
    return slowed.finding(
        "wake_up", summary, advice, FAULT + 1 - 1 / slowed.gain.value if matters else 0.1, slowed.helped
    )


def flushing(pair: Contrast) -> Finding:
    matters = pair.gained
    advice = "Flush them in your own code too." if matters else "They cost little on this CPU."
    return pair.finding(
        "denormals",
        f"Flushing denormals gives {pair.times} the throughput.",
        advice,
        2 * FAULT if matters else 0.1,
        pair.helped,
    )


def device(pair: Contrast) -> Finding | None:
    if pair.gain.covers(1):  # a tie has no cause
        return None
    slow, fast = pair.base, pair.changed
    names = [side.result.device or "an unnamed device" for side in (fast, slow)]
    if names[0] == names[1]:
        names = [labels.device_label(side.result) for side in (fast, slow)]
    lead, hardware = f"{names[0]} gives {pair.times} the throughput of {names[1]}.", factors(fast, slow)["hardware"]
    # The hardware is to blame when it accounts for at least half of the gap, on a log scale.
    blamed = hardware is not None and hardware > 1 and hardware**2 >= pair.gain.value
    lead += (
        f" Their ceilings account for {number(hardware)}x of that, which leaves {number(pair.gain.value / hardware)}x."
        if hardware
        else ""
    )
    if blamed:
        return pair.finding("slower_hardware", lead, f"No setting will close most of that gap on {names[1]}.", FAULT)
    found = _first_of(
        slow,
        ("transfer_bound", "cpu_fallback", "underfilled", "launch_bound", "slow_kernel", "no_fast_path", "contention"),
    )
    otherwise = ("slow_kernel", "Try another runtime there.")
    if not hardware:
        otherwise = ("slower_hardware", "Calibrate both to see how much is the hardware.")
        failure = slow.why_no_ceiling or fast.why_no_ceiling
        if failure and not found:
            lead += f" How much of that is the hardware is unknown. {failure}"
            otherwise = ("slower_hardware", AFTER_FAILED_PROBE)
    return _extend(pair, found, lead, otherwise, None, FAULT + 0.5 if found else 0.5)


def software(pair: Contrast) -> Finding | None:
    """Any other difference: the runtime, its version, an option or the model."""
    slow, fast = pair.values
    lead = f"With {pair.setting} {fast}, throughput is {pair.times} that with {slow or 'the default'}."
    if not pair.gained:
        return None
    found = _first_of(pair.base, ("no_fast_path", "cpu_fallback", "denormals", "conversion_overhead"))
    worst = next(iter(layer_changes(pair.base, pair.changed)), None)
    if worst and not found and pair.base.result.runtime == pair.changed.result.runtime:
        lead += f" {worst.name} adds the most, {number(worst.time_ms - worst.base_ms)} ms a sample."
    cause = "slow_kernel" if pair.base.result.workload == pair.changed.result.workload else "unexplained"
    return _extend(pair, found, lead, (cause, f"Prefer {fast}."), None, FAULT * 0.9)


RULES: dict[str, Callable[[Contrast], Finding | None]] = {
    "batch": batch,
    "precision": precision,
    "threads": threads,
    "streams": streams,
    "io": io,
    "idle_ms": idle,
    "flush_denormals": flushing,
    "device": device,
}


def rank_of(subject: ResultDetails, setting: str) -> float:
    """Orders two results so that the second is a Contrast's `changed`."""
    value = traits(subject.result).get(setting)
    if setting in ("batch", "threads", "streams", "idle_ms"):
        return float(value or 0)
    special = {"precision": -WIDTHS.get(str(value), 0), "io": value == "device", "flush_denormals": value == "1"}
    return float(special.get(setting, subject.result.samples_per_s or 1 / subject.call_ms))


def contrast(first: ResultDetails, second: ResultDetails, setting: str) -> Finding | None:
    """With other differences between the two, it names them and claims no proof."""
    base, changed = sorted((first, second), key=lambda side: rank_of(side, setting))
    if (found := RULES.get(setting, software)(Contrast(base, changed, setting))) is None:
        return None
    others = {name: pair for name, pair in differences(base.result, changed.result).items() if name != setting}
    if setting == "io":
        found = replace(found, experiment=Experiment("io", "device"))
    sides = [traits(side.result) for side in (base, changed)]
    if unsaid := [
        name
        for name in ("model", "device")
        if (sides[0][name] is None) != (sides[1][name] is None) and first.result.source != "ridgeline"
    ]:
        found = replace(found, summary=f"{found.summary} One log does not name its {' or '.join(unsaid)}.")
    if not others:
        return found
    listed = "; ".join(f"{name} ({before} against {after})" for name, (before, after) in others.items())
    summary = f"{found.summary} The two also differ in {listed}, so no one difference is shown to be the cause."
    return replace(found, summary=summary, status="suspected", evidence=found.evidence | {"also_differs": others})
