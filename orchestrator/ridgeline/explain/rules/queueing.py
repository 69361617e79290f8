"""What a request waits for besides its call: other calls in flight, a batch to fill, a queue, or being prepared."""

from dataclasses import replace

from ridgeline.core.metrics import LATENCY
from ridgeline.core.records import Result
from ridgeline.explain.engine import about_pair, about_result, settled_throughput, unloaded_call
from ridgeline.explain.findings import (
    UNEXPLAINED,
    Advice,
    Cause,
    Certainty,
    Experiment,
    Fact,
    Finding,
    Impact,
    Kind,
    Proposal,
    Severity,
    Step,
)
from ridgeline.explain.pair import LITTLE_EFFECT, Pair
from ridgeline.explain.rules.limits import UNDERFILLED
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.gap import capacity_of
from ridgeline_agents.protocol.enums import DeviceKind

QUEUEING = Cause("queueing")

# One result

# It says how to read the latency, and costs no throughput, so it comes late.
SOME_WAITING = Impact(Severity.NOTE, priority=0.15)
# An overloaded result's latency is all but wholly waiting.
OVERLOAD = Impact(Severity.FAULT, share=1.0)

CALLS_IN_FLIGHT = Fact(
    "With {{ streams }} calls in flight, the {{ latency_ms | number }} ms latency includes waiting: "
    "one ends every {{ interval_ms | number }} ms.",
    evidence=["streams", "latency_ms", "interval_ms"],
)
SAMPLES_WAIT = Fact(
    "With {{ result | load }}, the {{ result.latency_ms | number }} ms latency counts from each sample's arrival, "
    "so it includes any waiting.{% if result.service_ms %} A call takes {{ result.service_ms | number }} ms.{% endif %}"
)
OVERLOADED = Fact(
    "{{ result.short_id }} served {{ result.samples_per_s | number }} of the {{ result.offered_rate | plain }} "
    "samples/s offered. Its queue never stopped growing, so its latency depends on how long a trial ran."
)
USE_ONE_STREAM = Advice("To time a call alone, measure --streams 1 too.", Proposal(Step.TRY, "streams", 1))
MEASURE_WITHOUT_LOAD = Advice("To see what limits a call itself, sweep without --rate.")
LIGHTEN_THE_LOAD = Advice("Offer a lower --rate, or sweep without it to find settings that serve more.")


def _impact_of_waiting(result: Result) -> Impact:
    """Where samples wait for longer than their call takes, no fault in the call matters as much."""
    if result.service_ms and result.latency_ms and result.latency_ms > 2 * result.service_ms:
        return Impact(Severity.FAULT, share=1 - result.service_ms / result.latency_ms, priority=1.0)
    return SOME_WAITING


@about_result()
def queueing(details: ResultDetails) -> Finding | None:
    result = details.result
    if result.overloaded:
        return Finding(QUEUEING, [OVERLOADED.of(result=result)], [LIGHTEN_THE_LOAD], OVERLOAD)
    if result.scenario.latency_includes_waiting and result.latency_ms:
        return Finding(QUEUEING, [SAMPLES_WAIT.of(result=result)], [MEASURE_WITHOUT_LOAD], _impact_of_waiting(result))
    streams = result.streams or 1
    if streams == 1 or result.device_kind == DeviceKind.CPU:  # a CPU's streams each have cores of their own
        return None
    if result.paced or not result.latency_ms or not result.calls_per_s:
        return None
    fact = CALLS_IN_FLIGHT.of(streams=streams, latency_ms=result.latency_ms, interval_ms=details.call_ms)
    return Finding(QUEUEING, [fact], [USE_ONE_STREAM], SOME_WAITING, Experiment("streams", 1, by=LATENCY))


# More calls in flight

# Either decides a setting, so they rank above most limits.
FILLS_THE_DEVICE, ONLY_WAITS = Impact(Severity.NOTE, priority=0.8), Impact(Severity.NOTE, priority=0.6)

STREAMS_GAIN = Fact(
    "{{ many.streams }} calls in flight give {{ gain | times }} the throughput of {{ few.streams }}"
    "{% if few.latency_ms and many.latency_ms %}"
    ", and take latency from {{ few.latency_ms | number }} to {{ many.latency_ms | number }} ms{% endif %}. "
    "{{ 'One call leaves the device partly idle.' if gained else 'They only share the device.' }}"
)
USE_MANY = "Use {{ proposal.value }} streams for throughput."
USE_FEW = "Use --streams {{ proposal.value }}."


