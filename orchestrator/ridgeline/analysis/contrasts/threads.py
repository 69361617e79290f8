"""Whether more threads scale, and what holds them back."""

from dataclasses import dataclass

from ridgeline.analysis.causes import (
    compute_bound,
    contention,
    efficiency_cores,
    launch_bound,
    memory_bound,
    oversubscribed,
    underfilled,
)
from ridgeline.analysis.contrasts.pair import MATTERS, Contrast
from ridgeline.analysis.diagnosis import first_finding
from ridgeline.analysis.findings import Advice, Fact, Finding, Impact, Proposal, Severity
from ridgeline.analysis.statistics import Estimate

# Threads scale well when they give this share of their count.
SCALES = 0.7
SHORT_OF_CORES = (oversubscribed.CAUSE, contention.CAUSE)
EASED_BY_THREADS = (compute_bound.CAUSE, memory_bound.CAUSE)
LIMITING_THREADS = (memory_bound.CAUSE, launch_bound.CAUSE, underfilled.CAUSE, efficiency_cores.CAUSE)
# Either is ordinary, and ranks with a limit that only just binds.
SCALES_WELL = Impact(severity=Severity.NOTE, priority=0.4)
SCALES_POORLY = Impact(severity=Severity.NOTE, priority=0.5)

ADD_CORES = Advice("It scales, so more cores would help.")
ADD_STREAMS = Advice("Give the spare cores to more --streams.", Proposal("streams"))


@dataclass(frozen=True, kw_only=True)
class ThreadsGain(Fact):
    WORDING = "{{ many }} threads give {{ gain | times }} the throughput of {{ few }}."

    few: int
    many: int
    gain: Estimate


def explain(pair: Contrast) -> Finding:
    gain = ThreadsGain(few=pair.base.result.threads or 1, many=pair.changed.result.threads or 1, gain=pair.gain)

    shortage = first_finding(pair.changed, SHORT_OF_CORES)
    if shortage and shortage.impact.is_costly_fault:
        certainty = pair.confirmed_if(shortage.cause == oversubscribed.CAUSE and pair.surely_did_not_gain)
        return pair.explained_by(shortage, gain, at_least=SCALES_POORLY, certainty=certainty)

    if pair.gain.value > max(MATTERS, SCALES * gain.many / gain.few):
        limit = first_finding(pair.base, EASED_BY_THREADS)
        cause = limit.cause if limit else compute_bound.CAUSE
        certainty = pair.confirmed_if(pair.surely_gained)
        return pair.finding(cause, gain, advice=ADD_CORES, impact=SCALES_WELL, certainty=certainty)

    limit = first_finding(pair.changed, LIMITING_THREADS)
    if limit:
        return pair.explained_by(limit, gain, at_least=SCALES_POORLY)
    return pair.finding(underfilled.CAUSE, gain, advice=ADD_STREAMS, impact=SCALES_POORLY)
