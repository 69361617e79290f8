"""The records that pass between the coordinator, an agent and its child processes. Standard library only.

The names here are those that a runtime adapter imports.
"""

from ridgeline_agents.protocol.devices import DetectedDevice, RuntimeBinding
from ridgeline_agents.protocol.measurements import Executed, Layer
from ridgeline_agents.protocol.settings import Settings

# The names that the first release gave them.
Route, Sighting = RuntimeBinding, DetectedDevice

__all__ = ["DetectedDevice", "Executed", "Layer", "Route", "RuntimeBinding", "Settings", "Sighting"]
