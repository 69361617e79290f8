"""What limits each phase: the bytes that a step reads, its cache among them, and the arithmetic of the prompt."""

from ridgeline.core import metrics
from ridgeline.core.records import Result
from ridgeline.explain.engine import about_result, unloaded_call
from ridgeline.explain.findings import UNEXPLAINED, Advice, Cause, Experiment, Fact, Finding, Phase, Proposal, Step
from ridgeline.explain.rules import limits
from ridgeline.explain.rules.limits import BINDS, COMPUTE_BOUND, MEMORY_BOUND, limit_impact
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.work import arithmetic_of, bits_of
from ridgeline.workloads.generation import figures
from ridgeline.workloads.generation.rules import runtime_terms
from ridgeline_agents.protocol.decoders import CACHE_TYPE, Lengths

PREFILL = Phase("prefill", is_timed=False, verb="reads tokens")
DECODE = Phase("decode", is_timed=True)
# Each sequence has a prompt to read, so experiments take smaller steps in batch than they do for calls.
STEP_TO_SHOW_GAIN, STEP_TO_SHOW_NO_GAIN = 4, 2


def _on_one_device(details: ResultDetails) -> bool:
    return not details.result.cpu_layers


def _other_kernels(result: Result) -> list[Advice]:
    other_runtime = Advice(runtime_terms(result).other_kernels, limits.OTHER_RUNTIME)
    return [other_runtime, Advice("No other setting is known to bring it nearer.")]


def _more_sequences(details: ResultDetails, *, helps: bool, by: metrics.Metric | None = None) -> Experiment | None:
    result = details.result
    if result.depth and runtime_terms(result).fuses_attention and not result.cache_copy_bytes:
        return None
    batch = (result.batch or 1) * (STEP_TO_SHOW_GAIN if helps else STEP_TO_SHOW_NO_GAIN)
    room = limits.room_under(result.prefill_share if by is metrics.PREFILL else details.ceiling_share)
    return Experiment("batch", batch, helps=helps, by=by, allowed_gain=room)


# Decoding

# With less of a step outside its matrix products than this, they are not worth a word.
NOTABLE_OVERHEAD = 0.25

DECODE_FLOOR = Fact(
    "Decoding reaches {{ share | percent }} of the bandwidth floor's speed: a step reads "
    "{{ weights_mb | number }} MB of weights and {{ cache_mb | number }} MB of cache, which at "
    "{{ gb_per_s | number }} GB/s takes {{ memory_floor_ms | number }} of its mean {{ call_ms | number }} ms."
    "{% if share > 1 %} Part of that stays in the processor's caches, or the probe ran slowly.{% endif %}",
    evidence=["share", "memory_floor_ms", "weights_mb", "cache_mb", "gb_per_s"],
)
DECODE_ARITHMETIC = Fact(
    "Its arithmetic needs longer than that: {{ compute_floor_ms | number }} ms, so it reaches "
    "{{ ceiling_share | percent }} of the ceiling that binds.",
    evidence=["compute_floor_ms", "ceiling_share"],
)
BETWEEN_PRODUCTS = Fact(
    "{{ overhead_share | percent }} of a step is spent outside its matrix products and attention.",
    evidence=["overhead_share"],
)
FOUR_BITS = "Weights of four bits are fewer bytes to read: try --precision {{ proposal.value }}."
READ_FEWER_BYTES = [
    Advice(
        "A larger --batch reads the weights once for more sequences: more tokens in all, and none sooner.",
        limits.LARGER_BATCH,
    ),
    Advice("A quicker token needs a smaller model, or a device with more bandwidth."),
]
MORE_COMPUTE = Advice("Arithmetic grows with the batch, so a large gain needs a smaller model or a faster device.")
SEE_THE_LAYERS = Advice("`ridgeline explain {{ result.short_id }} --verbose` lists the slowest layers of a step.")


def _overhead(details: ResultDetails) -> list[Fact]:
    if not details.costs or details.profile_is_doubtful:
        return []
    share = details.share(details.typical_call_ms - sum(cost.time_ms for cost in details.costs if cost.is_matrix))
    return [BETWEEN_PRODUCTS.of(overhead_share=share)] if share >= NOTABLE_OVERHEAD else []


