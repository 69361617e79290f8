"""The changes that an optimization tries. A step looks at the best build so far, and proposes new settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline.core.records import LayerRow, Result, Trial
from ridgeline.decide.ladder import Fate, Rung
from ridgeline.formats import Model
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.stats.roofline import Roof
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.enums import DeviceKind

# New values for some of a point's stored settings.
Change = dict[str, Any]
# Changes that compete, or else why none is worth trying. It is empty where the step has no bearing.
Proposed = list[Change] | Fate


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What is known on one device. `binding`, `layers` and `trials` are those of the `best` build."""

    spec: SweepSpec
    model: Model
    device: Device
    # One for each runtime and provider that may be used.
    bindings: Sequence[RuntimeBinding]
    roof: Roof
    best: Result
    binding: RuntimeBinding
    layers: Sequence[LayerRow]
    trials: Sequence[Trial]
    tried: Mapping[Rung, Result]
    # Whether some choose and others are held out, without which no lossy change can be judged.
    has_samples: bool
    left_s: float

    @property
    def on_cpu(self) -> bool:
        return self.device.kind == DeviceKind.CPU

    def with_options(self, **options: str) -> Change:
        return {"options": self.best.settings["options"] | options}


@dataclass(frozen=True)
class Step:
    name: str
    propose: Callable[[Situation], Proposed]
    # The name of the metric by which it is judged, if that is not the optimization's.
    aim: Callable[[Situation], str | None] = lambda now: None
