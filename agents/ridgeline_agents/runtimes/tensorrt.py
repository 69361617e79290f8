"""TensorRT 10 and later. Networks are strongly typed, so the file decides the precision and the builder cannot."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import statistics
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from ridgeline_agents import cuda
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.protocol import Executed, Layer, Route, Sighting
from ridgeline_agents.runtimes import Load, require
from ridgeline_agents.tensors import Feed
from ridgeline_agents.timing import Call, now

INSTALL = "pip install tensorrt cuda-bindings"
# TensorRT-RTX has the same interface.
RTX = not importlib.util.find_spec("tensorrt") and bool(importlib.util.find_spec("tensorrt_rtx"))
trt = require("tensorrt_rtx" if RTX else "tensorrt", INSTALL)
cudart = require("cuda.bindings.runtime", INSTALL)

VERSION = trt.__version__ + ("+rtx" if RTX else "")
LOGGER = trt.Logger(trt.Logger.ERROR)
FILE = "_main.engine"
PHASE_CALLS = 9
TYPES = {
    "int8": "int8|i8i8|_i8|imma",
    "bf16": "bf16|bfloat",
    "fp16": "fp16|f16f16|half|h884|h1688",
    "tf32": "tf32",
    "fp32": "fp32|f32f32|float",
}


def _cuda(function: str, *arguments: object) -> Any:
    error, *values = getattr(cudart, function)(*arguments)
    if error:
        raise JobError(f"{function}: {error.name}.", "out_of_memory" if "MemoryAllocation" in error.name else "failed")
    return values[0] if values else None


def sightings(providers: object) -> list[Sighting]:
    found = []
    for index, device in enumerate(cuda.devices()):
        recipes = {"fp16": "fp16", "int8": "int8-symmetric"} | ({"tf32": ""} if "TF32" in device.capabilities else {})
        route = Route("tensorrt", VERSION, str(index), recipes, options=("optimization_level",), compiles="per shape")
        found.append(replace(device, route=route))
    return found


def _select(target: str) -> None:
    if not target.isdecimal() or int(target) >= len(cuda.devices()):
        raise Unsupported(f"CUDA has no device {target}.")
    _cuda("cudaSetDevice", int(target))


def build(request: Load, folder: str) -> str:
    _select(request.target)
    builder = trt.Builder(LOGGER)
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse_from_file(request.path):
        raise Unsupported(
            f"TensorRT cannot read the model: {parser.get_error(0) if parser.num_errors else 'no reason given'}"
        )
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if hasattr(trt.BuilderFlag, "TF32"):
        (config.set_flag if request.settings.precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)
    if level := request.settings.options.get("optimization_level"):
        config.builder_optimization_level = int(level)
    for name, shape in request.shapes.items():
        shapes.set_shape(name, shape, shape, shape)
    config.add_optimization_profile(shapes)
    if (engine := builder.build_serialized_network(network, config)) is None:
        raise Unsupported("TensorRT could not build an engine for this model and GPU.")
    with open(os.path.join(folder, FILE), "wb") as file:
        file.write(engine)
    return FILE


class _Stream:
    """An execution context with its own CUDA stream and output buffers."""

    def __init__(self, engine: Any, shapes: dict[str, tuple[int, ...]]) -> None:
        self.context, self.stream = engine.create_execution_context(), _cuda("cudaStreamCreate")
        for name, shape in shapes.items():
            self.context.set_input_shape(name, shape)
        self.outputs: dict[str, tuple[Any, int]] = {}
        for name in (engine.get_tensor_name(index) for index in range(engine.num_io_tensors)):
            if name not in shapes:
                if min(shape := tuple(self.context.get_tensor_shape(name)), default=0) < 0:
                    raise Unsupported(f"The size of output {name} depends on the data, which is not supported here.")
                array = np.empty(shape, trt.nptype(engine.get_tensor_dtype(name)))
                self.outputs[name] = array, _cuda("cudaMalloc", array.nbytes or 1)
                self.context.set_tensor_address(name, self.outputs[name][1])

    def copy_in(self, inputs: dict[str, tuple[Any, int]]) -> None:
        kind = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        for array, address in inputs.values():
            _cuda("cudaMemcpyAsync", address, array.ctypes.data, array.nbytes, kind, self.stream)

    def enqueue(self, inputs: dict[str, tuple[Any, int]]) -> None:
        for name, (_, address) in inputs.items():
            self.context.set_tensor_address(name, address)
        if not self.context.execute_async_v3(int(self.stream)):
            raise JobError("TensorRT could not enqueue the call.")

    def copy_out(self) -> None:
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        for array, address in self.outputs.values():
            _cuda("cudaMemcpyAsync", array.ctypes.data, address, array.nbytes, kind, self.stream)

    def call(self, inputs: dict[str, tuple[Any, int]], copies: bool) -> None:
        if copies:
            self.copy_in(inputs)
        self.enqueue(inputs)
        if copies:
            self.copy_out()
        _cuda("cudaStreamSynchronize", self.stream)


class TensorRtSession:
    def __init__(self, request: Load) -> None:
        _select(request.target)
        self._copies, self._index, self._runtime = (
            request.settings.io == "host",
            int(request.target),
            trt.Runtime(LOGGER),
        )
        with open(request.path, "rb") as file:
            self._engine = self._runtime.deserialize_cuda_engine(file.read())
        if self._engine is None:
            raise JobError("TensorRT could not load its engine.")
        self._streams = [_Stream(self._engine, request.shapes) for _ in range(request.settings.streams)]
        self._latest: dict[str, tuple[Any, int]] = {}

    def _stage(self, stream: _Stream, feed: Feed) -> dict[str, tuple[Any, int]]:
        inputs = {name: (array, _cuda("cudaMalloc", array.nbytes or 1)) for name, array in feed.items()}
        stream.copy_in(inputs)
        self._latest = inputs
        return inputs

    def bind(self, stream: int, feed: Feed) -> Call:
        lane = self._streams[stream]
        inputs = self._stage(lane, feed)
        if len(self._streams) == 1:
            return lambda: lane.call(inputs, self._copies)

        def call() -> None:
            _cuda("cudaSetDevice", self._index)  # each thread has its own current device
            lane.call(inputs, self._copies)

        return call

    def outputs(self, feed: Feed) -> Feed:
        lane = self._streams[0]
        lane.call(self._stage(lane, feed), True)
        return {name: array.copy() for name, (array, _) in lane.outputs.items()}

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        times: dict[str, list[float]] = defaultdict(list)

        class Profiler(trt.IProfiler):  # type: ignore[misc, name-defined]
            def report_layer_time(self, name: str, ms: float) -> None:
                times[name].append(ms)

        call = self.bind(0, feed)
        self._streams[0].context.profiler = profiler = Profiler()
        for _ in range(runs + 1):
            call()
        del profiler
        inspector = self._engine.create_engine_inspector()
        described = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
        about = {layer["Name"]: layer for layer in described if isinstance(layer, dict)}
        return [_layer(name, about.get(name, {}), statistics.median(ms[1:] or ms)) for name, ms in times.items()]

    def _phases_ms(self) -> dict[str, float]:
        """From extra calls, since recording events would slow the timed ones."""
        lane, events = self._streams[0], [_cuda("cudaEventCreate") for _ in range(4)]
        found: dict[str, list[float]] = defaultdict(list)
        for _ in range(PHASE_CALLS):
            _cuda("cudaEventRecord", events[0], lane.stream)
            lane.copy_in(self._latest)
            _cuda("cudaEventRecord", events[1], lane.stream)
            start = now()
            lane.enqueue(self._latest)
            found["enqueue"].append((now() - start) * 1e3)
            _cuda("cudaEventRecord", events[2], lane.stream)
            lane.copy_out()
            _cuda("cudaEventRecord", events[3], lane.stream)
            _cuda("cudaStreamSynchronize", lane.stream)
            going, compute, coming = (_cuda("cudaEventElapsedTime", *events[at : at + 2]) for at in range(3))
            found["compute"].append(compute)
            found["copy"].append(going + coming if self._copies else 0.0)
        return {name: statistics.median(values) for name, values in found.items()}

    def executed(self) -> Executed:
        timer = "copy in, enqueue, copy out, synchronize" if self._copies else "enqueue and synchronize, with no copies"
        return Executed(VERSION, None, timer, phases_ms=self._phases_ms())


def _layer(name: str, about: dict[str, Any], time_ms: float) -> Layer:
    kernel = about.get("TacticName") or ""
    operand = next((str(item.get("Format/Datatype") or item.get("Datatype")) for item in about.get("Inputs", [])), "")
    named = (
        found for text in (kernel, operand) for found, signs in TYPES.items() if re.search(signs, text, re.IGNORECASE)
    )
    origins = (*re.findall(r"\[ONNX Layer: ([^\]]+)\]", about.get("Metadata", "")), *name.split(" + "))
    op = {"correlation": "Convolution", "deconv": "Deconvolution"}.get(kind := about.get("LayerType", "unknown"), kind)
    return Layer(name, op, kernel or None, next(named, None), time_ms, origins=origins)


load = TensorRtSession
