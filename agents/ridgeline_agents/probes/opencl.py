"""A device's own limits through OpenCL, for GPUs with no inference runtime too. Kernels are timed by device events."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ridgeline_agents.errors import WrongOutput
from ridgeline_agents.probes.cases import PERIOD, Case
from ridgeline_agents.probes.memory import largest_bytes
from ridgeline_agents.probes.runner import ProbeRunner, high, typical_s
from ridgeline_agents.probes.transfer import SIZES, link_ceiling
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.trial.timing import now

# Independent chains hide the latency of each step; clpeak's single chain reaches a fifth of a CPU's peak.
CHAINS, STEPS = 12, 256
KERNEL_S = 0.01
# How long the best form of the kernel is timed afresh.
STARE_S = 0.6
GAIN, OFFSET = np.float32(0.999), np.float32(0.001)
SOURCE = """
#define EACH(do_) do_(0) do_(1) do_(2) do_(3) do_(4) do_(5) do_(6) do_(7) do_(8) do_(9) do_(10) do_(11)
#define START(i) T x##i = data[get_global_id(0) % 1024] + (float)i;
#define STEP(i) x##i = OP(x##i, g, o);
#define SUM(i) + x##i
kernel void peak(global const T *data, global T *out, float gain, float offset) {
    T g = gain, o = offset;
    EACH(START)
    for (int n = 0; n < STEPS / 4; n++) { EACH(STEP) EACH(STEP) EACH(STEP) EACH(STEP) }
    out[get_global_id(0)] = 0.0f EACH(SUM);
}
kernel void copy(global const T *from, global T *to) { to[get_global_id(0)] = from[get_global_id(0)]; }
kernel void read4(global const T *from, global T *to) {
    size_t i = get_global_id(0), n = get_global_size(0);
    T sum = from[i] + from[i + n] + from[i + 2 * n] + from[i + 3 * n];
    if (i < 16 || *(float *)&sum > 9.0f) to[i] = sum;
}
kernel void nothing(global T *unused) {}
"""


def cases(job: ProbeJob, binding: RuntimeBinding) -> list[Case]:
    return []


def _event_s(event: Any) -> float:
    event.wait()
    return max(float(event.profile.end - event.profile.start), 1.0) / 1e9


def _high_rate(start: Callable[[], Any], seconds: float) -> float:
    rates, deadline = list[float](), now() + seconds
    while len(rates) < 5 or now() < deadline:
        rates.append(1 / _event_s(start()))
    return high(rates)


class _Device:
    def __init__(self, runner: ProbeRunner) -> None:
        from ridgeline_agents.runtimes.opencl import cl, devices

        self.cl, device = cl, devices()[runner.binding.target]
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.bytes = min(largest_bytes(runner.job), device.max_mem_alloc_size) // 2**20 * 2**20
        self.host = np.resize(np.random.default_rng(0).random(PERIOD, np.float32), self.bytes // 4)
        self.source, self.sink = (cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.bytes) for _ in range(2))
        cl.enqueue_copy(self.queue, self.source, self.host)

    def kernels(self, width: int, op: str = "fma") -> dict[str, Any]:
        options = [f"-DT=float{width if width > 1 else ''}", f"-DOP={op}", f"-DSTEPS={STEPS}"]
        return {k.function_name: k for k in self.cl.Program(self.context, SOURCE).build(options).all_kernels()}

    def launcher(self, kernel: Any, items: int, *arguments: Any) -> Callable[[], Any]:
        kernel.set_args(*arguments)
        return lambda: self.cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), None)

    def check(self, expected: Any) -> None:
        got = np.empty(len(expected), np.float32)
        self.cl.enqueue_copy(self.queue, got, self.sink)
        if not np.allclose(got, expected, rtol=1e-3):
            raise WrongOutput("An OpenCL kernel gave wrong numbers.")

    def peak(self, width: int, op: str, seconds: float) -> float:
        """GFLOP/s, with as many work items as keep the device busy for KERNEL_S."""
        kernel, items = self.kernels(width, op)["peak"], 256
        while True:
            start = self.launcher(kernel, items, self.source, self.sink, GAIN, OFFSET)
            if min(_event_s(start()), _event_s(start())) > KERNEL_S / 2 or items * width * 16 > self.bytes:
                break
            items *= 4
        fixed, decay = OFFSET / (1 - float(GAIN)), float(GAIN) ** STEPS
        self.check(sum((self.host[:16] + chain - fixed) * decay + fixed for chain in range(CHAINS)))
        return _high_rate(start, seconds) * items * width * CHAINS * STEPS * 2 / 1e9

    def bandwidth(self, kernel: Any, width: int, size: int, seconds: float) -> float:
        """GB/s over a working set of `size` bytes."""
        reading = kernel.function_name == "read4"
        items = size // (16 if reading else 8) // width
        rate = _high_rate(self.launcher(kernel, items, self.source, self.sink), seconds)
        self.check(sum(self.host[part * items * width :][:16] for part in range(4 if reading else 1)))
        return rate * size / 1e9

    def transfers(self) -> Iterator[Ceiling]:
        cl, most = self.cl, min(SIZES[-1], self.bytes)
        locked = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, most)
        pinned = cl.enqueue_map_buffer(
            self.queue, locked, cl.map_flags.READ | cl.map_flags.WRITE, 0, most // 4, np.float32
        )[0]
        pinned[:] = self.host[: most // 4]
        for variant, array in (("pageable", self.host.copy()), ("pinned", pinned)):
            for kind in (CeilingKind.TO_DEVICE, CeilingKind.FROM_DEVICE):
                seconds = {}
                for size in (size for size in SIZES if size <= most):
                    ends = (
                        (self.sink, array[: size // 4])
                        if kind == CeilingKind.TO_DEVICE
                        else (array[: size // 4], self.sink)
                    )
                    seconds[size] = typical_s(partial(cl.enqueue_copy, self.queue, *ends), 0.05)  # it blocks
                self.check(array[:16])
                if ceiling := link_ceiling(kind, variant, seconds):
                    yield ceiling


def measure(runner: ProbeRunner, _: Sequence[Case]) -> Iterator[Ceiling]:
    device, threads = _Device(runner), runner.thread_counts[-1]
    widths = (16, 8) if runner.binding.on_cpu else (1, 4)
    forms = {(width, op): device.peak(width, op, 0.05) for width in widths for op in ("fma", "mad")}
    points = [CurvePoint(f"{op} on {width} floats", width, rate) for (width, op), rate in forms.items()]
    best = device.peak(*max(forms, key=lambda form: forms[form]), STARE_S)
    yield Ceiling(CeilingKind.COMPUTE, best, "GFLOP/s", "fp32", None, threads, curve=points)

    kernels = device.kernels(width := max(widths))
    sizes = [size for size in (2**19, 2**22, 2**24, 2**26) if size < device.bytes] + [device.bytes]
    rates = {
        (size, name): device.bandwidth(kernels[name], width, size, 0.3 if size == device.bytes else 0.03)
        for size in sizes
        for name in ("read4", "copy")
    }
    points = [CurvePoint(name, size, rate) for (size, name), rate in rates.items()]
    name = max(("read4", "copy"), key=lambda name: rates[device.bytes, name])
    yield Ceiling(CeilingKind.MEMORY, rates[device.bytes, name], "GB/s", None, name, threads, curve=points)

    empty = device.launcher(kernels["nothing"], 1, device.sink)
    events = [empty() for _ in range(200)]
    device.queue.finish()
    yield Ceiling(CeilingKind.LAUNCH, typical_s(lambda: empty().wait(), 0.1) * 1e6, "µs", variant="call")
    gaps = [later.profile.end - earlier.profile.end for earlier, later in itertools.pairwise(events)]
    yield Ceiling(CeilingKind.LAUNCH, statistics.median(gaps) / 1e3, "µs", variant="operator")
    if not runner.binding.on_cpu:
        yield from device.transfers()
