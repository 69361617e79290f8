"""The runtime's kernels: slow ones, missing ones, denormal numbers, and weights that it cannot take as constants."""

from dataclasses import replace

from ridgeline.core.records import Result
from ridgeline.explain.breakdown import LAGGING, SLOW, OperatorCost, slowest_operator
from ridgeline.explain.engine import about_pair, about_result, settled_throughput, single_phase, unloaded_call
from ridgeline.explain.findings import Advice, Cause, Experiment, Fact, Finding, Impact, Proposal, Severity, Step
from ridgeline.explain.pair import Pair
from ridgeline.explain.rules.limits import BINDS, NEARLY_FULL, OTHER_RUNTIME
from ridgeline.explain.rules.precision import no_fast_path
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails

# Kernels that leave much of the device unused

SLOW_KERNEL = Cause("slow_kernel", eased_by=["device"])
# "Slow" says less than the cause that makes an operator slow, so it ranks below any that accounts for the same time.
DISCOUNT = 0.6
# With no profile to show which layer is slow, the whole call must be much further from its floor.
FAR_FROM_FLOOR = SLOW**2
# That is a guess by elimination, so it takes a middling place.
BY_ELIMINATION = Impact(Severity.NOTE, priority=0.5)
# Others, such as OpenCL and clpeak, give ceilings but run no model.
MODEL_RUNTIMES = ("onnxruntime", "openvino", "mnn", "tensorrt", "armnn")

SLOW_OPERATOR = Fact(
    "{{ op }} takes {{ time_ms | number }} of the {{ call_ms | number }} ms a call, where the device's ceilings "
    "allow {{ floor_ms | number }} for layers of that size and number. The slowest is {{ slowest.name }}"
    "{% if slowest.kernel %} ({{ slowest.kernel }}){% endif %}.",
    evidence=["op", "time_ms", "floor_ms"],
)
LAGGING_RUNTIME = Fact(
    "In the probes, {{ runtime or 'this runtime' }}'s kernels reach {{ own_gflops | number }} GFLOP/s on this "
    "device, where {{ best_runtime or 'another' }} reaches {{ best_gflops | number }}.",
    evidence=["own_gflops", "best_gflops"],
)
SLOW_THROUGHOUT = Fact(
    "The hardware needs only {{ floor_ms | number }} of the {{ call_ms | number }} ms a call; "
    "the kernels lose the other {{ (1 / ceiling_share) | number(2) }}x.",
    evidence=["ceiling_share"],
)
REPLACE_THE_OPERATOR = [
    Advice("Try another --runtime, or replace that operator.", OTHER_RUNTIME),
    Advice("Replace that operator, or export it in another form."),
]
USE_A_TUNED_RUNTIME = Advice("Use a runtime that is tuned for this device.", OTHER_RUNTIME)
TRY_THAT_RUNTIME = "Try {{ proposal.value }}."


def _slow_operator(details: ResultDetails, operator: OperatorCost) -> Finding:
    slowest = max(operator.layers, key=lambda cost: cost.time_ms).layer
    fact = SLOW_OPERATOR.of(
        op=operator.op, time_ms=operator.time_ms, floor_ms=operator.floor_ms, call_ms=details.call_ms, slowest=slowest
    )
    impact = Impact(Severity.NOTE, share=operator.lost, priority=DISCOUNT * operator.lost)
    return Finding(SLOW_KERNEL, [fact], REPLACE_THE_OPERATOR, impact)


def _lagging_runtime(details: ResultDetails) -> Finding | None:
    """The result is bound by its own runtime's ceiling, and another runtime's is much higher."""
    best = details.roof.gflops(details.precision, details.result.threads)
    own = details.own_roof.gflops(details.precision, details.result.threads)
    if not best or not own:
        return None
    own_ceiling_binds = details.share(details.compute_floor_ms) > BINDS * own / best
    if own >= LAGGING * best or not own_ceiling_binds:
        return None
    ceilings = [row for row in details.roof.of("compute") if row.precision == details.precision]
    runtime, best_runtime = details.result.runtime, max(ceilings, key=lambda row: row.value).runtime
    remedy = USE_A_TUNED_RUNTIME
    if best_runtime in MODEL_RUNTIMES and best_runtime != runtime:
        remedy = Advice(TRY_THAT_RUNTIME, Proposal(Step.TRY, "runtime", best_runtime))
    fact = LAGGING_RUNTIME.of(runtime=runtime, own_gflops=own, best_runtime=best_runtime, best_gflops=best)
    return Finding(SLOW_KERNEL, [fact], [remedy], Impact(Severity.NOTE, share=1 - own / best))


def _slow_throughout(details: ResultDetails) -> Finding | None:
    """With no profile, kernels are blamed only if neither launches nor small layers can be."""
    if details.costs or details.launches_ms or details.result.uncounted:
        return None
    if (details.fill or 1) <= LAGGING or not 0 < details.ceiling_share < 1 / FAR_FROM_FLOOR:
        return None
    fact = SLOW_THROUGHOUT.of(floor_ms=details.floor_ms, call_ms=details.call_ms, ceiling_share=details.ceiling_share)
    return Finding(SLOW_KERNEL, [fact], [USE_A_TUNED_RUNTIME], BY_ELIMINATION)