@about_pair("streams", needs=[settled_throughput], order_by=lambda result: result.streams or 0)
def more_streams(pair: Pair) -> Finding:
    few, many = pair.values
    fact = STREAMS_GAIN.of(few=pair.base.result, many=pair.changed.result, gain=pair.gain, gained=pair.gained)
    if pair.gained:
        remedy = Advice(USE_MANY, Proposal(Step.USE, "streams", many))
        return pair.finding(UNDERFILLED, [fact], remedy, FILLS_THE_DEVICE, Kind.GAIN, borne_out=pair.surely_gained)
    remedy = Advice(USE_FEW, Proposal(Step.USE, "streams", few))
    return pair.finding(QUEUEING, [fact], remedy, ONLY_WAITS, borne_out=pair.surely_did_not_gain)


# Two loads. Their rates are the user's own, so only latencies are compared.

# Below this share of what a device can serve, a sample seldom finds it busy, and so seldom queues.
LIGHT_LOAD = 0.2

LATENCY_UNDER_LOAD = Fact(
    "With {{ result | load }}, latency is {{ slowdown | times }} that with {{ other | load }}: "
    "{{ result.latency_ms | number }} ms, against {{ other.latency_ms | number }}."
)
ADD_CAPACITY = Advice(
    "Samples wait their turn at this load. Allow for that, or spread it over more streams or devices."
)
SHRINK_THE_BATCH = Advice(
    "Samples wait for their batch to fill. At this load, try a smaller --batch, or a short --batch-delay-ms.",
    Proposal(Step.LESS, "batch"),
)
CHECK_FOR_WAKING = Advice(
    "Few samples queue at this load, but the device may sleep between them: compare --idle-ms 0,1000."
)
NO_WAIT = Advice("That load adds little to latency here.")


def _is_light(loaded: Result, other: Result) -> bool:
    """Whether the load on `loaded` is known to be too light for a queue to build."""
    rate = loaded.offered_rate or 0
    if other.offered_rate:
        return rate < other.offered_rate  # the other had the heavier load, and was the quicker
    return rate < LIGHT_LOAD * (capacity_of(other) or 0)


def _remedy_under_load(loaded: Result, other: Result) -> Advice:
    """For whichever adds most to the latency of `loaded`: slower calls, filling a batch, or a queue."""
    batch = loaded.batch or 1
    if not (loaded.service_ms and loaded.offered_rate and loaded.latency_ms and other.latency_ms):
        if not _is_light(loaded, other):
            return ADD_CAPACITY
        return SHRINK_THE_BATCH if batch > 1 else CHECK_FOR_WAKING
    slower_calls_ms = loaded.service_ms - (other.service_ms or other.latency_ms)
    filling_ms = 1e3 * (batch - 1) / 2 / loaded.offered_rate  # the middle sample waits for half of the others
    if loaded.batch_delay_ms is not None:
        filling_ms = min(filling_ms, loaded.batch_delay_ms)
    queueing_ms = loaded.latency_ms - loaded.service_ms - filling_ms
    if slower_calls_ms > max(filling_ms, queueing_ms):
        return CHECK_FOR_WAKING
    return SHRINK_THE_BATCH if filling_ms > queueing_ms else ADD_CAPACITY


def _has_latencies(pair: Pair) -> bool:
    return bool(pair.base.result.latency_ms and pair.changed.result.latency_ms)


def _cost_of_load(loaded: ResultDetails, other: ResultDetails, setting: str) -> Finding:
    relief = Pair(loaded, other, setting, by=LATENCY)
    fact = LATENCY_UNDER_LOAD.of(result=loaded.result, other=other.result, slowdown=relief.gain)
    if loaded.result.overloaded:
        facts = [OVERLOADED.of(result=loaded.result), fact]
        return relief.finding(QUEUEING, facts, LIGHTEN_THE_LOAD, OVERLOAD, borne_out=relief.surely_gained)
    remedy = _remedy_under_load(loaded.result, other.result)
    finding = relief.cost_of(QUEUEING, [fact], remedy, if_ruled_out=NO_WAIT)
    return replace(finding, certainty=Certainty.SUSPECTED) if finding.advice is CHECK_FOR_WAKING else finding


@about_pair("offered_rate", needs=[_has_latencies], order_by=lambda result: result.offered_rate or 0)
def heavier_load(pair: Pair) -> Finding:
    lighter, heavier = pair.base, pair.changed
    # A lighter load can be the slower, since it takes longer to fill a batch.
    if lighter.result.offered_rate and (lighter.result.latency_ms or 0) > (heavier.result.latency_ms or 0):
        return _cost_of_load(lighter, heavier, pair.setting)
    return _cost_of_load(heavier, lighter, pair.setting)


@about_pair("arrivals", needs=[_has_latencies], order_by=lambda result: result.latency_ms or 0)
def other_arrivals(pair: Pair) -> Finding | None:
    quicker, slower = pair.base, pair.changed
    if quicker.result.offered_rate != slower.result.offered_rate:  # the finding about the rate names both
        return None
    return _cost_of_load(slower, quicker, pair.setting)


