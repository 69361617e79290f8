"""Exports a PyTorch module to ONNX, and checks the file against the module at sizes other than those traced."""

import contextlib
import inspect
import io
import logging
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import first_line
from ridgeline.formats import DEFAULT_DIM_KEY
from ridgeline.formats.checkpoint import made_once, need_pytorch
from ridgeline.formats.ports import check_names
from ridgeline_agents.file_cache import files_of_product
from ridgeline_agents.prepare.graphs import INLINE_BYTES
from ridgeline_agents.protocol.files import digest

Tensors = dict[str, Any]
# By input, the names of the axes that may have any size.
Axes = Mapping[str, Mapping[int, str]]

BATCH = "batch_size"
OPSET = 18
# As a relative L2 error. Rounding alone leaves about a hundredth of this.
TOLERANCE = 1e-3
OPERATOR = re.compile(r"(?:OpOverload\(op='|torch\.ops\.)(\w+\.\w+)|\b(aten::\w+)")


def _failure(error: BaseException) -> RidgelineError:
    """With its root cause, and the last operator that any cause names."""
    named = OPERATOR.search(str(error))
    while error.__cause__:
        error = error.__cause__
        named = OPERATOR.search(str(error)) or named
    where = f" at the operator {named[1] or named[2]}" if named else ""
    return RidgelineError(f"PyTorch's exporter failed{where}: {first_line(error)}")


def _traced(module: Any, call: Callable[[Tensors], Tensors], feed: Tensors, axes: Axes, outputs: Sequence[str]) -> Any:
    import torch

    base: Any = torch.nn.Module

    class Whole(base):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, inputs: list[Any]) -> tuple[Any, ...]:
            return tuple(call(dict(zip(feed, inputs, strict=True))).values())

    sizes = ([dict(axes.get(name, {})) for name in feed],)
    options = {"input_names": list(feed), "output_names": list(outputs), "opset_version": OPSET, "verbose": False}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
            export: Any = torch.onnx.export
            return export(Whole().eval(), (list(feed.values()),), dynamic_shapes=sizes, **options).model
    except Exception as error:  # each stage of the exporter has its own kinds
        raise _failure(error) from error


def _tidy(model: Any, axes: Axes) -> None:
    """The exporter leaves stack traces, which name this computer's folders, and its own names for sizes."""
    import onnx_ir as ir

    graph = model.graph
    ports = {value.name for value in (*graph.inputs, *graph.outputs)}
    known = {name for of_input in axes.values() for name in of_input.values()}
    for holder in (model, graph, *graph.all_nodes(), *graph.inputs, *graph.initializers.values()):
        holder.metadata_props.clear()
    for node in graph.all_nodes():
        for value in node.outputs:
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.shape = value.type = None
                value.name += "_inner" * (value.name in ports)
    for value in graph.inputs:
        value.shape = ir.Shape([axes.get(value.name, {}).get(axis, size) for axis, size in enumerate(value.shape)])
    for value in graph.outputs:
        value.shape = ir.Shape([size if isinstance(size, int) or size.value in known else None for size in value.shape])


def _verify(path: Path, feed: Tensors, expected: Tensors) -> None:
    import onnxruntime

    sizes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in list(feed.items())[:3])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        outputs = session.run(list(expected), {name: tensor.numpy() for name, tensor in feed.items()})
    except Exception as error:  # ONNX Runtime's kinds share no base
        raise RidgelineError(f"The export does not run on {sizes}: {first_line(error)}") from None
    for (name, tensor), got in zip(expected.items(), outputs, strict=True):
        wanted, subject = tensor.double().numpy(), f"On {sizes}, the export's {name}"
        if got.shape != wanted.shape:
            raise RidgelineError(f"{subject} is {list(got.shape)}, and PyTorch's {list(wanted.shape)}.")
        if (np.isfinite(got) != np.isfinite(wanted)).any():
            raise RidgelineError(f"{subject} has NaN or infinity where PyTorch's does not.")
        got, wanted = (np.nan_to_num(array, posinf=0, neginf=0) for array in (got, wanted))
        distance = np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1)
        if distance > TOLERANCE:
            raise RidgelineError(f"{subject} has a relative error of {distance:.2g} from PyTorch's.")


