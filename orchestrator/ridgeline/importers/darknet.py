"""Darknet's detector. Its BFLOPs count two for each multiply-accumulate, and its first prediction is cold."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import NUMBER, Run, blocks, file_name


def read(text: str) -> Iterator[Run]:
    for block in blocks(text, r"^layer filters size") if "Predicted in" in text else ():
        found = re.findall(rf"Predicted in {NUMBER} (milli-)?seconds", block.text)
        if not (times := [float(value) * (1 if milli else 1e3) for value, milli in found]):
            continue
        by_layer = sum(map(float, re.findall(rf"^\d+ conv .* {NUMBER} BF", block.text, re.MULTILINE)))
        columns = {
            "runtime": "darknet",
            "macs": round((block.number("Total BFLOPS") or by_layer) * 1e9 / 2) or None,
            "first_ms": times[0],
            "batch": 1,
            "streams": 1,
            "timer": "network_predict()",
        }
        weights = file_name(block.find(r"Loading weights from (\S+?\.weights)"))
        yield Run(columns, weights, block.find(r"^(?:Device Name|GPU): (.+)"), times_ms=times[1:] or times)
