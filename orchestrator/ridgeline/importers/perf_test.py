"""onnxruntime_perf_test: its summary, old and new, and its result file. It counts calls, and names no batch."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import Block, Run, blocks

BASE = {"runtime": "onnxruntime", "timer": "Run(): tensors in, tensors out"}
# Its first line, in the new form or the old.
FIRST_LINE = r"^(Session creation time cost|Total time cost):"
RESULT_ROW = re.compile(r"([^,]{0,300}),(\d+\.\d+(?:e-\d+)?|\d+e-\d+),\d+,\d+,(\d{1,9})")


def _summary(block: Block) -> Run:
    def percentile(rank: int) -> float | None:
        return block.number(f"P{rank} Latency(?::| is)", 1e3)

    count, wall_s = (
        block.count("Total inference requests:|Total iterations:"),
        block.number("Total (?:inference )?run time:"),
    )
    busy_s = block.number("Total (?:inference )?time cost:")
    columns = {
        "latency_ms": percentile(50),
        "p90_ms": percentile(90),
        "p99_ms": percentile(99),
        "calls": count,
        "calls_per_s": block.number("Number of inferences per second:")
        or (count / wall_s if count and wall_s else None),
        "streams": max(1, round(busy_s / wall_s)) if busy_s and wall_s else None,
        "load_ms": block.number("Session creation time cost:", 1e3),
        "first_ms": block.number("First inference time cost:") or None,  # whole milliseconds, so 0 says nothing
        "peak_memory_mb": block.number("Peak working set size:", 1e-6),
    }
    return Run(BASE | columns)


def read(text: str) -> Iterator[Run]:
    if "time cost" in text:
        first = FIRST_LINE if "Session creation" in text else r"^Total (inference )?time cost:"
        yield from (run for block in blocks(text, first) if (run := _summary(block)).columns["calls_per_s"])
    runs: list[Run] = []
    for found in filter(
        None, (RESULT_ROW.fullmatch(line.strip()) for line in text.splitlines() if line.count(",") == 4)
    ):
        if found[3] == "0":  # the file is appended to
            runs.append(Run(dict(BASE), found[1] or None))
        if runs and int(found[3]) == len(runs[-1].times_ms):
            runs[-1].times_ms.append(float(found[2]) * 1e3)
    yield from (run for run in runs if len(run.times_ms) > 1)
