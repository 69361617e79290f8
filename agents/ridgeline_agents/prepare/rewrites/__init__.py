"""Changes a graph so that it gives the same outputs for less work.

Each rewrite changes the model in place, and says what it did. It returns None if nothing matched.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE, LevelRequest, RewritesRequest, graphs
from ridgeline_agents.prepare.rewrites import fusion, positions
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL, ENCODER_FILE
from ridgeline_agents.protocol.enums import Feeding, Rewrite
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.trial.tensors import Feeder


def _drop_outputs(model: ir.Model, request: RewritesRequest) -> str | None:
    unwanted = [value for value in model.graph.outputs if request.outputs and value.name not in request.outputs]
    for value in unwanted:
        model.graph.outputs.remove(value)
    return f"without {', '.join(str(value.name) for value in unwanted)}" if unwanted else None


def _unlist_weights(model: ir.Model, request: RewritesRequest) -> str | None:
    count = graphs.unlist_weights(model)
    return f"{count} of its inputs made constant weights" if count else None


def _take_bytes(model: ir.Model, request: RewritesRequest) -> str | None:
    """A picture then crosses to the device at a quarter of the size, and is normalized there."""
    pixels = Feeder(request.inputs).pixels() if request.inputs else {}
    for value in (value for value in model.graph.inputs if value.name in pixels):
        assert value.name and value.dtype
        uses, edit = list(value.uses()), graphs.Editor(model.graph[0])
        scale, offset = np.asarray(pixels[value.name], value.dtype.numpy())
        normalized = edit.op("Add", edit.op("Mul", edit.op("Cast", value, to=int(value.dtype)), scale), offset)
        for node, place in uses:
            node.replace_input_with(place, normalized)
        value.type = ir.TensorType(ir.DataType.UINT8)
        return f"{value.name} as uint8, normalized in the graph"
    return None


REWRITES: dict[str, Callable[[ir.Model, RewritesRequest], str | None]] = {
    Rewrite.OUTPUTS: _drop_outputs,
    Rewrite.WEIGHTS: _unlist_weights,
    Rewrite.POSITIONS: positions.apply,
    Rewrite.FUSION: fusion.apply,
    Feeding.UINT8: _take_bytes,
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
    recipes = [*(f"encoder: {said}" for said in of_encoder.values()), *of_main.values()]
    return Product(main=MAIN_FILE, recipe="; ".join(recipes))


def set_level(request: LevelRequest) -> Product:
    """Unlike a rewrite, this changes the arithmetic: that of the products with packed weights."""
    model = graphs.load(request.source)
    products = [node for node in model.graph.all_nodes() if node.op_type == "MatMulNBits"]
    if not products:
        raise Unsupported(f"{ACCURACY_LEVEL} is for MatMulNBits, and the model has none.")
    for node in products:
        node.attributes[ACCURACY_LEVEL] = ir.AttrInt64(ACCURACY_LEVEL, request.level)
    graphs.save(ir.external_data.load_to_model(model), request)
    return Product(main=MAIN_FILE, recipe=f"{ACCURACY_LEVEL} set to {request.level}")
