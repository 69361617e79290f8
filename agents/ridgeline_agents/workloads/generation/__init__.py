"""A decoder reads a prompt, then generates one token in each call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import FusedAttention, Precision, Recipe
from ridgeline_agents.protocol.workload import Workload

if TYPE_CHECKING:
    from ridgeline_agents.protocol.tasks import Job

# A decoder's activations have outliers that one int8 scale ruins, so its int8 rounds only the weights too.
PACKED = (Precision.INT8, Precision.INT4)
WEIGHTS_ONLY: dict[str, Recipe] = {Precision.INT8: Recipe.INT8_WEIGHTS, Precision.INT4: Recipe.INT4_WEIGHTS}
WEIGHTS_AND_FP16: dict[str, Recipe] = {
    Precision.INT8: Recipe.INT8_WEIGHTS_FP16,
    Precision.INT4: Recipe.INT4_WEIGHTS_FP16,
}


def _recipe(binding: RuntimeBinding, precision: str) -> str | None:
    if precision in PACKED:
        recipes = WEIGHTS_AND_FP16 if binding.fused_attention == FusedAttention.FP16 else WEIGHTS_ONLY
        return recipes[precision] if precision in binding.packed else None
    recipe = binding.recipes.get(precision)
    return Recipe.FP16_WITH_CACHE if recipe == Recipe.FP16 else recipe


def logits_of(job: Job) -> str:
    assert job.decoder
    return job.decoder.logits


WORKLOAD = Workload(
    name="generation",
    axis="prompt",
    packed=PACKED,
    recipe=_recipe,
    outputs_in_fp32=lambda job: (logits_of(job),),
    last_of=logits_of,
    needs_every_turn=True,
)
