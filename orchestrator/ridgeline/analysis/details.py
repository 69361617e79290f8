"""One result with all that is known about it, and where its time goes."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ridgeline.analysis.roofline import Roof
from ridgeline.records import CeilingRow, LayerRow, ProbeFailure, Result, Trial, describe_probe_failures
from ridgeline_agents.protocol.measurements import LOWER_BOUND, MATRIX_LAYER

CONVERSION = re.compile(
    r"(?i)(de|dynamic)?quantizelinear$|(fake)?quantize$|cast$|convert(tensor)?$|reorder|reformat|\w*int8tofloat|floattoint8"
)
FAMILIES = {"conv": "Conv", "matmul": "MatMul", "gemm": "MatMul", "fullyconnected": "MatMul", "attention": "Attention"}


@dataclass(frozen=True)
class LayerCost:
    """`time_ms` is the layer's share of a real call, since profiles run slow. The floors are None where unknown."""

    layer: LayerRow
    time_ms: float
    compute_ms: float | None
    memory_ms: float | None

    @property
    def floor_ms(self) -> float:
        return max(self.compute_ms or 0, self.memory_ms or 0)

    @property
    def is_matrix(self) -> bool:
        return bool(MATRIX_LAYER.match(self.layer.op))

    @property
    def is_conversion(self) -> bool:
        return bool(CONVERSION.match(self.layer.op))

    @property
    def family(self) -> str:
        """Its kind of work, by a name that holds across precisions and runtimes."""
        if self.is_conversion:
            return "conversions"
        matrix = MATRIX_LAYER.match(self.layer.op)
        return FAMILIES.get(matrix[1].lower(), self.layer.op) if matrix else self.layer.op.removeprefix("QLinear")


