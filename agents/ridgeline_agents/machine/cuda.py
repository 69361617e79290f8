"""NVIDIA GPUs in CUDA's own order, which is not NVML's. Standard library only, for any interpreter."""

from __future__ import annotations

import ctypes
import re
import sys
import uuid

from ridgeline_agents.protocol.devices import DetectedDevice
from ridgeline_agents.protocol.enums import DeviceKind

INTEGRATED, MAJOR_VERSION = 18, 75
# Cards on the TU116 and TU117 chips. They share a compute capability with the RTX 20 series, and lack its tensor cores.
NO_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|\bMX[45]50\b|CMP 30HX")


def capabilities(major: int, name: str = "") -> tuple[str, ...]:
    """From a card's compute capability and name."""
    if major >= 8:
        return ("matrix engines", "TF32", "BF16")
    return ("matrix engines",) if major == 7 and not NO_TENSOR_CORES.search(name) else ()


def recipes(device: DetectedDevice) -> dict[str, str]:
    """The precisions that NVIDIA's runtimes reach on a card, as a RuntimeBinding gives them."""
    always = {"fp16": "fp16", "int8": "int8-symmetric"}
    return always | {"tf32": ""} if "TF32" in device.capabilities else always


def devices() -> list[DetectedDevice]:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, found = ctypes.c_int(), []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    for index in range(count.value):
        name, identity, address = (ctypes.create_string_buffer(size) for size in (256, 16, 32))
        integrated, major, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
        driver.cuDeviceGetName(name, len(name), index)
        driver.cuDeviceGetUuid(identity, index)
        driver.cuDeviceGetPCIBusId(address, len(address), index)
        driver.cuDeviceGetAttribute(ctypes.byref(integrated), INTEGRATED, index)
        driver.cuDeviceGetAttribute(ctypes.byref(major), MAJOR_VERSION, index)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), index)
        found.append(
            DetectedDevice(
                DeviceKind.IGPU if integrated.value else DeviceKind.DGPU,
                name.value.decode(),
                "nvidia",
                None if integrated.value else address.value.decode().lower()[-12:],
                f"GPU-{uuid.UUID(bytes=identity.raw)}",
                round(memory.value / 1e6),
                capabilities=capabilities(major.value, name.value.decode()),
            )
        )
    return found
