"""The limit that a call meets: arithmetic, memory, traffic between layers, launches, or layers that are too small."""

from ridgeline.core.metrics import Bound
from ridgeline.explain.breakdown import break_down
from ridgeline.explain.engine import ACCOUNTS_FOR_TIME, about_result, single_phase, unloaded_call
from ridgeline.explain.findings import Advice, Cause, Experiment, Fact, Finding, Impact, Proposal, Severity, Step
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline_agents.protocol.enums import Precision

# A limit binds when it accounts for this much of a call. Real models reach less of a ceiling than a lone product.
BINDS = 0.45
# From this share of a ceiling on, a larger batch is expected to gain nothing.
NEARLY_FULL = 0.7
# A limit that takes less than half of a call may not be its largest part, so it is not said to set the pace.
ITS_PART = "{% if share > 0.5 %}sets the pace{% else %}takes {{ share | percent }} of a call{% endif %}"
# Ceilings are measured, so a floor can be longer than the call. No limit is credited with more of it than this.
LARGEST_SHARE = 0.99
# A gain shows best from a large step in batch. To show that there is none, a smaller and quicker step will do.
STEP_TO_SHOW_GAIN, STEP_TO_SHOW_NO_GAIN = 8, 4

LARGER_BATCH, OTHER_RUNTIME = Proposal(Step.MORE, "batch"), Proposal(Step.OTHER, "runtime")
TRY_INT8 = Proposal(Step.TRY, "precision", Precision.INT8)


def limit_impact(share: float) -> Impact:
    """The impact of a limit whose floor is `share` of a call."""
    return Impact(Severity.NOTE, share=min(share, LARGEST_SHARE))


def room_under(ceiling_share: float | None) -> float:
    """The most that any change can gain, under the same ceiling."""
    return 1 / ceiling_share if ceiling_share else 1.0


def _with_larger_batch(details: ResultDetails, *, helps: bool) -> Experiment:
    batch = (details.result.batch or 1) * (STEP_TO_SHOW_GAIN if helps else STEP_TO_SHOW_NO_GAIN)
    return Experiment("batch", batch, helps=helps, allowed_gain=room_under(details.ceiling_share))


# Arithmetic

COMPUTE_BOUND = Cause("compute_bound", eased_by=["batch", "threads", "precision"], holds_back=["batch"])
# From this share of the ceiling on, a larger batch has no room to gain.
FULL = 0.87
# Another setting is worth trying when its ceiling is this many times as high.
WORTH_TRYING = 1.3
LOWER_PRECISIONS = (Precision.TF32, Precision.INT8, Precision.FP16, Precision.BF16)

NEAR_CEILING = Fact(
    "{% set subject = 'batch %d' % batch if batch else 'it' %}"
    "{% if is_full %}A larger batch can gain little{% else %}Arithmetic " + ITS_PART + "{% endif %}: {{ subject }} "
    "reaches {{ gflops | number }} GFLOP/s, and the ceiling was then {{ ceiling_gflops | number }}."
    "{% if share > 1 %} Over 100% means that it skips some arithmetic, or the probe ran slowly.{% endif %}",
    evidence=["gflops", "ceiling_gflops", "share"],
)
LOWER_THE_PRECISION = (
    "{{ proposal.value }} raises that ceiling {{ gain | tenths }}x: try --precision {{ proposal.value }}."
)
USE_ALL_CORES = Advice(
    "All cores raise that ceiling {{ gain | tenths }}x: try more --threads.", Proposal(Step.MORE, "threads")
)
COME_NEARER = Advice("A larger --batch may come nearer to the ceiling.", LARGER_BATCH)
INT8_UNKNOWN = Advice("int8 may have a higher ceiling: try --precision int8.", TRY_INT8)
NO_HIGHER_CEILING = Advice(
    "No other setting has a much higher ceiling here, so a large gain needs less work or a faster device."
)


def _higher_ceilings(details: ResultDetails, ceiling: float) -> list[Advice]:
    roof = details.roof
    gains = {name: (roof.gflops(name, details.result.threads) or 0) / ceiling for name in LOWER_PRECISIONS}
    remedies = [
        Advice(LOWER_THE_PRECISION, Proposal(Step.TRY, "precision", name)).of(gain=gains[name])
        for name in sorted(gains, key=lambda name: gains[name], reverse=True)
        if gains[name] > WORTH_TRYING
    ]
    all_cores_gain = (roof.gflops(details.precision) or 0) / ceiling
    if all_cores_gain > WORTH_TRYING:
        remedies.append(USE_ALL_CORES.of(gain=all_cores_gain))
    if details.ceiling_share < NEARLY_FULL:
        remedies.append(COME_NEARER)
    if details.precision != Precision.INT8 and not gains[Precision.INT8]:
        remedies.append(INT8_UNKNOWN)
    return remedies or [NO_HIGHER_CEILING]


