"""One result with all that is known about it, and the least time that its device's ceilings allow."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ridgeline.core.metrics import Bound
from ridgeline.core.point_key import MEASURED
from ridgeline.core.records import CeilingRow, LayerRow, ProbeFailure, Result, Trial
from ridgeline.stats.contention import Evidence, evidence_left, met_other_work
from ridgeline.stats.roofline import Roof, busy_calls_per_s, ceiling_beside, curve_of, rescaled, share_of_peak
from ridgeline.stats.work import is_mostly_counted, uncounted_share
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind, IoMode
from ridgeline_agents.protocol.measurements import LOWER_BOUND, MATRIX_LAYER

# A profile runs slow, but a layer that takes this many times as long as a whole call was pre-empted.
PREEMPTED_LAYER = 1.5
# Ceilings are measured and can be low, so a rate is impossible only from this many times one.
IMPOSSIBLE = 3.0
# Winograd's method skips up to four fifths of a convolution's work.
IMPOSSIBLE_WITH_CONVOLUTIONS = 6.0
# No device does this, whether or not it was calibrated.
IMPOSSIBLE_GFLOPS = 2e7

# The operators that only change a tensor's precision or layout, as each runtime names them.
CONVERSION = re.compile(
    r"""
    (de|dynamic)?quantizelinear$ | cast$            # ONNX Runtime
    | (fake)?quantize$ | convert(tensor)?$ | reorder  # OpenVINO, Arm NN and MNN
    | reformat                                        # TensorRT
    | \w*int8tofloat | floattoint8                    # MNN
    """,
    re.IGNORECASE | re.VERBOSE,
)
# What ONNX Runtime puts before the name of an operator that it has quantized, laid out anew or fused.
VARIANT = re.compile(r"^(QLinear|Nhwc|Bias|Skip|Fast)(?=[A-Z])")
FAMILIES = {"conv": "Conv", "matmul": "MatMul", "gemm": "MatMul", "fullyconnected": "MatMul", "attention": "Attention"}


def is_impossible(result: Result) -> bool:
    """Whether its time is too short to be true. A result alone does not show whether it convolves."""
    most_gflops = IMPOSSIBLE_WITH_CONVOLUTIONS * result.ceiling_gflops if result.ceiling_gflops else IMPOSSIBLE_GFLOPS
    return (result.gflops or 0) >= most_gflops


def floor_of(compute_ms: float | None, memory_ms: float | None) -> float:
    """The higher of two floors. It is 0, for unknown, if either is: the missing one may be far the higher."""
    return 0.0 if compute_ms is None or memory_ms is None else max(compute_ms, memory_ms)


@dataclass(frozen=True, kw_only=True)
class LayerCost:
    """`time_ms` is the layer's part of a real call, since profiles run slow. The two floors are None where unknown."""

    layer: LayerRow
    time_ms: float
    compute_ms: float | None
    memory_ms: float | None

    @property
    def kernel(self) -> str:
        """The kernel's name, or the operator's where the runtime names none."""
        return self.layer.kernel or self.layer.op

    @property
    def floor_ms(self) -> float:
        return floor_of(self.compute_ms, self.memory_ms)

    @property
    def beats_floor(self) -> bool:
        return self.time_ms < self.floor_ms

    @property
    def is_compute_bound(self) -> bool:
        return (self.compute_ms or 0) >= (self.memory_ms or 0)

    @property
    def is_matrix(self) -> bool:
        return bool(MATRIX_LAYER.match(self.layer.op))

    @property
    def is_conversion(self) -> bool:
        return bool(CONVERSION.match(self.layer.op))

    @property
    def is_device_work(self) -> bool:
        """It does the model's own work, and on the device that was asked for."""
        return not self.is_conversion and not self.layer.on_host

    @property
    def family(self) -> str:
        """Its kind of work, by a name that holds across precisions and runtimes."""
        if self.is_conversion:
            return "conversions"
        matrix = MATRIX_LAYER.match(self.layer.op)
        if matrix:
            return FAMILIES.get(matrix[1].lower(), self.layer.op)
        return VARIANT.sub("", self.layer.op)


