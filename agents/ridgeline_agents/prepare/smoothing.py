"""Moves the outliers of activations into the weights, as SmoothQuant does. In float, the outputs stay the same.

One int8 scale serves all of an activation, so a few large channels leave the others only a few levels. Each channel is
divided by a factor, and its row of the weights is multiplied by it.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ridgeline_agents.prepare import graphs
from ridgeline_agents.prepare.graphs import Editor, constant_of
from ridgeline_agents.trial.tensors import Array, Feed

# A channel that is never used must not get an endless factor.
LEAST_PEAK = 1e-5


def _products_by_input(graph: ir.Graph) -> dict[ir.Value, list[ir.Node]]:
    products = defaultdict(list)
    for node in graph:
        given, weights = node.inputs if node.op_type == "MatMul" else (None, None)
        if given and weights and weights.is_initializer() and graphs.rank_of(weights) == 2 and len(weights.uses()) == 1:
            products[given].append(node)
    return products


def _peaks(path: Path, large: bool, feeds: Iterable[Feed]) -> dict[str | None, Array]:
    """Each channel's largest magnitude, by the name of each product's input."""
    model, names = graphs.load(path), {}
    for given, (first, *_) in _products_by_input(model.graph).items():
        edit, channels = Editor(first), len(constant_of(first.inputs[1]))  # type: ignore[arg-type]
        rows = edit.op("Reshape", edit.op("Abs", given), [1, -1, channels])
        peak = edit.op("GlobalMaxPool", edit.op("Transpose", rows, perm=[0, 2, 1]))  # it is the same in every opset
        peak.type, names[peak.name] = ir.TensorType(ir.DataType.FLOAT), given.name
        model.graph.outputs.append(peak)
    ir.save(model, "peaks.onnx", external_data="peaks.bin" if large else None)
    session = ort.InferenceSession("peaks.onnx", providers=["CPUExecutionProvider"])
    by_feed = [session.run(list(names), feed) for feed in feeds]
    return {
        name: np.max(each, axis=0).ravel()
        for name, each in zip(names.values(), zip(*by_feed, strict=True), strict=True)
    }


def smoothed(path: Path, large: bool, feeds: Iterable[Feed]) -> Path:
    """A copy in the scratch folder."""
    peaks, model = _peaks(path, large, feeds), graphs.load(path)
    for given, products in _products_by_input(model.graph).items():
        weights = {
            value: value.const_value.numpy() for node in products if (value := node.inputs[1]) and value.const_value
        }
        of_weights = np.max([np.abs(array).max(axis=1) for array in weights.values()], axis=0)
        factors = np.sqrt(peaks[given.name].clip(LEAST_PEAK) / of_weights.clip(LEAST_PEAK))
        divided = Editor(products[0]).op("Mul", given, 1 / factors)
        for node in products:
            node.replace_input_with(0, divided)
        for value, array in weights.items():
            value.const_value = ir.tensor(array * factors[:, np.newaxis], name=value.name)
    ir.save(model, "smooth.onnx", external_data="smooth.bin" if large else None)
    return Path("smooth.onnx")
