"""Changes to the graph and to its requests. `prepare.rewrites` and `trial.tensors` carry them out on the agent."""

from dataclasses import replace

from ridgeline.core.axes import joined
from ridgeline.core.metrics import FIRST_TOKEN
from ridgeline.decide.ladder import PREPROCESSING, Fate
from ridgeline.measure.optimizing.steps import Change, Proposed, Situation, Step
from ridgeline_agents.protocol.enums import Feeding, Rewrite
from ridgeline_agents.protocol.settings import parts_of

# Fusion leaves the products with weights as they are. If they take more of the time than this, it cannot help.
MOSTLY_WEIGHTS = 0.95


def _with_rewrite(now: Situation, rewrite: Rewrite) -> list[Change]:
    return [{"rewrite": joined(Rewrite, [*parts_of(now.best.settings["rewrite"]), rewrite])}]


def with_feeding(now: Situation, feeding: Feeding) -> Change:
    return {"requests": joined(Feeding, [*parts_of(now.best.settings["requests"]), feeding])}


def _outputs(now: Situation) -> Proposed:
    is_part = 0 < len(now.spec.output) < len(now.model.outputs)
    return _with_rewrite(now, Rewrite.OUTPUTS) if is_part else []


def _weights(now: Situation) -> Proposed:
    return _with_rewrite(now, Rewrite.WEIGHTS) if now.model.listed_weight_share else []


def _positions(now: Situation) -> Proposed:
    if now.best.kind.axes:  # it is worth a trial only if the decoder gives every position's logits
        logits = next((port.sizes for port in now.model.main.outputs if "logits" in port.name), None)
        return _with_rewrite(now, Rewrite.POSITIONS) if not logits or isinstance(logits[1], str) else []
    picks = any(layer.op in ("Gather", "Slice", "StridedSlice") for layer in now.layers)
    return _with_rewrite(now, Rewrite.POSITIONS) if picks or not now.layers else []


def _will_batch_texts(now: Situation) -> bool:
    """One short text spends its time reading weights, which hides what fewer positions gain."""
    return bool(now.best.shape_count and now.spec.optimize != "latency" and not now.spec.rate)


def _positions_early(now: Situation) -> Proposed:
    return [] if _will_batch_texts(now) else _positions(now)


def _positions_late(now: Situation) -> Proposed:
    return _positions(now) if _will_batch_texts(now) else []


def _fusion(now: Situation) -> Proposed:
    if not any(layer.op == "Softmax" for layer in now.layers):
        return []
    total_ms = sum(layer.time_ms or 0 for layer in now.layers)
    with_weights = [
        layer for layer in now.layers if layer.op.endswith(("Conv", "Gemm", "NBits", "QuantizeMatMul", "ToFloat"))
    ]
    is_little = total_ms and sum(layer.time_ms or 0 for layer in with_weights) > MOSTLY_WEIGHTS * total_ms
    return Fate.LITTLE_TO_GAIN if is_little else _with_rewrite(now, Rewrite.FUSION)


def _uint8(now: Situation) -> Proposed:
    """A CPU has no copy to save."""
    return [] if now.on_cpu else [with_feeding(now, Feeding.UINT8)]


def _jpeg(now: Situation) -> Proposed:
    return [with_feeding(now, Feeding.JPEG)] if now.has_samples else []


OUTPUTS, WEIGHTS, FUSION = Step("outputs", _outputs), Step("weights", _weights), Step("fusion", _fusion)
# A decoder's step has one position already, so only its prompt gains.
POSITIONS = Step("positions", _positions_early, lambda now: FIRST_TOKEN.name if now.best.ttft_ms else None)
POSITIONS_IN_BATCHES = replace(POSITIONS, propose=_positions_late)
UINT8, JPEG = Step("uint8", _uint8), Step("jpeg", _jpeg, lambda now: PREPROCESSING.name)
