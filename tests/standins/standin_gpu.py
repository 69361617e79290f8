"""A machine with two pretend NVIDIA cards, behind the stand-ins for CUDA and TensorRT.

It is strict where the real thing is: work on a stream waits until the stream is synchronized, each thread has its own
current device, and memory and streams belong to one device.
"""

import ctypes
import threading
from dataclasses import dataclass, field


@dataclass
class Stream:
    device: int
    waiting: list = field(default_factory=list)


@dataclass
class Allocation:
    device: int
    buffer: ctypes.Array


@dataclass
class Machine:
    names: tuple = ("Stand-in NVIDIA A", "Stand-in NVIDIA B")
    memory_bytes: int = 2**30
    driver_version: int = 13000
    runtime_version: int = 13000
    allocations: dict = field(default_factory=dict)
    streams: list = field(default_factory=lambda: [None])  # 0 is the default stream, which nothing should use
    plugins_loaded: bool = False
    thread: threading.local = field(default_factory=threading.local)

    @property
    def current_device(self):
        return getattr(self.thread, "device", 0)

    @property
    def used_bytes(self):
        return sum(len(allocation.buffer) for allocation in self.allocations.values())

    def is_here(self, address):
        return address in self.allocations and self.allocations[address].device == self.current_device


machine = Machine()


class Driver:
    """The calls to libcuda that discovery makes."""

    def cuInit(self, flags):
        return 0

    def cuDeviceGetCount(self, count):
        count._obj.value = len(machine.names)
        return 0

    def cuDeviceGetName(self, name, room, index):
        name.value = machine.names[index].encode()

    def cuDeviceGetUuid(self, identity, index):
        identity.raw = bytes([index + 1] * 16)

    def cuDeviceGetPCIBusId(self, address, room, index):
        address.value = f"0000:E{index}:00.0".encode()

    def cuDeviceGetAttribute(self, value, attribute, index):
        integrated, major_version = 18, 75
        value._obj.value = {integrated: 0, major_version: 8}[attribute]

    def cuDeviceTotalMem_v2(self, total, index):
        total._obj.value = machine.memory_bytes


def with_driver(open_library):
    class Library(open_library):
        def __new__(cls, name, *arguments, **options):
            return Driver() if name == "libcuda.so.1" else super().__new__(cls)

    return Library
