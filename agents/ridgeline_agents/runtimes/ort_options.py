"""What a point's settings come to in ONNX Runtime's terms. It loads no runtime, so a laptop can save them."""

import mmap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL
from ridgeline_agents.protocol.protobuf import Field, fields
from ridgeline_agents.protocol.settings import Settings

CPU, CUDA, WEBGPU = "CPUExecutionProvider", "CUDAExecutionProvider", "WebGpuExecutionProvider"
DIRECTML, COREML, QNN = "DmlExecutionProvider", "CoreMLExecutionProvider", "QNNExecutionProvider"
LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# It makes int8 weights unsigned, so that x86 takes slower kernels whose sums cannot saturate.
EXACT_INT8 = "exact_int8"
# With host IO, calls copy into buffers that stay on the device: `bound`, or `pinned` to copy through pinned memory.
BUFFERS = "buffers"
# It tells the session the sizes that never vary.
FIXED_SHAPES = "fixed_shapes"
SWITCHES = {
    "flush_denormals": "session.set_denormal_as_zero",
    "spinning": "session.intra_op.allow_spinning",
    EXACT_INT8: "session.x64quantprecision",
}

# With free sizes, QNN takes no node, DirectML cannot fuse the graph, and Core ML may leave the Neural Engine.
NEED_FIXED_SHAPES = (DIRECTML, COREML, QNN)
# Paths of field numbers, from onnx.proto.
MODEL_TO_INPUTS = (7, 11)
INPUT_TO_NAME = (1,)
INPUT_TO_AXES = (2, 1, 2, 1)
AXIS_TO_NAME = (2,)


@dataclass(frozen=True, kw_only=True)
class OrtOptions:
    optimization_level: str
    config_entries: dict[str, str]
    provider_options: dict[str, str]


def buffers_of(settings: Settings) -> str | None:
    asked = settings.options.get(BUFFERS, "0")
    if asked not in ("0", "bound", "pinned"):
        raise Unsupported(f"{BUFFERS} is 0, bound or pinned.")
    return None if asked == "0" or settings.io == "device" else asked


def fixes_shapes(settings: Settings, provider: str) -> bool:
    return provider in NEED_FIXED_SHAPES or settings.options.get(FIXED_SHAPES) == "1"


def uses_cuda_graph(settings: Settings) -> bool:
    switch = settings.options.get("cuda_graph", "0")
    if switch not in ("0", "1"):
        raise Unsupported("cuda_graph is 0 or 1.")
    if switch == "1" and settings.io != "device" and not buffers_of(settings):
        raise Unsupported(f"CUDA graphs need fixed buffers: add --io device, or --option {BUFFERS}=bound.")
    if switch == "1" and settings.streams > 1:
        raise Unsupported("ONNX Runtime runs CUDA graphs on one thread only: use --streams 1.")
    return switch == "1"


def ort_options(settings: Settings, provider: str, allow_cuda_graph: bool) -> OrtOptions:
    asked = dict(settings.options)
    if (level := asked.pop("optimization", "all")) not in LEVELS:
        raise Unsupported(f"optimization is one of {', '.join(LEVELS)}.")
    for name in (ACCURACY_LEVEL, BUFFERS, FIXED_SHAPES):  # the first is written into the file
        asked.pop(name, None)
    entries = {}
    for name in SWITCHES.keys() & asked.keys():
        if asked[name] not in ("0", "1"):
            raise Unsupported(f"{name} is 0 or 1.")
        entries[SWITCHES[name]] = asked.pop(name)
    if provider == CUDA:
        asked["use_tf32"] = str(int(settings.precision == "tf32"))  # its default is on
        asked.pop("cuda_graph", None)
        asked["enable_cuda_graph"] = str(int(uses_cuda_graph(settings) and allow_cuda_graph))
    return OrtOptions(optimization_level=LEVELS[level], config_entries=entries, provider_options=asked)


def _found(data: mmap.mmap, message: Field, path: Sequence[int]) -> Iterator[Field]:
    for field in fields(data, message.content_start, message.end):
        if field.number == path[0]:
            yield from _found(data, field, path[1:]) if path[1:] else [field]


def _axis_names(path: str) -> dict[str, list[str]]:
    """Of each input, with "" for an axis that has none. A session to ask would count in the load's time and memory."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def text(message: Field, at: Sequence[int]) -> str:
            return "".join(data[field.content_start : field.end].decode() for field in _found(data, message, at))

        return {
            text(given, INPUT_TO_NAME): [text(axis, AXIS_TO_NAME) for axis in _found(data, given, INPUT_TO_AXES)]
            for given in _found(data, Field(number=0, start=0, content_start=0, end=len(data)), MODEL_TO_INPUTS)
        }


def fixed_sizes(
    path: str, shapes: Mapping[str, Sequence[int]], varying_axes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """By the file's names for them. A name is left free if calls differ in it, or if it stands for two sizes."""
    sizes, varying = defaultdict(set), set()
    for given, names in _axis_names(path).items():
        for axis, (name, size) in enumerate(zip(names, shapes.get(given, ()), strict=False)):
            sizes[name].add(size)
            if axis in varying_axes.get(given, ()):
                varying.add(name)
    return {name: found.pop() for name, found in sizes.items() if name and name not in varying and len(found) == 1}
