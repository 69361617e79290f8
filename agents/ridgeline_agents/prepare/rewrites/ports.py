"""Changes what a graph takes and gives."""

import numpy as np
import onnx_ir as ir

from ridgeline_agents.prepare import RewritesRequest
from ridgeline_agents.prepare.graphs import IR_WITH_UNLISTED_WEIGHTS, Editor
from ridgeline_agents.trial.tensors import Feeder


def drop_outputs(model: ir.Model, request: RewritesRequest) -> str | None:
    unwanted = [value for value in model.graph.outputs if request.outputs and value.name not in request.outputs]
    for value in unwanted:
        model.graph.outputs.remove(value)
    return f"without {', '.join(str(value.name) for value in unwanted)}" if unwanted else None


def unlist_weights(model: ir.Model, request: RewritesRequest) -> str | None:
    """A call may replace a weight that is listed as an input, so no runtime can fold or pack it."""
    listed = [value for value in model.graph.inputs if value.is_initializer()]
    for value in listed:
        model.graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, IR_WITH_UNLISTED_WEIGHTS)
    return f"{len(listed)} of its inputs made constant weights" if listed else None


def take_bytes(model: ir.Model, request: RewritesRequest) -> str | None:
    """A picture then crosses to the device at a quarter of the size, and is normalized there."""
    pixels = Feeder(request.inputs).pixels() if request.inputs else {}
    for value in (value for value in model.graph.inputs if value.name in pixels):
        assert value.name and value.dtype
        uses, edit = list(value.uses()), Editor(model.graph[0])
        scale, offset = np.asarray(pixels[value.name], value.dtype.numpy())
        normalized = edit.op("Add", edit.op("Mul", edit.op("Cast", value, to=int(value.dtype)), scale), offset)
        for node, place in uses:
            node.replace_input_with(place, normalized)
        value.type = ir.TensorType(ir.DataType.UINT8)
        return f"{value.name} as uint8, normalized in the graph"
    return None
