"""What holds back a whole build of llama.cpp: instructions that it lacks, and layers that are not on the GPU."""

from ridgeline.explain.engine import about_result
from ridgeline.explain.findings import Advice, Cause, Experiment, Fact, Finding, Impact, Proposal, Severity, Step
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails
from ridgeline.stats.work import bits_of
from ridgeline_agents.protocol.decoders import GPU_LAYERS
from ridgeline_agents.protocol.enums import Precision

GENERIC_BUILD = Cause("generic_build", holds_back=["precision"])
PARTIAL_OFFLOAD = Cause("partial_offload", holds_back=["device"])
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
