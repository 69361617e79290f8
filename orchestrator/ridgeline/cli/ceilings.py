"""Ceilings as tables and sentences."""

from collections.abc import Sequence

from ridgeline.analysis.compare import group
from ridgeline.analysis.roofline import Roof
from ridgeline.cli.terminal import print_grid, print_json, say
from ridgeline.lab.interface import Lab
from ridgeline.present import labels
from ridgeline.records import CeilingRow
from ridgeline.text import number

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")


def headline(roof: Roof) -> str | None:
    rates = [f"{name} {number(rate)}" for name in PRECISIONS if (rate := roof.gflops(name))]
    memory, ridge = roof.gb_per_s(), roof.ridge()
    parts = [
        rates and f"{', '.join(rates)} GFLOP/s",
        memory and f"memory {number(memory)} GB/s",
        ridge and f"ridge {number(ridge)} FLOP/byte",
    ]
    return "; ".join(part for part in parts if isinstance(part, str)) or None


def print_ceilings(measured: Sequence[CeilingRow], current: Sequence[CeilingRow]) -> None:
    for device_id, rows in group(measured, lambda row: row.device_id).items():
        roof = Roof(current, device_id)
        say(labels.device_label(rows[0]), "bold")
        cells = []
        for row in rows:
            best = {"compute": roof.gflops(row.precision, row.threads), "memory": roof.gb_per_s(row.threads)}.get(
                row.kind
            )
            notes = [row.variant, row.fixed_us and f"{number(row.fixed_us)} µs fixed", row.under_load and "under load"]
            cells.append(
                [
                    row.provider or row.runtime or "-",
                    " ".join(filter(None, [row.kind, row.precision])),
                    str(row.threads or "-"),
                    number(row.value),
                    row.unit,
                    f"{row.value / best:.0%}" if best else "-",
                    ", ".join(note for note in notes if isinstance(note, str)),
                ]
            )
        print_grid(
            ["runtime", "ceiling", "threads", "value", "unit", "of best", "note"],
            cells,
            ["runtime", "ceiling", "unit", "note"],
        )
        for row in rows:
            if row.kind == "sustained" and row.curve:
                say(f"The rate ended at {row.value / max(p['value'] for p in row.curve[:3]):.0%} of its start.")
        say(f"Device's best: {headline(roof) or 'none yet'}.")
    if any(row.under_load and not row.current for row in measured):
        say("Other work was running, so earlier quiet ceilings were kept.", "yellow")


def show_ceilings(lab: Lab, sweep: str | None, as_json: bool) -> None:
    return print_json(lab.ceilings(sweep)) if as_json else print_ceilings(lab.ceilings(sweep), lab.ceilings())


def print_side_by_side(ceilings: Sequence[CeilingRow]) -> None:
    cells = []
    for device_id, rows in group(ceilings, lambda row: row.device_id).items():
        roof = Roof(rows, device_id)
        link = max((row.value for row in roof.of("to_device")), default=None)
        figures = [*map(roof.gflops, PRECISIONS), roof.gb_per_s(), roof.ridge(), link, roof.launch_us("call")]
        cells.append([labels.device_label(rows[0]), *map(number, figures)])
    print_grid(["device", *PRECISIONS, "GB/s", "ridge", "link GB/s", "call µs"], cells, ["device"])
    say("Precisions are in GFLOP/s, and the ridge in FLOP/byte. Each is the best by any runtime.", "dim")
