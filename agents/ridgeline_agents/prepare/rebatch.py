"""Rewrites a model that is fixed at batch 1. It follows the batch axis from node to node, and scales the constants
that spell the batch out. The result is never trusted: its outputs are checked against single runs."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE, RebatchRequest, graphs
from ridgeline_agents.prepare.graphs import READS_SHAPE, constant_of, forget_shapes, infer_shapes, sizes
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.protocol.settings import Input

RECURRENT = {"LSTM", "GRU", "RNN"}
# These keep the elements in their order, and change only the shape.
RESHAPING = {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}
# Which input of an operator gives its output's shape.
SHAPE_INPUTS = {"Reshape": 1, "Resize": 3}
# The batch axis of a recurrent operator's inputs, by their place: its lengths and its first states.
RECURRENT_BATCH_AXES = {4: 0, 5: 1, 6: 1}


def _replace_input(node: ir.Node, index: int, array: Any) -> None:
    """As a node of its own, since others may share the old constant, and old IR versions restrict initializers."""
    constant = ir.node(
        "Constant", [], {"value": ir.tensor(np.ascontiguousarray(array))}, name=f"{node.name}/batch{index}"
    )
    constant.outputs[0].name = f"{node.outputs[0].name}/batch{index}"
    node.prepend(constant)
    node.replace_input_with(index, constant.outputs[0])


def _axis_after_reshape(before: tuple[int, ...], axis: int, after: tuple[int, ...]) -> int:
    """The first axis with as many elements in front of it as the batch had, or else the one that swallowed it."""
    outer = math.prod(before[:axis])
    for candidate in range(len(after)):
        if math.prod(after[:candidate]) == outer or math.prod(after[: candidate + 1]) > outer:
            return candidate
    return 0


def _next_axis(node: ir.Node, source: ir.Value, axis: int, output: ir.Value) -> int:
    """Where the batch lies in one of the node's outputs, given that it is at `axis` in the input `source`."""
    before, after = sizes(source), sizes(output)
    if node.op_type == "Transpose" and before:
        order = node.attributes.get_ints("perm") or reversed(range(len(before)))
        return list(order).index(axis)
    if node.op_type in RECURRENT and not node.attributes.get_int("layout"):
        # Its first output is [steps, directions, batch, hidden], and its last states lack the steps.
        return 2 if output is node.outputs[0] else 1
    if not before or not after:
        return axis
    if len(before) == len(after) and node.op_type != "Reshape":
        return axis
    if node.op_type in RESHAPING:
        return _axis_after_reshape(before, axis, after)
    if axis == 0:
        return 0
    return max(0, axis + len(after) - len(before))  # as broadcasting does, count from the last axis


def _scale_target_shape(node: ir.Node, axis: int, batch: int) -> None:
    index = SHAPE_INPUTS[node.op_type]
    shape = constant_of(node.inputs[index]) if index < len(node.inputs) else None
    if shape is None or shape.size <= axis:
        return
    shape, known = shape.copy(), sizes(node.outputs[0])
    if known:
        shape[axis] = known[axis] * batch
    elif shape[axis] > 0:  # 0 and -1 follow the input by themselves
        shape[axis] *= batch
    else:
        return
    _replace_input(node, index, shape)


def _scale_constants(node: ir.Node, axis: int, batch: int) -> None:
    """`axis` is where the batch lies in the node's output."""
    if node.op_type in SHAPE_INPUTS:
        _scale_target_shape(node, axis, batch)
    elif node.op_type == "Concat":
        for index, array in enumerate(map(constant_of, node.inputs)):
            if array is not None and array.ndim > axis:  # such as a class token
                _replace_input(node, index, np.concatenate([array] * batch, axis))
    elif node.op_type in RECURRENT:
        for index, array in enumerate(map(constant_of, node.inputs)):
            if array is not None and index in RECURRENT_BATCH_AXES:
                _replace_input(node, index, np.repeat(array, batch, RECURRENT_BATCH_AXES[index]))


def _check_keeps_batch(node: ir.Node, source: ir.Value, axis: int) -> None:
    before = sizes(source)
    if node.op_type == "Squeeze" and before and axis in [squeezed % len(before) for squeezed in graphs.axes_of(node)]:
        raise Unsupported(f"The batch cannot be changed: node {node.name} (Squeeze) drops its axis. Export it anew.")


def _declare_shapes(model: ir.Model, input_axes: dict[ir.Value, int], batch: int) -> None:
    """Give the inputs their new batch. Of all other shapes, only the outputs' ranks still hold."""
    ranks = {value: len(value.shape) for value in model.graph.outputs if value.shape is not None}
    forget_shapes(model)
    for value, rank in ranks.items():
        value.shape = ir.Shape([None] * rank)
    for value, batch_axis in input_axes.items():
        if value.shape is not None:
            value.shape = ir.Shape([batch if axis == batch_axis else size for axis, size in enumerate(value.shape)])


def rebatch(model: ir.Model, inputs: Sequence[Input], batch: int) -> None:
    """In place. `inputs` are at batch 1."""
    infer_shapes(model, {spec.name: spec.shape for spec in inputs})
    axes_by_name = {spec.name: spec.batch_axis for spec in inputs if spec.batch_axis is not None}
    input_axes = {value: axes_by_name[value.name] for value in model.graph.inputs if value.name in axes_by_name}
    batch_axes = dict(input_axes)
    for node in list(model.graph.all_nodes()):
        source = next((value for value in node.inputs if value in batch_axes), None)
        if source is None or node.op_type in READS_SHAPE:
            continue
        _check_keeps_batch(node, source, batch_axes[source])
        for output in node.outputs:
            batch_axes[output] = _next_axis(node, source, batch_axes[source], output)
        _scale_constants(node, batch_axes[node.outputs[0]], batch)
    _declare_shapes(model, input_axes, batch)


def _share_weight_files(source: Path, folder: Path) -> None:
    """Link the files beside the graph into `folder`, or copy them where links are not possible."""
    for weights in source.parent.rglob("*"):
        if not weights.is_file() or weights == source:
            continue
        target = folder / weights.relative_to(source.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(weights, target)
        except OSError:
            shutil.copyfile(weights, target)


def run(request: RebatchRequest) -> Product:
    folder = Path(request.folder)
    _share_weight_files(Path(request.source), folder)
    model = graphs.load(request.source)
    rebatch(model, request.inputs, request.batch)
    ir.save(model, folder / MAIN_FILE)
    return Product(main=MAIN_FILE, recipe=f"rewritten for batch {request.batch}")