def _fewer_bytes(details: ResultDetails) -> Experiment | None:
    """Packed weights change the bytes and little else. Without an fp32 file, a batch shares them instead."""
    result = details.result
    if (result.cache_bytes or 0) > (result.weight_bytes or 0):
        return None
    terms = runtime_terms(result)
    if result.precision in terms.wide and result.precision != terms.eight_bits:
        return Experiment("precision", terms.eight_bits)
    return _more_sequences(details, helps=True)


@about_result(needs=[unloaded_call, _on_one_device])
def decode(details: ResultDetails) -> Finding | None:
    result, memory_ms, compute_ms = details.result, details.memory_floor_ms, details.compute_floor_ms or 0
    if not memory_ms or not result.weight_bytes:
        return None
    share = details.share(memory_ms)
    floor = DECODE_FLOOR.of(
        share=share,
        weights_mb=result.weight_bytes / 1e6,
        cache_mb=(result.cache_bytes or 0) / 1e6,
        gb_per_s=result.least_bytes / memory_ms / 1e6,
        memory_floor_ms=memory_ms,
        call_ms=details.call_ms,
    )
    facts, impact = [floor], limit_impact(details.ceiling_share or share)
    if compute_ms > memory_ms:
        facts.append(DECODE_ARITHMETIC.of(compute_floor_ms=compute_ms, ceiling_share=details.ceiling_share))
        if details.share(compute_ms) >= BINDS:
            experiment = _more_sequences(details, helps=False)
            return Finding(COMPUTE_BOUND, facts, [MORE_COMPUTE], impact, experiment, phase=DECODE)
    # Arithmetic that cannot be set against a ceiling may take longer than the traffic, unless that leaves it no room.
    elif share >= (BINDS if details.floor_ms else limits.NEARLY_FULL):
        narrower = [Advice(FOUR_BITS, Proposal(Step.TRY, "precision", runtime_terms(result).four_bits))]
        remedies = narrower * (bits_of(result.precision or "") > 4) + READ_FEWER_BYTES
        return Finding(MEMORY_BOUND, facts, remedies, impact, _fewer_bytes(details), phase=DECODE)
    remedies = [SEE_THE_LAYERS.of(result=result)] if details.layers else _other_kernels(result)
    return Finding(UNEXPLAINED, facts + _overhead(details), remedies, impact, phase=DECODE)


# The pass over the prompt

PREFILL_CEILING = Fact(
    "Prefill reaches {{ share | percent }} of the compute ceiling: it reads {{ tokens | counted('token') }} in "
    "{{ prefill_ms | number }} ms, at {{ gflops | number }} of this device's {{ ceiling_gflops | number }} GFLOP/s "
    "in {{ precision }}."
    "{% if share > 1 %} Over 100% means that it skips some arithmetic, or the probe ran slowly.{% endif %}",
    evidence=["share", "gflops", "ceiling_gflops"],
)
PREFILL_READS_WEIGHTS = Fact(
    "So short a prompt waits for memory instead: reading the weights takes {{ memory_floor_ms | number }} ms.",
    evidence=["memory_floor_ms"],
)
LESS_ARITHMETIC = Advice("An earlier first token needs a shorter prompt, a smaller model or a faster device.")
ALL_CORES = Advice("All cores have a higher ceiling: try more --threads.", Proposal(Step.MORE, "threads"))
SHORT_PROMPT = Advice("A longer prompt would cost little more.")


@about_result(needs=[unloaded_call, _on_one_device])
def prefill(details: ResultDetails) -> Finding | None:
    result, prefill_ms = details.result, figures.prefill_ms(details.result)
    ceiling = details.roof.gflops(details.precision, result.threads)
    if not (ceiling and prefill_ms and result.prefill_macs and result.prompt_tokens and details.precision):
        return None
    memory_ms = details.memory_ms(result.weight_bytes, result.least_bytes)
    if memory_ms is None:  # which may be what it waits for
        return None
    gflops = 2 * result.prefill_macs / prefill_ms / 1e6
    share = gflops / ceiling
    fact = PREFILL_CEILING.of(
        share=share,
        tokens=result.prompt_tokens * (result.batch or 1),
        prefill_ms=prefill_ms,
        gflops=gflops,
        ceiling_gflops=ceiling,
        precision=arithmetic_of(details.precision),
    )
    impact = limit_impact(share)
    if memory_ms / prefill_ms > max(share, BINDS):
        facts = [fact, PREFILL_READS_WEIGHTS.of(memory_floor_ms=memory_ms)]
        experiment = _more_sequences(details, helps=True, by=metrics.PREFILL)
        return Finding(MEMORY_BOUND, facts, [SHORT_PROMPT], impact, experiment, phase=PREFILL)
    if share < BINDS:
        return Finding(UNEXPLAINED, [fact], _other_kernels(result), impact, phase=PREFILL)
    has_spare_cores = (details.roof.gflops(details.precision) or 0) > limits.WORTH_TRYING * ceiling
    remedies = [ALL_CORES, LESS_ARITHMETIC] if has_spare_cores else [LESS_ARITHMETIC]
    experiment = _more_sequences(details, helps=False, by=metrics.PREFILL)
    return Finding(COMPUTE_BOUND, [fact], remedies, impact, experiment, phase=PREFILL)


