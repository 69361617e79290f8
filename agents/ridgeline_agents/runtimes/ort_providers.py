"""Finds ONNX Runtime's providers, and the device behind each."""

import contextlib
import importlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ridgeline_agents.drivers import PCI_VENDORS, cuda, vulkan
from ridgeline_agents.errors import Unsupported, plain_message
from ridgeline_agents.protocol.enums import DeviceKind, FusedAttention
from ridgeline_agents.runtimes import DetectedDevice, RuntimeBinding, ort_options, ort_session
from ridgeline_agents.runtimes.ort_options import COREML, CPU, CUDA, DIRECTML, QNN, WEBGPU, Target
from ridgeline_agents.runtimes.ort_session import choose_device, ort, plugin_devices, webgpu_adapter
from ridgeline_agents.systems import facts

QNN_PLUGIN = "onnxruntime_qnn"
# By what ONNX Runtime says under `Discrete`.
GPU_KINDS = {"0": DeviceKind.IGPU, "1": DeviceKind.DGPU}
HEXAGON = DetectedDevice(DeviceKind.NPU, "Qualcomm Hexagon NPU", "qualcomm")

# The precisions for which a provider has a MatMulNBits.
PACKED: dict[str, tuple[str, ...]] = dict.fromkeys((CPU, CUDA, WEBGPU), ("int8", "int4")) | {DIRECTML: ("int4",)}
# DirectML's takes neither packed QKV nor fused rotary, and reads its past only from a buffer that stays on the GPU.
FUSED_ATTENTION = {CUDA: FusedAttention.FP16, DIRECTML: FusedAttention.NONE}
# y = Relu(x) for one float, as ONNX: the least that shows a provider to work.
RELU = bytes.fromhex(
    "08083a330a0c0a0178120179220452656c751201675a0f0a0178120a0a08080112040a020801"
    "620f0a0179120a0a08080112040a02080142021011"
)
WEBGPU_PLUGIN = Target(WEBGPU, plugin="onnxruntime_ep_webgpu")
# All that can be asked of WebGPU is which sort of GPU to try first.
POWER_PREFERENCES = {DeviceKind.DGPU: "high-performance", DeviceKind.IGPU: "low-power"}
SOFTWARE_RENDERER = DetectedDevice(DeviceKind.SOFTWARE, "WebGPU software renderer")
PROBLEM_CHARS = 300
FP16_AND_INT8 = {"fp16": "fp16", "int8": "int8-static"}


def _binding(name: str, target: Target, recipes: dict[str, str]) -> RuntimeBinding:
    options = ort_options.SESSION_OPTIONS + ort_options.PROVIDER_OPTIONS.get(target.provider, ())
    takes_varying_shapes = target.provider != QNN
    return RuntimeBinding(
        "onnxruntime",
        ort.__version__,
        str(target),
        recipes,
        name,
        options,
        takes_varying_shapes=takes_varying_shapes,
        generates=takes_varying_shapes,
        packed=PACKED.get(target.provider, ()),
        fused_attention=FUSED_ATTENTION.get(target.provider, FusedAttention.ANY),
    )


def _problem(name: str, target: Target, remedy: str = "") -> str | None:
    """Why the provider does not work, if it does not. That it is listed shows nothing."""
    try:
        ort_session.open_session(RELU, ort.SessionOptions(), target)
    except ort_session.TakesNoNode:  # an NPU may take no fp32 at all
        return None
    except Exception as error:
        return f"onnxruntime ({name}): {plain_message(error)[-PROBLEM_CHARS:].rstrip('.')}. {remedy}".strip()
    return None


def _tried(
    device: DetectedDevice, name: str, target: Target, recipes: dict[str, str], remedy: str = ""
) -> DetectedDevice:
    if problem := _problem(name, target, remedy):
        return replace(device, problem=problem)
    return replace(device, binding=_binding(name, target, recipes))


def _cuda() -> Iterator[DetectedDevice]:
    for index, device in enumerate(cuda.devices() if CUDA in ort.get_available_providers() else ()):
        target = Target(CUDA, {"device_id": str(index)})
        yield _tried(device, "cuda", target, cuda.recipes(device), "pip install 'onnxruntime-gpu[cuda,cudnn]'")


def _configured(name: str, given: dict[str, Any]) -> DetectedDevice:
    """A provider from the agent's settings."""
    target = Target(given["provider"], given["options"], given["plugin"], given["kind"], given["device"])
    device = DetectedDevice(given["kind"], given["device"] or name)
    if target.plugin:
        with contextlib.suppress(ImportError, Unsupported):  # trying it gives the reason
            hardware = choose_device(plugin_devices(target), target).device
            vendor, pci = PCI_VENDORS.get(hardware.vendor_id), hardware.metadata.get("pci_bus_id")
            device = replace(device, vendor=vendor, pci=pci)
    return _tried(device, name, target, FP16_AND_INT8)


def _directml() -> Iterator[DetectedDevice]:
    """Its `device_id` is DXGI's number for the adapter."""
    for hardware in (offered.device for offered in ort.get_ep_devices() if offered.ep_name == DIRECTML):
        told = hardware.metadata
        kind = GPU_KINDS.get(told.get("Discrete"), DeviceKind.GPU)
        own_mebibytes = told.get("DxgiVideoMemory", "").removesuffix(" MB")
        is_all_it_has = kind == DeviceKind.DGPU and own_mebibytes.isdigit()
        memory_mb = round(int(own_mebibytes) * 2**20 / 1e6) if is_all_it_has else None
        device = DetectedDevice(kind, told.get("Description"), PCI_VENDORS.get(hardware.vendor_id), memory_mb=memory_mb)
        if "DxgiAdapterNumber" in told:
            yield _tried(device, "directml", Target(DIRECTML, {"device_id": told["DxgiAdapterNumber"]}), FP16_AND_INT8)


