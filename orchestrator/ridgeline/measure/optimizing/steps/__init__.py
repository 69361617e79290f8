"""The changes that an optimization tries. A step looks at the best build so far, and proposes new settings."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline.core.axes import joined
from ridgeline.core.records import LayerRow, Result, Trial
from ridgeline.decide.ladder import Fate, Rung
from ridgeline.formats import Model
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.stats.roofline import Roof
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.enums import DeviceKind, Feeding, Precision, Rewrite
from ridgeline_agents.protocol.settings import parts_of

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

    @property
    def on_cpu(self) -> bool:
        return self.device.kind == DeviceKind.CPU

    def faster_but_wrong(self, precisions: Collection[Precision], by: float) -> Result | None:
        """The fastest change to one of these that lost quality, if it passed the best build by this factor."""
        lost = [result for rung, result in self.tried.items() if rung.fate == Fate.LOSES_QUALITY]
        least_per_s = by * (self.best.samples_per_s or 0)
        faster = [each for each in lost if each.precision in precisions and (each.samples_per_s or 0) > least_per_s]
        return max(faster, key=lambda result: result.samples_per_s or 0, default=None)

    def with_rewrite(self, rewrite: Rewrite) -> Change:
        return {"rewrite": joined(Rewrite, [*parts_of(self.best.settings["rewrite"]), rewrite])}

    def with_feeding(self, feeding: Feeding) -> Change:
        return {"requests": joined(Feeding, [*parts_of(self.best.settings["requests"]), feeding])}

    def with_options(self, **options: str) -> Change:
        return {"options": self.best.settings["options"] | options}

    def offered(self, *choices: dict[str, str]) -> list[Change]:
        """Those choices of options whose keys the runtime has, and the user has not set."""
        free = set(self.binding.options) - self.spec.option.keys()
        return [self.with_options(**options) for options in choices if options.keys() <= free]

    def on_binding(self, binding: RuntimeBinding) -> Change:
        """Without what only the present runtime takes."""
        if binding == self.binding:
            return {}
        rewrites = set(parts_of(self.best.settings["rewrite"])) - {Rewrite.FUSION} if "onnx" in binding.formats else ()
        return {
            "runtime": binding.runtime,
            "provider": binding.stored_provider,
            "python": binding.python,
            "rewrite": joined(Rewrite, rewrites),
            "options": {name: values[0] for name, values in self.spec.option.items() if name in binding.options},
        }


@dataclass(frozen=True)
class Step:
    name: str
    propose: Callable[[Situation], Proposed]
    # The name of the metric by which it is judged, if that is not the optimization's.
    aim: Callable[[Situation], str | None] = lambda now: None
