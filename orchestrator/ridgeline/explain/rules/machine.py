"""The state of the machine: other work, throttling, too few cores for the threads, and a cold or sleeping device."""

import statistics
from dataclasses import replace

from ridgeline.explain.engine import (
    about_pair,
    about_result,
    eased_by,
    found_among,
    holding_back,
    settled_throughput,
    single_phase,
    unloaded_call,
)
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
from ridgeline.explain.pair import MEASURE_AGAIN, Pair, Series, speed_score
from ridgeline.explain.rules.limits import NEARLY_FULL
from ridgeline.stats.contention import (
    Evidence,
    gpu_sharers,
    machine_cores,
    throttle_reasons,
    was_busy,
    was_short_of_cores,
)
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.roofline import curve_of, share_kept
from ridgeline.stats.statistics import paired_ratio

# Other work

CONTENTION = Cause("contention")
# It takes the place of the findings that rest on the result, so it comes before nearly all others.
DISTURBED = Impact(Severity.FAULT, priority=0.9)
# The machine was busy, but the result had the cores that it needed.
CORES_TO_SPARE = Impact(Severity.NOTE, priority=0.3)

GPU_SHARED = Fact("{{ processes | counted('other program') }} had the GPU open.", evidence=["processes"])
CORES_SHARED = Fact(
    "Other work kept {{ other_load | tenths }} {% if cores %}of the {{ cores }} {% endif %}cores busy"
    " in the median trial"
    "{% if short_of_cores %}, so the trial did not get all that it asked for{% endif %}.",
    evidence=["other_load", "cores"],
)
WITHHELD = Fact("Such times can point to any cause, so no finding on speed is drawn from them.", evidence=["withheld"])
ONLY_RATIOS = Fact(
    "The moments at which it waited for a core are left out, so ratios stand. "
    "Its times may be longer than on a quiet machine, and no finding is drawn from them alone."
)


@about_result(rests_on=Evidence.STRUCTURE)
def contention(details: ResultDetails) -> Finding | None:
    result, trials = details.result, details.trials
    if processes := gpu_sharers(trials):
        fact = GPU_SHARED.of(processes=processes)
    elif was_busy(result, trials):
        cores = machine_cores(result, trials)
        short_of_cores = was_short_of_cores(result, trials) and details.evidence == Evidence.STRUCTURE
        fact = CORES_SHARED.of(other_load=result.other_load or 0, cores=cores, short_of_cores=short_of_cores)
    else:
        return None
    if details.evidence == Evidence.STRUCTURE:
        facts, impact = [fact, WITHHELD.of(withheld=True)], DISTURBED
    elif details.evidence == Evidence.RATIOS:
        facts, impact = [fact, ONLY_RATIOS.of()], CORES_TO_SPARE
    else:
        facts, impact = [fact], CORES_TO_SPARE
    return Finding(CONTENTION, facts, [MEASURE_AGAIN], impact, leaves=details.evidence)


def disturbance(*results: ResultDetails) -> Finding | None:
    """About the first of these whose times other work spoilt."""
    for details in results:
        finding = contention.run(details)
        if finding and finding.leaves == Evidence.STRUCTURE:
            return replace(finding, result_ids=(details.result.result_id,))
    return None


@about_pair(rests_on=Evidence.STRUCTURE)
def contention_in_either(pair: Pair) -> Finding | None:
    return disturbance(pair.base, pair.changed)


# Throttling

THROTTLED = Cause("throttled")
# A sustained rate that ends below this share of its start is throttling, not noise.
SAGGING = 0.85
# A full GPU is meant to sit at its power cap, so that reason alone is only worth a word.
POWER_CAP = "power cap"
AT_POWER_CAP = Impact(Severity.NOTE, priority=0.2)

CLOCK_HELD = Fact(
    "The driver held the clock {{ 'at %s MHz' % (clock_mhz | number) if clock_mhz else 'down' }}, "
    "for: {{ reasons | join(', ') }}.",
    evidence=["reasons"],
)
RATE_FELL = Fact(
    "Under steady load this device fell to {{ kept | percent }} of its first rate "
    "within {{ '%.0f' | format(within_s) }} s.",
    evidence=["kept"],
)
CHECK_THE_COOLING = Advice("Check the cooling and the power limit, and expect less in long runs.")