@about_result(needs=[unloaded_call, single_phase])
def slow_kernel(details: ResultDetails) -> Finding | None:
    if no_fast_path.run(details):  # which says why the kernels are slow
        return None
    if operator := slowest_operator(details):
        return _slow_operator(details, operator)
    return _lagging_runtime(details) or _slow_throughout(details)


# Nodes that ran on the CPU, for want of kernels on the device

CPU_FALLBACK = Cause("cpu_fallback", eased_by=["runtime", "device"], holds_back=["precision"])
# Runtimes put shape arithmetic on the CPU on purpose, and that stays below this share of a call.
FALLBACK_MATTERS = 0.05

NODES_ON_CPU = Fact(
    "{% if nodes %}{{ nodes | counted('node') }} fell back to the CPU ({{ operators[:4] | join(', ') }}), "
    "{% else %}Some nodes fell back to the CPU, {% endif %}"
    "for {{ share | percent }} of a call before the copies around them.",
    evidence=["share", "operators"],
)
REPLACE_THEM = Advice("Replace those operators, or export at an opset for which the provider has kernels.")


@about_result(rests_on=Evidence.STRUCTURE)
def cpu_fallback(details: ResultDetails) -> Finding | None:
    share = details.result.fallback_share or 0
    if share < FALLBACK_MATTERS:
        return None
    on_cpu = [layer for layer in details.layers if layer.on_host]
    on_cpu.sort(key=lambda layer: layer.time_ms or 0, reverse=True)
    fact = NODES_ON_CPU.of(nodes=len(on_cpu), operators=list(dict.fromkeys(layer.op for layer in on_cpu)), share=share)
    return Finding(CPU_FALLBACK, [fact], [REPLACE_THEM], Impact(Severity.FAULT, share=share))


# Numbers too small for the CPU's fast arithmetic

DENORMALS = Cause("denormals", eased_by=["runtime"])
# The runtime option that flushes them to zero, and its value when it is on.
FLUSH, ON = "flush_denormals", "1"
# They distort every other figure of the slower result, so a gain from flushing comes before any other fault.
FLUSHING_PRIORITY = 1.0

DENORMALS_MET = Fact(
    "The CPU met denormal numbers, and {{ op }} takes {{ (time_ms / floor_ms) | number(2) }}x "
    "as long as its ceiling allows.",
    evidence=["time_ms", "floor_ms"],
)
FLUSHING_GAIN = Fact("Flushing denormals gives {{ gain | times }} the throughput.")
TRY_FLUSHING = Advice("Flush them to zero: --option flush_denormals=1.", Proposal(Step.TRY, FLUSH, ON))
KEEP_FLUSHING = Advice("Flush them in your own code too.", Proposal(Step.USE, FLUSH, ON))
HARMLESS = Advice("They cost little on this CPU.")


def flushes_denormals(result: Result) -> bool:
    return (result.options or {}).get(FLUSH) == ON


@about_result()
def denormals(details: ResultDetails) -> Finding | None:
    if flushes_denormals(details.result) or not any(trial.denormals for trial in details.trials):
        return None
    operator = slowest_operator(details)
    if not operator:
        return None
    fact = DENORMALS_MET.of(op=operator.op, time_ms=operator.time_ms, floor_ms=operator.floor_ms)
    return Finding(
        DENORMALS, [fact], [TRY_FLUSHING], Impact(Severity.FAULT, share=operator.lost), Experiment(FLUSH, ON)
    )


@about_pair(FLUSH, needs=[settled_throughput], order_by=flushes_denormals)
def flushing(pair: Pair) -> Finding:
    finding = pair.cost_of(DENORMALS, [FLUSHING_GAIN.of(gain=pair.gain)], KEEP_FLUSHING, if_ruled_out=HARMLESS)
    return replace(finding, impact=replace(finding.impact, priority=FLUSHING_PRIORITY)) if pair.gained else finding


# Weights that the file lists among its inputs

LISTED_WEIGHTS = Cause("listed_weights")
# A file may list a few small tensors on purpose, as inputs with a default.
NOTABLE_LISTED_SHARE = 0.1
# What packing and fusing would have saved shows in no layer, so there is no share.
NOT_PACKED = Impact(Severity.FAULT, priority=0.5)

ARE_LISTED = "are also listed as inputs, so ONNX Runtime neither folds nor packs them."
ALSO_INPUTS = Fact("{{ listed_weight_share | percent }} of its weights " + ARE_LISTED, evidence=["listed_weight_share"])
UNLIST_THEM = Advice("Remove them from the graph's inputs, or export it with keep_initializers_as_inputs=False.")
LISTED_WEIGHTS_WARNING = f"Its weights {ARE_LISTED} {UNLIST_THEM.wording}"


def has_listed_weights(result: Result) -> bool:
    """Other runtimes take them as constants all the same."""
    return result.runtime == "onnxruntime" and (result.listed_weight_share or 0) >= NOTABLE_LISTED_SHARE


@about_result(rests_on=Evidence.STRUCTURE)
def listed_weights(details: ResultDetails) -> Finding | None:
    if not has_listed_weights(details.result) or details.ceiling_share >= NEARLY_FULL:
        return None
    fact = ALSO_INPUTS.of(listed_weight_share=details.result.listed_weight_share)
    return Finding(LISTED_WEIGHTS, [fact], [UNLIST_THEM], NOT_PACKED)
