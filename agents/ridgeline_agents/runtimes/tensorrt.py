"""TensorRT 10 and later, and TensorRT-RTX. Networks are strongly typed, so the file decides the precision."""

import functools
import importlib.util
import json
import os
import re
import statistics
import threading
import weakref
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgeline_agents.drivers import cuda
from ridgeline_agents.protocol.devices import DetectedDevice, RuntimeBinding
from ridgeline_agents.protocol.enums import Compilation, Status
from ridgeline_agents.runtimes import Array, Call, Executed, Feed, JobError, Layer, Load, Unsupported, now, require

cudart = require("cuda.bindings.runtime", "pip install tensorrt cuda-bindings")

_this_thread = threading.local()

# TensorRT-RTX has the same interface.
RTX = not importlib.util.find_spec("tensorrt") and bool(importlib.util.find_spec("tensorrt_rtx"))
trt = require("tensorrt_rtx" if RTX else "tensorrt", "pip install tensorrt cuda-bindings")

VERSION = trt.__version__ + ("+rtx" if RTX else "")
FILE = "_main.engine"
OPTIMIZATION_LEVELS = ("0", "1", "2", "3", "4", "5")
MESSAGE_CHARS = 300
# Its messages name places in its own source.
SOURCE_PLACE = re.compile(r" In \S+ at \S+:\d+")
# The signs of each precision in a kernel's name or a tensor's format. The first that matches wins.
PRECISION_SIGNS = {
    "int8": "int8|i8i8|_i8|imma",
    "bf16": "bf16|bfloat",
    "fp16": "fp16|f16f16|half|h884|h1688",
    "tf32": "tf32",
    "fp32": "fp32|f32f32|float",
}
OPERATORS = {"correlation": "Convolution", "deconv": "Deconvolution"}
# The graph compiler's layers have these types whatever they do, so only their names show matrix work.
GENERATED = ("kgen", "fusion")
GENERATED_OPERATORS = {
    "Attention": re.compile(r"_mha"),
    "Convolution": re.compile(r"(?i:_conv(?!ert)|fprop)|Conv|Corr"),
    "MatMul": re.compile(r"(?i:gemm|gemv)|Fc"),
}
IN, OUT = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
PHASE_CALLS = 9


def cuda_call(function: str, *arguments: object) -> Any:
    """What the function gives beside its status, if anything."""
    status, *values = getattr(cudart, function)(*arguments)
    if status == cudart.cudaError_t.cudaErrorMemoryAllocation:
        raise JobError("The GPU ran out of memory. Try a smaller batch.", Status.OUT_OF_MEMORY)
    if status != cudart.cudaError_t.cudaSuccess:
        raise JobError(f"CUDA's {function} failed with {status.name}.")
    return values[0] if values else None


def use_device(index: int) -> None:
    """Every thread starts on device 0, so each that makes a call comes through here first."""
    if getattr(_this_thread, "device", None) != index:
        cuda_call("cudaSetDevice", index)
        _this_thread.device = index


class Mirror:
    """An array on the host, and a buffer of its size on the current device. The buffer is freed with this object."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.host_address = array.ctypes.data
        self.address = int(cuda_call("cudaMalloc", max(array.nbytes, 1)))  # an empty tensor needs an address too
        weakref.finalize(self, cudart.cudaFree, self.address)


Mirrors = dict[str, Mirror]


class _ErrorLog(trt.ILogger):  # type: ignore[misc, name-defined]
    """TensorRT's calls return None or False when they fail, and give the reason only to their logger."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: list[str] = []

    def log(self, severity: Any, msg: str) -> None:
        if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
            self._errors.append(SOURCE_PLACE.sub("", " ".join(msg.split())))

    def reason(self) -> str:
        """The first error since this was last asked, as a sentence. Later ones follow from it."""
        errors, self._errors = self._errors, []
        return f"{errors[0][:MESSAGE_CHARS].rstrip('.')}." if errors else "It gave no reason."


