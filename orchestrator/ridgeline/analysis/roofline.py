"""What a device's ceilings allow, and where a result stands against them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ridgeline.records import CeilingRow


def _for_threads(best: Mapping[int | None, float], threads: int | None) -> float | None:
    """Between two measured counts, it grows in proportion from the lower until it meets the higher's."""
    if not best or threads is None or threads in best:
        return best.get(threads) if threads else max(best.values(), default=None)
    counted = {count: value for count, value in best.items() if count}
    if not counted:
        return best[None]
    if threads > max(counted):
        return counted[max(counted)]
    above = min(count for count in counted if count > threads)
    below = max((count for count in counted if count < threads), default=above)
    return min(counted[above], counted[below] * threads / below)


def _best(pairs: Iterable[tuple[int | None, float]]) -> dict[int | None, float]:
    return dict(sorted(pairs, key=lambda pair: pair[1]))


def bandwidth_at(ceiling: CeilingRow, working_bytes: float | None) -> float:
    """The best that was seen from the nearest smaller working set upward, so that it errs on the high side."""
    if working_bytes is None or not ceiling.curve:
        return ceiling.value
    # Each size was measured by several kernels, whose working sets differ by a rounding.
    floor = max((point["size"] for point in ceiling.curve if point["size"] <= working_bytes * 1.01), default=0)
    return float(max(point["value"] for point in ceiling.curve if point["size"] >= floor * 0.9))


class Roof:
    """One device's ceilings. With `runtime`, only what that runtime reached; otherwise the best by any."""

    def __init__(self, ceilings: Sequence[CeilingRow], device_id: str, runtime: str | None = None) -> None:
        self.rows = [row for row in ceilings if row.device_id == device_id and runtime in (None, row.runtime)]

    def of(self, kind: str) -> list[CeilingRow]:
        return [row for row in self.rows if row.kind == kind]

    def gflops(self, precision: str | None, threads: int | None = None) -> float | None:
        rows = [row for row in self.of("compute") if row.precision == precision]
        return _for_threads(_best((row.threads, row.value) for row in rows), threads)

    def gb_per_s(self, threads: int | None = None, working_bytes: float | None = None) -> float | None:
        return _for_threads(
            _best((row.threads, bandwidth_at(row, working_bytes)) for row in self.of("memory")), threads
        )

    def launch_us(self, variant: str) -> float | None:
        return min((row.value for row in self.of("launch") if row.variant == variant), default=None)

    def ridge(self, precision: str = "fp32") -> float | None:
        """The FLOPs for each byte above which compute binds."""
        compute, memory = self.gflops(precision), self.gb_per_s()
        return compute / memory if compute and memory else None


def roofline_columns(result: Mapping[Any, Any], roof: Roof) -> dict[str, Any]:
    """A result's roofline columns. Its bytes are the least possible: weights, inputs and outputs, each moved once."""
    if result.get("macs") is None or not (rate := result.get("calls_per_s")):
        return {}
    if result.get("offered_rate"):
        return {}
    if result.get("idle_ms"):
        rate = (result["streams"] or 1) * 1e3 / result["latency_ms"]
    least_bytes = sum(result.get(name) or 0 for name in ("weight_bytes", "input_bytes", "output_bytes"))
    compute = roof.gflops(result.get("executed_precision") or result["precision"], result["threads"])
    memory = roof.gb_per_s(result["threads"], least_bytes)
    columns = {
        "gflops": (gflops := 2 * result["macs"] * rate / 1e9),
        "intensity": 2 * result["macs"] / least_bytes if least_bytes else None,
        "ceiling_gflops": compute,
        "ceiling_gb_per_s": memory,
    }
    if compute and (memory or gflops):  # a model with no arithmetic can only be set against memory
        shares = {"compute": gflops / compute} | ({"memory": least_bytes * rate / 1e9 / memory} if memory else {})
        bound = max(shares, key=lambda name: shares[name])
        columns |= {"bound": bound, "ceiling_share": shares[bound]}
    return columns