# Any other setting, where gaps or a load set the pace

# The settings that set a pace, and have rules of their own.
PACING = ("idle_ms", "offered_rate", "arrivals")

LATENCY_AT_PACE = Fact(
    "With {{ pair.setting }} {{ 'at its default' if slow is none else slow }}, latency is {{ pair.gain | times }} "
    "that with {{ 'the default' if quick is none else quick }}: "
    "{{ pair.base.result.latency_ms | number }} ms, against {{ pair.changed.result.latency_ms | number }}."
)
BATCH_MUST_FILL = Fact(
    "At {{ rate | plain }} samples/s, a batch of {{ batch }} takes about {{ fill_ms | number }} ms to fill."
)
WAITS_FOR_DELAY = Fact("A sample waits up to the batching delay of {{ delay_ms | plain }} ms for others to join it.")
USE_THE_QUICKER = "At this pace, use {{ proposal.value | setting(proposal.setting) }}."
EITHER_WILL_DO = Advice("At this pace it makes little difference.")
CANNOT_TELL = Advice("These runs cannot tell whether the difference matters. Sweep both with more --rounds.")


def _waiting_for_batch(result: Result) -> Fact | None:
    """With no delay at all, nothing waits."""
    batch, delay_ms = result.batch or 1, result.batch_delay_ms
    if not result.offered_rate or batch == 1 or delay_ms == 0:
        return None
    fill_ms = 1e3 * (batch - 1) / result.offered_rate
    if delay_ms is not None and delay_ms < fill_ms:
        return WAITS_FOR_DELAY.of(delay_ms=delay_ms)
    return BATCH_MUST_FILL.of(rate=result.offered_rate, batch=batch, fill_ms=fill_ms)


@about_pair(needs=[_has_latencies])
def setting_at_a_pace(pair: Pair) -> Finding | None:
    if not pair.is_paced or pair.setting in PACING:
        return None
    slow, quick = sorted((pair.base, pair.changed), key=lambda side: side.result.latency_ms or 0, reverse=True)
    relief = Pair(slow, quick, pair.setting, by=LATENCY)
    slow_value, quick_value = relief.values
    fact = LATENCY_AT_PACE.of(pair=relief, slow=slow_value, quick=quick_value)
    overloads = [OVERLOADED.of(result=side.result) for side in (slow, quick) if side.result.overloaded]
    if quick.result.overloaded:
        return relief.finding(QUEUEING, overloads, LIGHTEN_THE_LOAD, OVERLOAD)
    if relief.surely_did_not_gain:
        return relief.finding(UNEXPLAINED, [fact], EITHER_WILL_DO, LITTLE_EFFECT)
    if not relief.gained:
        return relief.finding(UNEXPLAINED, [fact], CANNOT_TELL, LITTLE_EFFECT, Kind.OPEN)

    remedy = Advice(USE_THE_QUICKER, Proposal(Step.USE, pair.setting, quick_value))
    impact = Impact(Severity.FAULT, share=relief.share_saved)
    if overloads:
        return relief.finding(QUEUEING, [fact, *overloads], remedy, impact)
    waiting = _waiting_for_batch(slow.result)
    if waiting and (pair.setting == "batch_delay_ms" or (pair.setting == "batch" and slow_value > quick_value)):
        return relief.finding(QUEUEING, [fact, waiting], remedy, impact)
    return relief.finding(UNEXPLAINED, [fact], remedy, impact, Kind.GAIN)


# The part of a request that comes before the model

PREPROCESSING = Cause("preprocessing", takes_time=False)
NOTABLE_SHARE = 0.2
BEFORE_THE_MODEL = Fact(
    "Preparing a request takes {{ preprocess_ms | number }} ms{% if machine %} on {{ machine }}{% endif %}, beside "
    "{{ sample_ms | number }} ms in the model: {{ '%.0f' | format(100 * share) }}% of the two. "
    "No other figure includes it.",
    evidence=["preprocess_ms", "share"],
)
OVERLAP = Advice(
    "Prepare requests on other cores while the model runs, or store them nearer to the size that it takes."
)


@about_result(needs=[unloaded_call], rests_on=Evidence.RATIOS)
def preprocessing(details: ResultDetails) -> Finding | None:
    result, sample_ms = details.result, details.sample_ms
    if not result.preprocess_ms:
        return None
    share = result.preprocess_ms / (result.preprocess_ms + sample_ms)
    if share < NOTABLE_SHARE:
        return None
    fact = BEFORE_THE_MODEL.of(
        preprocess_ms=result.preprocess_ms, machine=result.preprocess_machine, sample_ms=sample_ms, share=share
    )
    return Finding(PREPROCESSING, [fact], [OVERLAP], Impact(Severity.FAULT, share))
