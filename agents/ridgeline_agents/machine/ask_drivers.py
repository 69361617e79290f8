"""The GPUs and NPUs that the system's drivers show, whether or not a runtime can use them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgeline_agents.drivers import apple, cuda, dxgi
from ridgeline_agents.drivers.identity import PCI_VENDORS, nvidia_pci_address
from ridgeline_agents.machine import sensors
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.devices import DetectedDevice
from ridgeline_agents.protocol.enums import DeviceKind
from ridgeline_agents.systems.linux import read_text

# By the speed that Linux gives, in GT/s.
PCIE_GENERATIONS = {"2.5": 1, "5.0": 2, "8.0": 3, "16.0": 4, "32.0": 5, "64.0": 6}
PCI_DISPLAY_CLASS = "0x03"


@dataclass(frozen=True)
class DriversRequest:
    """There is nothing to choose."""


PROGRAM = Program(__name__, DriversRequest, list[DetectedDevice], failure="Looking for devices failed")


@dataclass(frozen=True)
class _PcieLink:
    generation: int
    lanes: int

    @property
    def relative_speed(self) -> int:
        """Each generation doubles a lane's."""
        return self.lanes << self.generation

    def __str__(self) -> str:
        return f"PCIe {self.generation} x{self.lanes}"


# What Intel's cards report for the hops inside themselves.
INTERNAL_HOP = _PcieLink(generation=1, lanes=1)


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


def _hop(folder: Path) -> _PcieLink | None:
    speed, _, _ = (read_text(folder / "max_link_speed") or "").partition(" ")
    lanes = read_text(folder / "current_link_width") or ""
    if speed not in PCIE_GENERATIONS or not lanes.isdigit() or int(lanes) == 0:
        return None
    return _PcieLink(PCIE_GENERATIONS[speed], int(lanes))


def _link(folder: Path) -> str | None:
    """The narrowest hop on the way to the CPU, which for an external GPU is not the card's own."""
    way_to_cpu = (folder.resolve(), *folder.resolve().parents)
    hops = [hop for hop in map(_hop, way_to_cpu) if hop and hop != INTERNAL_HOP]
    if not hops:
        return None
    return str(min(hops, key=lambda hop: hop.relative_speed))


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
        sensor=sensors.sysfs_address(folder) if sensors.has_sysfs_sensor(folder) else None,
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
    def ask(name: str) -> Any:
        return sensors.ask_nvml(nvml, name, handle)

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
        link=str(_PcieLink(generation, width)) if generation and width else None,
        capabilities=cuda.capabilities(major, name or ""),
        sensor=sensors.nvml_address(uuid) if uuid else None,
    )


def from_nvml(nvml: Any) -> Iterator[DetectedDevice]:
    nvml.nvmlInit()
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # a card that fell off the bus must not hide the others
            yield _from_nvml_handle(nvml, nvml.nvmlDeviceGetHandleByIndex(index))


def run(request: DriversRequest) -> list[DetectedDevice]:
    """The sources that know most come first. One that is not installed, or has no driver, has nothing to say."""
    by_nvml: list[DetectedDevice] = []
    with contextlib.suppress(Exception):
        import pynvml

        by_nvml += from_nvml(pynvml)
    cpu = [DetectedDevice(DeviceKind.CPU, sensor=address)] if (address := sensors.cpu_address()) else []
    return [*by_nvml, *cuda.devices(), *from_sysfs(), *dxgi.devices(), *apple.devices(), *cpu]
