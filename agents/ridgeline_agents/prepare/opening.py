"""Reads a model into onnx_ir's form, which has no type for maps such as scikit-learn's probabilities."""

import os
import shutil
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir


def _holds_map(declared: onnx.TypeProto) -> bool:
    if declared.HasField("sequence_type"):
        return _holds_map(declared.sequence_type.elem_type)
    if declared.HasField("optional_type"):
        return _holds_map(declared.optional_type.elem_type)
    return bool(declared.HasField("map_type"))


def _maps(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    return [value for value in (*graph.input, *graph.output, *graph.value_info) if _holds_map(value.type)]


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """A map is left without a type, which ONNX Runtime works out again. `proto` is not changed."""
    if not _maps(proto.graph):
        return ir.from_proto(proto)
    untyped = onnx.ModelProto()
    untyped.CopyFrom(proto)
    for value in _maps(untyped.graph):
        value.ClearField("type")
    return ir.from_proto(untyped)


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