LOG = _ErrorLog()


@functools.cache
def _runtime() -> Any:
    """One for the process, since it must outlive every engine."""
    return trt.Runtime(LOG)


def _select_device(target: str) -> None:
    if not target.isdecimal() or int(target) >= len(cuda.devices()):
        raise Unsupported(f"CUDA has no device {target}.")
    use_device(int(target))
    trt.init_libnvinfer_plugins(LOG, "")  # the parser and the engine need them for operators such as RoiAlign


def _parse(builder: Any, path: str) -> tuple[Any, Any]:
    """The network, and its parser, which owns the weights and must outlive the build."""
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)  # later releases have no other sort
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, LOG)
    if not parser.parse_from_file(path):
        logged = LOG.reason()
        reason = str(parser.get_error(0))[:MESSAGE_CHARS] if parser.num_errors else logged
        raise Unsupported(f"TensorRT cannot read the model. {' '.join(reason.split())}")
    return network, parser


def _profile(builder: Any, network: Any, request: Load) -> Any:
    """One shape for each input. An input whose values set other shapes is held to those values too."""
    profile = builder.create_optimization_profile()
    for port in map(network.get_input, range(network.num_inputs)):
        shape = request.shapes[port.name]
        profile.set_shape(port.name, shape, shape, shape)
        if port.is_shape_tensor:
            values = [int(value) for value in request.short_inputs[port.name].flat]
            profile.set_shape_input(port.name, values, values, values)
    return profile


def _config(builder: Any, request: Load) -> Any:
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if RTX:  # by default it builds for a list of cards, which may lack this one
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    if request.settings.precision == "tf32":
        config.set_flag(trt.BuilderFlag.TF32)
    else:  # its default is on
        config.clear_flag(trt.BuilderFlag.TF32)
    if level := request.settings.options.get("optimization_level"):
        if level not in OPTIMIZATION_LEVELS:
            raise Unsupported(f"optimization_level is one of {', '.join(OPTIMIZATION_LEVELS)}.")
        config.builder_optimization_level = int(level)
    return config


def build(request: Load, folder: str) -> str:
    _select_device(request.target)
    builder = trt.Builder(LOG)
    config = _config(builder, request)
    network, _parser = _parse(builder, request.path)
    config.add_optimization_profile(_profile(builder, network, request))
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise Unsupported(f"TensorRT could not build an engine for this model and GPU. {LOG.reason()}")
    with open(os.path.join(folder, FILE), "wb") as file:
        file.write(engine)
    return FILE


def _operator(layer_type: str, names: str) -> str:
    if layer_type not in GENERATED:
        return OPERATORS.get(layer_type, layer_type)
    return next((op for op, signs in GENERATED_OPERATORS.items() if signs.search(names)), layer_type)


def _precision(text: str) -> str | None:
    return next((name for name, signs in PRECISION_SIGNS.items() if re.search(signs, text, re.IGNORECASE)), None)


def read_layer(name: str, described: dict[str, Any], time_ms: float) -> Layer:
    kernel = described.get("TacticName") or ""
    first_input: dict[str, str] = next(iter(described.get("Inputs", [])), {})
    operand = first_input.get("Format/Datatype") or first_input.get("Datatype") or ""
    onnx_nodes = re.findall(r"\[ONNX Layer: ([^\]]+)\]", described.get("Metadata", ""))
    return Layer(
        name=name,
        op=_operator(described.get("LayerType", "unknown"), kernel or name),
        kernel=kernel or None,
        precision=_precision(kernel) or _precision(operand),
        time_ms=time_ms,
        origins=(*onnx_nodes, *name.split(" + ")),
    )


