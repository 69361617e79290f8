"""The reference run: one sample a call, on the CPU."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ridgeline_agents.cache.product import Product
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol import codec
from ridgeline_agents.trial import sketch
from ridgeline_agents.trial.loading import LocalModel, open_session
from ridgeline_agents.trial.tensors import Feeder, save_outputs

OUTPUTS_FILE = "outputs.npz"
# It lies beside the outputs.
SKETCH_FILE = "sketch.json"


@dataclass(frozen=True)
class ReferenceRequest:
    model: LocalModel
    samples: list[int]
    folder: str


PROGRAM = Program(__name__, ReferenceRequest, Product)


def run(request: ReferenceRequest) -> Product:
    """Save each sample's outputs. The first runs again at the end, which shows whether the outputs are random."""
    feeder = Feeder(request.model.inputs)
    session, _ = open_session(request.model, feeder.feed())
    calls = [session.outputs(feeder.feed(sample)) for sample in [*request.samples, request.samples[0]]]
    save_outputs(os.path.join(request.folder, OUTPUTS_FILE), calls)
    sketched = sketch.sketch([feeder.feed(sample) for sample in range(sketch.SAMPLES)], calls[: sketch.SAMPLES])
    Path(request.folder, SKETCH_FILE).write_text(codec.encode(sketched))
    return Product(main=OUTPUTS_FILE)
