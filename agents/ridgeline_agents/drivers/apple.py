"""The GPUs that macOS lists."""

from __future__ import annotations

import json
import platform
import sys

from ridgeline_agents.drivers.identity import vendor_named
from ridgeline_agents.protocol.devices import DetectedDevice
from ridgeline_agents.protocol.enums import DeviceKind

if sys.platform == "darwin":
    from ridgeline_agents.systems import macos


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


def devices() -> list[DetectedDevice]:
    if sys.platform == "darwin":
        return from_profile(macos.output_of("/usr/sbin/system_profiler", "-json", "SPDisplaysDataType"))
    return []
