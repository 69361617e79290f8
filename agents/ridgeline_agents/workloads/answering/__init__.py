"""An encoder reads a request, and a decoder answers it token by token. A call is the whole of that."""

from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.workload import Workload
from ridgeline_agents.workloads.generation import PACKED, WEIGHTS_ONLY, logits_of


def _recipe(binding: RuntimeBinding, precision: str) -> str | None:
    """One int8 scale for all of an activation triples the word errors of whisper-tiny, so only weights are rounded."""
    if precision in PACKED:
        return WEIGHTS_ONLY[precision] if precision in binding.packed else None
    return binding.recipes.get(precision)


WORKLOAD = Workload(
    name="answering",
    axis="max_tokens",
    packed=PACKED,
    recipe=_recipe,
    last_of=logits_of,
    needs_every_turn=True,
    has_own_session=True,
)
