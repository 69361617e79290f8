"""A difference in the runtime, its version, its interpreter, an option, the model or any setting without a rule."""

from dataclasses import dataclass

from ridgeline.analysis.causes import (
    conversion_overhead,
    cpu_fallback,
    denormals,
    no_fast_path,
    slow_kernel,
    unexplained,
)
from ridgeline.analysis.contrasts.pair import Contrast
from ridgeline.analysis.diagnosis import first_finding
from ridgeline.analysis.findings import Advice, Fact, Finding, Impact, Proposal, Severity
from ridgeline.analysis.gap import layer_changes
from ridgeline.analysis.statistics import Estimate

SLOWING_A_RUNTIME = (no_fast_path.CAUSE, cpu_fallback.CAUSE, denormals.CAUSE, conversion_overhead.CAUSE)
# It was measured, so it comes before most limits. It names no fault, so it comes after those.
IMPACT = Impact(severity=Severity.NOTE, priority=0.9)

PREFER_THE_FASTER = "Prefer {{ proposal.value or 'the default' }}."
USE_THE_FASTER_PYTHON = "Run it in {{ proposal.value | interpreter }}, or compare the packages in the two."


@dataclass(frozen=True, kw_only=True)
class SettingGain(Fact):
    WORDING = (
        "With {{ setting }} {{ 'not set' if fast is none else fast }}, "
        "throughput is {{ gain | times }} that with {{ slow or 'the default' }}."
    )

    setting: str
    slow: object
    fast: object
    gain: Estimate


@dataclass(frozen=True, kw_only=True)
class InterpreterGain(Fact):
    WORDING = "In {{ fast | interpreter }}, it runs {{ gain | times }} as fast as in {{ slow | interpreter }}."

    slow: str | None
    fast: str | None
    gain: Estimate


@dataclass(frozen=True, kw_only=True)
class LayerAddsMost(Fact):
    WORDING = "{{ layer }} adds the most, {{ added_ms | number }} ms a sample."

    layer: str
    added_ms: float


def _finding(pair: Contrast, gain: Fact, advice: Advice) -> Finding | None:
    if not pair.gained:
        return None
    slow, fast = pair.base, pair.changed
    reason = first_finding(slow, SLOWING_A_RUNTIME)
    if reason:
        return pair.explained_by(reason, gain, at_least=IMPACT)
    facts = [gain]
    changes = layer_changes(slow, fast)
    if changes and slow.result.runtime == fast.result.runtime:  # two runtimes' layers do not correspond
        facts.append(LayerAddsMost(layer=changes[0].name, added_ms=changes[0].time_ms - changes[0].base_ms))
    same_work = slow.result.workload == fast.result.workload
    return pair.finding(slow_kernel.CAUSE if same_work else unexplained.CAUSE, *facts, advice=advice, impact=IMPACT)


def explain(pair: Contrast) -> Finding | None:
    slow, fast = pair.values
    gain = SettingGain(setting=pair.setting, slow=slow, fast=fast, gain=pair.gain)
    return _finding(pair, gain, Advice(PREFER_THE_FASTER, Proposal(pair.setting, fast)))


def explain_interpreter(pair: Contrast) -> Finding | None:
    slow, fast = pair.base.result.python, pair.changed.result.python
    gain = InterpreterGain(slow=slow, fast=fast, gain=pair.gain)
    return _finding(pair, gain, Advice(USE_THE_FASTER_PYTHON, Proposal("python", fast)))
