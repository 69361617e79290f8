"""Changes to the graph and to its requests. `prepare.rewrites` and `trial.tensors` carry them out on the agent."""

from ridgeline.core.metrics import FIRST_TOKEN
from ridgeline.decide.ladder import Fate
from ridgeline.measure.optimizing.steps import Proposed, Situation
from ridgeline_agents.protocol.enums import Feeding, Rewrite

# Fusion leaves the products with weights as they are. If they take more of the time than this, it cannot help.
MOSTLY_WEIGHTS = 0.95
WITH_WEIGHTS = ("Conv", "Gemm", "NBits", "QuantizeMatMul", "ToFloat")


def outputs(now: Situation) -> Proposed:
    is_part = 0 < len(now.spec.output) < len(now.model.outputs)
    return [now.with_rewrite(Rewrite.OUTPUTS)] if is_part else []


def weights(now: Situation) -> Proposed:
    return [now.with_rewrite(Rewrite.WEIGHTS)] if now.model.listed_weight_share else []


def _positions(now: Situation) -> Proposed:
    if now.best.kind.axes:  # it is worth a trial only if the decoder gives every position's logits
        logits = next((port.sizes for port in now.model.main.outputs if "logits" in port.name), None)
        return [now.with_rewrite(Rewrite.POSITIONS)] if not logits or isinstance(logits[1], str) else []
    picks = any(layer.op in ("Gather", "Slice", "StridedSlice") for layer in now.layers)
    return [now.with_rewrite(Rewrite.POSITIONS)] if picks or not now.layers else []


def _will_batch_texts(now: Situation) -> bool:
    """One short text spends its time reading weights, which hides what fewer positions gain."""
    return bool(now.best.shape_count and now.spec.optimize != "latency" and not now.spec.rate)


def positions_early(now: Situation) -> Proposed:
    return [] if _will_batch_texts(now) else _positions(now)


def positions_late(now: Situation) -> Proposed:
    return _positions(now) if _will_batch_texts(now) else []


def fusion(now: Situation) -> Proposed:
    if not any(layer.op == "Softmax" for layer in now.layers):
        return []
    total_ms = sum(layer.time_ms or 0 for layer in now.layers)
    weights_ms = sum(layer.time_ms or 0 for layer in now.layers if layer.op.endswith(WITH_WEIGHTS))
    is_little = weights_ms > MOSTLY_WEIGHTS * total_ms
    return Fate.LITTLE_TO_GAIN if is_little else [now.with_rewrite(Rewrite.FUSION)]


def uint8(now: Situation) -> Proposed:
    """A CPU has no copy to save."""
    return [] if now.on_cpu else [now.with_feeding(Feeding.UINT8)]


def jpeg(now: Situation) -> Proposed:
    return [now.with_feeding(Feeding.JPEG)] if now.has_samples else []


def aim_of_positions(now: Situation) -> str | None:
    """A decoder's step has one position already, so only its prompt gains."""
    return FIRST_TOKEN.name if now.best.ttft_ms else None
