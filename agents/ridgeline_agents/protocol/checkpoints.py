"""A PyTorch model as it reaches a lab: settings and safetensors, with no pickle and no code."""

from dataclasses import dataclass
from typing import Any

from ridgeline_agents.protocol.enums import TextEnum

FORMAT = "checkpoint"
# Keys of a configuration that would choose code or files.
UNSAFE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "transformers_weights")


class Pooling(TextEnum):
    """How the states of a text's tokens become its embedding, by sentence-transformers' names."""

    MEAN = "mean"
    CLS = "cls"
    MAX = "max"
    LAST = "lasttoken"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The main file, as JSON. `config` is transformers' or timm's, and the `weights` files lie beside it."""

    config: dict[str, Any]
    weights: tuple[str, ...]
    pooling: Pooling | None = None
    normalizes: bool = False

    @property
    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config
