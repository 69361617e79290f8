"""clpeak. Each section gives a ceiling: the best over its vector widths."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import NUMBER, Block, Run, blocks
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Ceiling

SECTIONS = {
    "Global memory bandwidth": (CeilingKind.MEMORY, "GB/s", None),
    "Single-precision compute": (CeilingKind.COMPUTE, "GFLOP/s", "fp32"),
    "Half-precision compute": (CeilingKind.COMPUTE, "GFLOP/s", "fp16"),
}


def _ceilings(block: Block) -> Iterator[Ceiling]:
    for title, (kind, unit, precision) in SECTIONS.items():
        rows = block.find(rf"^{title} \(\w+\)\n+((?:\w+ : .+\n*){{1,8}})") or ""
        if values := re.findall(rf": {NUMBER}", rows):
            yield Ceiling(kind, max(map(float, values)), unit, precision)
    for kind, verb in ((CeilingKind.TO_DEVICE, "Write"), (CeilingKind.FROM_DEVICE, "Read")):
        if rate := block.number(f"^enqueue{verb}Buffer :"):
            yield Ceiling(kind, rate, "GB/s", variant="pageable")
    if latency := block.number("Kernel launch latency :"):
        yield Ceiling(CeilingKind.LAUNCH, latency, "µs", variant="call")


def read(text: str) -> Iterator[Run]:
    for block in blocks(text, "^Device: ") if re.search("GBPS|GFLOPS|Kernel launch latency", text) else ():
        if found := list(_ceilings(block)):
            columns = {"runtime": "opencl", "runtime_version": block.find(r"Driver version : (\S+)")}
            yield Run(columns, device=block.find("^Device: (.+)"), ceilings=found)