@about_result(needs=[unloaded_call, single_phase], rests_on=Evidence.RATIOS)
def compute_bound(details: ResultDetails) -> Finding | None:
    share = details.ceiling_share
    ceiling = details.roof.gflops(details.precision, details.result.threads)
    if not ceiling or details.bound != Bound.COMPUTE or share < BINDS or not details.share_stands:
        return None
    fact = NEAR_CEILING.of(
        batch=details.result.batch, gflops=details.gflops, ceiling_gflops=ceiling, share=share, is_full=share >= FULL
    )
    remedies = _higher_ceilings(details, ceiling)
    return Finding(COMPUTE_BOUND, [fact], remedies, limit_impact(share), _with_larger_batch(details, helps=False))


# Memory

MEMORY_BOUND = Cause("memory_bound", eased_by=["batch", "threads", "precision"], holds_back=["batch", "threads"])
# The floor counts each byte once, and real kernels move some twice, so memory binds from a smaller share.
MEMORY_BINDS = 0.8 * BINDS

MEMORY_TRAFFIC = Fact(
    "Memory " + ITS_PART + ": moving "
    "{% if weights_mb %}{{ weights_mb | number }} MB of weights{% else %}its inputs and outputs{% endif %} "
    "needs {{ memory_floor_ms | number }} ms, of a call that takes {{ call_ms | number }}"
    "{% if compute_floor_ms %}, and the arithmetic only {{ compute_floor_ms | number }}{% endif %}."
    "{% if share > 1 %} Part of that stays in the processor's caches, or the probe ran slowly.{% endif %}",
    evidence=["memory_floor_ms", "compute_floor_ms", "share"],
)
SHARE_THE_WEIGHTS = [
    Advice("A larger --batch reads the weights once for more samples.", LARGER_BATCH),
    Advice("int8 makes the weights smaller: try --precision int8.", TRY_INT8),
]
SHRINK_THE_TENSORS = [Advice("Make its inputs and outputs smaller, or of a narrower type.")]


@about_result(needs=[unloaded_call, single_phase], rests_on=Evidence.RATIOS)
def memory_bound(details: ResultDetails) -> Finding | None:
    share = details.ceiling_share
    if details.bound != Bound.MEMORY or share < MEMORY_BINDS or not details.share_stands:
        return None
    weight_bytes = details.result.weight_bytes or 0
    mostly_weights = weight_bytes > details.io_bytes
    fact = MEMORY_TRAFFIC.of(
        weights_mb=weight_bytes / 1e6 if mostly_weights else None,
        call_ms=details.call_ms,
        memory_floor_ms=details.floor_ms,
        compute_floor_ms=details.compute_floor_ms or 0,
        share=share,
    )
    remedies = SHARE_THE_WEIGHTS if mostly_weights else SHRINK_THE_TENSORS
    experiment = _with_larger_batch(details, helps=mostly_weights)
    return Finding(MEMORY_BOUND, [fact], remedies, limit_impact(share), experiment)


# Traffic between layers

LAYER_TRAFFIC = Cause("layer_traffic", eased_by=["threads", "precision"], holds_back=["batch", "threads"])
MOVING_BYTES = (MEMORY_BOUND, LAYER_TRAFFIC)

LARGE_TENSORS = Fact(
    "It reaches only {{ ceiling_share | percent }} of its ceiling, since its layers hand large tensors to each "
    "other: that takes about {{ traffic_ms | number }} of the {{ call_ms | number }} ms a call, and fused layers "
    "would not need it.",
    evidence=["ceiling_share", "traffic_ms"],
)
FUSE_THEM = [
    Advice("Another --runtime may fuse those layers.", OTHER_RUNTIME),
    Advice("Fuse or shrink the operators that pass over large tensors."),
]


@about_result(needs=[unloaded_call, single_phase])
def layer_traffic(details: ResultDetails) -> Finding | None:
    traffic_ms = break_down(details).layer_traffic
    share = details.share(traffic_ms)
    if share < ACCOUNTS_FOR_TIME or traffic_ms < details.floor_ms:
        return None
    fact = LARGE_TENSORS.of(ceiling_share=details.ceiling_share, traffic_ms=traffic_ms, call_ms=details.call_ms)
    return Finding(LAYER_TRAFFIC, [fact], FUSE_THEM, limit_impact(share))


# Starting the work costs more than doing it

