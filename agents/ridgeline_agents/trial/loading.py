"""A model as a child process is told of it, and how it is loaded."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from ridgeline_agents.errors import failing_as
from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import DecoderSession, Load, Session
from ridgeline_agents.trial.tensors import Feed, LocalInputs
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

    @property
    def varying_axes(self) -> dict[str, list[int]]:
        axes = {spec.name: [varying.axis for varying in spec.varying] for spec in self.inputs.specs}
        for spec in self.inputs.specs:
            if self.partial_batches and spec.batch_axis is not None:
                axes[spec.name].append(spec.batch_axis)
        return {name: varying for name, varying in axes.items() if varying}


def _timed_load(model: LocalModel, load: Load) -> tuple[Any, float]:
    adapter = importlib.import_module(model.adapter)
    start = now()
    with failing_as(f"{model.settings.runtime} could not load the model"):
        session = adapter.load(load)
    return session, now() - start


def open_session(model: LocalModel, feed: Feed, profiling: bool = False) -> tuple[Session, float]:
    """A session for the shapes of `feed`, and the seconds that loading took."""
    shapes = {name: array.shape for name, array in feed.items()}
    load = Load(model.path, model.target, model.settings, shapes, profiling=profiling, varying_axes=model.varying_axes)
    return _timed_load(model, load)


def open_decoder(model: LocalModel, profiling: bool = False) -> tuple[DecoderSession, float]:
    """As `open_session`, for sequences of any length."""
    decoder = model.decoder
    assert decoder
    load = Load(
        model.path,
        model.target,
        model.settings,
        decoder.shapes(model.settings.batch, new=1, past=1),
        profiling=profiling,
        varying_axes=decoder.varying_axes,
        decoder=decoder,
    )
    return _timed_load(model, load)