def _detected(device: DetectedDevice, target: str) -> DetectedDevice:
    """Where TensorRT cannot start, most often its packages are for a newer CUDA than the driver."""
    try:
        _select_device(target)
        _runtime()
    except (JobError, TypeError) as error:  # a TypeError is how its constructors fail
        reason = str(error) if isinstance(error, JobError) else LOG.reason()
        major = cuda_call("cudaDriverGetVersion") // 1000
        remedy = f"update it, or pip install tensorrt-cu{major} 'cuda-bindings=={major}.*'"
        problem = f"tensorrt cannot start. {reason} This driver runs CUDA {major} at most: {remedy}"
        return replace(device, problem=problem)
    binding = RuntimeBinding("tensorrt", VERSION, target, cuda.recipes(device), compiles=Compilation.PER_SHAPE)
    return replace(device, binding=replace(binding, options=("optimization_level",)))


def sightings(providers: object) -> list[DetectedDevice]:
    return [_detected(device, str(index)) for index, device in enumerate(cuda.devices())]


def _tensor_names(engine: Any, mode: Any) -> list[str]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    return [name for name in names if engine.get_tensor_mode(name) == mode]


def _dtype(engine: Any, name: str) -> Any:
    return trt.nptype(engine.get_tensor_dtype(name))


def _shape_inputs(engine: Any) -> dict[str, Array]:
    """The inputs whose values set other shapes, at the values that the engine was built for. They stay on the host."""
    names = [name for name in _tensor_names(engine, trt.TensorIOMode.INPUT) if engine.is_shape_inference_io(name)]
    return {name: np.array(engine.get_tensor_profile_values(0, name)[0], _dtype(engine, name)) for name in names}


class _Stream:
    """An execution context with its own CUDA stream and output buffers."""

    def __init__(self, engine: Any, request: Load, shape_inputs: dict[str, Array]) -> None:
        self._device = int(request.target)
        self.stream = cuda_call("cudaStreamCreate")
        self.context = engine.create_execution_context()
        if self.context is None:
            raise JobError(f"TensorRT could not start its engine. {LOG.reason()}")
        for name in _tensor_names(engine, trt.TensorIOMode.INPUT):
            self.context.set_input_shape(name, request.shapes[name])
        for name, values in shape_inputs.items():
            self.context.set_tensor_address(name, values.ctypes.data)
        self.outputs = {name: self._output(engine, name) for name in _tensor_names(engine, trt.TensorIOMode.OUTPUT)}
        self._bound_inputs: Mirrors | None = None

    def _output(self, engine: Any, name: str) -> Mirror:
        shape = tuple(self.context.get_tensor_shape(name))
        if min(shape, default=0) < 0:
            raise Unsupported(f"The size of output {name} depends on the data, which is not supported here.")
        output = Mirror(np.empty(shape, _dtype(engine, name)))
        self.context.set_tensor_address(name, output.address)
        return output

    def copy_in(self, inputs: Mirrors) -> None:
        for mirror in inputs.values():
            cuda_call("cudaMemcpyAsync", mirror.address, mirror.host_address, mirror.array.nbytes, IN, self.stream)

    def enqueue(self, inputs: Mirrors) -> None:
        if inputs is not self._bound_inputs:
            for name, mirror in inputs.items():
                self.context.set_tensor_address(name, mirror.address)
            self._bound_inputs = inputs
        if not self.context.execute_async_v3(int(self.stream)):
            raise JobError(f"TensorRT could not enqueue the call. {LOG.reason()}")

    def copy_out(self) -> None:
        for mirror in self.outputs.values():
            cuda_call("cudaMemcpyAsync", mirror.host_address, mirror.address, mirror.array.nbytes, OUT, self.stream)

    def wait(self) -> None:
        cuda_call("cudaStreamSynchronize", self.stream)

    def call(self, inputs: Mirrors, copies: bool) -> None:
        use_device(self._device)
        if copies:
            self.copy_in(inputs)
        self.enqueue(inputs)
        if copies:
            self.copy_out()
        self.wait()


