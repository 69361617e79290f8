"""Finds ONNX Runtime's providers, and opens a session on one with no silent fallback."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from ridgeline_agents import cuda
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol import Route, Sighting
from ridgeline_agents.runtimes import require

ort = require("onnxruntime", "pip install onnxruntime")

CPU, CUDA, WEBGPU = "CPUExecutionProvider", "CUDAExecutionProvider", "WebGpuExecutionProvider"
# What a sweep may set. None of these names a file or a library.
SESSION_OPTIONS = ("optimization", "flush_denormals", "spinning")
PROVIDER_OPTIONS = {
    CUDA: ("cuda_graph", "cudnn_conv_algo_search", "prefer_nhwc", "cudnn_conv_use_max_workspace"),
    WEBGPU: ("preferredLayout",),
}
# y = Relu(x) for one float, as ONNX: the least that shows a provider to work.
RELU = bytes.fromhex(
    "08083a330a0c0a0178120179220452656c751201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142021011"
)


@dataclass(frozen=True)
class Target:
    """`plugin` is the package that holds a provider which is not built in."""

    provider: str
    options: dict[str, str] = field(default_factory=dict)
    plugin: str | None = None
    software: bool = False

    @classmethod
    def parse(cls, text: str) -> Target:
        return cls(**json.loads(text)) if text.startswith("{") else cls(text)


def _plugin_devices(target: Target) -> list[Any]:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # what it then finds is labelled `software`
    if not any(device.ep_name == target.provider for device in ort.get_ep_devices()):
        library = importlib.import_module(target.plugin or "").get_library_path()
        ort.register_execution_provider_library(target.provider, library)
    return [device for device in ort.get_ep_devices() if device.ep_name == target.provider]


def open_session(model: str | bytes, options: Any, target: Target) -> Any:
    options.log_severity_level = 3
    providers = None
    if target.plugin:
        if not (devices := _plugin_devices(target)):
            raise Unsupported(f"{target.provider} finds no device.")
        options.add_provider_for_devices(devices[:1], target.options)
    elif target.provider in ort.get_available_providers():
        providers = [(target.provider, target.options)]
    else:
        raise Unsupported(f"This build of ONNX Runtime has no {target.provider}.")
    if target.provider == CUDA and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    if target.provider != CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = ort.InferenceSession(model, options, providers, enable_fallback=0)
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Unsupported(str(error)) from error
    session.disable_fallback()
    if target.provider not in session.get_providers():
        raise Unsupported(f"{target.provider} did not start, most likely for want of its libraries or driver.")
    assignment = getattr(session, "get_provider_graph_assignment_info", None)
    if target.provider != CPU and assignment and all(part.ep_name == CPU for part in assignment()):
        raise Unsupported(f"{target.provider} takes no node of this model; all of it would run on the CPU.")
    return session


def _tried(name: str, target: Target, recipes: dict[str, str], remedy: str, /, **device: Any) -> Sighting:
    """Listing a provider does not show that it works."""
    try:
        open_session(RELU, ort.SessionOptions(), target)
    except Exception as error:
        return Sighting(
            **device, problem=f"onnxruntime ({name}): {' '.join(str(error).split())[-200:]} {remedy}".strip()
        )
    options = SESSION_OPTIONS + PROVIDER_OPTIONS.get(target.provider, ())
    route = Route("onnxruntime", ort.__version__, json.dumps(asdict(target)), recipes, name, options)
    return Sighting(**device, route=route)


def _webgpu() -> Iterator[Sighting]:
    target = Target(WEBGPU, plugin="onnxruntime_ep_webgpu")
    try:
        software = all(found.device.type.name == "CPU" for found in _plugin_devices(target))
    except ImportError:
        return
    if software:
        found = _tried(
            "webgpu", Target(WEBGPU, {}, target.plugin, True), {}, "", kind="software", name="WebGPU software renderer"
        )
        yield from [found] if found.route else []
        return
    # It picks its GPU itself, and all that can be asked of it is which sort.
    for kind, preference in (("dgpu", "high-performance"), ("igpu", "low-power")):
        asked = Target(WEBGPU, {"powerPreference": preference}, target.plugin)
        yield _tried("webgpu", asked, {"fp16": "fp16"}, "Install the Vulkan loader and the GPU's driver.", kind=kind)


def sightings(providers: dict[str, dict[str, Any]]) -> list[Sighting]:
    cpu = Route("onnxruntime", ort.__version__, CPU, {"fp16": "fp16", "int8": "int8"}, "cpu", SESSION_OPTIONS)
    found = [Sighting("cpu", route=cpu)]
    for index, device in enumerate(cuda.devices() if CUDA in ort.get_available_providers() else ()):
        recipes = {"fp16": "fp16", "int8": "int8-symmetric"} | ({"tf32": ""} if "TF32" in device.capabilities else {})
        remedy = "pip install 'onnxruntime-gpu[cuda,cudnn]'"
        described = {name: value for name, value in vars(device).items() if name not in ("route", "problem")}
        found.append(_tried("cuda", Target(CUDA, {"device_id": str(index)}), recipes, remedy, **described))
    for name, given in providers.items():
        if given["plugin"] or given["provider"] in ort.get_available_providers():
            target = Target(given["provider"], given["options"], given["plugin"])
            recipes = {"fp16": "fp16", "int8": "int8-static"}
            found.append(_tried(name, target, recipes, "", kind=given["kind"], name=given["device"] or name))
    return [*found, *_webgpu()]
