"""clpeak. Each section gives a ceiling: the best over its vector widths."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import LeftOut, Run, Why
from ridgeline.importers.scanning import NUMBER, Block, blocks
from ridgeline_agents.protocol.enums import CeilingKind, Precision
from ridgeline_agents.protocol.measurements import Ceiling

# The ceiling that each of these sections gives: its kind, its unit and its precision.
SECTIONS = {
    "Global memory bandwidth": (CeilingKind.MEMORY, "GB/s", None),
    "Single-precision compute": (CeilingKind.COMPUTE, "GFLOP/s", Precision.FP32),
    "Half-precision compute": (CeilingKind.COMPUTE, "GFLOP/s", Precision.FP16),
}
READ_TITLES = [rf"(?i:^{title} \()" for title in (*SECTIONS, "Transfer bandwidth")]
TITLE = r"(?i)^[\w .-]{1,80} \((?:[GT]\w{0,3}PS|GB/s)\)$"
ROW = r"^(?:float|half|enqueue)\w* :"
# What a section's figures are multiplied by, to give GFLOP/s or GB/s.
UNITS = {"gflops": 1, "tflops": 1000, "gbps": 1, "gb/s": 1}
# The kind of ceiling that each row of the transfer section gives.
TRANSFER_ROWS = {"enqueueWriteBuffer": CeilingKind.TO_DEVICE, "enqueueReadBuffer": CeilingKind.FROM_DEVICE}
# It times from queueing a kernel to its start. Our `call` lasts until the host knows that it has ended.
LAUNCH_VARIANT = "queued to start"
# Version 1 names no backend, and does not number its devices.
BACKEND, DEVICE = r"(?i)^Backend ?: (\w+)", r"(?i)^Device(?: \d{1,3})? ?: (.+)"


def _best_in_section(block: Block, title: str) -> float | None:
    """A section is a title with its unit, and then rows such as `float4 : 601.5`."""
    for unit, rows in block.find_all(rf"(?i)^{title} \(([\w/]+)\)\n+((?:\w+ : .+\n*){{1,8}})"):
        if unit.lower() not in UNITS:
            raise ValueError(f"{title} is in {unit}, a unit that Ridgeline does not know")
        if figures := Block([rows]).find_all(rf"^(?:float|half)\d* : {NUMBER}"):
            return max(map(float, figures)) * UNITS[unit.lower()]
    return None


def _ceilings(block: Block) -> Iterator[Ceiling]:
    for title, (kind, unit, precision) in SECTIONS.items():
        if (best := _best_in_section(block, title)) is not None:
            yield Ceiling(kind, best, unit, precision=precision)
    for row, kind in TRANSFER_ROWS.items():
        if gb_per_s := block.number(f"^{row} :"):
            yield Ceiling(kind, gb_per_s, "GB/s", variant="pageable")
    launch_us = block.find(rf"(?i)Kernel launch latency : {NUMBER} ?us")
    if launch_us and float(launch_us):
        yield Ceiling(CeilingKind.LAUNCH, float(launch_us), "µs", variant=LAUNCH_VARIANT)


def _unread(block: Block) -> Iterator[LeftOut]:
    """Sections that give no ceiling, and rows with no figure in those that do."""
    for section in blocks(block.text, starts=TITLE):
        title = section.line(TITLE)
        if title and not section.line("|".join(READ_TITLES)):
            yield LeftOut("section", Why.NOT_USED, title)
        elif title and not section.line(rf"{ROW} {NUMBER}"):
            yield LeftOut("section", Why.UNFINISHED, title)
        else:
            yield from (LeftOut("row", Why.NOT_UNDERSTOOD, row) for row in section.find_all(rf"({ROW}(?! \d).*)"))


def read(text: str) -> Iterator[Run | LeftOut]:
    if not re.search("(?i)GBPS|[GT]FLOPS|Kernel launch latency", text):
        return
    for of_backend in blocks(text, starts=BACKEND):
        backend = (of_backend.find(BACKEND) or "opencl").lower()
        for block in blocks(of_backend.text, starts=DEVICE, once=READ_TITLES):
            if ceilings := list(_ceilings(block)):
                columns = {"runtime": backend, "runtime_version": block.find(r"Driver version : (\S+)")}
                yield Run(columns, device=block.find(DEVICE), ceilings=ceilings)
                yield from _unread(block)
            else:
                yield from block.without_result("|".join(["^Driver version :", *READ_TITLES]), name=DEVICE)
