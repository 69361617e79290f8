"""Asks a runtime for its devices, or the system's drivers for theirs, whether or not a runtime can use them.

Each runs in a child process, since drivers crash and hang.
"""

import contextlib
import ctypes
import importlib
import itertools
import json
import platform
import struct
import sys
import uuid
from collections.abc import Iterator
from ctypes import byref, c_long, c_size_t, c_uint32, c_uint64, c_void_p, c_wchar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ridgeline_agents.drivers import PCI_VENDORS, cuda, nvidia_pci_address, vendor_named
from ridgeline_agents.machine import sensors
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.devices import DetectedDevice
from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.systems import facts
from ridgeline_agents.systems.linux import read_text

FAILURE = "Looking for devices failed"
# By the speed that Linux gives, in GT/s.
PCIE_GENERATIONS = {"2.5": 1, "5.0": 2, "8.0": 3, "16.0": 4, "32.0": 5, "64.0": 6}
# The generation and the lanes that Intel's cards report for the hops inside themselves.
INTERNAL_HOP = (1, 1)
PCI_DISPLAY_CLASS = "0x03"

# DXGI, through which Windows lists its GPUs.
FACTORY_INTERFACE = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
DEVICE_INTERFACE = uuid.UUID("54ec77fa-1377-44e6-8c32-88fd5f44c84c").bytes_le
# The places of methods in their interfaces' tables.
ENUM_ADAPTERS, CHECK_INTERFACE_SUPPORT, GET_DESCRIPTION = 12, 9, 10
# Adapters that are remote, or drawn by the CPU.
NOT_HARDWARE = 0x1 | 0x2


@dataclass(frozen=True)
class DevicesRequest:
    """`adapter` is the runtime's module. `providers` is from the agent's settings, and only the adapter reads it.

    `architecture` is that of the agent's own Python, under which results are stored. Drivers need none of these.
    """

    adapter: str = ""
    providers: dict[str, Any] = field(default_factory=dict)
    architecture: str = ""


DRIVERS = Program(f"{__name__}:ask_drivers", DevicesRequest, list[DetectedDevice], FAILURE)
RUNTIME = Program(f"{__name__}:ask_runtime", DevicesRequest, list[DetectedDevice], FAILURE)


def _withheld_if_mislabelled(device: DetectedDevice, agents: str) -> DetectedDevice:
    """In a Python of another architecture than the agent's, only an accelerator that native code drives is offered."""
    own = facts.architecture()
    if device.binding is None or own == agents or (device.kind != DeviceKind.CPU and not facts.emulator()):
        return device
    problem = (
        f"{device.binding.runtime} is not offered from a Python for {own}, since the agent's is for {agents}. "
        "Run a second agent with that Python, under another --name."
    )
    return replace(device, binding=None, problem=problem)


def ask_runtime(request: DevicesRequest) -> list[DetectedDevice]:
    devices = importlib.import_module(request.adapter).sightings(request.providers)
    return [_withheld_if_mislabelled(device, request.architecture) for device in devices]


def _kind(folder: Path, vendor: str) -> DeviceKind:
    """`gpu` where the files cannot tell, which leaves it to the runtimes."""
    if vendor == "nvidia":
        return DeviceKind.DGPU
    if vendor == "intel":
        if (folder / "hwmon").exists():  # its drivers make one only for a card
            return DeviceKind.DGPU
        # Its integrated graphics and their virtual functions sit here, unless a hypervisor has moved them.
        return DeviceKind.IGPU if ":00:02." in folder.name else DeviceKind.GPU
    if sensors.is_amd_apu(folder):
        return DeviceKind.IGPU
    has_own_memory = read_text(folder / "mem_info_vram_vendor") not in (None, "unknown")
    return DeviceKind.DGPU if has_own_memory else DeviceKind.GPU


def _link(folder: Path) -> str | None:
    """The narrowest hop on the way to the CPU, which for an external GPU is not the card's own."""
    speeds: dict[str, int] = {}
    for hop in (folder.resolve(), *folder.resolve().parents):
        generation = PCIE_GENERATIONS.get((read_text(hop / "max_link_speed") or "").partition(" ")[0])
        lanes = int(sensors.number_in(hop / "current_link_width") or 0)
        if generation and lanes and (generation, lanes) != INTERNAL_HOP:
            speeds[f"PCIe {generation} x{lanes}"] = lanes << generation  # each generation doubles a lane's
    return min(speeds, key=lambda link: speeds[link], default=None)


def _from_pci_folder(folder: Path, vendor: str, is_npu: bool) -> DetectedDevice:
    product_name = read_text(folder / "product_name")
    numbered = f"{vendor} {'NPU' if is_npu else 'GPU'} {read_text(folder / 'device')}"
    memory_mb = sensors.amd_memory_mb(folder, "total")
    return DetectedDevice(
        kind=DeviceKind.NPU if is_npu else _kind(folder, vendor),
        name=product_name or numbered,
        name_is_number=not product_name,
        vendor=vendor,
        pci=folder.name,
        memory_mb=round(memory_mb) if memory_mb else None,
        driver=(folder / "driver").resolve().name if (folder / "driver").exists() else None,
        link=_link(folder),
        sensor=sensors.sysfs_address(folder),
    )


