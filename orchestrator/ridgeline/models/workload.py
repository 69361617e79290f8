"""A model with its sizes bound: what one call is fed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ridgeline.errors import RidgelineError
from ridgeline.models import samples, shapes
from ridgeline.models.fills import choose_fills
from ridgeline.models.graph import Graph
from ridgeline.models.shapes import Shape
from ridgeline.models.work import habits
from ridgeline_agents.protocol.settings import Fill, Input, Samples


@dataclass(frozen=True)
class Workload:
    """`refusal` says why the model cannot take this batch, if it cannot. `rebatch` and `erratic` are as in a Job."""

    batch: int
    dims: dict[str, int]
    inputs: tuple[Input, ...]
    guesses: list[str]
    refusal: str | None
    rebatch: bool
    erratic: str | None

    def sample_shapes(self) -> list[list[int]]:
        """The shapes without the batch. Results are comparable only when these agree."""
        return [[size for axis, size in enumerate(spec.shape) if axis != spec.batch_axis] for spec in self.inputs]


class Binder:
    """Applies a sweep's --batch, --dim, --shape, --input and --fill to one model."""

    def __init__(
        self,
        graph: Graph,
        dims: Mapping[str, Sequence[int]],
        given: Mapping[str, Shape],
        arrays: Mapping[str, list[samples.Array]],
        fills: Mapping[str, Fill],
    ) -> None:
        self._graph, self._fills = graph, fills
        self._shapes = shapes.given_shapes(graph, given)
        self.batching = shapes.find_batch(graph.inputs, dims)
        axes = self.batching.axes
        self._samples: dict[str, Samples] = {}
        assigned = samples.assign(graph, arrays)
        for port in graph.inputs:
            if port.name in assigned:
                axis = axes.get(port.name) if self.batching.fixed in (None, 1) else None
                self._samples[port.name], self._shapes[port.name] = samples.layout(assigned[port.name], port, axis)
        self._habits: tuple[str | None, bool] | None = None
        batch_names = {port.sizes[axes[port.name]] for port in graph.inputs if port.sizes and port.name in axes}
        names = shapes.size_names(graph)
        self.dims = {name: sizes for name, sizes in dims.items() if name in names and name not in batch_names}
        implied = [size for name, sizes in dims.items() if name in batch_names for size in sizes]
        implied += [shape[axes[name]] for name, shape in self._shapes.items() if axes.get(name, 99) < len(shape)]
        self._implied = list(dict.fromkeys(implied))

    def batches(self, asked: Sequence[int]) -> Sequence[int]:
        """A batch may also come from --shape or --dim, but two different ones are a mistake."""
        if 0 in self._implied:
            raise RidgelineError("The batch cannot be 0.")
        if asked and (other := set(self._implied) - {1, *asked}):
            raise RidgelineError(f"--shape or --dim sets the batch to {min(other)}, and --batch differs. Give it once.")
        return asked or self._implied or [1]

    def _refusal(self, batch: int) -> str | None:
        fixed = self.batching.fixed
        if batch == 1 or batch == fixed:
            return None
        if not self.batching.axes:
            return "No input has a batch axis, so only batch 1 can run."
        return None if fixed in (None, 1) else f"The file fixes the batch at {fixed}. Export it with a variable batch."

    def bind(self, batch: int, dims: Mapping[str, int]) -> Workload:
        graph, batching = self._graph, self.batching
        known = shapes.known_dims(graph, dims, self._shapes, batching)
        bound = shapes.bind(graph, batching, batch, known, self._shapes)
        # Where the leading size is fixed above 1, the call stays whole: it cannot be split into samples.
        axes = batching.axes if batching.fixed in (None, 1) else {}
        fills, guessed = choose_fills(graph, bound, axes, known, self._fills)
        inputs = tuple(
            Input(
                port.name,
                str(port.dtype),
                bound[port.name],
                axes.get(port.name),
                fills[port.name],
                self._samples.get(port.name),
            )
            for port in graph.inputs
        )
        guesses = [
            *([] if batch == batching.fixed else batching.guesses),
            *(why for name, why in guessed.items() if name not in self._samples),
        ]
        self._habits = self._habits or habits(
            graph, [spec.name for spec in inputs if spec.samples or spec.fill.rule != "constant"]
        )
        operator, spelt_out = self._habits
        if operator:
            advice = "" if self._samples else " Give real samples with --input."
            guesses.append(f"Its time depends on the input's values, through {operator}.{advice}")
        erratic = operator and f"they depend on the data, through {operator}"
        rebatch = bool(axes) and (batching.fixed == 1 or spelt_out)
        return Workload(batch, known, inputs, guesses, self._refusal(batch), rebatch, erratic)
