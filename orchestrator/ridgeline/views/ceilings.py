"""Ceilings as tables and sentences."""

from collections.abc import Sequence

from ridgeline.core.records import CeilingRow
from ridgeline.core.text import number
from ridgeline.stats.roofline import Roof, share_kept
from ridgeline.views.labels import device_labels
from ridgeline.views.table import Table, columns_of, shares, words
from ridgeline_agents.protocol.enums import ONLY_OF_FILES, PACKED_WEIGHTS, CeilingKind, Precision

# The precisions that can have a ceiling.
ARITHMETIC = [
    precision for precision in Precision if precision not in (Precision.MIXED, *PACKED_WEIGHTS, *ONLY_OF_FILES)
]


def best_ceilings(roof: Roof) -> str | None:
    parts = []
    gflops = {precision: roof.gflops(precision) for precision in ARITHMETIC}
    rates = [f"{precision} {number(rate)}" for precision, rate in gflops.items() if rate]
    if rates:
        parts.append(f"{', '.join(rates)} GFLOP/s")
    if memory := roof.gb_per_s():
        parts.append(f"memory {number(memory)} GB/s")
    if ridge := roof.ridge():
        parts.append(f"ridge {number(ridge)} FLOP/byte")
    doubtful = dict.fromkeys(row.precision or row.kind for row in roof.rows if row.under_load)
    if parts and doubtful:
        parts.append(f"measured under load or on battery, so perhaps low: {', '.join(doubtful)}")
    return "; ".join(parts) or None


def _share_of_best(ceiling: CeilingRow, current: Sequence[CeilingRow]) -> float | None:
    """Of the device's best at the same thing, by any runtime."""
    roof, best = Roof(current, ceiling.device_id), None
    if ceiling.kind == CeilingKind.COMPUTE:
        best = roof.gflops(ceiling.precision, ceiling.threads)
    elif ceiling.kind == CeilingKind.MEMORY:
        best = roof.gb_per_s(ceiling.threads)
    return ceiling.value / best if best else None


def _row(ceiling: CeilingRow, device: str) -> dict[str, str | float | None]:
    return {
        "device": device,
        "runtime": ceiling.provider or ceiling.runtime,
        "ceiling": ", ".join(filter(None, [ceiling.kind.replace("_", " "), ceiling.precision, ceiling.variant])),
        "threads": ceiling.threads,
        "value": ceiling.value,
        "unit": ceiling.unit,
        "fixed µs": ceiling.fixed_us or None,
    }


def ceiling_table(ceilings: Sequence[CeilingRow], current: Sequence[CeilingRow] = ()) -> Table:
    """Each is set against its device's best among `current`."""
    devices = device_labels(ceilings)
    columns = columns_of([_row(ceiling, devices[ceiling.device_id]) for ceiling in ceilings])
    columns.append(shares("of best", [_share_of_best(ceiling, current) for ceiling in ceilings]))
    columns.append(words("note", ["under load or on battery" if ceiling.under_load else "" for ceiling in ceilings]))
    return Table(columns).without_empty_columns()


def throttling(ceilings: Sequence[CeilingRow]) -> list[str]:
    """A sentence for each that followed the rate for a while."""
    followed = [ceiling for ceiling in ceilings if ceiling.kind == CeilingKind.SUSTAINED and ceiling.curve]
    return [f"The rate ended at {share_kept(each):.0%} of its start." for each in followed]


def _best_figures(roof: Roof) -> dict[str, float | None]:
    rates = {str(precision): roof.gflops(precision) for precision in ARITHMETIC}
    link = max((ceiling.value for ceiling in roof.of(CeilingKind.TO_DEVICE)), default=None)
    others = {"GB/s": roof.gb_per_s(), "ridge": roof.ridge(), "link GB/s": link, "call µs": roof.launch_us("call")}
    return rates | others


def device_table(ceilings: Sequence[CeilingRow]) -> Table:
    """The devices' best, side by side."""
    devices = device_labels(ceilings)
    figures = columns_of([_best_figures(Roof(ceilings, device_id)) for device_id in devices])
    note = "Precisions are in GFLOP/s, and the ridge in FLOP/byte. Each is the best by any runtime."
    return Table([words("device", devices.values()), *figures], [note])
