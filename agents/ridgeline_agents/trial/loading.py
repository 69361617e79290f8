"""A model as a child process is told of it, and how it is built and loaded."""

import importlib
from dataclasses import dataclass
from typing import Any

from ridgeline_agents.errors import failing_as
from ridgeline_agents.processes.program import MakeRequest, Program
from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.workload import workload_of
from ridgeline_agents.runtimes import Load, Session
from ridgeline_agents.trial.tensors import Feed, Feeder, LocalInputs
from ridgeline_agents.trial.timing import now


@dataclass(frozen=True, kw_only=True)
class LocalModel:
    """A file on this machine, and how to run it. `adapter` is a runtime's module, and `target` names its device."""

    path: str
    adapter: str
    target: str
    settings: Settings
    inputs: LocalInputs
    # Whether a call may hold fewer samples than the batch.
    partial_batches: bool = False
    decoder: Decoder | None = None
    has_company: bool = False

    @property
    def varying_axes(self) -> dict[str, list[int]]:
        axes = {spec.name: [varying.axis for varying in spec.varying] for spec in self.inputs.specs}
        for spec in self.inputs.specs:
            if self.partial_batches and spec.batch_axis is not None:
                axes[spec.name].append(spec.batch_axis)
        return {name: varying for name, varying in axes.items() if varying}


@dataclass(frozen=True, kw_only=True)
class BuildRequest(MakeRequest):
    """`shapes` has every input's. The model lists only those inputs whose values may set other shapes."""

    model: LocalModel
    shapes: dict[str, tuple[int, ...]]


BUILD = Program(f"{__name__}:build", BuildRequest, Product)
DERIVE = Program(f"{__name__}:derive", BuildRequest, Product, failure="The converter failed")


def timed_load(model: LocalModel, load: Load) -> tuple[Any, float]:
    """The adapter's session, and the seconds that loading took."""
    adapter = importlib.import_module(model.adapter)
    start = now()
    with failing_as(f"{model.settings.runtime} could not load the model"):
        session = adapter.load(load)
    return session, now() - start


def open_session(model: LocalModel, feed: Feed, profiling: bool = False) -> tuple[Session, float]:
    """For the shapes of `feed`."""
    workload = workload_of(model.settings)
    opener = workload.part("session").open_session if workload.has_own_session else open_graph
    return opener(model, feed, profiling)


def open_graph(model: LocalModel, feed: Feed, profiling: bool) -> tuple[Session, float]:
    shapes = {name: array.shape for name, array in feed.items()}
    load = Load(model.path, model.target, model.settings, shapes, profiling=profiling, varying_axes=model.varying_axes)
    return timed_load(model, load)


def build(request: BuildRequest) -> Product:
    """Have the runtime build the model into its own format."""
    model = request.model
    adapter = importlib.import_module(model.adapter)
    load = Load(model.path, model.target, model.settings, request.shapes, short_inputs=Feeder(model.inputs).feed())
    start = now()
    with failing_as(f"{model.settings.runtime} could not convert the model"):
        main = adapter.build(load, request.folder)
    return Product(main=main, build_ms=(now() - start) * 1e3)


def derive(request: BuildRequest) -> Product:
    """Have the runtime's own tool make the file in another precision."""
    model = request.model
    load = Load(model.path, model.target, model.settings, request.shapes)
    product: Product = importlib.import_module(model.adapter).derive(load, request.folder)
    return product
