"""A stand-in for the part of CUDA's runtime that Ridgeline uses. Every call returns a status first."""

import ctypes
import enum
import time
from types import SimpleNamespace

import standin_gpu as _gpu


class cudaError_t(enum.IntEnum):
    cudaSuccess = 0
    cudaErrorInvalidValue = 1
    cudaErrorMemoryAllocation = 2
    cudaErrorInsufficientDriver = 35
    cudaErrorInvalidResourceHandle = 400
    cudaErrorNotReady = 600


class cudaMemcpyKind(enum.IntEnum):
    cudaMemcpyHostToDevice = 1
    cudaMemcpyDeviceToHost = 2


_OK = cudaError_t.cudaSuccess


def cudaDriverGetVersion():
    return _OK, _gpu.machine.driver_version


def cudaSetDevice(device):
    if _gpu.machine.driver_version // 1000 < _gpu.machine.runtime_version // 1000:
        return (cudaError_t.cudaErrorInsufficientDriver,)
    _gpu.machine.thread.device = device
    return (_OK,)


def cudaMalloc(size):
    if _gpu.machine.used_bytes + size > _gpu.machine.memory_bytes:
        return cudaError_t.cudaErrorMemoryAllocation, None
    if size == 0:
        return _OK, 0
    buffer = ctypes.create_string_buffer(size)
    _gpu.machine.allocations[ctypes.addressof(buffer)] = _gpu.Allocation(_gpu.machine.current_device, buffer)
    return _OK, ctypes.addressof(buffer)


def cudaFree(devPtr):
    return (_OK if _gpu.machine.allocations.pop(devPtr, None) else cudaError_t.cudaErrorInvalidValue,)


def cudaStreamCreate():
    _gpu.machine.streams.append(_gpu.Stream(_gpu.machine.current_device))
    return _OK, len(_gpu.machine.streams) - 1


def _queue(stream, work):
    if _gpu.machine.streams[stream].device != _gpu.machine.current_device:
        return (cudaError_t.cudaErrorInvalidResourceHandle,)
    _gpu.machine.streams[stream].waiting.append(work)
    return (_OK,)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    on_device = dst if kind == cudaMemcpyKind.cudaMemcpyHostToDevice else src
    if not _gpu.machine.is_here(on_device) or count > len(_gpu.machine.allocations[on_device].buffer):
        return (cudaError_t.cudaErrorInvalidValue,)
    return _queue(stream, lambda: ctypes.memmove(dst, src, count))


def cudaStreamSynchronize(stream):
    waiting = _gpu.machine.streams[stream].waiting
    while waiting:
        waiting.pop(0)()
    return (_OK,)


def cudaEventCreate():
    return _OK, SimpleNamespace(at_s=None)


def cudaEventRecord(event, stream):
    event.at_s = None
    return _queue(stream, lambda: setattr(event, "at_s", time.perf_counter()))


def cudaEventElapsedTime(start, end):
    if start.at_s is None or end.at_s is None:
        return cudaError_t.cudaErrorNotReady, None
    return _OK, (end.at_s - start.at_s) * 1e3
