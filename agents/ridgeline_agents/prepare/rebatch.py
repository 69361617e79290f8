"""Rewrites a model that is fixed at batch 1. It follows the batch axis from node to node, and scales the constants
that spell the batch out. The result is never trusted: its outputs are checked against single runs."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import MAIN_FILE
from ridgeline_agents.prepare.flow import READS_SHAPE, forget_shapes, infer_shapes, name_nodes, sizes

RECURRENT = {"LSTM", "GRU", "RNN"}


def _constant(value: ir.Value | None) -> Any:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None else np.array(tensor.numpy())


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
    return next((k for k in range(len(after)) if math.prod(after[:k]) == outer or math.prod(after[: k + 1]) > outer), 0)


def _next_axis(node: ir.Node, source: ir.Value, axis: int, output: ir.Value) -> int:
    before, after = sizes(source), sizes(output)
    if node.op_type == "Transpose" and before:
        return list(node.attributes.get_ints("perm") or reversed(range(len(before)))).index(axis)
    if node.op_type in RECURRENT and not node.attributes.get_int("layout"):
        return 2 if output is node.outputs[0] else 1
    if not before or not after or (len(before) == len(after) and node.op_type != "Reshape"):
        return axis
    if node.op_type in ("Reshape", "Squeeze", "Unsqueeze", "Flatten"):
        return _axis_after_reshape(before, axis, after)
    return axis and max(0, axis + len(after) - len(before))


def _scale_constants(node: ir.Node, axis: int, batch: int) -> None:
    """`axis` is where the batch lies in the node's output."""
    constants = [
        _constant(value) if node.op_type in ("Reshape", "Resize", "Concat", *RECURRENT) else None
        for value in node.inputs
    ]
    for index, array in enumerate(constants):
        if array is None:
            continue
        if (node.op_type, index) in (("Reshape", 1), ("Resize", 3)) and array.size > axis:
            known = sizes(node.outputs[0])
            if known or array[axis] > 0:
                array[axis] = (known[axis] if known else array[axis]) * batch
                _replace_input(node, index, array)
        elif node.op_type == "Concat" and array.ndim > axis:  # such as a class token
            _replace_input(node, index, np.concatenate([array] * batch, axis))
        elif node.op_type in RECURRENT and index in (4, 5, 6):  # lengths and first states
            _replace_input(node, index, np.repeat(array, batch, 0 if index == 4 else 1))


def _check(node: ir.Node, source: ir.Value, axis: int) -> None:
    before = sizes(source)
    axes = _constant(node.inputs[1]) if node.op_type == "Squeeze" and node.inputs[1:] else node.attributes.get("axes")
    listed = list(axes.value if isinstance(axes, ir.Attr) else [] if axes is None else axes)
    if node.op_type == "Squeeze" and before and axis in [int(item) % len(before) for item in listed]:
        raise Unsupported(f"The batch cannot be changed: node {node.name} (Squeeze) drops its axis. Export it anew.")


def rebatch(model: ir.Model, inputs: list[dict[str, Any]], batch: int) -> None:
    """`inputs` are described at batch 1."""
    name_nodes(model)
    infer_shapes(model, {item["name"]: item["shape"] for item in inputs})
    given = {item["name"]: item["batch_axis"] for item in inputs if item["batch_axis"] is not None}
    axes = {value: given[value.name] for value in model.graph.inputs if value.name in given}
    for node in list(model.graph.all_nodes()):
        source = next((value for value in node.inputs if value in axes), None)
        if source is None or node.op_type in READS_SHAPE:
            continue
        _check(node, source, axes[source])
        axes |= {output: _next_axis(node, source, axes[source], output) for output in node.outputs}
        _scale_constants(node, axes[node.outputs[0]], batch)
    ranks = {value: len(value.shape) for value in model.graph.outputs if value.shape is not None}
    forget_shapes(model)
    for value, rank in ranks.items():
        value.shape = ir.Shape([None] * rank)
    for value in model.graph.inputs:
        if value.name in given and value.shape is not None:
            value.shape = ir.Shape([batch if axis == axes[value] else size for axis, size in enumerate(value.shape)])


def run(request: dict[str, Any]) -> dict[str, Any]:
    source, folder = Path(request["model"]), Path(request["folder"])
    for weights in source.parent.rglob("*"):
        if weights.is_file() and weights != source:
            target = folder / weights.relative_to(source.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(weights, target)
            except OSError:
                shutil.copyfile(weights, target)
    model = ir.load(source)
    rebatch(model, request["inputs"], request["batch"])
    ir.save(model, folder / MAIN_FILE)
    return {}