@dataclass(frozen=True)
class ResultDetails:
    """`trials` and `layers` are the result's own. `ceilings` and `probe_failures` may be the whole lab's."""

    result: Result
    trials: Sequence[Trial] = ()
    layers: Sequence[LayerRow] = ()
    ceilings: Sequence[CeilingRow] = ()
    probe_failures: Sequence[ProbeFailure] = ()

    @property
    def precision(self) -> str | None:
        """What ran, or failing that what was asked for."""
        return self.result.executed_precision or self.result.precision

    @property
    def environment(self) -> dict[str, Any]:
        """As the last trial recorded it."""
        return self.trials[-1].environment if self.trials else {}

    @cached_property
    def evidence(self) -> Evidence:
        """The most that other work left standing."""
        return evidence_left(self.result, self.trials)

    @property
    def call_ms(self) -> float:
        """The device's time for one call, or 0 if unknown.

        Back to back, it is the interval between calls' ends, on which the share of the roof rests too.
        """
        result = self.result
        if result.scenario.latency_includes_waiting:
            return result.service_ms or 0.0
        if result.paced or not result.calls_per_s:
            return result.latency_ms or 0.0
        if result.source != MEASURED and result.latency_ms and (result.streams or 1) == 1:  # a log's parts are of this
            return result.latency_ms
        return 1e3 / result.calls_per_s

    @property
    def typical_call_ms(self) -> float:
        """The median, where `call_ms` is a mean that a few slow calls have raised. Layers are parts of this."""
        result = self.result
        is_of_like_calls = (result.streams or 1) == 1 and not result.shape_count and not result.paced
        return min(self.call_ms, result.latency_ms) if result.latency_ms and is_of_like_calls else self.call_ms

    @property
    def sample_ms(self) -> float:
        return self.call_ms / (self.result.batch or 1)

    @cached_property
    def macs(self) -> int | None:
        """None where they are unknown, or leave out too much of a call to be set against a ceiling."""
        uncounted = self.result.uncounted or []
        return self.result.macs if is_mostly_counted(uncounted, uncounted_share(uncounted, self.layers)) else None

    @property
    def _calls_per_ms(self) -> float:
        """While the device is at work. A log's calls may overlap, so that this is more than one in `call_ms`."""
        return (busy_calls_per_s(self.result) or 0) / 1e3 or self.share(1.0)

    @property
    def gflops(self) -> float:
        """The rate of a result that has a time. It is 0 where the work is unknown."""
        return 2 * (self.result.macs or 0) * self._calls_per_ms / 1e6

    @property
    def io_bytes(self) -> int:
        return (self.result.input_bytes or 0) + (self.result.output_bytes or 0)

    def share(self, time_ms: float | None) -> float:
        """A time as a share of a call. It is 0 where either is unknown."""
        if not time_ms or not self.call_ms:
            return 0.0
        return time_ms / self.call_ms

    # Ceilings, and the floors that follow from them

    @cached_property
    def _ceilings_meanwhile(self) -> list[CeilingRow]:
        """Its device's, at the speed that the result was set against: a yardstick's, or else the ceiling of the day.

        One that was calibrated under load counts only if the yardstick measured it again.
        """
        result = self.result
        roof = Roof(self.ceilings, result.device_id)
        stored = {CeilingKind.COMPUTE: result.ceiling_gflops, CeilingKind.MEMORY: result.ceiling_gb_per_s}
        factors: dict[str, float] = {}
        measured_again = set()
        for kind, then in roof.above(result).items():
            beside = ceiling_beside(result, self.trials, kind)
            if then and (now := stored[kind] or beside):
                factors[kind] = now / then
            if then and beside:
                measured_again |= {(kind, None), (kind, self.precision)}
        trusted = [row for row in roof.rows if not row.under_load or (row.kind, row.precision) in measured_again]
        return [rescaled(row, factors.get(row.kind, 1.0)) for row in trusted]

    @cached_property
    def roof(self) -> Roof:
        """The best that any runtime reached on its device."""
        return Roof(self._ceilings_meanwhile, self.result.device_id)

    @cached_property
    def own_roof(self) -> Roof:
        """What its own runtime reached."""
        rows = [row for row in self._ceilings_meanwhile if row.provider == self.result.provider]
        return Roof(rows, self.result.device_id, self.result.runtime)

    @property
    def failed_probes(self) -> list[ProbeFailure]:
        """The failures of the probes that would have given this result its ceilings."""
        needed = (f"compute {self.precision}", "memory")
        on_device = [failure for failure in self.probe_failures if failure.device_id == self.result.device_id]
        return [failure for failure in on_device if failure.probe in needed]

    def compute_ms(self, macs: int | None, precision: str | None) -> float | None:
        """The least time in which this device, with these threads, could do that arithmetic."""
        if macs == 0:
            return 0.0
        ceiling = self.roof.gflops(precision, self.result.threads)
        if not ceiling or macs is None:
            return None
        return 2 * macs / ceiling / 1e6

    def memory_ms(self, moved_bytes: float | None, working_bytes: float) -> float | None:
        """The least time in which it could move those bytes, from wherever a working set of that size fits."""
        if moved_bytes == 0:
            return 0.0
        ceiling = self.roof.gb_per_s(self.result.threads, working_bytes)
        if not ceiling or moved_bytes is None:
            return None
        return moved_bytes / ceiling / 1e6

    @cached_property
    def compute_floor_ms(self) -> float | None:
        return self.compute_ms(self.macs, self.precision)

    @cached_property
    def memory_floor_ms(self) -> float | None:
        """For moving the weights, inputs and outputs once each."""
        return self.memory_ms(self.result.least_bytes, self.result.least_bytes)

    @property
    def floor_ms(self) -> float:
        return floor_of(self.compute_floor_ms, self.memory_floor_ms)

    @property
    def bound(self) -> Bound | None:
        """Which of the two floors is the higher, if both are known."""
        if not self.floor_ms:
            return None
        return Bound.COMPUTE if self.floor_ms == self.compute_floor_ms else Bound.MEMORY

    @property
    def ceiling_share(self) -> float:
        """Of the ceiling that binds, as the tables of results show it. It is 0 where unknown."""
        return self.floor_ms * self._calls_per_ms

    @property
    def share_stands(self) -> bool:
        """Whether `ceiling_share` does. Beside other work, that takes a yardstick of the ceiling that binds."""
        if self.evidence == Evidence.RATIOS and self.bound:
            return ceiling_beside(self.result, self.trials, CeilingKind(self.bound)) is not None
        return self.evidence == Evidence.TIMES

    # What a call costs besides its work

    @cached_property
    def copies_ms(self) -> float | None:
        """As measured, or else as the link's ceilings predict."""
        result = self.result
        if result.copy_ms is not None:
            return result.copy_ms
        if result.io == IoMode.DEVICE or result.device_kind == DeviceKind.CPU:
            return 0.0
        upload_ms = self._copy_ms("to_device", result.input_bytes or 0)
        download_ms = self._copy_ms("from_device", result.output_bytes or 0)
        if upload_ms is None or download_ms is None:
            return None
        return min(upload_ms + download_ms, self.call_ms)

    def _copy_ms(self, direction: str, size_bytes: int) -> float | None:
        links = self.own_roof.of(direction) or self.roof.of(direction)
        if not links:
            return None
        slowest = min(links, key=lambda link: link.value)
        if slowest.variant == LOWER_BOUND:  # the copy was too quick for the probe to time
            return 0.0
        return (slowest.fixed_us or 0) / 1e3 + size_bytes / slowest.value / 1e6

    @property
    def operators(self) -> int:
        """That a call starts. Those in a loop count once for each trip."""
        return len(self.layers) + (self.result.repeated_operators or 0)

    @cached_property
    def launches_ms(self) -> float | None:
        """What starting the call and each of its layers costs, by the launch probe."""
        call_us = self.own_roof.launch_us("call")
        operator_us = self.own_roof.launch_us("operator")
        if call_us is None or operator_us is None or not self.layers:
            return None
        total_us = call_us + operator_us * (self.operators - 1)
        return min(total_us / 1e3, self.call_ms)

    # Layers

    @property
    def profile_is_doubtful(self) -> bool:
        """A profile has few calls, so one accident can make any layer look slow. It is taken after the first trial."""
        if any(map(met_other_work, self.trials[:1])) or self.evidence < Evidence.TIMES:
            return True
        call_ms = self.result.latency_ms or self.call_ms
        return any((layer.time_ms or 0) > PREEMPTED_LAYER * call_ms for layer in self.layers)

    @cached_property
    def costs(self) -> list[LayerCost]:
        """Each layer's cost, scaled to fit in a real call. Empty unless every layer has a time."""
        layers = [layer for layer in self.layers if not layer.op.startswith("Memcpy")]
        profiled_ms = sum(layer.time_ms or 0 for layer in layers)
        if not profiled_ms or any(layer.time_ms is None for layer in layers):
            return []
        available_ms = max(self.typical_call_ms - (self.copies_ms or 0), 0.0)
        scale = min(1.0, available_ms / profiled_ms)
        return [self._cost(layer, scale) for layer in layers]

    def _cost(self, layer: LayerRow, scale: float) -> LayerCost:
        # A product that was traced to no arithmetic has some all the same, and the host has other ceilings.
        is_counted = layer.op not in (self.result.uncounted or ()) and (layer.macs or not MATRIX_LAYER.match(layer.op))
        macs = (layer.macs or 0) if is_counted and not layer.on_host else None
        working_bytes = layer.bytes or 0
        if layer.macs:  # weights are read once a call, so a product's come from wherever the whole model fits
            working_bytes = max(working_bytes, self.result.weight_bytes or 0)
        return LayerCost(
            layer=layer,
            time_ms=(layer.time_ms or 0) * scale,
            compute_ms=self.compute_ms(macs, layer.precision),
            memory_ms=self.memory_ms(layer.bytes or 0, working_bytes),
        )

    @cached_property
    def fill(self) -> float | None:
        """The share of its best rate that the runtime reached, in the probes, on products the size of this model's."""
        rows = [row for row in self.own_roof.of("compute") if row.precision == self.precision and row.curve]
        macs = [layer.macs for layer in self.layers if layer.macs]
        if not rows or not macs:
            return None
        best = max(rows, key=lambda row: (row.threads == self.result.threads, row.value))
        products = [point for point in curve_of(best) if point.is_square_product]
        if not products:
            return None
        return statistics.harmonic_mean([share_of_peak(products, flops=2 * count) for count in macs], weights=macs)


# Fetches what else is known about a result, so that a large sweep can be explained from a few of its results.
DetailsOf = Callable[[Result], ResultDetails]
