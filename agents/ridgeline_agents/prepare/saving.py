"""Saves a model that was made from another, so that whatever read the source reads it too."""

from pathlib import Path

import onnx
import onnx_ir as ir

from ridgeline_agents.prepare import MAIN_FILE, ConvertRequest, LevelRequest

# Before this IR version, a graph lists every weight among its inputs.
IR_WITH_UNLISTED_WEIGHTS = 4
# A larger model keeps its weights in a file of their own, since protobuf stops at 2 GiB.
INLINE_BYTES = 2**30


def is_large(source: Path) -> bool:
    return sum(path.stat().st_size for path in source.parent.rglob("*")) > INLINE_BYTES


def _make_portable(model: ir.Model, ir_version: int) -> None:
    """Undo what the converters add."""
    model.graph.sort()
    used_domains = {node.domain for node in model.graph.all_nodes()} | {""}
    for unused in model.opset_imports.keys() - used_domains:
        del model.opset_imports[unused]
    model.ir_version = ir_version
    if ir_version < IR_WITH_UNLISTED_WEIGHTS:
        listed = set(model.graph.inputs)
        model.graph.inputs.extend(value for value in model.graph.initializers.values() if value not in listed)


def save(model: ir.Model, request: ConvertRequest | LevelRequest) -> None:
    source = Path(request.source)
    _make_portable(model, onnx.load(source, load_external_data=False).ir_version)
    ir.save(model, Path(request.folder) / MAIN_FILE, external_data="weights.bin" if is_large(source) else None)