@about_result()
def throttled(details: ResultDetails) -> Finding | None:
    """By the driver's word, or else by the sustained probe."""
    if reasons := throttle_reasons(details.trials):
        fact = CLOCK_HELD.of(clock_mhz=details.result.clock_mhz, reasons=reasons)
        impact = AT_POWER_CAP if reasons == [POWER_CAP] else Impact(Severity.FAULT)
        return Finding(THROTTLED, [fact], [CHECK_THE_COOLING], impact)
    for ceiling in details.roof.of("sustained"):
        kept = share_kept(ceiling)
        if kept is not None and kept < SAGGING:
            fact = RATE_FELL.of(kept=kept, within_s=curve_of(ceiling)[-1].size)
            return Finding(THROTTLED, [fact], [CHECK_THE_COOLING], Impact(Severity.NOTE, share=1 - kept))
    return None


# More threads than cores to run them

OVERSUBSCRIBED = Cause("oversubscribed")
# A result that reaches this share of its ceiling has lost nothing to its extra threads.
UNHARMED = 0.9

TOO_MANY_THREADS = Fact(
    "{{ threads }} threads compete for {{ usable_cores | counted('usable core') }}"
    "{% if cpu_quota %}, under a CPU quota of {{ cpu_quota | plain }}{% endif %}, "
    "so each waits on others that are not running.",
    evidence=["threads", "usable_cores", "cpu_quota"],
)
ONE_THREAD_A_CORE = "Use --threads {{ proposal.value }}."


@about_result(rests_on=Evidence.STRUCTURE)
def oversubscribed(details: ResultDetails) -> Finding | None:
    threads, cores = details.result.threads, details.environment.get("usable_cores")
    if not threads or not cores or threads <= cores or details.share(details.floor_ms) > UNHARMED:
        return None
    fact = TOO_MANY_THREADS.of(threads=threads, usable_cores=cores, cpu_quota=details.environment.get("cpu_quota"))
    remedy = Advice(ONE_THREAD_A_CORE, Proposal(Step.TRY, "threads", cores))
    impact = Impact(Severity.FAULT, share=1 - cores / threads)
    return Finding(OVERSUBSCRIBED, [fact], [remedy], impact, Experiment("threads", cores))


# Threads on slow cores, which hold up the rest

EFFICIENCY_CORES = Cause("efficiency_cores", holds_back=["threads"])
# The extra cores help as often as they harm, so this ranks below any limit that binds.
MAY_HARM = Impact(Severity.NOTE, priority=0.2)

TOO_FEW_FAST_CORES = Fact(
    "Only {{ fast_cores }} of the {{ threads }} threads can have a performance core, "
    "and a layer ends with its slowest thread.",
    evidence=["threads", "fast_cores"],
)
FAST_CORES_ONLY = "Compare --threads {{ proposal.value }}."


@about_result(needs=[unloaded_call])
def efficiency_cores(details: ResultDetails) -> Finding | None:
    threads, fast_cores = details.result.threads, details.environment.get("fast_cores")
    if not threads or not fast_cores or threads <= fast_cores or details.share(details.floor_ms) > NEARLY_FULL:
        return None
    fact = TOO_FEW_FAST_CORES.of(threads=threads, fast_cores=fast_cores)
    remedy = Advice(FAST_CORES_ONLY, Proposal(Step.TRY, "threads", fast_cores))
    return Finding(EFFICIENCY_CORES, [fact], [remedy], MAY_HARM, Experiment("threads", fast_cores))


# Two counts of threads

# Threads scale well when they give this share of their count.
SCALES = 0.7
# Either is ordinary, and ranks with a limit that only just binds.
SCALES_WELL, SCALES_POORLY = Impact(Severity.NOTE, priority=0.4), Impact(Severity.NOTE, priority=0.5)

