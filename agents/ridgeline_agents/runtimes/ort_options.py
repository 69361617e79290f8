"""What a point's settings come to in ONNX Runtime's terms. It loads no runtime, so a laptop can save them."""

import json
import mmap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL
from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.protobuf import Field, fields
from ridgeline_agents.runtimes import Load, Settings, Unsupported, is_on, threads_per_stream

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
# What a sweep may set. None of these names a file or a library.
SESSION_OPTIONS = ("optimization", "flush_denormals", "spinning", FIXED_SHAPES, ACCURACY_LEVEL)
PROVIDER_OPTIONS = {
    CPU: (EXACT_INT8,),
    CUDA: (BUFFERS, "cuda_graph", "cudnn_conv_algo_search", "prefer_nhwc", "cudnn_conv_use_max_workspace"),
    WEBGPU: (BUFFERS, "preferredLayout"),
}

# With free sizes, QNN takes no node, DirectML cannot fuse the graph, and Core ML may leave the Neural Engine.
NEED_FIXED_SHAPES = (DIRECTML, COREML, QNN)
# Paths of field numbers, from onnx.proto.
MODEL_TO_INPUTS = (7, 11)
INPUT_TO_NAME = (1,)
INPUT_TO_AXES = (2, 1, 2, 1)
AXIS_TO_NAME = (2,)


@dataclass(frozen=True)
class Target:
    """`plugin` is the package that holds a provider which is not built in. `kind` and `device` pick among its devices.

    `adapter` is the Vulkan device that WebGPU must open.
    """

    provider: str
    options: dict[str, str] = field(default_factory=dict)
    plugin: str | None = None
    kind: DeviceKind | None = None
    device: str | None = None
    adapter: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        return cls(**json.loads(text)) if text.startswith("{") else cls(text)

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @property
    def memory(self) -> tuple[str, int]:
        """Where tensors can stay between calls, by ONNX Runtime's name and number for it."""
        return {CUDA: "cuda", WEBGPU: "webgpu"}.get(self.provider, "cpu"), int(self.options.get("device_id", 0))


@dataclass(frozen=True, kw_only=True)
class OrtOptions:
    optimization_level: str
    config_entries: dict[str, str]
    provider_options: dict[str, str]
    threads_of_streams: list[int]
    buffers: str | None
    # By the file's names for them. None if the session is not to be told of any.
    fixed_sizes: dict[str, int] | None


def _uses_cuda_graph(settings: Settings, buffers: str) -> bool:
    if not is_on(settings, "cuda_graph"):
        return False
    if settings.io != "device" and buffers == "0":
        raise Unsupported(f"CUDA graphs need fixed buffers: add --io device, or --option {BUFFERS}=bound.")
    if settings.streams > 1:
        raise Unsupported("ONNX Runtime runs CUDA graphs on one thread only: use --streams 1.")
    return True


def ort_options(request: Load) -> OrtOptions:
    settings, target = request.settings, Target.parse(request.target)
    if (level := settings.options.get("optimization", "all")) not in LEVELS:
        raise Unsupported(f"optimization is one of {', '.join(LEVELS)}.")
    if (buffers := settings.options.get(BUFFERS, "0")) not in ("0", "bound", "pinned"):
        raise Unsupported(f"{BUFFERS} is 0, bound or pinned.")
    entries = {SWITCHES[name]: str(int(is_on(settings, name))) for name in SWITCHES.keys() & settings.options.keys()}
    ours = (*SESSION_OPTIONS, EXACT_INT8, BUFFERS, "cuda_graph")
    of_provider = target.options | {name: value for name, value in settings.options.items() if name not in ours}
    if target.provider == CUDA:
        of_provider["use_tf32"] = str(int(settings.precision == "tf32"))  # its default is on
        of_provider["enable_cuda_graph"] = str(int(_uses_cuda_graph(settings, buffers) and not request.profiling))
    fixes_shapes = is_on(settings, FIXED_SHAPES) or target.provider in NEED_FIXED_SHAPES
    return OrtOptions(
        optimization_level=LEVELS[level],
        config_entries=entries,
        provider_options=of_provider,
        threads_of_streams=threads_per_stream(settings),
        buffers=None if buffers == "0" or settings.io == "device" else buffers,
        fixed_sizes=_fixed_sizes(request) if fixes_shapes else None,
    )


def _found(data: mmap.mmap, message: Field, path: Sequence[int]) -> Iterator[Field]:
    for each in fields(data, message.content_start, message.end):
        if each.number == path[0]:
            yield from _found(data, each, path[1:]) if path[1:] else [each]


def _axis_names(path: str) -> dict[str, list[str]]:
    """Of each input, with "" for an axis that has none. A session to ask would count in the load's time and memory."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def text(message: Field, at: Sequence[int]) -> str:
            return "".join(data[each.content_start : each.end].decode() for each in _found(data, message, at))

        return {
            text(given, INPUT_TO_NAME): [text(axis, AXIS_TO_NAME) for axis in _found(data, given, INPUT_TO_AXES)]
            for given in _found(data, Field(number=0, start=0, content_start=0, end=len(data)), MODEL_TO_INPUTS)
        }


def _fixed_sizes(request: Load) -> dict[str, int]:
    """A name is left free if calls differ in it, or if it stands for two sizes."""
    sizes, varying = defaultdict(set), set()
    for given, names in _axis_names(request.path).items():
        for axis, (name, size) in enumerate(zip(names, request.shapes.get(given, ()), strict=False)):
            sizes[name].add(size)
            if axis in request.varying_axes.get(given, ()):
                varying.add(name)
    return {name: found.pop() for name, found in sizes.items() if name and name not in varying and len(found) == 1}