def write_onnx(
    path: Path,
    module: Any,
    call: Callable[[Tensors], Tensors],
    feeds: Sequence[Tensors],
    axes: Axes,
    **usual_sizes: int,
) -> None:
    """`call` runs the module. The first of the `feeds` is traced, and the others check the file."""
    import onnx_ir as ir
    import torch

    with torch.no_grad():
        expected = [call(feed) for feed in feeds]
    for name in (name for name, tensor in expected[0].items() if tensor.isnan().any()):
        unset = [key for key, weight in module.named_parameters() if weight.isnan().any()]
        raise RidgelineError(f"In PyTorch, its {name} holds NaN" + (f", since it lacks {unset[0]}." if unset else "."))
    model = _traced(module, call, feeds[0], axes, list(expected[0]))
    _tidy(model, axes)
    model.metadata_props.update({DEFAULT_DIM_KEY + name: str(size) for name, size in usual_sizes.items()})
    is_large = sum(value.const_value.nbytes for value in model.graph.initializers.values()) > INLINE_BYTES
    ir.save(model, path, external_data=f"{path.stem}.weights" if is_large else None)
    for feed, outputs in zip(feeds[1:], expected[1:], strict=True):
        _verify(path, feed, outputs)


def _resized(tensor: Any, sizes: Mapping[int, int]) -> Any:
    """By repeating its values."""
    for axis, size in sizes.items():
        tensor = tensor[(slice(None),) * axis + ([place % tensor.shape[axis] for place in range(size)],)]
    return tensor


def _by_name(outputs: Any) -> Tensors:
    if isinstance(outputs, tuple | list):
        outputs = {f"output_{place}": value for place, value in enumerate(outputs)}
    named = outputs if isinstance(outputs, Mapping) else {"output": outputs}
    return {name: value for name, value in named.items() if hasattr(value, "shape")}


def export(module: Any, example: Any, *, varying: Axes | None = None, name: str | None = None) -> Path:
    """Export a `torch.nn.Module` on the CPU to ONNX, check it at other sizes, and return a file to give as a model.

    `example` is a tensor, a tuple of them, or a dict of keyword arguments, each with its batch first. `varying` names
    the other axes that may change, as in `{"input_ids": {1: "length"}}`. `name` is by default the module's class.
    """
    name = re.sub(r"[^\w.-]", "_", name or type(module).__name__)
    need_pytorch(name)
    import torch

    by_keyword, feed = isinstance(example, Mapping), example
    if not by_keyword:
        given = example if isinstance(example, tuple | list) else [example]
        parameters = inspect.signature(module.forward).parameters.values()
        taken = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        feed = {taken[place] if place < len(taken) else f"input_{place}": value for place, value in enumerate(given)}
    feed = {key: torch.as_tensor(value).detach() for key, value in feed.items()}
    check_names("varying", varying or {}, list(feed), "input")
    axes = {key: {0: BATCH, **(varying or {}).get(key, {})} for key, tensor in feed.items() if tensor.ndim}
    usual = {size: feed[key].shape[axis] for key in axes for axis, size in axes[key].items() if size != BATCH}

    def at(batch: int, times: int) -> Tensors:
        sizes = {BATCH: batch} | {size: max(value * times // 2, 2) for size, value in usual.items()}
        return {
            key: _resized(feed[key], {axis: sizes[size] for axis, size in axes.get(key, {}).items()}) for key in feed
        }

    def call(inputs: Tensors) -> Tensors:
        return _by_name(module(**inputs) if by_keyword else module(*inputs.values()))

    modes = {part: part.training for part in module.modules()}
    file, feeds = f"{name}.onnx", [at(2, 2), at(1, 1), at(3, 2)]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            write_onnx(Path(scratch, file), module.eval(), call, feeds, axes, **usual)
        finally:
            for part, was_training in modes.items():
                part.training = was_training
        key = digest([name, files_of_product(Path(scratch), file).sha256])
        return made_once(key, lambda folder: shutil.copytree(scratch, folder, dirs_exist_ok=True)) / file