def _coreml() -> Iterator[DetectedDevice]:
    """The ML Program format keeps a model's precision, where the older one would run fp32 as fp16."""
    devices = {"CPUAndGPU": DetectedDevice(DeviceKind.GPU)}
    if facts.architecture() == "aarch64":
        devices["CPUAndNeuralEngine"] = DetectedDevice(DeviceKind.NPU, "Apple Neural Engine", "apple")
    for units, device in devices.items():
        target = Target(COREML, {"ModelFormat": "MLProgram", "MLComputeUnits": units}, kind=device.kind)
        yield _tried(device, "coreml", target, {"fp16": "fp16"})


def _qnn() -> Iterator[DetectedDevice]:
    """It is built into older packages, and a plugin in newer ones. Those for x86-64 only compile, and run nothing."""
    with contextlib.suppress(ImportError):
        backend = {"backend_path": importlib.import_module(QNN_PLUGIN).get_qnn_htp_path()}
        target = Target(QNN, backend, QNN_PLUGIN, DeviceKind.NPU)
        if any(offered.device.type.name == "NPU" for offered in plugin_devices(target)):
            yield _tried(HEXAGON, "qnn", target, FP16_AND_INT8)
        return
    if QNN in ort.get_available_providers() and facts.architecture() == "aarch64":
        yield _tried(HEXAGON, "qnn", Target(QNN, {"backend_type": "htp"}, kind=DeviceKind.NPU), FP16_AND_INT8)


def _of_laptops(configured: Collection[str]) -> list[DetectedDevice]:
    """Of each provider whose package is installed. One that the settings name is left to them."""
    available = ort.get_available_providers()
    finders = {provider: find for provider, find in ((DIRECTML, _directml), (COREML, _coreml)) if provider in available}
    finders[QNN] = _qnn
    try:
        return [device for provider, find in finders.items() if provider not in configured for device in find()]
    except Exception as error:  # a plugin that does not load must not hide the CPU
        return [DetectedDevice(DeviceKind.CPU, problem=f"onnxruntime: {plain_message(error)[-PROBLEM_CHARS:]}")]


def _preferring(kind: DeviceKind) -> Target:
    return replace(WEBGPU_PLUGIN, options={"powerPreference": POWER_PREFERENCES[kind]})


def place_webgpu(listed: Sequence[DetectedDevice], opened: dict[str, Target]) -> Iterator[DetectedDevice]:
    """`listed` are Vulkan's devices. `opened` has the name of each that WebGPU was seen to open, and what was asked."""
    names = [device.name for device in listed]
    for device in listed:
        target = opened.get(device.name or "")
        if device.kind == DeviceKind.SOFTWARE:
            if target:
                yield replace(SOFTWARE_RENDERER, binding=_binding("webgpu", target, {}))
        elif target is None:
            picked = " or ".join(opened)
            yield replace(device, problem=f"webgpu is not offered: it picks a GPU by itself, and picks {picked}.")
        elif names.count(device.name) > 1:
            yield replace(device, problem="webgpu is not offered: it does not say which of these GPUs it uses.")
        else:
            yield replace(device, binding=_binding("webgpu", target, {"fp16": "fp16"}))


def _webgpu_on_vulkan() -> Iterator[DetectedDevice]:
    """A preference only sorts the GPUs that have a driver, so we ask the loader which one was opened."""
    opened: dict[str, Target] = {}
    for target in map(_preferring, POWER_PREFERENCES):
        problem = _problem("webgpu", target, "Install the Vulkan loader and the GPU's driver.")
        if problem or (adapter := webgpu_adapter()) is None:
            too_old = "webgpu is not offered: the Vulkan loader is too old to name the GPU in use."
            yield DetectedDevice(DeviceKind.GPU, problem=problem or too_old)
            return
        opened.setdefault(adapter, replace(target, adapter=adapter))
    yield from place_webgpu(vulkan.devices(), opened)


def _webgpu() -> Iterator[DetectedDevice]:
    try:
        offered = plugin_devices(WEBGPU_PLUGIN)
    except ImportError:
        return
    if vulkan.IN_USE:
        yield from _webgpu_on_vulkan()
    elif all(found.device.type.name == "CPU" for found in offered):
        software = _tried(SOFTWARE_RENDERER, "webgpu", WEBGPU_PLUGIN, {})
        if software.binding:
            yield software
    else:  # on Windows and macOS every GPU has the system's own driver, so a preference is met where it can be
        for kind in POWER_PREFERENCES:
            yield _tried(DetectedDevice(kind), "webgpu", _preferring(kind), {"fp16": "fp16"})


def devices(providers: dict[str, dict[str, Any]]) -> list[DetectedDevice]:
    cpu = _binding("cpu", Target(CPU), {"fp16": "fp16", "int8": "int8"})
    cpu = replace(cpu, target=CPU, formats=("onnx", "ort"), reference=CPU)
    configured = [
        _configured(name, given)
        for name, given in providers.items()
        if given["plugin"] or given["provider"] in ort.get_available_providers()
    ]
    of_laptops = _of_laptops({given["provider"] for given in providers.values()})
    return [DetectedDevice(DeviceKind.CPU, binding=cpu), *_cuda(), *configured, *of_laptops, *_webgpu()]
