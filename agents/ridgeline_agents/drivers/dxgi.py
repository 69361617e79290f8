"""The GPUs that Windows lists, through DXGI."""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
import uuid
from ctypes import byref, c_long, c_size_t, c_uint32, c_uint64, c_void_p, c_wchar

from ridgeline_agents.drivers.identity import PCI_VENDORS
from ridgeline_agents.protocol.devices import DetectedDevice
from ridgeline_agents.protocol.enums import DeviceKind

FACTORY_INTERFACE = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
DEVICE_INTERFACE = uuid.UUID("54ec77fa-1377-44e6-8c32-88fd5f44c84c").bytes_le
# The places of methods in their interfaces' tables.
ENUM_ADAPTERS, CHECK_INTERFACE_SUPPORT, GET_DESCRIPTION = 12, 9, 10
# Adapters that are remote, or drawn by the CPU.
NOT_HARDWARE = 0x1 | 0x2


class _Description(ctypes.Structure):
    _fields_ = (
        ("name", c_wchar * 128),
        ("vendor_id", c_uint32),
        ("other_ids", c_uint32 * 3),
        ("own_memory", c_size_t),
        ("system_memory", c_size_t * 2),
        ("luid", c_uint32 * 2),
        ("flags", c_uint32),
    )


def _call(instance: c_void_p, place: int, *arguments: object) -> bool:
    """Whether a COM object's method succeeded."""
    methods = ctypes.cast(instance, ctypes.POINTER(ctypes.POINTER(c_void_p))).contents
    method = ctypes.CFUNCTYPE(c_long, c_void_p, *[c_void_p] * len(arguments))(methods[place])
    return bool(method(instance, *arguments) >= 0)


def _driver_version(adapter: c_void_p) -> str | None:
    version = c_uint64()
    if not _call(adapter, CHECK_INTERFACE_SUPPORT, DEVICE_INTERFACE, byref(version)):
        return None
    return ".".join(map(str, reversed(struct.unpack("<4H", bytes(version)))))


def _describe(adapter: c_void_p) -> DetectedDevice | None:
    """DXGI does not say whether a GPU is integrated, and so whether its own memory is all that it has."""
    found = _Description()
    if not _call(adapter, GET_DESCRIPTION, byref(found)) or found.flags & NOT_HARDWARE:
        return None
    vendor = PCI_VENDORS.get(found.vendor_id)
    return DetectedDevice(DeviceKind.GPU, found.name, vendor, driver=_driver_version(adapter)) if vendor else None


def devices() -> list[DetectedDevice]:
    """For a process that soon ends, since it releases nothing."""
    listed: list[DetectedDevice] = []
    factory, adapter = c_void_p(), c_void_p()
    if sys.platform != "win32" or ctypes.WinDLL("dxgi").CreateDXGIFactory1(FACTORY_INTERFACE, byref(factory)) < 0:
        return listed
    for index in itertools.count():
        if not _call(factory, ENUM_ADAPTERS, index, byref(adapter)):
            break
        if device := _describe(adapter):
            listed.append(device)
    return listed
