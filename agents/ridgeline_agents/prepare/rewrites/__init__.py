"""Changes a graph so that it gives the same outputs for less work.

Each rewrite changes the model in place, and says what it did. It returns None if nothing matched.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE, RewritesRequest, graphs
from ridgeline_agents.prepare.rewrites import fusion, ports, positions
from ridgeline_agents.protocol.decoders import ENCODER_FILE
from ridgeline_agents.protocol.enums import Feeding, Rewrite
from ridgeline_agents.protocol.measurements import Product

REWRITES: dict[str, Callable[[ir.Model, RewritesRequest], str | None]] = {
    Rewrite.OUTPUTS: ports.drop_outputs,
    Rewrite.WEIGHTS: ports.unlist_weights,
    Rewrite.POSITIONS: positions.apply,
    Rewrite.FUSION: fusion.apply,
    Feeding.UINT8: ports.take_bytes,
}


def _rewrite(request: RewritesRequest) -> dict[str, str]:
    """What each rewrite did that matched, by its name."""
    model, done = graphs.load(request.source), {}
    for name in request.names:
        declared = {value.name: value.shape for value in model.graph.outputs}
        if said := REWRITES[name](model, request):
            done[name] = said
        RemoveUnusedNodesPass()(model)
        graphs.forget_shapes(model)
        for value in model.graph.outputs:
            shape = declared[value.name]
            is_cut = shape and len(shape) == 3 and (value.name, name) == (request.last_of, Rewrite.POSITIONS)
            value.shape = ir.Shape([shape[0], None, shape[2]]) if shape and is_cut else shape
    graphs.save(ir.external_data.load_to_model(model), request, model.ir_version)
    return done


def run(request: RewritesRequest) -> Product:
    encoder = Path(request.source).with_name(ENCODER_FILE)
    of_encoder = _rewrite(replace(request, source=str(encoder), last_of=None)) if encoder.exists() else {}
    of_main = _rewrite(request)
    if idle := [name for name in request.names if name not in of_encoder | of_main]:
        raise Unsupported(f"The rewrite `{idle[0]}` finds nothing to change in this graph.")
    return Product(
        main=MAIN_FILE, recipe="; ".join([*(f"encoder: {said}" for said in of_encoder.values()), *of_main.values()])
    )