class _LayerTimes(trt.IProfiler):  # type: ignore[misc, name-defined]
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.times_ms: dict[str, list[float]] = defaultdict(list)

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self.times_ms[layer_name].append(ms)


class TensorRtSession:
    def __init__(self, request: Load) -> None:
        self._copies = request.settings.io == "host"
        _select_device(request.target)
        with open(request.path, "rb") as file:
            self._engine = _runtime().deserialize_cuda_engine(file.read())
        if self._engine is None:
            raise JobError(f"TensorRT could not load its engine. {LOG.reason()}")
        self._shape_inputs = _shape_inputs(self._engine)
        self._streams = [_Stream(self._engine, request, self._shape_inputs) for _ in range(request.settings.streams)]
        self._latest_inputs: Mirrors = {}

    def _stage(self, stream: _Stream, feed: Feed) -> Mirrors:
        """Put a feed on the device, in the engine's own types: it has no float64, for one."""
        inputs = {}
        for name in _tensor_names(self._engine, trt.TensorIOMode.INPUT):
            if name not in self._shape_inputs:
                inputs[name] = Mirror(np.ascontiguousarray(feed[name], _dtype(self._engine, name)))
            elif not np.array_equal(feed[name].reshape(-1), self._shape_inputs[name]):
                raise Unsupported(f"The values of {name} set shapes, so TensorRT needs them the same in every call.")
        stream.copy_in(inputs)
        stream.wait()
        self._latest_inputs = inputs
        return inputs

    def bind(self, stream: int, feed: Feed) -> Call:
        chosen = self._streams[stream]
        return partial(chosen.call, self._stage(chosen, feed), self._copies)

    def outputs(self, feed: Feed) -> Feed:
        self.bind(0, feed)()
        stream = self._streams[0]
        stream.copy_out()
        stream.wait()
        return {name: mirror.array.copy() for name, mirror in stream.outputs.items()}

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        call = self.bind(0, feed)
        call()
        self._streams[0].context.profiler = profiler = _LayerTimes()
        for _ in range(runs):
            call()
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._streams[0].context
        listed = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
        described = {layer["Name"]: layer for layer in listed if isinstance(layer, dict)}
        return [
            read_layer(name, described.get(name, {}), statistics.median_low(times_ms))
            for name, times_ms in profiler.times_ms.items()
        ]

    def _phases_of_one_call(self, events: list[Any]) -> dict[str, float]:
        stream, inputs = self._streams[0], self._latest_inputs
        began, copied_in, computed, copied_out = events
        cuda_call("cudaEventRecord", began, stream.stream)
        if self._copies:
            stream.copy_in(inputs)
        cuda_call("cudaEventRecord", copied_in, stream.stream)
        start = now()
        stream.enqueue(inputs)
        enqueue_ms = (now() - start) * 1e3
        cuda_call("cudaEventRecord", computed, stream.stream)
        if self._copies:
            stream.copy_out()
        cuda_call("cudaEventRecord", copied_out, stream.stream)
        stream.wait()
        elapsed_ms = partial(cuda_call, "cudaEventElapsedTime")
        copy_ms = elapsed_ms(began, copied_in) + elapsed_ms(computed, copied_out) if self._copies else 0.0
        return {"enqueue": enqueue_ms, "compute": elapsed_ms(copied_in, computed), "copy": copy_ms}

    def executed(self) -> Executed:
        """The phases are from extra calls, since recording events would slow the timed ones."""
        events = [cuda_call("cudaEventCreate") for _ in range(4)]
        calls = [self._phases_of_one_call(events) for _ in range(PHASE_CALLS)]
        phases_ms = {phase: statistics.median(call[phase] for call in calls) for phase in calls[0]}
        timer = "copy in, enqueue, copy out, synchronize" if self._copies else "enqueue and synchronize, with no copies"
        return Executed(VERSION, None, timer, phases_ms=phases_ms)


load = TensorRtSession
