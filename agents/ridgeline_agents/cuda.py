"""NVIDIA GPUs in CUDA's own order, which is not NVML's. Standard library only, for any interpreter."""

from __future__ import annotations

import ctypes
import sys
import uuid

from ridgeline_agents.protocol import Sighting

INTEGRATED, MAJOR_VERSION = 18, 75


def capabilities(major: int) -> tuple[str, ...]:
    return ("matrix engines",) * (major >= 7) + ("TF32", "BF16") * (major >= 8)


def devices() -> list[Sighting]:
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
            Sighting(
                "igpu" if integrated.value else "dgpu",
                name.value.decode(),
                "nvidia",
                None if integrated.value else address.value.decode().lower()[-12:],
                f"GPU-{uuid.UUID(bytes=identity.raw)}",
                round(memory.value / 1e6),
                capabilities=capabilities(major.value),
            )
        )
    return found
