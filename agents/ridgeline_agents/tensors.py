"""Names that runtime adapters in other packages import."""

from ridgeline_agents.trial.tensors import Array, Feed

__all__ = ["Array", "Feed"]
