"""Opens an ONNX model in onnx_ir's form, works out what is known of its values, and saves it."""

import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_shape_inference import infer_symbolic_shapes

from ridgeline_agents.prepare import MAIN_FILE, RewriteRequest
from ridgeline_agents.protocol.decoders import ENCODER_FILE

# Their outputs follow their input's shape, not its values.
READS_SHAPE = {"Shape", "Size"}
logging.getLogger("onnx_ir").setLevel(logging.ERROR)
logging.getLogger("onnx_shape_inference").setLevel(logging.ERROR)

# Before this IR version, a graph lists every weight among its inputs.
IR_WITH_UNLISTED_WEIGHTS = 4
# A larger model keeps its weights in a file of their own, since protobuf stops at 2 GiB.
INLINE_BYTES = 2**30
# For the names of added nodes. A process makes one file, so the same rewrite gives the same bytes.
_NUMBERS = itertools.count()


def _holds_map(declared: onnx.TypeProto) -> bool:
    if declared.HasField("sequence_type"):
        return _holds_map(declared.sequence_type.elem_type)
    if declared.HasField("optional_type"):
        return _holds_map(declared.optional_type.elem_type)
    return bool(declared.HasField("map_type"))


def _maps(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    return [value for value in (*graph.input, *graph.output, *graph.value_info) if _holds_map(value.type)]


def _without_maps(proto: onnx.ModelProto) -> onnx.ModelProto:
    """onnx_ir has no type for maps, such as scikit-learn's probabilities. ONNX Runtime works theirs out again."""
    if not _maps(proto.graph):
        return proto
    untyped = onnx.ModelProto()
    untyped.CopyFrom(proto)
    for value in _maps(untyped.graph):
        value.ClearField("type")
    return untyped


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Nameless nodes get the names that ONNX Runtime's messages and profiles use for them. `proto` is not changed."""
    model = ir.from_proto(_without_maps(proto))
    taken = {stored.name for stored in proto.graph.node}
    for index, (stored, node) in enumerate(zip(proto.graph.node, model.graph, strict=True)):
        if not stored.name and (name := f"{node.op_type}_{index}") not in taken:
            node.name = name
    return model


def _folder_of_weights(model: ir.Model, folder: Path) -> Path:
    """onnx_ir refuses a file with several links, as a store's have. It then gets copies, in the scratch folder."""
    tensors = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    names = {os.fspath(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    if all((folder / name).stat().st_nlink == 1 for name in names):
        return folder
    return Path(shutil.copytree(folder, Path(tempfile.mkdtemp(dir="."), "weights")))


def load(path: Path | str) -> ir.Model:
    """Weights in files of their own are read when they are used."""
    model = from_proto(onnx.load(path, load_external_data=False))
    ir.external_data.set_base_dir(model.graph, _folder_of_weights(model, Path(path).parent))
    return model


def sizes(value: ir.Value | None) -> tuple[int, ...] | None:
    """None unless every size is known."""
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    return tuple(value.shape.numpy())


def unlist_weights(model: ir.Model) -> int:
    """Returns how many were listed as inputs. A call may replace such a one, so no runtime can fold or pack it."""
    listed = [value for value in model.graph.inputs if value.is_initializer()]
    for value in listed:
        model.graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, IR_WITH_UNLISTED_WEIGHTS)
    return len(listed)


def forget_shapes(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        for output in node.outputs:
            output.shape = None


def infer_shapes(model: ir.Model, inputs: Mapping[str, Sequence[int | str]]) -> None:
    """In place. Values whose shapes cannot be worked out are left without."""
    forget_shapes(model)
    for value in model.graph.inputs:
        if value.name and value.name in inputs:
            value.shape = ir.Shape(inputs[value.name])
    try:
        infer_symbolic_shapes(model, policy="override", warn_on_missing=False, adopt_declared_symbols=False)
    except Exception as error:  # it stops at the first node that it finds wrong; what came before still holds
        logging.getLogger("ridgeline").debug("Shape inference stopped: %s", error)
    for output in (output for node in model.graph.all_nodes() for output in node.outputs):
        if output.shape is not None:  # a size that it worked out is still a symbol, such as "12"
            output.shape = ir.Shape([int(str(size)) if str(size).isdecimal() else size for size in output.shape])


def downstream(sources: Iterable[ir.Value]) -> set[ir.Value]:
    """The values that change when the sources' values do."""
    reached: set[ir.Value] = set()
    waiting = list(sources)
    while waiting:
        value = waiting.pop()
        if value in reached:
            continue
        reached.add(value)
        for node in value.consumers():
            if node.op_type not in READS_SHAPE:
                waiting += node.outputs
    return reached


def rank_of(value: ir.Value | None) -> int:
    """0 if it is unknown."""
    return len(value.shape) if value is not None and value.shape is not None else 0


def are_equal(first: Sequence[int | ir.SymbolicDim], second: Sequence[int | ir.SymbolicDim]) -> bool:
    """Sizes that are unknown are not."""
    return list(first) == list(second) and all(isinstance(size, int) or size.value is not None for size in first)


def constant_of(value: ir.Value | None) -> NDArray[Any] | None:
    tensor = ir.convenience.get_const_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy()


def inputs_of(value: ir.Value | None, *operators: str) -> list[ir.Value]:
    """Those of the node that makes the value. Empty unless that is one of these operators."""
    node = value.producer() if value is not None else None
    return list(filter(None, node.inputs)) if node and node.op_type in operators and not node.domain else []


def axes_of(node: ir.Node) -> list[int]:
    """They are its second input in later opsets, and an attribute before. Empty if they are unknown."""
    axes = constant_of(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    return [] if axes is None else [int(axis) for axis in axes]


def is_mean_of_rows(node: ir.Node | None) -> bool:
    """Whether a ReduceMean takes the last axis alone, and keeps it."""
    assert node
    return axes_of(node) in ([-1], [rank_of(node.inputs[0]) - 1]) and node.attributes.get_int("keepdims", 1) == 1


class Editor:
    """Adds nodes before one, or after it. An input that is a list or an array becomes a constant."""

    def __init__(self, place: ir.Node, after: bool = False) -> None:
        assert isinstance(place.graph, ir.Graph)
        self._graph, self._place, self._after = place.graph, place, after

    def constant(self, values: Any) -> ir.Value:
        return self.op("Constant", value=ir.tensor(np.asarray(values)))

    def op(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        values = [given if given is None or isinstance(given, ir.Value) else self.constant(given) for given in inputs]
        name = f"{operator}_added_{len(self._graph)}_{next(_NUMBERS)}"  # an earlier process may have added some
        node = ir.node(operator, values, attributes, domain=domain, name=name, outputs=[ir.Value(name=f"{name}_out")])
        (self._graph.insert_after if self._after else self._graph.insert_before)(self._place, node)
        self._place = node if self._after else self._place
        return node.outputs[0]

    def take_over_output(self, old: ir.Value, new: ir.Value, shape: ir.Shape | None) -> None:
        """Under the old one's name."""
        self._graph.outputs[self._graph.outputs.index(old)] = new
        old.name, new.name = new.name, old.name
        new.type, new.shape = old.type, shape


def is_large(source: Path) -> bool:
    return sum(path.stat().st_size for path in source.parent.rglob("*")) > INLINE_BYTES


def save(model: ir.Model, request: RewriteRequest, ir_version: int | None = None) -> None:
    """Without what the converters add. By default in the source's IR version, so whatever read that reads it too."""
    source = Path(request.source)
    model.graph.sort()
    used_domains = {node.domain for node in model.graph.all_nodes()} | {""}
    for unused in model.opset_imports.keys() - used_domains:
        del model.opset_imports[unused]
    model.ir_version = ir_version or onnx.load(source, load_external_data=False).ir_version
    if model.ir_version < IR_WITH_UNLISTED_WEIGHTS:
        listed = set(model.graph.inputs)
        model.graph.inputs.extend(value for value in model.graph.initializers.values() if value not in listed)
    name, weights = (ENCODER_FILE, "encoder.bin") if source.name == ENCODER_FILE else (MAIN_FILE, "weights.bin")
    ir.save(model, Path(request.folder) / name, external_data=weights if is_large(source) else None)