THREADS_GAIN = Fact("{{ many }} threads give {{ gain | times }} the {{ rate }} of {{ few }}.")
ADD_THREADS = Advice("It still scales, so try more --threads.", Proposal(Step.MORE, "threads"))
ADD_STREAMS = Advice("The cores may do more as separate --streams.", Proposal(Step.MORE, "streams"))


def _the_fall_or_the_ends(series: Series) -> list[Pair]:
    best, last = max(series.results, key=speed_score), series.results[-1]
    return series.ends() if best is last else [series.pair(best, last)]


@about_pair(
    "threads", needs=[settled_throughput], order_by=lambda result: result.threads or 0, pick=_the_fall_or_the_ends
)
def more_threads(pair: Pair) -> Finding:
    few, many = pair.base.result.threads or 1, pair.changed.result.threads or 1
    fact = THREADS_GAIN.of(few=few, many=many, gain=pair.gain, rate=pair.rate_name)
    if shortage := found_among([OVERSUBSCRIBED], pair.changed):
        return pair.explained_by(shortage, fact, at_least=SCALES_POORLY, borne_out=pair.surely_did_not_gain)
    if pair.gained and pair.gain.value > SCALES * many / few:
        # Each core brings arithmetic and caches alike, so the gain alone does not show which one bound.
        return pair.gain_from_easing(eased_by("threads", pair.base), fact, ADD_THREADS, SCALES_WELL)
    if limit := holding_back("threads", pair.changed):
        return pair.explained_by(limit, fact, at_least=SCALES_POORLY)
    return pair.finding(UNEXPLAINED, [fact], ADD_STREAMS, SCALES_POORLY, Kind.GAIN if pair.gained else Kind.CAUSE)


# The first call

COLD_START = Cause("cold_start", takes_time=False)
# Every first call is a little slow. It is worth a word from the first of these ratios, and is a fault from the second.
COLD, VERY_COLD = 3, 10
# Nobody notices a smaller delay at start-up, whatever its ratio.
NOTICEABLE_MS = 10
# The first call takes no share of a steady one. A mild case ranks below any limit that binds.
MILD, SEVERE = Impact(Severity.NOTE, priority=0.25), Impact(Severity.FAULT)
# Where the only timed call was the first, the result itself is in doubt.
ONLY_CALL = Impact(Severity.NOTE, priority=0.4)

ONE_COLD_CALL = Fact(
    "This is one cold call{% if latency_ms %} of {{ latency_ms | number }} ms{% endif %}, "
    "which includes whatever the first call sets up.",
    evidence=["calls"],
)
SLOW_FIRST_CALL = Fact(
    "The first call takes {{ first_ms | number }} ms, {{ (first_ms / latency_ms) | number(2) }}x "
    "the steady {{ latency_ms | number }} ms.",
    evidence=["first_ms", "latency_ms", "load_ms"],
)
TIME_LATER_CALLS = Advice("Time later calls too.")
CALL_AT_START_UP = Advice("Make a call at start-up, at each shape that you will use.")


def _certainty_of_cold_start(details: ResultDetails) -> Certainty:
    """Each trial times a first call and steady ones, so the trials are a paired experiment already."""
    pairs = [(trial.first_ms, trial.median_ms) for trial in details.trials if trial.first_ms and trial.median_ms]
    if not pairs:
        return Certainty.SUSPECTED
    first_ms, steady_ms = zip(*pairs, strict=True)
    least_ratio = paired_ratio(first_ms, steady_ms).low or 0
    return Certainty.CONFIRMED if least_ratio > 1 else Certainty.SUSPECTED


@about_result(needs=[unloaded_call, single_phase])
def cold_start(details: ResultDetails) -> Finding | None:
    result = details.result
    first_ms, steady_ms = result.first_ms, result.latency_ms
    if result.calls == 1:
        return Finding(COLD_START, [ONE_COLD_CALL.of(latency_ms=steady_ms, calls=1)], [TIME_LATER_CALLS], ONLY_CALL)
    if not first_ms or not steady_ms or first_ms < COLD * steady_ms or first_ms - steady_ms < NOTICEABLE_MS:
        return None
    fact = SLOW_FIRST_CALL.of(first_ms=first_ms, latency_ms=steady_ms, load_ms=result.load_ms)
    impact = SEVERE if first_ms > VERY_COLD * steady_ms else MILD
    return Finding(COLD_START, [fact], [CALL_AT_START_UP], impact, certainty=_certainty_of_cold_start(details))


