"""Names that runtime adapters in other packages import."""

from ridgeline_agents.trial.timing import Call, now

__all__ = ["Call", "now"]
