"""The GPUs and NPUs that the system's drivers show, whether or not a runtime can use them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ridgeline_agents.machine import cuda, sensors
from ridgeline_agents.machine.host import read_text
from ridgeline_agents.machine.identity import PCI_VENDORS
from ridgeline_agents.protocol.devices import DetectedDevice
from ridgeline_agents.protocol.enums import DeviceKind

PCIE_GENERATIONS = {"2.5": 1, "5.0": 2, "8.0": 3, "16.0": 4, "32.0": 5, "64.0": 6}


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
    return DeviceKind.DGPU if read_text(folder / "mem_info_vram_vendor") not in (None, "unknown") else DeviceKind.GPU


def _link(folder: Path) -> str | None:
    """The narrowest hop on the way to the CPU, which for an external GPU is not the card's own."""
    hops = []
    for step in (folder.resolve(), *folder.resolve().parents):
        generation = PCIE_GENERATIONS.get((read_text(step / "max_link_speed") or "").partition(" ")[0])
        if generation and (width := read_text(step / "current_link_width") or "").isdigit() and int(width):
            hops.append((generation, int(width)))
    # Intel's cards report generation 1, one lane, for the hops inside themselves.
    hops = [hop for hop in hops if hop != (1, 1)]
    return "PCIe {} x{}".format(*min(hops, key=lambda hop: 2 ** hop[0] * hop[1])) if hops else None


def _from_pci_folder(folder: Path, vendor: str, is_npu: bool) -> DetectedDevice:
    numbered = f"{vendor} {'NPU' if is_npu else 'GPU'} {read_text(folder / 'device')}"
    memory_mb = sensors.amd_memory_mb(folder, "total")
    return DetectedDevice(
        kind=DeviceKind.NPU if is_npu else _kind(folder, vendor),
        name=read_text(folder / "product_name") or numbered,
        vendor=vendor,
        pci=folder.name,
        memory_mb=round(memory_mb) if memory_mb else None,
        driver=(folder / "driver").resolve().name if (folder / "driver").exists() else None,
        link=_link(folder),
        sensor=f"sysfs:{folder}" if sensors.has_sysfs_sensor(folder) else None,
    )


def from_sysfs(root: Path = Path("/")) -> Iterator[DetectedDevice]:
    for folder in sorted((root / "sys/bus/pci/devices").glob("*")):
        vendor = PCI_VENDORS.get(int(read_text(folder / "vendor") or "0", 16))
        is_npu = (folder / "accel").exists()
        is_display = (read_text(folder / "class") or "").startswith("0x03")
        if vendor and (is_npu or is_display):
            yield _from_pci_folder(folder, vendor, is_npu)
    if release := read_text(root / "etc/nv_tegra_release"):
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
        pci=pci.busId.lower()[-12:] if pci else None,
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


def run(request: dict[str, Any]) -> list[dict[str, Any]]:
    """The sources that know most come first. One that is not installed, or has no driver, has nothing to say."""
    found: list[DetectedDevice] = []
    with contextlib.suppress(Exception):
        import pynvml

        found += from_nvml(pynvml)
    return [vars(detected) for detected in (*found, *cuda.devices(), *from_sysfs())]
