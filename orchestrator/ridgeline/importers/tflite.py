"""TensorFlow Lite's benchmark_model. Its times are microseconds, and it names no batch or precision."""

import re
from collections.abc import Iterator

from ridgeline.importers.runs import LeftOut, Run
from ridgeline.importers.scanning import CRASH, MS_PER_S, MS_PER_US, Block, blocks, file_name
from ridgeline_agents.protocol.enums import DeviceKind

COMMAND = r"benchmark_model\S* .*--graph|TensorFlow Lite benchmark with args"
# What a run prints once each, before its result.
START = (COMMAND, "STARTING!", "Log parameter values", r"Num threads: \[", r"Graph: \[", r"Loaded model \S+\.tflite")
RESULT = "[Ii]nference timings in us:"
MODEL = r"(?:Graph: \[|--graph=|Loaded model )([^\]\n]+?)(?:\]| --|$)"
# Two such lines precede the result: of the warm-up, and of the timed calls.
STATISTICS = r"\b(count=\d+ (?:first|curr)=.*)"
FAILED = "Benchmarking failed"
APPLIED = r"(?:Explicitly applied|Applied) (\w+) delegate(?:, and the model graph will be (completely|partially))?"
NOT_APPLIED = r"Though (\w+) delegate is|Failed to apply (\w+) delegate"
ASKED = (
    r"(?i)(?:--use_|Use )(gpu|nnapi|hexagon|coreml) ?(?:=true|=1|: \[1\])|delegate for (?!CPU)(\w+)"
    r"|(external)[_ ]delegate[_ ]path ?(?:=|: \[[^\]])|\b(?!XNNPACK)(\w+) delegate created"
)
# NNAPI, Core ML and external delegates may run on anything.
KINDS = {"gpu": DeviceKind.GPU, "hexagon": DeviceKind.NPU}
IN_PART = "Its {} delegate ran only a part of the graph, and the CPU the rest."
NOT_AT_ALL = "It ran on the CPU, since its {} delegate took none of the graph."


def _names(block: Block, pattern: str) -> set[str]:
    return {"".join(groups).lower() for groups in block.find_all(pattern)}


def _ran_on(block: Block) -> tuple[str | None, DeviceKind | None, list[str]]:
    """The delegate, the kind of device, and any warning. A delegate that is asked for may not be applied."""
    applied = {name.lower(): share for name, share in block.find_all(APPLIED) if name != "XNNPACK"}
    if applied:
        name = "+".join(applied)
        if "partially" in applied.values():
            return name, None, [IN_PART.format(name)]
        return name, KINDS.get(name), []
    refused = _names(block, NOT_APPLIED) - {"xnnpack"}
    if block.line("GPU acceleration is unsupported"):
        refused.add("gpu")
    has_xnnpack = block.line("XNNPACK delegate") and "xnnpack" not in _names(block, NOT_APPLIED)
    if _names(block, ASKED) - refused or not (has_xnnpack or refused or block.line("|".join(START[:3]))):
        return None, None, []
    return "xnnpack" if has_xnnpack else None, DeviceKind.CPU, [NOT_AT_ALL.format(name) for name in sorted(refused)]


def _run(block: Block, timings: Block, mean_ms: float) -> Run:
    rounds = [Block([line]) for line in Block([re.split(RESULT, block.text)[0]]).find_all(STATISTICS)]
    timed = [one for one in rounds if (one.number("avg=", MS_PER_US) or one.number("curr=", MS_PER_US)) == mean_ms]
    calls = timed[-1] if timed else Block([])
    delegate, kind, warnings = _ran_on(block)
    threads = block.count(r"Num threads: \[|--num_threads=")
    columns = {
        "runtime": "tflite",
        "provider": delegate,
        "latency_ms": calls.number("median=", MS_PER_US),
        "first_ms": timings.number("First inference:", MS_PER_US),
        "load_ms": timings.number("Init:", MS_PER_US),
        "calls": calls.count("count="),
        "calls_per_s": MS_PER_S / mean_ms,
        "threads": threads if threads and kind not in KINDS.values() else None,
        "streams": 1,
        "idle_ms": block.number(r"Inter-run delay \(seconds\): \[|--run_delay=", MS_PER_S) or None,
        "options": {"profiling": "on"} if block.line(r"op profiling: \[1\]|op_profiling=(true|1)") else None,
        "timer": "Invoke(), with its inputs set before",
    }
    return Run(columns, model=file_name(block.find(MODEL)), device_kind=kind, mean_ms=mean_ms, warnings=warnings)


def read(text: str) -> Iterator[Run | LeftOut]:
    if "timings in us" not in text and "Graph: [" not in text:
        return
    for block in blocks(text, ends=f"{FAILED}|{CRASH}", once=[*START, RESULT, "Initialized session in"], result=RESULT):
        timings = block.part(f"{RESULT}(.*)")
        mean_ms = timings.number(r"Inference \(avg\):|, Inference:|no stats:", MS_PER_US)
        if mean_ms and not block.line(FAILED):
            yield _run(block, timings, mean_ms)
        else:
            yield from block.without_result(rf"STARTING!|Graph: \[|{RESULT}", f"ERROR: |{FAILED}", name=MODEL)
