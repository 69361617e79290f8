"""clpeak. Each section gives a ceiling: the best over its vector widths."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import NUMBER, Block, blocks
from ridgeline_agents.protocol.enums import CeilingKind, Precision
from ridgeline_agents.protocol.measurements import Ceiling

COMPUTE_SECTIONS = {"Single-precision compute": Precision.FP32, "Half-precision compute": Precision.FP16}
# The kind of ceiling that each row of the transfer section gives.
TRANSFER_ROWS = {"enqueueWriteBuffer": CeilingKind.TO_DEVICE, "enqueueReadBuffer": CeilingKind.FROM_DEVICE}


def _best_in_section(block: Block, title: str) -> float | None:
    """A section is a title with its unit, and then rows such as `float4 : 601.5`."""
    rows = block.part(rf"^{title} \(\w+\)\n+((?:\w+ : .+\n*){{1,8}})")
    return max(map(float, rows.find_all(rf": {NUMBER}")), default=None)


def _ceilings(block: Block) -> Iterator[Ceiling]:
    memory_gb_per_s = _best_in_section(block, "Global memory bandwidth")
    if memory_gb_per_s is not None:
        yield Ceiling(CeilingKind.MEMORY, memory_gb_per_s, "GB/s")
    for title, precision in COMPUTE_SECTIONS.items():
        gflops = _best_in_section(block, title)
        if gflops is not None:
            yield Ceiling(CeilingKind.COMPUTE, gflops, "GFLOP/s", precision=precision)
    for row, kind in TRANSFER_ROWS.items():
        gb_per_s = block.number(f"^{row} :")
        if gb_per_s:
            yield Ceiling(kind, gb_per_s, "GB/s", variant="pageable")
    launch_us = block.number("Kernel launch latency :")
    if launch_us:
        yield Ceiling(CeilingKind.LAUNCH, launch_us, "µs", variant="call")


def read(text: str) -> Iterator[Run]:
    if not re.search("GBPS|GFLOPS|Kernel launch latency", text):
        return
    for block in blocks(text, starts="^Device: "):
        ceilings = list(_ceilings(block))
        if ceilings:
            columns = {"runtime": "opencl", "runtime_version": block.find(r"Driver version : (\S+)")}
            yield Run(columns, device=block.find("^Device: (.+)"), ceilings=ceilings)