# A cache that has grown long enough to slow each token

CACHE_COST = Cause("cache_cost")
# With less of a step, taking the cache away could not show a gain that matters.
NOTABLE_CACHE = 0.2
# Attention takes some time with no cache at all, so the cache is blamed only from this share of the weights' bytes.
LEAST_OF_WEIGHTS = 0.05
# The prompt of the experiment, where there is no depth to take away.
FEW_TOKENS = 16

LONG_CACHE = Fact(
    "With {{ '{:,}'.format(tokens) }} tokens behind it, a step reads {{ cache_mb | number }} MB of cache beside "
    "{{ weights_mb | number }} MB of weights{% if copied %}, and copies that cache too{% endif %}."
    "{% if floor_ms %} That needs at least {{ floor_ms | number }} of its {{ call_ms | number }} ms"
    "{% if attention_ms %}, and attention takes {{ attention_ms | number }}{% endif %}."
    "{% elif attention_ms %} Attention takes {{ attention_ms | number }} of its {{ call_ms | number }} ms."
    "{% endif %}",
    evidence=["tokens", "cache_mb", "copied", "floor_ms", "attention_ms"],
)
SHORTEN_IT = Advice("Each token costs more as the context grows, so keep it short, or choose by rows at this length.")
NARROW_IT = Advice("Keep the context short, or see what a cache of half the bytes gains: --option cache_type=f16,q8_0.")
SHARE_IT = Advice(
    "onnxruntime-genai's builder exports an attention that ONNX Runtime runs without that copy. Otherwise keep the "
    "context short."
)


def _attention_ms(details: ResultDetails) -> float | None:
    """Known only where the runtime fuses attention into layers of its own."""
    if details.profile_is_doubtful:
        return None
    return sum(cost.time_ms for cost in details.costs if "attention" in cost.layer.op.lower()) or None


def _with_less_cache(lengths: Lengths) -> Experiment | None:
    if max(lengths.depth, lengths.prompt) < max(lengths.generate, 4 * FEW_TOKENS):  # most of it was generated
        return None
    return Experiment("depth", 0) if lengths.depth >= lengths.prompt else Experiment("prompt", FEW_TOKENS)


@about_result(needs=[unloaded_call, _on_one_device])
def cache_cost(details: ResultDetails) -> Finding | None:
    result, lengths = details.result, figures.lengths_of(details.result)
    cache_bytes, weight_bytes = result.cache_bytes or 0, result.weight_bytes or 0
    if not weight_bytes or cache_bytes < LEAST_OF_WEIGHTS * weight_bytes:
        return None
    # A copy reads the cache once more, and writes it.
    floor_ms = details.memory_ms(cache_bytes + 2 * (result.cache_copy_bytes or 0), result.least_bytes)
    attention_ms = _attention_ms(details)
    share = details.share(max(floor_ms or 0, attention_ms or 0))
    if share < NOTABLE_CACHE and cache_bytes < NOTABLE_CACHE * weight_bytes:
        return None
    copied = bool(result.cache_copy_bytes)
    fact = LONG_CACHE.of(
        tokens=lengths.mean_past,
        cache_mb=cache_bytes / 1e6,
        weights_mb=weight_bytes / 1e6,
        copied=copied,
        floor_ms=floor_ms,
        attention_ms=attention_ms,
        call_ms=details.call_ms,
    )
    remedy = SHARE_IT if copied and runtime_terms(result).fuses_attention else SHORTEN_IT
    if runtime_terms(result).has_cache_type and CACHE_TYPE not in (result.options or {}):
        remedy = NARROW_IT
    return Finding(CACHE_COST, [fact], [remedy], limit_impact(share), _with_less_cache(lengths), phase=DECODE)
