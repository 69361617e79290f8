"""ONNX Runtime, on whichever provider the target names."""

import ctypes
import json
import os
import re
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.protocol.measurements import MATRIX_LAYER
from ridgeline_agents.runtimes import Array, Call, DetectedDevice, Executed, Feed, Layer, Load, Unsupported, one_stream
from ridgeline_agents.runtimes.ort_decoder import BoundCache
from ridgeline_agents.runtimes.ort_options import COREML, CPU, CUDA, QNN, WEBGPU, OrtOptions, Target, ort_options
from ridgeline_agents.runtimes.ort_session import assigned_parts, open_session, ort, placed
from ridgeline_agents.runtimes.sequences import Sequences
from ridgeline_agents.trial.tensors import from_bfloat16

TYPES = {"float": "fp32", "float16": "fp16", "MLFloat16": "fp16", "bfloat16": "bf16", "uint8": "int8", "int8": "int8"}
TYPES |= {"double": "fp64"}
# These take floats, and quantize them inside.
INTEGER_INSIDE = re.compile("DynamicQuantize(MatMul|LSTM)")
# What the graph optimizers append to the names of the nodes and tensors that they replace.
SUFFIXES = re.compile(r"(_nchwc|_nhwc|_quant|_token_\d+|_bn|_MatMul|/\w*(Fusion|Transformer)\w*/?)+$")
PREFIXES = re.compile(r"^(fused |InsertedPrecisionFreeCast_)+")
# The nodes of their bodies are in the profile too.
CONTAINERS = {"If", "Loop", "Scan"}
# A provider that compiles its part of the graph invents an operator for it, such as QNN_8421_1. No real one has these.
COMPILED = re.compile("[_-]")

# The number of the type in ONNX.
ONNX_BFLOAT16 = 16
# The operators that TF32 changes.
TENSOR_CORE_OPS = ("Conv", "MatMul", "Gemm", "Attention", "LSTM", "GRU", "Einsum")


def _layer(name: str, event: dict[str, Any], time_ms: float, host: str | None) -> Layer:
    op = event["op_name"]
    operand = next((kind for shape in event.get("input_type_shape", []) for kind in shape), "")
    signed = {"uint8": " u8", "int8": " s8"}.get(operand, "")
    precision = "int8" if INTEGER_INSIDE.match(op) else TYPES.get(operand)
    origins = (name, SUFFIXES.sub("", PREFIXES.sub("", name)))
    return Layer(name, op, op + signed, precision, time_ms, on_host=event["provider"] == host, origins=origins)


def _subgraph_layer(name: str, event: dict[str, Any], time_ms: float, nodes: Sequence[Any]) -> Layer:
    """Its inputs' type says nothing of what runs inside. Where its nodes are unknown, it may hold matrix work."""
    matrix = not nodes or any(MATRIX_LAYER.match(node.op_type) for node in nodes)
    origins = tuple(node.name for node in nodes)
    return Layer(name, "Subgraph", event["op_name"], None, time_ms, origins=origins, holds_matrix_work=matrix)


def _serial(name: str) -> int:
    """ONNX Runtime ends the names of compiled parts with a count, in the order in which it assigned them."""
    last = name.rpartition("_")[2]
    return int(last) if last.isdecimal() else 0


def read_layers(
    events: Sequence[dict[str, Any]], runs: int, host: str | None, subgraphs: Sequence[Sequence[Any]] = ()
) -> list[Layer]:
    """From the last `runs` calls. Nodes on the provider `host` are marked as having fallen back.

    `subgraphs` has the model's nodes, as ONNX Runtime gives them, in each part that another provider took.
    """
    calls = [event for event in events if event["name"] == "model_run"][-runs:]
    totals: list[Counter[str]] = [Counter() for _ in calls]
    described: dict[str, dict[str, Any]] = {}
    for event in events:
        is_kernel = event["cat"] == "Node" and event["name"].endswith("_kernel_time")
        if is_kernel and event["args"]["op_name"] not in CONTAINERS:
            name = event["name"].removesuffix("_kernel_time")
            for call, total in zip(calls, totals, strict=True):
                if call["ts"] <= event["ts"] <= call["ts"] + call["dur"]:
                    total[name] += event["dur"]
                    described.setdefault(name, event["args"])
                    break
    on_device = {name: event for name, event in described.items() if host not in (None, event["provider"])}
    compiled = sorted((name for name, event in on_device.items() if COMPILED.search(event["op_name"])), key=_serial)
    contents = dict(zip(compiled, subgraphs, strict=True)) if len(compiled) == len(subgraphs) else {}
    layers = []
    for name, event in described.items():
        time_ms = statistics.median_low(total[name] for total in totals) / 1e3
        if name in compiled:
            layers.append(_subgraph_layer(name, event, time_ms, contents.get(name, ())))
        else:
            layers.append(_layer(name, event, time_ms, host))
    return layers


