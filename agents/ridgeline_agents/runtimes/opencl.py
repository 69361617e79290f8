"""OpenCL runs no models here. It shows GPUs that no other source does, and what sort they are."""

from __future__ import annotations

import contextlib
from typing import Any

from ridgeline_agents.protocol import Route, Sighting
from ridgeline_agents.runtimes import require

cl = require("pyopencl", "pip install pyopencl")

VENDORS = ("nvidia", "intel", "amd", "arm")


def devices() -> dict[str, Any]:
    """By target."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # no driver is installed
        return {}
    return {
        f"{platform.name}/{index}": device
        for platform in platforms
        for index, device in enumerate(platform.get_devices())
    }


def _pci(device: Any) -> str | None:
    with contextlib.suppress(cl.Error, AttributeError):
        found = device.pci_bus_info_khr
        return f"{found.pci_domain:04x}:{found.pci_bus:02x}:{found.pci_device:02x}.{found.pci_function:x}"
    with contextlib.suppress(cl.Error, AttributeError):
        return f"0000:{device.topology_amd.bus:02x}:{device.topology_amd.device:02x}.{device.topology_amd.function:x}"
    return None


def sightings(providers: object) -> list[Sighting]:
    found = []
    for target, device in devices().items():
        route = Route("opencl", device.driver_version, target, formats=())
        maker = device.vendor.lower().replace("advanced micro devices", "amd")
        if device.type & cl.device_type.CPU:
            found.append(Sighting("cpu", route=route))
        elif device.type & cl.device_type.GPU:
            kind = "igpu" if device.host_unified_memory else "dgpu"
            vendor = next((name for name in VENDORS if name in maker), None)
            memory_mb = round(device.global_mem_size / 1e6)
            found.append(
                Sighting(
                    kind, device.name.strip(), vendor, _pci(device), None, memory_mb, device.driver_version, route=route
                )
            )
    return found
