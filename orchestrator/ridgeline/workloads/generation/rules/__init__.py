"""What the rules must know of generation and its runtimes, and what holds back a whole build of one."""

from dataclasses import dataclass, replace

from ridgeline.core import metrics
from ridgeline.core.records import Result
from ridgeline.explain.engine import WorkloadTerms, about_result
from ridgeline.explain.findings import Advice, Cause, Experiment, Fact, Finding, Impact, Proposal, Severity, Step
from ridgeline.explain.pair import Pair
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.work import bits_of
from ridgeline_agents.protocol.decoders import GPU_LAYERS
from ridgeline_agents.protocol.enums import WIDE_GGUF, Precision


@dataclass(frozen=True, kw_only=True)
class RuntimeTerms:
    # The precisions of a file from which narrower weights can be derived, and two such.
    wide: tuple[Precision, ...] = (Precision.FP32,)
    eight_bits: Precision = Precision.INT8
    four_bits: Precision = Precision.INT4
    has_cache_type: bool = False
    # Its fused attention copies no cache, and after a depth takes only one sequence.
    fuses_attention: bool = False
    other_kernels: str = "Another --runtime may have better kernels for it."


RUNTIME_TERMS: dict[str | None, RuntimeTerms] = {
    "onnxruntime": RuntimeTerms(fuses_attention=True),
    "llamacpp": RuntimeTerms(
        wide=WIDE_GGUF,
        eight_bits=Precision.Q8_0,
        four_bits=Precision.Q4_0,
        has_cache_type=True,
        other_kernels="ONNX Runtime may have better kernels: sweep the checkpoint with --runtime onnxruntime,llamacpp.",
    ),
}


def runtime_terms(result: Result) -> RuntimeTerms:
    return RUNTIME_TERMS.get(result.runtime, RuntimeTerms())


FEWER_BYTES_A_STEP = Fact(
    "{{ pair.values[1] }} decodes {{ pair.gain | times }} as fast as {{ pair.values[0] }}"
    "{% if share_of_bytes %}, from {{ share_of_bytes | percent }} of the bytes{% endif %}"
    "{% if prefill_gain %}, and reads a prompt {{ prefill_gain | times }} as fast{% endif %}."
    "{% if wide_share %} Decoding in {{ pair.values[0] }} reaches {{ wide_share | percent }} of the bandwidth "
    "floor's speed.{% endif %}"
)
ONE_STREAM = Advice("Generation has one stream, so further cores can serve only as threads.", is_dead_end=True)


def _precision_gain(pair: Pair) -> Fact:
    wide, narrow = pair.base.result, pair.changed.result
    both_prefill = wide.prefill_tokens_per_s and narrow.prefill_tokens_per_s
    return FEWER_BYTES_A_STEP.of(
        pair=pair,
        share_of_bytes=narrow.least_bytes / wide.least_bytes if wide.weight_bytes and narrow.weight_bytes else None,
        prefill_gain=replace(pair, by=metrics.PREFILL).gain if both_prefill else None,
        wide_share=pair.base.share(pair.base.memory_floor_ms),
    )


TERMS = WorkloadTerms(
    has_phases=True,
    uses_each_weight_once=True,
    fixed={"streams": ONE_STREAM},
    precision_gain=_precision_gain,
    wide_precisions=lambda result: runtime_terms(result).wide,
)

# Instructions that a build lacks, and layers that are not on the GPU

GENERIC_BUILD = Cause("generic_build", holds_back=["precision"])
PARTIAL_OFFLOAD = Cause("partial_offload", eased_by=["device"])
# Either can cost most of a step, though no figure here says how much.
GRAVE = Impact(Severity.FAULT, priority=0.9)

LACKS_INSTRUCTIONS = Fact(
    "This llama.cpp was built without {{ instructions }}, which the CPU has. Its decoding can be several times slower "
    "for that.",
    evidence=["instructions"],
)
BUILD_IT = Advice("Build llama.cpp on this machine, or install its official release, and sweep again.")
LAYERS_ON_CPU = Fact(
    "{{ cpu_layers }} of its {{ cpu_layers + gpu_layers }} layers run on the CPU, "
    "{% if asked %}as gpu_layers asked{% else %}since they do not fit in the GPU's free memory{% endif %}.",
    evidence=["cpu_layers", "gpu_layers"],
)
MAKE_IT_FIT = [
    Advice("A narrower file may fit: try --precision q4_k_m.", Proposal(Step.TRY, "precision", Precision.Q4_K_M)),
    Advice("To fit, it needs a narrower file, a shorter context, or --option cache_type=q8_0."),
]
OFFLOAD_ALL = Advice("Leave out gpu_layers, so that the GPU takes as many as fit.")


@about_result(rests_on=Evidence.STRUCTURE)
def generic_build(details: ResultDetails) -> Finding | None:
    missing = details.result.missing_instructions
    return Finding(GENERIC_BUILD, [LACKS_INSTRUCTIONS.of(instructions=missing)], [BUILD_IT], GRAVE) if missing else None


@about_result(rests_on=Evidence.STRUCTURE)
def partial_offload(details: ResultDetails) -> Finding | None:
    result = details.result
    if not result.cpu_layers:
        return None
    asked = (result.options or {}).get(GPU_LAYERS, "").isdecimal()
    fact = LAYERS_ON_CPU.of(cpu_layers=result.cpu_layers, gpu_layers=result.gpu_layers, asked=asked)
    if asked:
        return Finding(PARTIAL_OFFLOAD, [fact], [OFFLOAD_ALL], GRAVE, Experiment(GPU_LAYERS, "auto"))
    return Finding(PARTIAL_OFFLOAD, [fact], MAKE_IT_FIT[bits_of(result.precision or "") <= 4 :], GRAVE)