def from_sysfs(root: Path = Path("/")) -> Iterator[DetectedDevice]:
    for folder in sorted((root / "sys/bus/pci/devices").glob("*")):
        vendor = PCI_VENDORS.get(int(read_text(folder / "vendor") or "0", 16))
        is_npu = (folder / "accel").exists()
        is_display = (read_text(folder / "class") or "").startswith(PCI_DISPLAY_CLASS)
        if vendor and (is_npu or is_display):
            yield _from_pci_folder(folder, vendor, is_npu)
    release = read_text(root / "etc/nv_tegra_release")
    if release:
        name = read_text(root / "proc/device-tree/model") or "NVIDIA Jetson"
        yield DetectedDevice(DeviceKind.IGPU, name, "nvidia", driver=f"L4T {release.split()[1]}")


def _from_nvml_handle(nvml: Any, handle: object) -> DetectedDevice:
    ask = partial(sensors.ask_nvml, nvml, handle)
    name, pci, uuid = ask("Name"), ask("PciInfo"), ask("UUID")
    memory = ask("MemoryInfo")  # one that shares the system's memory reports none
    generation, width = ask("MaxPcieLinkGeneration"), ask("CurrPcieLinkWidth")
    major, _ = ask("CudaComputeCapability") or (0, 0)
    return DetectedDevice(
        kind=DeviceKind.DGPU if memory else DeviceKind.IGPU,
        name=name,
        vendor="nvidia",
        pci=nvidia_pci_address(pci.busId) if pci else None,
        uuid=uuid,
        memory_mb=round(memory.total / 1e6) if memory else None,
        driver=nvml.nvmlSystemGetDriverVersion(),
        link=f"PCIe {generation} x{width}" if generation and width else None,
        capabilities=cuda.capabilities(major, name or ""),
        sensor=f"nvml:{uuid}" if uuid else None,
    )


def from_nvml(nvml: Any) -> Iterator[DetectedDevice]:
    nvml.nvmlInit()
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # a card that fell off the bus must not hide the others
            yield _from_nvml_handle(nvml, nvml.nvmlDeviceGetHandleByIndex(index))


class _AdapterDescription(ctypes.Structure):
    _fields_ = (
        ("name", c_wchar * 128),
        ("vendor_id", c_uint32),
        ("other_ids", c_uint32 * 3),
        ("own_memory", c_size_t),
        ("system_memory", c_size_t * 2),
        ("luid", c_uint32 * 2),
        ("flags", c_uint32),
    )


def _call_method(instance: c_void_p, place: int, *arguments: object) -> bool:
    """Whether a COM object's method succeeded."""
    methods = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p))).contents
    method = ctypes.CFUNCTYPE(c_long, c_void_p, *[c_void_p] * len(arguments))(methods[place])
    return bool(method(instance, *arguments) >= 0)


def _driver_version(adapter: c_void_p) -> str | None:
    version = c_uint64()
    if not _call_method(adapter, CHECK_INTERFACE_SUPPORT, DEVICE_INTERFACE, byref(version)):
        return None
    return ".".join(map(str, reversed(struct.unpack("<4H", bytes(version)))))


def from_dxgi() -> Iterator[DetectedDevice]:
    """For a process that soon ends, since it releases nothing.

    DXGI does not say whether a GPU is integrated, and so whether its own memory is all that it has.
    """
    factory, adapter, found = c_void_p(), c_void_p(), _AdapterDescription()
    if sys.platform != "win32" or ctypes.WinDLL("dxgi").CreateDXGIFactory1(FACTORY_INTERFACE, byref(factory)) < 0:
        return
    for index in itertools.count():
        if not _call_method(factory, ENUM_ADAPTERS, index, byref(adapter)):
            return
        is_hardware = _call_method(adapter, GET_DESCRIPTION, byref(found)) and not found.flags & NOT_HARDWARE
        if is_hardware and (vendor := PCI_VENDORS.get(found.vendor_id)):
            yield DetectedDevice(DeviceKind.GPU, found.name, vendor, driver=_driver_version(adapter))


def from_profile(profile: str) -> list[DetectedDevice]:
    """`profile` is what `system_profiler` printed. Drivers come with the system, and so have its version."""
    listed = []
    for gpu in json.loads(profile or "{}").get("SPDisplaysDataType", []):
        name = gpu.get("sppci_model", "Unnamed")
        kind = DeviceKind.IGPU if gpu.get("sppci_bus") == "spdisplays_builtin" else DeviceKind.DGPU
        if name.startswith("Apple"):  # it has the chip's name, as the CPU does
            name, vendor = f"{name} GPU", "apple"
        else:
            vendor = vendor_named(name) or "other"
        listed.append(DetectedDevice(kind, name, vendor, driver=platform.mac_ver()[0] or None))
    return listed


def ask_drivers(request: DevicesRequest) -> list[DetectedDevice]:
    """The sources that know most come first. One that is not installed, or has no driver, has nothing to say."""
    found: list[DetectedDevice] = []
    with contextlib.suppress(Exception):
        found += from_nvml(importlib.import_module("pynvml"))
    found += [*cuda.devices(), *from_sysfs(), *from_dxgi()]
    if sys.platform == "darwin":
        found += from_profile(facts.output_of("/usr/sbin/system_profiler", "-json", "SPDisplaysDataType"))
    if address := sensors.cpu_address():
        found.append(DetectedDevice(DeviceKind.CPU, sensor=address))
    return found
