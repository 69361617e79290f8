"""OpenVINO on CPUs, Intel GPUs and NPUs."""

from __future__ import annotations

import statistics
from collections import defaultdict
from functools import partial
from typing import Any

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol import Executed, Layer, Route, Sighting
from ridgeline_agents.runtimes import Load, require
from ridgeline_agents.tensors import Feed
from ridgeline_agents.timing import Call

ov = require("openvino", "pip install openvino")

VERSION = ov.__version__.partition("-")[0]
PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "int8", "u8": "int8"}
# What a sweep may set, and OpenVINO's names for it.
OPTIONS = {"hint": "PERFORMANCE_HINT", "pinning": "ENABLE_CPU_PINNING", "flush_denormals": "CPU_DENORMALS_OPTIMIZATION"}


def _sighting(core: Any, target: str) -> Sighting:
    def read(name: str) -> Any:
        return core.get_property(target, name) if name in core.get_property(target, "SUPPORTED_PROPERTIES") else None

    able = read("OPTIMIZATION_CAPABILITIES") or []
    recipes = {name: "" for name in ("fp16", "bf16") if name.upper() in able} | {"int8": "int8-static"}
    options = tuple(OPTIONS) if target == "CPU" else ("hint",)
    route = Route("openvino", VERSION, target, recipes, None, options, ("onnx", "xml", "tflite"), reference="CPU")
    if target == "CPU":
        return Sighting("cpu", route=route)
    name, pci = read("FULL_DEVICE_NAME").replace(" (iGPU)", "").replace(" (dGPU)", ""), read("DEVICE_PCI_INFO")
    kinds = {"INTEGRATED": "igpu", "DISCRETE": "dgpu"}
    return Sighting(
        "npu" if target.startswith("NPU") else kinds.get(getattr(read("DEVICE_TYPE"), "name", ""), "gpu"),
        name,
        "intel" if "Intel" in name else None,
        pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.{pci.function:x}",
        memory_mb=round(memory / 1e6) if (memory := read("GPU_DEVICE_TOTAL_MEM_SIZE")) else None,
        capabilities=("matrix engines",) * ("GPU_HW_MATMUL" in able),
        route=route if "Intel" in name else None,  # it lists any OpenCL GPU, but runs only on Intel's
    )


def sightings(providers: object) -> list[Sighting]:
    core = ov.Core()
    return [_sighting(core, target) for target in core.available_devices]


def _config(request: Load) -> dict[str, Any]:
    settings, target = request.settings, request.target
    config: dict[str, Any] = {"PERF_COUNT": request.profiling}
    if target.startswith("NPU"):
        if settings.precision == "fp32":
            raise Unsupported("An NPU has no fp32. Ask for --precision fp16 or int8.")
    else:  # left alone, it runs fp32 files as bf16 or fp16
        rest = "f32" if target == "CPU" else "f16"
        config["INFERENCE_PRECISION_HINT"] = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}.get(
            settings.precision, rest
        )
        if "hint" not in settings.options:
            config["NUM_STREAMS"] = str(settings.streams)
    if target == "CPU" and settings.threads:
        config["INFERENCE_NUM_THREADS"] = settings.threads
    switches = {"0": "NO", "1": "YES"}
    return config | {OPTIONS[name]: switches.get(value, value.upper()) for name, value in settings.options.items()}


