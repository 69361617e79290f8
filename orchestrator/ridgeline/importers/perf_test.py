"""onnxruntime_perf_test: its summary, old and new, and its result file. It counts calls, and names no batch."""

import re
from collections.abc import Iterator

from ridgeline.core.text import counted
from ridgeline.importers.runs import PERCENTILES, LeftOut, Run, Why
from ridgeline.importers.scanning import CRASH, MS_PER_S, Block, blocks, file_name

COMMON_COLUMNS = {"runtime": "onnxruntime", "timer": "Run(): tensors in, tensors out"}
COMMAND = r"(onnxruntime_perf_test\S* .*)"
# A summary's lines, in the new form or the old, up to its result.
SUMMARY = ("^Session creation time cost:", "^Total (inference )?time cost:", "^Average (inference )?time cost")
RESULT = "^Total (inference )?run time:|^Number of inferences per second:"
SIGNS = "|".join([r"onnxruntime_perf_test\S* .*\.(onnx|ort)\b", *SUMMARY, RESULT])
ERROR = r"\[E:onnxruntime|Run failed"
FELL_BACK = r"Failed to create \w+ExecutionProvider|Falling back to .*CPUExecutionProvider"
NOT_AS_ASKED = "The provider that its command asks for did not start."
# The model, the call's time, peak memory, CPU use and the call's index.
RESULT_ROW = re.compile(r"(?P<model>[^,]{0,300}),(?P<seconds>\d+\.\d+(?:e-\d+)?|\d+e-\d+),\d+,\d+,(?P<index>\d{1,9})")
MB_PER_BYTE = 1e-6


def _summary(block: Block) -> Run:
    calls = block.count("Total inference requests:|Total iterations:")
    wall_s = block.number("Total (?:inference )?run time:")
    busy_s = block.number("Total (?:inference )?time cost:")
    counted_calls_per_s = calls / wall_s if calls and wall_s else None
    columns = {
        **COMMON_COLUMNS,
        **{name: block.time_ms(f"P{rank} Latency(?::| is)") for name, rank in PERCENTILES.items()},
        "calls": calls,
        "calls_per_s": block.number("Number of inferences per second:") or counted_calls_per_s,
        # The calls in flight: the sum of all calls' times, over the time that passed.
        "streams": max(1, round(busy_s / wall_s)) if busy_s and wall_s else None,
        "load_ms": block.number("Session creation time cost:", MS_PER_S),
        "first_ms": block.number("First inference time cost:") or None,  # whole milliseconds, so 0 says nothing
        "peak_memory_mb": block.number("Peak working set size:", MB_PER_BYTE),
    }
    mean_ms = block.time_ms("Average (?:inference )?time cost(?: total)?:")
    command, fell_back = block.part(COMMAND), block.line(FELL_BACK)
    provider = command.find(r" -e (\w+)")
    extras = {
        "model": file_name(command.find(r'("[^"]+\.(?:onnx|ort)"|\S+\.(?:onnx|ort))(?: |$)')),
        "provider": None if provider == "cpu" or fell_back else provider,
        "threads": block.count("Setting intra_op_num_threads to") or command.count(" -x") or None,
    }
    return Run(columns, extras=extras, mean_ms=mean_ms or None, warnings=[NOT_AS_ASKED] if fell_back else [])


def _read_result_file(text: str) -> Iterator[Run | LeftOut]:
    """The tool appends to the file, so each index 0 begins a run. One row alone could be any CSV."""
    runs: list[Run] = []
    strays: list[int] = []
    for number, line in enumerate(text.splitlines(), 1):
        row = RESULT_ROW.fullmatch(line.strip()) if line.count(",") == 4 else None  # far quicker than the pattern
        if row and row["index"] == "0":
            runs.append(Run(dict(COMMON_COLUMNS), model=row["model"] or None))
        if row and runs and int(row["index"]) == len(runs[-1].times_ms):
            runs[-1].times_ms.append(float(row["seconds"]) * MS_PER_S)
        elif row or (runs and line.startswith(f"{runs[-1].model},")):
            strays.append(number)
    if any(len(run.times_ms) > 1 for run in runs):
        for run in runs:
            yield run if len(run.times_ms) > 1 else LeftOut("run", Why.UNFINISHED, f"one call of {run.model}")
        if strays:
            calls = f"{counted(len(strays), 'call')} damaged or out of order, from line {strays[0]}"
            yield LeftOut("section", Why.NOT_UNDERSTOOD, calls)


def read(text: str) -> Iterator[Run | LeftOut]:
    if "time cost:" in text or "onnxruntime_perf_test" in text:
        for block in blocks(text, ends=CRASH, once=[COMMAND, "Setting intra_op_num_threads", *SUMMARY], result=RESULT):
            run = _summary(block)
            yield from [run] if run.columns["calls_per_s"] else block.without_result(SIGNS, ERROR)
    yield from _read_result_file(text)
