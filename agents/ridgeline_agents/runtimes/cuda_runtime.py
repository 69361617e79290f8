"""The few calls to CUDA's runtime that the TensorRT adapter needs, with every status checked."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.runtimes import require
from ridgeline_agents.trial.tensors import Array

cudart = require("cuda.bindings.runtime", "pip install tensorrt cuda-bindings")

_this_thread = threading.local()


def call(function: str, *arguments: object) -> Any:
    """What the function gives beside its status, if anything."""
    status, *values = getattr(cudart, function)(*arguments)
    if status == cudart.cudaError_t.cudaErrorMemoryAllocation:
        raise JobError("The GPU ran out of memory. Try a smaller batch.", Status.OUT_OF_MEMORY)
    if status != cudart.cudaError_t.cudaSuccess:
        raise JobError(f"CUDA's {function} failed with {status.name}.")
    return values[0] if values else None


def driver_major_version() -> int:
    """The newest CUDA that the installed driver can run."""
    return int(call("cudaDriverGetVersion")) // 1000


def use_device(index: int) -> None:
    """Every thread starts on device 0, so each that makes a call comes through here first."""
    if getattr(_this_thread, "device", None) != index:
        call("cudaSetDevice", index)
        _this_thread.device = index


class Mirror:
    """An array on the host, and a buffer of its size on the current device. The buffer is freed with this object."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._host_address = array.ctypes.data
        self.address = int(call("cudaMalloc", max(array.nbytes, 1)))  # an empty tensor needs an address too
        weakref.finalize(self, cudart.cudaFree, self.address)

    def copy_in(self, stream: Any) -> None:
        direction = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        call("cudaMemcpyAsync", self.address, self._host_address, self.array.nbytes, direction, stream)

    def copy_out(self, stream: Any) -> None:
        direction = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        call("cudaMemcpyAsync", self._host_address, self.address, self.array.nbytes, direction, stream)
