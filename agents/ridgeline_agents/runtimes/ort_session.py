"""Opens an ONNX Runtime session on one provider and one device, with no silent fallback."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from ridgeline_agents.drivers import vulkan
from ridgeline_agents.protocol.enums import GPU_KINDS, DeviceKind
from ridgeline_agents.runtimes import Array, Unsupported, require
from ridgeline_agents.runtimes.ort_options import CPU, CUDA, DIRECTML, WEBGPU, Target

ort = require("onnxruntime", "pip install onnxruntime")
ort.disable_telemetry_events()  # some builds for Windows ignore the environment's switch

# WebGPU opens a GPU for its first session, and later sessions share it for as long as one is alive.
_webgpu_opened: list[str] = []


class TakesNoNode(Unsupported):
    """The provider works, but would leave the whole model to the CPU."""


def plugin_devices(target: Target) -> list[Any]:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # what it then finds is labelled `software`
    if not any(device.ep_name == target.provider for device in ort.get_ep_devices()):
        library = importlib.import_module(target.plugin or "").get_library_path()
        ort.register_execution_provider_library(target.provider, library)
    return [device for device in ort.get_ep_devices() if device.ep_name == target.provider]


def _title(found: Any) -> str:
    """All that ONNX Runtime says of which device this is."""
    details = found.device.metadata | found.ep_metadata
    known = [details[key] for key in ("Description", "pci_bus_id", "ov_device") if key in details]
    return " ".join([found.device.type.name, *known])


def _could_be_kind(found: Any, kind: DeviceKind) -> bool:
    """On Linux, only NVIDIA's cards are said to be discrete, and nothing is said of other GPUs."""
    opposite = {DeviceKind.IGPU: "1", DeviceKind.DGPU: "0"}.get(kind)
    contradicted = opposite is not None and found.device.metadata.get("Discrete") == opposite
    device_type = "GPU" if kind in GPU_KINDS else kind.upper()
    return found.device.type.name == device_type and not contradicted


def choose_device(offered: Sequence[Any], target: Target) -> Any:
    """The one device, of those that a plugin offers, that is of the target's kind."""
    if not offered:
        raise Unsupported(f"{target.provider} finds no device.")
    if target.kind is None:  # WebGPU takes any of them, and then picks its GPU by itself
        return offered[0]
    fitting = [found for found in offered if _could_be_kind(found, target.kind)]
    if not fitting:
        raise Unsupported(f"{target.provider} has no {target.kind}. It offers: {'; '.join(map(_title, offered))}.")
    named = [found for found in fitting if target.device and target.device.casefold() in _title(found).casefold()]
    discrete = [
        found for found in fitting if target.kind == DeviceKind.DGPU and found.device.metadata.get("Discrete") == "1"
    ]
    chosen = named or discrete or fitting
    if len(chosen) > 1:
        titles = "; ".join(map(_title, chosen))
        raise Unsupported(f"{target.provider} offers several such devices. Set `device` to a part of one of: {titles}.")
    return chosen[0]


def webgpu_adapter() -> str | None:
    """The Vulkan device that WebGPU's sessions in this process run on. An old loader does not say."""
    if _webgpu_opened:
        return _webgpu_opened[-1]
    listed = vulkan.devices()
    return listed[0].name if len(listed) == 1 else None


def _create(model: str | bytes, options: Any, target: Target) -> Any:
    providers = None
    if target.plugin:
        options.add_provider_for_devices([choose_device(plugin_devices(target), target)], target.options)
    elif target.provider in ort.get_available_providers():
        providers = [(target.provider, target.options)]
    else:
        raise Unsupported(f"This build of ONNX Runtime has no {target.provider}.")
    if target.provider == CUDA and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    try:
        return ort.InferenceSession(model, options, providers, enable_fallback=0)
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise Unsupported(str(error)) from error


def _create_on_webgpu(model: str | bytes, options: Any, target: Target) -> Any:
    with vulkan.watching() as opened:
        session = _create(model, options, target)
    _webgpu_opened.extend(opened)
    if target.adapter not in (None, webgpu_adapter()):
        raise Unsupported(
            f"WebGPU opened {webgpu_adapter() or 'an unknown GPU'} in place of {target.adapter}. "
            "Check that GPU's Vulkan driver, and restart the agent."
        )
    return session


def assigned_parts(session: Any) -> list[Any]:
    """The parts of the graph, each with its provider and nodes. Releases before 1.24 do not say."""
    assignment = getattr(session, "get_provider_graph_assignment_info", None)
    return list(assignment()) if assignment else []


def placed(array: Array, session: Any, target: Target) -> Any:
    """In the memory where the session's tensors can stay."""
    if target.provider != WEBGPU:
        return ort.OrtValue.ortvalue_from_numpy(array, *target.memory)
    value = session.create_ortvalue_from_shape_and_type(array.shape, array.dtype.type, "webgpu", 0)
    value.update_inplace(array)
    return value


def open_session(model: str | bytes, options: Any, target: Target) -> Any:
    options.log_severity_level = 3
    if target.provider != CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if target.provider == DIRECTML:
        options.enable_mem_pattern = False  # which it does not support
    create = _create_on_webgpu if target.provider == WEBGPU and vulkan.IN_USE else _create
    session = create(model, options, target)
    session.disable_fallback()
    if target.provider not in session.get_providers():
        raise Unsupported(f"{target.provider} did not start, most likely for want of its libraries or driver.")
    if target.provider != CPU and {part.ep_name for part in assigned_parts(session)} == {CPU}:
        raise TakesNoNode(f"{target.provider} takes no node of this model; all of it would run on the CPU.")
    return session
