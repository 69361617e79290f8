"""onnxruntime_perf_test: its summary, old and new, and its result file. It counts calls, and names no batch."""

import itertools
import re
from collections.abc import Iterator

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import MS_PER_S, Block, blocks, file_name

COMMON_COLUMNS = {"runtime": "onnxruntime", "timer": "Run(): tensors in, tensors out"}
# A summary's first line, in the new form or the old.
FIRST_LINE = r"^(Session creation time cost|Total time cost):"
# Where summaries were pasted without the line about the session.
FIRST_LINE_OF_FRAGMENT = r"^Total (inference )?time cost:"
COMMAND = r"(onnxruntime_perf_test\S* .*)"
# The model, the call's time, peak memory, CPU use and the call's index.
RESULT_ROW = re.compile(r"(?P<model>[^,]{0,300}),(?P<seconds>\d+\.\d+(?:e-\d+)?|\d+e-\d+),\d+,\d+,(?P<index>\d{1,9})")
MB_PER_BYTE = 1e-6


def _percentile_ms(block: Block, rank: int) -> float | None:
    return block.time_ms(f"P{rank} Latency(?::| is)")


def _calls_per_s(block: Block, calls: int | None, wall_s: float | None) -> float | None:
    printed = block.number("Number of inferences per second:")
    if printed:
        return printed
    return calls / wall_s if calls and wall_s else None


def _streams(busy_s: float | None, wall_s: float | None) -> int | None:
    """The calls in flight: the sum of all calls' times, over the time that passed."""
    if not busy_s or not wall_s:
        return None
    return max(1, round(busy_s / wall_s))


def _preamble(lines_before: Block) -> Block:
    """What was printed between the last command and this summary."""
    starts = [index for index, line in enumerate(lines_before.lines) if re.search(COMMAND, line)]
    return Block(lines_before.lines[starts[-1] :]) if starts else lines_before


def _from_preamble(preamble: Block) -> dict[str, object]:
    command = preamble.part(COMMAND)
    provider = command.find(r" -e (\w+)")
    return {
        "model": file_name(command.find(r'("[^"]+\.(?:onnx|ort)"|\S+\.(?:onnx|ort))(?: |$)')),
        "provider": None if provider == "cpu" else provider,
        "threads": preamble.count("Setting intra_op_num_threads to") or command.count(" -x") or None,
    }


def _summary(block: Block, preamble: Block) -> Run:
    calls = block.count("Total inference requests:|Total iterations:")
    wall_s = block.number("Total (?:inference )?run time:")
    busy_s = block.number("Total (?:inference )?time cost:")
    columns = {
        **COMMON_COLUMNS,
        "latency_ms": _percentile_ms(block, 50),
        "p90_ms": _percentile_ms(block, 90),
        "p99_ms": _percentile_ms(block, 99),
        "calls": calls,
        "calls_per_s": _calls_per_s(block, calls, wall_s),
        "streams": _streams(busy_s, wall_s),
        "load_ms": block.number("Session creation time cost:", MS_PER_S),
        "first_ms": block.number("First inference time cost:") or None,  # whole milliseconds, so 0 says nothing
        "peak_memory_mb": block.number("Peak working set size:", MB_PER_BYTE),
    }
    mean_ms = block.time_ms("Average (?:inference )?time cost(?: total)?:")
    return Run(columns, extras=_from_preamble(preamble), mean_ms=mean_ms or None)


def _read_summaries(text: str) -> Iterator[Run]:
    if "time cost" not in text:
        return
    first_line = FIRST_LINE if "Session creation" in text else FIRST_LINE_OF_FRAGMENT
    for before, block in itertools.pairwise([Block([]), *blocks(text, starts=first_line)]):
        run = _summary(block, _preamble(before))
        if run.columns["calls_per_s"]:
            yield run


def _result_rows(text: str) -> Iterator[re.Match[str]]:
    for line in text.splitlines():
        if line.count(",") != 4:  # far quicker than the pattern
            continue
        row = RESULT_ROW.fullmatch(line.strip())
        if row:
            yield row


def _read_result_file(text: str) -> list[Run]:
    """The tool appends to the file, so each index 0 begins a run. One row alone could be any CSV, and is left."""
    runs: list[Run] = []
    for row in _result_rows(text):
        if row["index"] == "0":
            runs.append(Run(dict(COMMON_COLUMNS), model=row["model"] or None))
        if runs and int(row["index"]) == len(runs[-1].times_ms):
            runs[-1].times_ms.append(float(row["seconds"]) * MS_PER_S)
    return [run for run in runs if len(run.times_ms) > 1]


def read(text: str) -> Iterator[Run]:
    yield from _read_summaries(text)
    yield from _read_result_file(text)