@dataclass(frozen=True)
class ResultDetails:
    result: Result
    trials: Sequence[Trial] = ()
    layers: Sequence[LayerRow] = ()
    ceilings: Sequence[CeilingRow] = ()
    probe_failures: Sequence[ProbeFailure] = ()

    @property
    def why_no_ceiling(self) -> str | None:
        """What stopped the probes that would have given this result its ceilings, if they were tried."""
        on_device = [failure for failure in self.probe_failures if failure.device_id == self.result.device_id]
        failed = [failure for failure in on_device if failure.probe in (f"compute {self.precision}", "memory")]
        return next(iter(describe_probe_failures(failed)), None)

    @cached_property
    def roof(self) -> Roof:
        return Roof(self.ceilings, self.result.device_id)

    @cached_property
    def own_roof(self) -> Roof:
        """What its own runtime reached."""
        rows = [row for row in self.ceilings if row.provider == self.result.provider]
        return Roof(rows, self.result.device_id, self.result.runtime)

    @property
    def precision(self) -> str | None:
        return self.result.executed_precision or self.result.precision

    @property
    def call_ms(self) -> float:
        """The device's time for one call. With calls in flight together, that is the interval between their ends."""
        result = self.result
        if result.calls_per_s and ((result.streams or 1) > 1 or not result.latency_ms) and not result.paced:
            return 1e3 / result.calls_per_s
        return result.latency_ms or 0.0

    @property
    def io_bytes(self) -> int:
        return (self.result.input_bytes or 0) + (self.result.output_bytes or 0)

    @property
    def least_bytes(self) -> int:
        return self.io_bytes + (self.result.weight_bytes or 0)

    @property
    def environment(self) -> dict[str, Any]:
        return self.trials[-1].environment if self.trials else {}

    def compute_ms(self, macs: int | None, precision: str | None) -> float | None:
        ceiling = self.roof.gflops(precision, self.result.threads)
        return 2 * macs / ceiling / 1e6 if ceiling and macs is not None else None

    def memory_ms(self, moved: float | None, working_set: float) -> float | None:
        ceiling = self.roof.gb_per_s(self.result.threads, working_set)
        return moved / ceiling / 1e6 if ceiling and moved else None

    @cached_property
    def floors(self) -> tuple[float | None, float | None]:
        """The whole call's compute floor and memory floor."""
        return self.compute_ms(self.result.macs, self.precision), self.memory_ms(self.least_bytes, self.least_bytes)

    @property
    def floor_ms(self) -> float:
        return max(floor or 0 for floor in self.floors)

    @cached_property
    def copies_ms(self) -> float | None:
        """As measured, or else as the link's ceilings predict."""
        result = self.result
        if result.copy_ms is not None or result.io == "device" or result.device_kind == "cpu":
            return result.copy_ms or 0.0
        total = 0.0
        for kind, size in (("to_device", result.input_bytes), ("from_device", result.output_bytes)):
            if not (links := self.own_roof.of(kind) or self.roof.of(kind)):
                return None
            link = min(links, key=lambda row: row.value)
            if link.variant != LOWER_BOUND:
                total += (link.fixed_us or 0) / 1e3 + (size or 0) / link.value / 1e6
        return min(total, self.call_ms)

    @cached_property
    def launches_ms(self) -> float | None:
        call_us, operator_us = self.own_roof.launch_us("call"), self.own_roof.launch_us("operator")
        if call_us is None or operator_us is None or not self.layers:
            return None
        return min((call_us + operator_us * (len(self.layers) - 1)) / 1e3, self.call_ms)

    @cached_property
    def costs(self) -> list[LayerCost]:
        """Empty unless every layer has a time."""
        layers = [layer for layer in self.layers if not layer.op.startswith("Memcpy")]
        total = sum(layer.time_ms or 0 for layer in layers)
        if not total or any(layer.time_ms is None for layer in layers):
            return []
        scale = min(1.0, max(self.call_ms - (self.copies_ms or 0), 0.0) / total)
        return [
            LayerCost(
                layer,
                (layer.time_ms or 0) * scale,
                self.compute_ms(layer.macs, layer.precision),
                # Weights are read once a call, so a product's come from wherever the whole model fits.
                self.memory_ms(layer.bytes, max(layer.bytes or 0, (self.result.weight_bytes or 0) * bool(layer.macs))),
            )
            for layer in layers
        ]

    def share(self, time_ms: float | None) -> float:
        return (time_ms or 0) / self.call_ms if self.call_ms else 0.0

    @cached_property
    def breakdown(self) -> dict[str, float]:
        """Parts of a call, which add up to it."""
        compute, memory = (floor or 0 for floor in self.floors)
        parts = {"compute": compute * (compute >= memory), "memory": memory * (memory > compute)}
        if working := [cost for cost in self.costs if not cost.is_conversion and not cost.layer.on_host]:
            by_layer = {
                name: sum(
                    min(c.floor_ms, c.time_ms) for c in working if ((c.compute_ms or 0) >= (c.memory_ms or 0)) == wanted
                )
                for name, wanted in (("compute", True), ("memory", False))
            }
            parts = by_layer if sum(by_layer.values()) >= 0.9 * min(self.floor_ms, self.call_ms) else parts
        parts["copies"] = self.copies_ms or 0
        parts["fallback"] = (self.result.fallback_share or 0) * self.call_ms
        parts["conversions"] = sum(cost.time_ms for cost in self.costs if cost.is_conversion)
        parts["launches"] = self.launches_ms or 0
        left = self.call_ms
        for name in ("copies", "fallback", "compute", "memory", "conversions", "launches"):
            parts[name] = min(parts[name], left)
            left -= parts[name]
        return parts | {"unexplained": left}

    @cached_property
    def fill(self) -> float | None:
        """The share of its best rate that the runtime reached, in the probes, on products the size of this model's."""
        rows = [row for row in self.own_roof.of("compute") if row.precision == self.precision and row.curve]
        rows = [row for row in rows if row.threads == self.result.threads] or rows
        sizes = [(2 * layer.macs, layer.macs) for layer in self.layers if layer.macs]
        if not rows or not sizes:
            return None
        curve = max(rows, key=lambda row: row.value).curve or []
        squares = [point for point in curve if len(set(point["case"].split()[-1].split("x"))) == 1]
        if not squares:
            return None
        peak = max(point["value"] for point in squares)

        def reached(flops: int) -> float:
            above = min((point["size"] for point in squares if point["size"] >= flops / 2), default=float("inf"))
            return float(max(point["value"] for point in squares if point["size"] <= above) / peak)

        return statistics.harmonic_mean([reached(flops) for flops, _ in sizes], [macs for _, macs in sizes])
