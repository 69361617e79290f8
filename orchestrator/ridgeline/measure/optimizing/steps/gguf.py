"""llama.cpp's own changes: the type of a GGUF file, and the options of its server."""

from ridgeline.decide.ladder import Fate
from ridgeline.measure.optimizing.steps import Change, Proposed, Situation
from ridgeline_agents.protocol.decoders import CACHE_TYPE
from ridgeline_agents.protocol.enums import Precision

# q8_0 loses next to nothing, and q4_0 has the quickest kernels.
USUAL = (Precision.Q8_0, Precision.Q4_K_M, Precision.Q4_0)
BETWEEN = (Precision.Q6_K, Precision.Q5_K_M, Precision.Q5_0)
# A narrower cache cannot gain much while it is less than this share of a step's bytes.
NOTABLE_CACHE = 0.1
# llama.cpp reads a prompt in pieces of so many tokens.
USUAL_UBATCH = 512


def _in_types(now: Situation, precisions: tuple[Precision, ...]) -> list[Change]:
    able = [binding for binding in now.bindings if "gguf" in binding.formats]
    return [now.on_binding(binding) | {"precision": each, "quantize": None} for binding in able for each in precisions]


def usual_types(now: Situation) -> Proposed:
    changes = _in_types(now, tuple(now.spec.precision) or USUAL) if now.model.is_wide else []
    return changes if now.has_samples or not changes else Fate.NO_SAMPLES


def types_between(now: Situation) -> Proposed:
    """Where four bits were faster than the best build, but lost quality."""
    return _in_types(now, BETWEEN) if now.faster_but_wrong(USUAL[1:], by=1) else []


def attention(now: Situation) -> Proposed:
    """llama.cpp uses flash attention wherever it can, which is not always where that is faster."""
    is_notable = now.has_samples and (now.best.cache_bytes or 0) > NOTABLE_CACHE * now.best.least_bytes
    return now.offered({"flash_attn": "off"}, *[{CACHE_TYPE: "q8_0"}] * is_notable)


def prompt_batch(now: Situation) -> Proposed:
    tokens = (now.best.prompt_tokens or 0) * (now.best.batch or 1)
    return now.offered(*[{"ubatch_size": str(size)} for size in (128, 2048) if tokens > min(size, USUAL_UBATCH)])