class OpenVinoSession:
    def __init__(self, request: Load) -> None:
        core, self._settings, self._on_cpu = ov.Core(), request.settings, request.target == "CPU"
        if request.target not in core.available_devices:
            raise Unsupported(f"OpenVINO has no device {request.target}.")
        model = core.read_model(request.path)
        ports = {name: port for port in model.inputs for name in (port.node.friendly_name, *port.names)}
        try:
            model.reshape({ports[name]: ov.PartialShape(list(shape)) for name, shape in request.shapes.items()})
        except RuntimeError as error:
            raise Unsupported(f"OpenVINO cannot reshape the model: {' '.join(str(error).split())[-300:]}") from None
        self._places = {name: model.inputs.index(ports[name]) for name in request.shapes}
        self._compiled = core.compile_model(model, request.target, _config(request))
        chooses = request.settings.options.get("hint", "").lower() == "throughput" and request.settings.streams == 1
        self._queue = ov.AsyncInferQueue(self._compiled, 0 if chooses else request.settings.streams)
        self.streams = len(self._queue)

    def _tensor(self, kind: Any, shape: Any) -> Any:
        return ov.Tensor(kind, shape) if self._on_cpu else self._compiled.get_context().create_tensor(kind, shape, {})

    def _resident(self, feed: Feed) -> Any:
        """A request of its own, whose tensors stay on the device."""
        request = self._compiled.create_infer_request()
        for name, array in feed.items():
            host = ov.Tensor(array)
            tensor = self._tensor(host.element_type, host.shape)
            host.copy_to(tensor)
            request.set_input_tensor(self._places[name], tensor)
        for index, port in enumerate([] if self._on_cpu else self._compiled.outputs):
            request.set_output_tensor(index, self._tensor(port.element_type, port.shape))
        return request

    def _prepare(self, stream: int, feed: Feed) -> tuple[Call, Any]:
        resident = self._settings.io == "device"
        request = self._resident(feed) if resident else self._queue[stream]
        inputs = None if resident else {self._places[name]: array for name, array in feed.items()}
        if self.streams == 1 and self._on_cpu:
            return partial(request.infer, inputs, share_inputs=True, share_outputs=True), request
        return lambda: (request.start_async(inputs, share_inputs=True), request.wait()), request

    def bind(self, stream: int, feed: Feed) -> Call:
        return self._prepare(stream, feed)[0]

    def outputs(self, feed: Feed) -> Feed:
        call, request = self._prepare(0, feed)
        call()
        found = {}
        for index, port in enumerate(self._compiled.outputs):
            tensor = request.get_output_tensor(index)
            host = ov.Tensor(tensor.element_type, tensor.shape)
            tensor.copy_to(host)
            found[port.any_name if port.names else str(index)] = host.data.copy()
        return found

    def profile(self, feed: Feed, runs: int) -> list[Layer]:
        call, request = self._prepare(0, feed)
        times: dict[str, list[float]] = defaultdict(list)
        for _ in range(runs + 1):
            call()
            ran = [info for info in request.profiling_info if info.status.name == "EXECUTED"]
            for info in ran:
                times[info.node_name].append(info.real_time.total_seconds() * 1e3)
        # The CPU reports each layer's running mean, which the cold first call is part of. Undo that.
        if self._on_cpu:
            times = {name: [(ms[-1] * len(ms) - ms[0]) / max(len(ms) - 1, 1)] for name, ms in times.items()}
        try:
            about = {op.friendly_name: op.get_rt_info() for op in self._compiled.get_runtime_model().get_ordered_ops()}
        except RuntimeError:  # an NPU's graph is opaque
            about = {}

        def note(name: str, key: str) -> str:
            return str(about[name][key].astype(str)) if name in about and key in about[name] else ""

        return [
            Layer(
                info.node_name,
                note(info.node_name, "layerType") or info.node_type,
                info.exec_type,
                PRECISIONS.get(note(info.node_name, "runtimePrecision")),
                max(0.0, statistics.median(times[info.node_name])),
                origins=tuple(
                    name.removesuffix("/WithoutBiases")
                    for name in note(info.node_name, "originalLayersNames").split(",")
                ),
            )
            for info in ran
        ]

    def executed(self) -> Executed:
        threads = int(self._compiled.get_property("INFERENCE_NUM_THREADS")) if self._on_cpu else None
        timers = {"host": "infer(): arrays in, arrays out", "device": "infer() on tensors that stay on the device"}
        return Executed(VERSION, threads or None, timers[self._settings.io], self.streams)


load = OpenVinoSession