# A device that sleeps between calls

WAKE_UP = Cause("wake_up")
# Waking is suspected when the device's own timers account for less than this share of a call.
TIMERS_COVER = 0.5
# A smaller share of a call is within what calls vary by anyway.
WAKE_MATTERS = 0.15
# Warm-up calls follow each other at once, and this many at its end are warm.
WARM_CALLS = 5
# A gap long enough for any device's power saving to begin.
LONG_IDLE_MS = 1000

CLOCKS_DISAGREE = Fact(
    "The host's clock shows {{ host_ms | number }} ms, but the device's only {{ device_ms | number }}."
    "{% if not confirmed %} Waking it may be the rest.{% endif %}",
    evidence=["host_ms", "device_ms"],
)
SLOW_AFTER_IDLE = Fact(
    "After {{ idle_ms | plain }} ms idle a call takes {{ call_ms | number }} ms, "
    "against {{ tight_ms | number }} back to back.",
    evidence=["tight_ms", "share"],
)
IDLE_SLOWDOWN = Fact(
    "After {{ cold.result.idle_ms | plain }} ms idle a call takes {{ slowdown | times }} as long: "
    "{{ cold.call_ms | number }} ms, against {{ warm.call_ms | number }}."
)
KEEP_IT_WARM = Advice("Keep the device warm with small calls, or turn its power saving off.")
COMPARE_GAPS = Advice("Compare --idle-ms 0,1000.")
PAUSES_ARE_CHEAP = Advice("Pauses cost little here.")
WITHOUT_GAPS = Experiment("idle_ms", 0, remedy=KEEP_IT_WARM)
WITH_LONG_GAPS = Experiment("idle_ms", LONG_IDLE_MS, reversed=True, remedy=KEEP_IT_WARM)


def _from_timers(details: ResultDetails) -> Finding | None:
    result = details.result
    if not result.compute_ms or (result.streams or 1) > 1:
        return None
    timed_share = details.share(result.compute_ms + (result.copy_ms or 0) + (result.enqueue_ms or 0))
    if timed_share >= TIMERS_COVER:
        return None
    fact = CLOCKS_DISAGREE.of(host_ms=details.call_ms, device_ms=result.compute_ms)
    experiment = WITHOUT_GAPS if result.idle_ms else WITH_LONG_GAPS
    return Finding(WAKE_UP, [fact], [COMPARE_GAPS], Impact(Severity.FAULT, share=1 - timed_share), experiment)


def _from_warm_up(details: ResultDetails) -> Finding | None:
    idle_ms = details.result.idle_ms
    warm_calls_ms = [time_ms for trial in details.trials for time_ms in trial.warmup_ms[-WARM_CALLS:]]
    if not idle_ms or not warm_calls_ms:
        return None
    tight_ms = statistics.median_high(warm_calls_ms)
    share = 1 - details.share(tight_ms)
    if share < WAKE_MATTERS:
        return None
    fact = SLOW_AFTER_IDLE.of(idle_ms=idle_ms, call_ms=details.call_ms, tight_ms=tight_ms, share=share)
    return Finding(WAKE_UP, [fact], [KEEP_IT_WARM], Impact(Severity.FAULT, share=share), WITHOUT_GAPS)


@about_result(needs=[unloaded_call])
def wake_up(details: ResultDetails) -> Finding | None:
    return _from_timers(details) or _from_warm_up(details)


@about_pair("idle_ms", order_by=lambda result: result.idle_ms or 0)
def longer_gaps(pair: Pair) -> Finding | None:
    if pair.base.result.scenario.latency_includes_waiting:  # which the finding about its load explains
        return None
    staying_warm = pair.reversed()
    fact = IDLE_SLOWDOWN.of(warm=pair.base, cold=pair.changed, slowdown=staying_warm.gain)
    return staying_warm.cost_of(WAKE_UP, [fact], KEEP_IT_WARM, if_ruled_out=PAUSES_ARE_CHEAP)
