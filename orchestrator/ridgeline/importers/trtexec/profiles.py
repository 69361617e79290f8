"""trtexec's times for each layer: the table of --dumpProfile, and the file of --exportProfile."""

import re
from collections.abc import Iterable, Iterator

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import NUMBER, Block
from ridgeline_agents.protocol.measurements import Layer

TABLE_HEADER = re.compile(r"Avg\.? ?(Time )?\(ms\)")
# The total, the mean, the median (in later versions) and the share.
FIGURES = r"[\d.]+ (?P<mean_ms>[\d.]+) (?:[\d.]+ )?[\d.]+"
ROW_WITH_NAME_FIRST = re.compile(rf"(?P<name>.+?) {FIGURES}")
ROW_WITH_NAME_LAST = re.compile(rf"{FIGURES} (?P<name>.+)")
EXPORTED_ENTRY = re.compile(rf'"name" ?: ?"(.{{1,2000}}?)", ?"timeMs" ?: ?[^,]{{1,30}}, ?"averageMs" ?: ?{NUMBER}')


def _layer(name: str, mean_ms: str) -> Layer:
    op = "Reformat" if name.startswith("Reformatting") else "layer"
    return Layer(name=name, op=op, kernel=None, precision=None, time_ms=float(mean_ms))


def _table_rows(header: str, lines: Iterable[str]) -> Iterator[Layer]:
    row = ROW_WITH_NAME_LAST if header.endswith("Layer") else ROW_WITH_NAME_FIRST
    for line in lines:
        match = row.fullmatch(line)
        if not match or match["name"] == "Total":
            return
        yield _layer(match["name"], match["mean_ms"])


def printed_layers(block: Block) -> list[Layer]:
    """The rows of the block's first table of layers."""
    for index, line in enumerate(block.lines):
        if TABLE_HEADER.search(line):
            return list(_table_rows(line, block.lines[index + 1 :]))
    return []


def read_exported(text: str) -> Iterator[Run]:
    """trtexec writes names unescaped, so the file is not always JSON, and is read with a pattern."""
    if '"averageMs"' not in text:
        return
    one_line = " ".join(text.split())
    layers = [_layer(name, mean_ms) for name, mean_ms in EXPORTED_ENTRY.findall(one_line)]
    if layers:
        yield Run(layers=layers)
