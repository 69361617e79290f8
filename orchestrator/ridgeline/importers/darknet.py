"""Darknet's detector."""

from collections.abc import Iterator

from ridgeline.importers.runs import LeftOut, Run
from ridgeline.importers.scanning import MS_PER_S, NUMBER, Block, blocks, file_name

COMMON_COLUMNS = {"runtime": "darknet", "batch": 1, "streams": 1, "timer": "network_predict()"}
LAYERS, WEIGHTS, DEVICE = "layer filters size", r"Loading weights from (\S+?\.weights)", r"^(?:Device Name|GPU): (.+)"
PREDICTION = rf"Predicted in {NUMBER} (milli-)?seconds"


def _run(block: Block, times_ms: list[float]) -> Run:
    first_ms, *warm_times_ms = times_ms
    # Darknet gives billions of operations, and counts two for each multiply-accumulate.
    billions = block.number("Total BFLOPS") or sum(map(float, block.find_all(rf"^\d+ conv .* {NUMBER} BF")))
    return Run(
        COMMON_COLUMNS | {"macs": round(billions * 1e9 / 2) or None, "first_ms": first_ms},
        model=file_name(block.find(WEIGHTS)),
        device=Block([block.text.rpartition(LAYERS)[2]]).find(DEVICE),
        extras={"device": block.find(DEVICE)},
        device_key=block.find(DEVICE),
        times_ms=warm_times_ms or [first_ms],
    )


def read(text: str) -> Iterator[Run | LeftOut]:
    if "Predicted in" not in text and "Loading weights from" not in text:
        return
    for block in blocks(text, once=[f"^{LAYERS}", WEIGHTS, "^Device Name: ", "^GPU: "], result="Predicted in"):
        times_ms = [float(digits) * (1 if milli else MS_PER_S) for digits, milli in block.find_all(PREDICTION)]
        yield from [_run(block, times_ms)] if times_ms else block.without_result(f"^{LAYERS}|{WEIGHTS}", name=WEIGHTS)
        yield from block.unread_rows("Predicted in", PREDICTION)
