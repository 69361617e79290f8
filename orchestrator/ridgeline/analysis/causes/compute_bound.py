"""Arithmetic sets the pace."""

from dataclasses import dataclass

from ridgeline.analysis.causes import Cause
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Advice, Fact, Finding, Proposal
from ridgeline.analysis.limits import BINDS, NEARLY_FULL, larger_batch, limit_impact
from ridgeline_agents.protocol.enums import Precision

CAUSE = Cause("compute_bound")

# From this share of the ceiling on, a larger batch has no room to gain.
FULL = 0.87
# Another setting is worth trying when its ceiling is this many times as high.
WORTH_TRYING = 1.3
LOWER_PRECISIONS = (Precision.TF32, Precision.INT8, Precision.FP16, Precision.BF16)

NO_SETTING_HELPS = Advice("Only less work or a faster device will help.")
INT8_UNKNOWN = Advice("A lower precision may have a higher ceiling. `ridgeline calibrate` measures those.")
LOWER_THE_PRECISION = (
    "{{ proposal.value }} raises that ceiling {{ gain | tenths }}x: try --precision {{ proposal.value }}."
)
USE_ALL_CORES = "All cores raise that ceiling {{ gain | tenths }}x: try more --threads."


@dataclass(frozen=True, kw_only=True)
class NearCeiling(Fact):
    WORDING = (
        "Arithmetic sets the pace: batch {{ batch }} reaches {{ gflops | number }} of this device's "
        "{{ ceiling_gflops | number }} GFLOP/s, so batching can gain {{ (1 / share) | tenths }}x at most."
    )
    EVIDENCE = ("gflops", "ceiling_gflops", "share")

    batch: int | None
    gflops: float
    ceiling_gflops: float
    share: float


class AtCeiling(NearCeiling):
    WORDING = (
        "Batching cannot help here: batch {{ batch }} already reaches {{ gflops | number }} of this device's "
        "{{ ceiling_gflops | number }} GFLOP/s."
        "{% if share > 1 %} Work is nominal, and the machine's speed varies, so it can pass a ceiling.{% endif %}"
    )


@dataclass(frozen=True, kw_only=True)
class HigherCeiling(Fact):
    """The basis of advice: another setting's ceiling is `gain` times this one."""

    gain: float


def _advice(details: ResultDetails, ceiling: float) -> Advice:
    roof = details.roof
    gains = {name: (roof.gflops(name, details.result.threads) or 0) / ceiling for name in LOWER_PRECISIONS}
    precision = max(gains, key=lambda name: gains[name])
    if gains[precision] > WORTH_TRYING:
        return Advice(LOWER_THE_PRECISION, Proposal("precision", precision), HigherCeiling(gain=gains[precision]))
    all_cores_gain = (roof.gflops(details.precision) or 0) / ceiling
    if all_cores_gain > WORTH_TRYING:
        return Advice(USE_ALL_CORES, Proposal("threads"), HigherCeiling(gain=all_cores_gain))
    if details.precision != Precision.INT8 and not gains[Precision.INT8]:
        return INT8_UNKNOWN
    return NO_SETTING_HELPS


def find(details: ResultDetails) -> Finding | None:
    share = details.share(details.compute_floor_ms)
    ceiling = details.roof.gflops(details.precision, details.result.threads)
    if not ceiling or share < BINDS:
        return None
    if (details.memory_floor_ms or 0) > (details.compute_floor_ms or 0):
        return None
    kind = AtCeiling if share >= FULL else NearCeiling
    return Finding(
        cause=CAUSE,
        facts=(kind(batch=details.result.batch, gflops=details.gflops, ceiling_gflops=ceiling, share=share),),
        advice=_advice(details, ceiling),
        impact=limit_impact(share),
        experiment=larger_batch(details, helps=share < NEARLY_FULL),
    )
