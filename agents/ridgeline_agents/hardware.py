"""The GPUs and NPUs that the system's drivers show, whether or not a runtime can use them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ridgeline_agents import cuda
from ridgeline_agents.host import read_text
from ridgeline_agents.protocol import Sighting

# Other vendors' display adapters are management chips and virtual screens.
VENDORS = {0x10DE: "nvidia", 0x8086: "intel", 0x1002: "amd", 0x1022: "amd", 0x13B5: "arm"}
PCIE_GENERATIONS = {"2.5": 1, "5.0": 2, "8.0": 3, "16.0": 4, "32.0": 5, "64.0": 6}


def _kind(folder: Path, vendor: str) -> str:
    if vendor == "nvidia":
        return "dgpu"
    if vendor == "intel":  # its integrated graphics always sit at this address
        return "igpu" if folder.name.endswith(":00:02.0") else "dgpu"
    if any(folder.glob("hwmon/*/in1_input")):  # the north bridge's voltage, which only an APU has
        return "igpu"
    return "dgpu" if read_text(folder / "mem_info_vram_vendor") not in (None, "unknown") else "gpu"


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


def from_sysfs(root: Path = Path("/")) -> Iterator[Sighting]:
    for folder in sorted((root / "sys/bus/pci/devices").glob("*")):
        vendor, is_npu = VENDORS.get(int(read_text(folder / "vendor") or "0", 16)), (folder / "accel").exists()
        if vendor and (is_npu or (read_text(folder / "class") or "").startswith("0x03")):
            kind, memory = "npu" if is_npu else _kind(folder, vendor), read_text(folder / "mem_info_vram_total")
            yield Sighting(
                kind,
                read_text(folder / "product_name")
                or f"{vendor} {'NPU' if is_npu else 'GPU'} {read_text(folder / 'device')}",
                vendor,
                folder.name,
                memory_mb=round(int(memory) / 1e6) if memory else None,
                driver=(folder / "driver").resolve().name if (folder / "driver").exists() else None,
                link=_link(folder) if kind == "dgpu" else None,
                sensor=f"sysfs:{folder}" if (folder / "hwmon").exists() else None,
            )
    if release := read_text(root / "etc/nv_tegra_release"):
        name = read_text(root / "proc/device-tree/model") or "NVIDIA Jetson"
        yield Sighting("igpu", name, "nvidia", driver=f"L4T {release.split()[1]}")


def from_nvml(nvml: Any) -> Iterator[Sighting]:
    def ask(name: str, handle: object) -> Any:
        with contextlib.suppress(nvml.NVMLError):
            return getattr(nvml, f"nvmlDeviceGet{name}")(handle)

    nvml.nvmlInit()
    for handle in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
        pci, memory, uuid = ask("PciInfo", handle), ask("MemoryInfo", handle), ask("UUID", handle)
        generation, width = ask("MaxPcieLinkGeneration", handle), ask("CurrPcieLinkWidth", handle)
        yield Sighting(
            "dgpu" if memory else "igpu",  # one that shares the system's memory reports none
            ask("Name", handle),
            "nvidia",
            pci.busId.lower()[-12:] if pci else None,
            uuid,
            round(memory.total / 1e6) if memory else None,
            nvml.nvmlSystemGetDriverVersion(),
            f"PCIe {generation} x{width}" if memory and generation and width else None,
            cuda.capabilities((ask("CudaComputeCapability", handle) or [0])[0]),
            f"nvml:{uuid}" if uuid else None,
        )


def run(request: dict[str, Any]) -> list[dict[str, Any]]:
    """The sources that know most come first. One that is not installed, or has no driver, has nothing to say."""
    found: list[Sighting] = []
    with contextlib.suppress(Exception):
        import pynvml

        found += from_nvml(pynvml)
    return [vars(sighting) for sighting in (*found, *cuda.devices(), *from_sysfs())]