LAUNCH_BOUND = Cause("launch_bound", eased_by=["batch", "device"], holds_back=["threads", "precision"])
# Enqueueing binds from this share of the computing time, which is trtexec's own threshold.
ENQUEUE_BOUND = 0.8
# The two overlap, so there is no share. A device that waits for its host outranks most other limits.
WAITING_FOR_HOST = Impact(Severity.NOTE, priority=0.9)

SLOW_ENQUEUE = Fact(
    "The device waits for the host: enqueueing a call takes {{ enqueue_ms | number }} ms, "
    "and computing it {{ compute_ms | number }}.",
    evidence=["enqueue_ms", "compute_ms"],
)
MANY_LAUNCHES = Fact(
    "Overhead " + ITS_PART + ": starting a call and its {{ operators | counted('operator') }} costs about "
    "{{ launches_ms | number }} of the {{ details.call_ms | number }} ms"
    "{% if details.ceiling_share %}, and the work itself {{ details.ceiling_share | percent }}{% endif %}."
    "{% for operator, count in trips.items() %} Its {{ operator }} makes {{ count | counted('trip') }}, "
    "and each starts the operators of its body again.{% endfor %}",
    evidence=["launches_ms", "operators", "share"],
)
SPREAD_THE_COST = Advice("A larger --batch spreads that cost.", LARGER_BATCH)
FEWER_TRIPS = Advice("Give each trip more work, or move out of the body whatever does not need the previous trip.")
REPLAY_A_GRAPH = Advice(
    "CUDA graphs remove most of that cost: try --option cuda_graph=1.", Proposal(Step.TRY, "cuda_graph", "1")
)


def _trips(details: ResultDetails) -> dict[str, int]:
    """By the operator, where loops start most of the operators."""
    result = details.result
    trips = {"Loop": result.loop_trips, "Scan": result.scan_trips}
    are_most = (result.repeated_operators or 0) > len(details.layers)
    return {operator: count for operator, count in trips.items() if count and are_most}


@about_result(needs=[unloaded_call])
def launch_bound(details: ResultDetails) -> Finding | None:
    """By the device's own timers, or else by the launch probe."""
    enqueue_ms, compute_ms = details.result.enqueue_ms, details.result.compute_ms
    launches_ms, trips = details.launches_ms or 0, _trips(details)
    share = details.share(launches_ms)
    if enqueue_ms and compute_ms and enqueue_ms > ENQUEUE_BOUND * compute_ms:
        fact, impact = SLOW_ENQUEUE.of(enqueue_ms=enqueue_ms, compute_ms=compute_ms), WAITING_FOR_HOST
    elif share >= ACCOUNTS_FOR_TIME and launches_ms >= max(details.compute_floor_ms or 0, details.memory_floor_ms or 0):
        fact = MANY_LAUNCHES.of(
            details=details, operators=details.operators, trips=trips, launches_ms=launches_ms, share=share
        )
        impact = limit_impact(share)
    else:
        return None
    on_launches = [SPREAD_THE_COST, REPLAY_A_GRAPH] if details.result.provider == "cuda" else [SPREAD_THE_COST]
    return Finding(
        LAUNCH_BOUND, [fact], [FEWER_TRIPS] if trips else on_launches, impact, _with_larger_batch(details, helps=True)
    )


# Layers that are too small to keep the whole device at work

UNDERFILLED = Cause("underfilled", eased_by=["batch", "device"], holds_back=["threads"])
# Products that reach more than this share of the ceiling are large enough.
WELL_FILLED = 0.6
# A result this many times below what small products reach has some other problem.
TOO_FAR_BELOW = 10

SMALL_LAYERS = Fact(
    "The layers are too small to fill the device: it reaches {{ ceiling_share | percent }} of its ceiling, "
    "and products of their size reached only {{ fill | percent }} in calibration.",
    evidence=["ceiling_share", "fill"],
)
GIVE_IT_MORE = [
    Advice("Try a larger --batch.", LARGER_BATCH),
    Advice("Try more --streams.", Proposal(Step.MORE, "streams")),
]


@about_result(needs=[unloaded_call, single_phase])
def underfilled(details: ResultDetails) -> Finding | None:
    fill = details.fill
    if fill is None or fill > WELL_FILLED or not details.floor_ms:
        return None
    if not fill / TOO_FAR_BELOW <= details.ceiling_share < BINDS:
        return None
    fact = SMALL_LAYERS.of(ceiling_share=details.ceiling_share, fill=fill)
    unexplained_share = details.share(break_down(details).unexplained)
    impact = Impact(Severity.NOTE, share=min(1 - fill, unexplained_share))
    return Finding(UNDERFILLED, [fact], GIVE_IT_MORE, impact, _with_larger_batch(details, helps=True))