def _open(request: Load, target: Target, asked: OrtOptions, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_profiling = request.profiling
    if request.decoder:  # no shape recurs in a real generation, so a plan of its memory would never be used
        options.enable_mem_pattern = False
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, asked.optimization_level)
    for entry in asked.config_entries.items():
        options.add_session_config_entry(*entry)
    for name, size in (asked.fixed_sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    return open_session(request.path, options, replace(target, options=asked.provider_options))


def _is_bfloat16(array: Array) -> bool:
    return array.dtype.name == "bfloat16"


def _wrapped(array: Array) -> Any:
    """With no copy. ONNX Runtime knows only numpy's own types, so bfloat16 is handed over as its bits."""
    if _is_bfloat16(array):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), ONNX_BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _unwrapped(value: Any) -> Any:
    """A copy of a value on the CPU, or None if it is no tensor."""
    if not value.is_tensor():
        return None
    if value.element_type() != ONNX_BFLOAT16:
        return np.array(value.numpy())
    return from_bfloat16(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), value.shape())


def _as_checked(output: Any) -> Any:
    """A classifier's list of maps, each from a label to its score, becomes an array with a row for each sample."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([[scores[label] for label in sorted(scores)] for scores in output], np.float32)
    return output


def sightings(providers: dict[str, dict[str, Any]]) -> list[DetectedDevice]:
    from ridgeline_agents.runtimes import ort_providers  # which a trial has no need to load

    return ort_providers.devices(providers)


class OnnxRuntimeSession:
    def __init__(self, request: Load) -> None:
        self._settings, self._decoder = request.settings, request.decoder
        self._target = target = Target.parse(request.target)
        provider, asked = target.provider, ort_options(request)
        self._bindings, self._buffers = 0, asked.buffers
        self._uses_cuda_graph = asked.provider_options.get("enable_cuda_graph") == "1"
        self._calls_by_shape: dict[tuple[object, ...], Callable[[Feed], Any]] = {}
        if request.settings.io == "device" and provider not in (CPU, CUDA, WEBGPU):
            raise Unsupported(f"--io device is not available for {provider}.")
        if provider in (COREML, QNN) and target.kind == DeviceKind.NPU and request.settings.precision == "fp32":
            raise Unsupported("This NPU has no fp32, so it would not run what was asked. Add --precision fp16.")
        if provider == WEBGPU:
            one_stream(request.settings, "WebGPU")
        if provider == CUDA and request.profiling:
            os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # or the profile would time the launches alone
        # Streams with no thread pool can share one copy of the weights. With pools or a device, each needs its own.
        shared = _open(request, target, asked, 1) if provider == CPU and max(asked.threads_of_streams) == 1 else None
        self._sessions = [shared or _open(request, target, asked, threads) for threads in asked.threads_of_streams]
        self._names = [output.name for output in self._sessions[0].get_outputs()]
        self._gives_bfloat16 = any(output.type == "tensor(bfloat16)" for output in self._sessions[0].get_outputs())

    def _place(self, session: Any, array: Any) -> Any:
        if self._target.provider == CPU:
            return _wrapped(array)
        if _is_bfloat16(array) or self._gives_bfloat16:
            raise Unsupported("On a GPU, bfloat16 inputs and outputs need --io host.")
        return placed(array, session, self._target)

    def _bound(self, session: Any, feed: Feed) -> tuple[Call, Any, dict[str, Any]]:
        """A call whose inputs and outputs stay on the device, its binding, and its inputs there."""
        binding, inputs = session.io_binding(), {name: self._place(session, array) for name, array in feed.items()}
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._names:
            binding.bind_output(name, *self._target.memory)
        options = None  # with any, each call spends tens of microseconds looking for a graph's id
        if self._uses_cuda_graph:  # a graph replays its own buffers, so each binding needs one
            options = ort.RunOptions()
            self._bindings += 1
            options.add_run_config_entry("gpu_graph_id", str(self._bindings))
        run = partial(session.run_with_iobinding, binding, options)
        if self._target.provider != WEBGPU or self._buffers:
            return run, binding, inputs
        # WebGPU returns once work is queued. Reading four bytes waits for the queue and copies next to nothing.
        fence = self._place(session, np.zeros(1, np.float32))
        return lambda: (run(), fence.numpy()), binding, inputs

    def _pinned_like(self, value: Any) -> Any:
        devices = [device for device in ort.get_ep_devices() if device.ep_name == self._target.provider]
        memory = devices[0].memory_info(ort.OrtDeviceMemoryType.HOST_ACCESSIBLE) if devices else None
        if memory is None:
            raise Unsupported(f"{self._target.provider} offers no pinned memory.")
        return ort.OrtValue.ortvalue_from_shape_and_type(value.shape(), value.element_type(), memory_info=memory)

    def _through_buffers(self, session: Any, feed: Feed) -> Callable[[Feed], Any]:
        """For feeds of these shapes: it copies one to the device, runs, and copies the outputs back."""
        run, binding, inputs = self._bound(session, feed)
        run()  # which allocates the outputs
        outputs = binding.get_outputs()
        pins = {value: self._pinned_like(value) for value in (*inputs.values(), *outputs) if self._buffers == "pinned"}

        def call(given: Feed) -> Any:
            for name, value in inputs.items():
                if pins:
                    pins[value].update_inplace(given[name])
                value.update_inplace(pins.get(value, given[name]))
                binding.bind_ortvalue_input(name, value)  # one that a node on the CPU reads is copied when it is bound
            run()
            for value in outputs if pins else ():
                pins[value].update_inplace(value)
            return [pins[value].numpy() for value in outputs] if pins else binding.copy_outputs_to_cpu()

        return call

    def bind(self, stream: int, feed: Feed) -> Call:
        session = self._sessions[stream]
        if self._settings.io == "device":
            return self._bound(session, feed)[0]
        if self._buffers:
            key = stream, *(array.shape for array in feed.values())
            if key not in self._calls_by_shape:
                self._calls_by_shape[key] = self._through_buffers(session, feed)
            return partial(self._calls_by_shape[key], feed)
        if self._gives_bfloat16:  # which `run` cannot return
            return partial(session.run_with_ort_values, self._names, {name: _wrapped(feed[name]) for name in feed})
        arrays = {name: _wrapped(array) if _is_bfloat16(array) else array for name, array in feed.items()}
        return partial(session.run, self._names, arrays)

    def outputs(self, feed: Feed) -> Feed:
        if self._settings.io == "host":
            outputs: Any = self.bind(0, feed)()
            as_array: Any = _unwrapped if self._gives_bfloat16 else _as_checked
            if self._buffers:
                as_array = np.array
            return dict(zip(self._names, map(as_array, outputs), strict=True))
        call, binding, _ = self._bound(self._sessions[0], feed)
        call()
        if self._uses_cuda_graph:  # that call captured the graph, and timed calls replay it
            call()
        if self._gives_bfloat16:
            return dict(zip(self._names, map(_unwrapped, binding.get_outputs()), strict=True))
        return dict(zip(self._names, map(np.array, binding.copy_outputs_to_cpu()), strict=True))

    def sequences(self, batch: int, capacity: int) -> Sequences:
        assert self._decoder
        return BoundCache(self._sessions[0], self._target, self._decoder, batch, capacity, self._profile)

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        return self._profile(self.bind(0, feed), runs)

    def _profile(self, call: Call, runs: int) -> list[Layer]:
        provider = self._target.provider
        for _ in range(runs + 1):
            call()
        parts = [] if provider == CPU else assigned_parts(self._sessions[0])
        subgraphs = [part.get_nodes() for part in parts if part.ep_name != CPU]
        with open(self._sessions[0].end_profiling(), encoding="utf-8") as file:
            layers = read_layers(json.load(file), runs, None if provider == CPU else CPU, subgraphs)
        return [layer if layer.on_host else self._as_it_ran(layer) for layer in layers]

    def _as_it_ran(self, layer: Layer) -> Layer:
        if self._target.provider not in (CPU, CUDA):  # the host's clock saw only the enqueueing
            return replace(layer, time_ms=None)
        on_tensor_cores = layer.precision == "fp32" and any(op in layer.op for op in TENSOR_CORE_OPS)
        return replace(layer, precision="tf32") if on_tensor_cores and self._settings.precision == "tf32" else layer

    def executed(self) -> Executed:
        threads = sum(session.get_session_options().intra_op_num_threads for session in self._sessions)
        on_host = self._settings.io == "host"
        timer = "run(): arrays in, arrays out" if on_host else "run_with_iobinding() to completion, with no copies"
        return Executed(ort.__version__, threads if self._target.provider == CPU else None, timer)


load = OnnxRuntimeSession
