"""A device's own limits through OpenCL, for GPUs with no inference runtime too. Kernels are timed by device events."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ridgeline_agents.errors import WrongOutput
from ridgeline_agents.probes.cases import PERIOD, Case
from ridgeline_agents.probes.memory import LARGEST_S, MIB, largest_bytes
from ridgeline_agents.probes.runner import CURVE_POINT_S, ProbeRunner, high, typical_s
from ridgeline_agents.probes.transfer import SIZES, link_ceiling
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import CeilingKind, Precision
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint
from ridgeline_agents.protocol.tasks import ProbeJob
from ridgeline_agents.trial.timing import now

# Independent chains hide the latency of each step; clpeak's single chain reaches a fifth of a CPU's peak.
CHAINS = 12
STEPS = 256
# Each step is x * GAIN + OFFSET, which stays finite and has a closed form to check against.
GAIN = np.float32(0.999)
OFFSET = np.float32(0.001)
# The floats in a vector: a CPU's SIMD registers need wide ones, and a GPU does well with narrow ones.
CPU_WIDTHS = (16, 8)
GPU_WIDTHS = (1, 4)
OPERATIONS = ("fma", "mad")
# A kernel is grown, from so many work items and by such a factor, until it runs long enough to hide its launch.
FIRST_ITEMS = 256
GROWTH = 4
LEAST_KERNEL_S = 0.005
# How long things are timed: each form of the kernel, the best form afresh, each copy, and an empty call.
FORM_S = 0.05
BEST_FORM_S = 0.6
COPY_S = 0.05
LAUNCH_S = 0.1
# The fewest kernels that a quantile is taken from.
MIN_KERNELS = 5
# So many empty kernels are queued at once, to time the gaps between them.
QUEUED_KERNELS = 200
# Working sets that fit one cache or another.
SMALLER_SIZES = (2**19, 2**22, 2**24, 2**26)
# For each kernel that moves memory: the vectors that a work item reads, and those that it writes.
VECTORS_MOVED = {"read4": (4, 0), "copy": (1, 1)}
FLOAT_BYTES = 4
# The start of each kernel's output is checked, to within the rounding of STEPS steps.
CHECKED_FLOATS = 16
TOLERANCE = 1e-3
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
    nanoseconds = max(float(event.profile.end - event.profile.start), 1.0)
    return nanoseconds / 1e9


def _kernels_per_s(launch: Callable[[], Any], seconds: float) -> float:
    rates: list[float] = []
    deadline = now() + seconds
    while len(rates) < MIN_KERNELS or now() < deadline:
        rates.append(1 / _event_s(launch()))
    return high(rates)


class _Device:
    """An OpenCL queue, and two buffers of `bytes` bytes. `source` holds the values of `host`."""

    def __init__(self, runner: ProbeRunner) -> None:
        # It imports pyopencl, an optional extra. The agent imports this module too, and may lack it.
        from ridgeline_agents.runtimes.opencl import cl, devices

        device = devices()[runner.binding.target]
        self.cl = cl
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.bytes = min(largest_bytes(runner.job), device.max_mem_alloc_size) // MIB * MIB
        self.host = np.resize(np.random.default_rng(0).random(PERIOD, np.float32), self.bytes // FLOAT_BYTES)
        self.source = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.bytes)
        self.sink = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, self.bytes)
        cl.enqueue_copy(self.queue, self.source, self.host)

    def kernels(self, width: int, operation: str = "fma") -> dict[str, Any]:
        """By name, for vectors of `width` floats."""
        vector = f"float{width}" if width > 1 else "float"
        options = [f"-DT={vector}", f"-DOP={operation}", f"-DSTEPS={STEPS}"]
        program = self.cl.Program(self.context, SOURCE).build(options)
        return {kernel.function_name: kernel for kernel in program.all_kernels()}

    def launcher(self, kernel: Any, items: int, *arguments: Any) -> Callable[[], Any]:
        """A function that queues the kernel, and returns its event."""
        kernel.set_args(*arguments)
        return lambda: self.cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), None)

    def check_sink(self, expected: Any) -> None:
        got = np.empty(len(expected), np.float32)
        self.cl.enqueue_copy(self.queue, got, self.sink)
        if not np.allclose(got, expected, rtol=TOLERANCE):
            raise WrongOutput("An OpenCL kernel gave wrong numbers.")

    def gflops(self, width: int, operation: str, seconds: float) -> float:
        kernel = self.kernels(width, operation)["peak"]
        items = FIRST_ITEMS
        while True:
            launch = self.launcher(kernel, items, self.source, self.sink, GAIN, OFFSET)
            long_enough = min(_event_s(launch()), _event_s(launch())) > LEAST_KERNEL_S
            can_grow = items * GROWTH * width * FLOAT_BYTES <= self.bytes
            if long_enough or not can_grow:
                break
            items *= GROWTH
        # Each step takes a value nearer to the limit, by the factor GAIN.
        limit = OFFSET / (1 - float(GAIN))
        starts = [self.host[:CHECKED_FLOATS] + chain for chain in range(CHAINS)]
        self.check_sink(sum((start - limit) * float(GAIN) ** STEPS + limit for start in starts))
        flops = items * width * CHAINS * STEPS * 2
        return _kernels_per_s(launch, seconds) * flops / 1e9

    def gb_per_s(self, kernel: Any, width: int, size: int) -> float:
        """Over a working set of `size` bytes."""
        reads, writes = VECTORS_MOVED[kernel.function_name]
        items = size // ((reads + writes) * FLOAT_BYTES) // width
        seconds = LARGEST_S if size == self.bytes else CURVE_POINT_S
        rate = _kernels_per_s(self.launcher(kernel, items, self.source, self.sink), seconds)
        self.check_sink(sum(self.host[part * items * width :][:CHECKED_FLOATS] for part in range(reads)))
        return rate * size / 1e9

    def pinned_array(self, size: int) -> Any:
        """The start of `host`, in memory that the driver has locked."""
        cl = self.cl
        count = size // FLOAT_BYTES
        locked = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        array, _ = cl.enqueue_map_buffer(self.queue, locked, access, 0, count, np.float32)
        array[:] = self.host[:count]
        return array

    def copy_s(self, array: Any, direction: CeilingKind) -> float:
        target, source = (self.sink, array) if direction == CeilingKind.TO_DEVICE else (array, self.sink)
        return typical_s(partial(self.cl.enqueue_copy, self.queue, target, source), COPY_S)  # the copy blocks


def _compute(device: _Device, widths: Sequence[int], threads: int | None) -> Ceiling:
    gflops = {form: device.gflops(*form, FORM_S) for form in itertools.product(widths, OPERATIONS)}
    best_form = max(gflops, key=lambda form: gflops[form])
    curve = [CurvePoint(f"{operation} on {width} floats", width, rate) for (width, operation), rate in gflops.items()]
    best = device.gflops(*best_form, BEST_FORM_S)
    return Ceiling(CeilingKind.COMPUTE, best, "GFLOP/s", precision=Precision.FP32, threads=threads, curve=curve)


def _memory(device: _Device, kernels: dict[str, Any], width: int, threads: int | None) -> Ceiling:
    sizes = [size for size in SMALLER_SIZES if size < device.bytes] + [device.bytes]
    curve = [
        CurvePoint(name, size, device.gb_per_s(kernels[name], width, size)) for size in sizes for name in VECTORS_MOVED
    ]
    largest = [point for point in curve if point.size == device.bytes]
    best = max(largest, key=lambda point: point.value)
    return Ceiling(CeilingKind.MEMORY, best.value, "GB/s", variant=best.case, threads=threads, curve=curve)


def _launches(device: _Device, empty_kernel: Any) -> Iterator[Ceiling]:
    launch = device.launcher(empty_kernel, 1, device.sink)
    events = [launch() for _ in range(QUEUED_KERNELS)]
    device.queue.finish()
    call_s = typical_s(lambda: launch().wait(), LAUNCH_S)
    yield Ceiling(CeilingKind.LAUNCH, call_s * 1e6, "µs", variant="call")
    gaps_ns = [later.profile.end - earlier.profile.end for earlier, later in itertools.pairwise(events)]
    yield Ceiling(CeilingKind.LAUNCH, statistics.median(gaps_ns) / 1e3, "µs", variant="operator")


def _transfers(device: _Device) -> Iterator[Ceiling]:
    largest = min(SIZES[-1], device.bytes)
    sizes = [size for size in SIZES if size <= largest]
    arrays = {"pageable": device.host.copy(), "pinned": device.pinned_array(largest)}
    for variant, array in arrays.items():
        for direction in (CeilingKind.TO_DEVICE, CeilingKind.FROM_DEVICE):
            seconds = {size: device.copy_s(array[: size // FLOAT_BYTES], direction) for size in sizes}
            device.check_sink(array[:CHECKED_FLOATS])
            if ceiling := link_ceiling(direction, variant, seconds):
                yield ceiling


def measure(runner: ProbeRunner, _: Sequence[Case]) -> Iterator[Ceiling]:
    device = _Device(runner)
    threads = runner.thread_counts[-1]
    widths = CPU_WIDTHS if runner.binding.on_cpu else GPU_WIDTHS
    yield _compute(device, widths, threads)
    kernels = device.kernels(max(widths))
    yield _memory(device, kernels, max(widths), threads)
    yield from _launches(device, kernels["nothing"])
    if not runner.binding.on_cpu:
        yield from _transfers(device)
