"""Darknet's detector."""

from collections.abc import Iterator

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import MS_PER_S, NUMBER, Block, blocks, file_name

FIRST_LINE = r"^layer filters size"


def _prediction_times_ms(block: Block) -> list[float]:
    times_ms = []
    for digits, milli in block.find_all(rf"Predicted in {NUMBER} (milli-)?seconds"):
        scale = 1 if milli else MS_PER_S
        times_ms.append(float(digits) * scale)
    return times_ms


def _macs(block: Block) -> int | None:
    """Darknet gives billions of operations, and counts two for each multiply-accumulate."""
    billions = block.number("Total BFLOPS")
    if not billions:
        billions = sum(map(float, block.find_all(rf"^\d+ conv .* {NUMBER} BF")))
    return round(billions * 1e9 / 2) or None


def _run(block: Block, times_ms: list[float]) -> Run:
    first_ms, *warm_times_ms = times_ms
    columns = {
        "runtime": "darknet",
        "macs": _macs(block),
        "first_ms": first_ms,
        "batch": 1,
        "streams": 1,
        "timer": "network_predict()",
    }
    return Run(
        columns,
        model=file_name(block.find(r"Loading weights from (\S+?\.weights)")),
        device=block.find(r"^(?:Device Name|GPU): (.+)"),
        times_ms=warm_times_ms or [first_ms],
    )


def read(text: str) -> Iterator[Run]:
    if "Predicted in" not in text:
        return
    for block in blocks(text, starts=FIRST_LINE):
        times_ms = _prediction_times_ms(block)
        if times_ms:
            yield _run(block, times_ms)
