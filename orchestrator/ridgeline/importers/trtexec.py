"""TensorRT's trtexec, 7 to 11: its console output, --exportTimes and --exportProfile. A query is a whole batch."""

import itertools
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ridgeline.core.text import counted
from ridgeline.importers.runs import LeftOut, Run, Why
from ridgeline.importers.scanning import CRASH, MS_PER_S, NUMBER, Block, blocks, embedded_json, file_name
from ridgeline_agents.protocol.enums import DeviceKind, IoMode, Precision
from ridgeline_agents.protocol.measurements import Layer

# The times of layers: the table of --dumpProfile, and the file of --exportProfile.

TABLE_HEADER = r"Avg\.? ?(Time )?\(ms\)"
# The total, the mean, the median (in later versions) and the share.
FIGURES = r"[\d.]+ (?P<mean_ms>[\d.]+) (?:[\d.]+ )?[\d.]+"
ROW_WITH_NAME_FIRST = re.compile(rf"(?P<name>.+?) {FIGURES}")
ROW_WITH_NAME_LAST = re.compile(rf"{FIGURES} (?P<name>.+)")
EXPORTED_ENTRY = re.compile(rf'"name" ?: ?"(.{{1,2000}}?)", ?"timeMs" ?: ?[^,]{{1,30}}, ?"averageMs" ?: ?{NUMBER}')


def _layer(name: str, mean_ms: str) -> Layer:
    op = "Reformat" if name.startswith("Reformatting") else "layer"
    return Layer(name=name, op=op, kernel=None, precision=None, time_ms=float(mean_ms))


def _printed_layers(block: Block) -> tuple[list[Layer], list[LeftOut]]:
    """The rows of the block's first table of layers, and its rest if it breaks off before its total."""
    header = block.line(TABLE_HEADER)
    if not header:
        return [], []
    row = ROW_WITH_NAME_LAST if header.endswith("Layer") else ROW_WITH_NAME_FIRST
    layers: list[Layer] = []
    for line in block.lines[block.lines.index(header) + 1 :]:
        match = row.fullmatch(line)
        if not match:
            break
        if match["name"] == "Total":
            return layers, []
        layers.append(_layer(match["name"], match["mean_ms"]))
    return layers, [LeftOut("section", Why.UNFINISHED, f"the profile after its first {counted(len(layers), 'layer')}")]


def _exported_profile(text: str) -> Iterator[Run | LeftOut]:
    """trtexec writes names unescaped, so the file is not always JSON, and is read with a pattern."""
    if '"averageMs"' not in text:
        return
    layers = [_layer(name, mean_ms) for name, mean_ms in EXPORTED_ENTRY.findall(" ".join(text.split()))]
    if layers:
        yield Run(layers=layers)
    if unread := text.count('"timeMs"') - len(layers):
        yield LeftOut("section", Why.NOT_UNDERSTOOD, f"{counted(unread, 'layer')} of the profile")


# The console's output.

# [01/02/2026-10:00:00] [I]. An error keeps its [E].
LINE_PREFIX = re.compile(r"^[ \t]{0,8}(?:\[[\d/: -]{1,24}\] ?)?(?:\[[IWV]\] ?|(?=\[E\]))", re.MULTILINE)
ERROR = r"^\[E\]|&&&& FAILED"
FIRST_LINE = "&&&& RUNNING"
FIRST_OF_LATENCY = "^(Latency: min =|Host [Ll]atency$)"
# The lines that a summary has once each, and those that show a run.
SUMMARY = ("^Timing trace has", "^=== Performance summary", r"^[Tt]hroughput: \S+ qps", FIRST_OF_LATENCY)
SIGNS = "|".join([FIRST_LINE, *SUMMARY])
COMMAND = r"RUNNING TensorRT\.trtexec.*?# (.*)"
INPUT_SHAPE = r"^Input inference shape ?: (\S+)=(\d{1,9}(?:x\d{1,9})*)$"
# Input binding for x with dimensions 8x3 is created; or before 8.5, Created input binding for x with dimensions 8x3
INPUT_BINDING = r"^(?:Created input|Input) binding for (\S+) with dimensions (\d{1,9}(?:x\d{1,9})*)\b"
# An input with so many sizes is a batch of images or volumes, whose first size is the batch.
IMAGE_RANK = 4
LOWEST_FIRST = ("int4", "int8", "fp8", "fp16", "bf16", "fp32")
LAST_LINE = rf"&&&& (?:PASSED|FAILED)|{CRASH}"
PROFILE_ONLY = "The log has no summary, so the latency is the sum of its layers' mean times, without the copies."
LATENCY = "Latency|Host Latency"
INTEGRATED_GPUS = re.compile("Orin|Xavier|Tegra|Thor")
# The flags that count in a run's id.
PRECISION_FLAGS = (Precision.INT8, Precision.FP16, Precision.BF16)
IO_MODES = {"Enabled": IoMode.HOST, "Disabled": IoMode.DEVICE}
TIMER = "copy in, compute and copy out by device events, with no enqueueing or waiting"


def _time_ms(block: Block, metric: str, percentile: int | None = None) -> float | None:
    """By default its median. From 8.0 a metric's statistics share a line. In 7 each has a line under a heading."""
    line = block.part(rf"^(?:{metric}): (min = .*)")
    if line.text:
        return line.time_ms(rf"percentile\({percentile}%\) =" if percentile else "median =")
    under_heading = block.part(rf"(?i)^(?:{metric})\n((?:(?:min|max|mean|median|percentile): .*\n?){{1,5}})")
    line = under_heading.part(rf"(percentile: \S+ \S+) at {percentile}%" if percentile else "(median: .*)")
    return line.time_ms("median:|percentile:")


def _shapes(block: Block, pattern: str) -> dict[str, list[int]]:
    return {name: [int(size) for size in sizes.split("x")] for name, sizes in block.find_all(pattern)}


def _batch_of(shapes: Mapping[str, list[int]]) -> tuple[int | None, str | None]:
    """A log does not say which size is the batch. Returns the leading one where that is likely, and any doubt."""
    leading = {shape[0] for shape in shapes.values()}
    if len(leading) != 1:
        return None, None
    size = leading.pop()
    if size == 1 or any(len(shape) >= IMAGE_RANK for shape in shapes.values()):
        return size, None
    written = "x".join(map(str, next(iter(shapes.values()))))
    if all(shape[1:2] in ([], [1]) for shape in shapes.values()):
        return None, f"In {written}, {size} may be the batch or a length, so the batch is unknown. --batch gives it."
    return size, f"The batch is taken to be {size}, the first size of {written}. If it is not, give --batch."


def _calls(block: Block, implicit_batch: int | None) -> dict[str, float | None]:
    """With the old --batch flag, trtexec counts each sample as a query."""
    queries, seconds = block.count("Timing trace has"), block.number(r"Timing trace has \d+ queries over")
    counted_per_s = queries / seconds if queries and seconds else None
    queries_per_s = block.number("^[Tt]hroughput:") or counted_per_s  # 7.2 can print 0
    per_call = implicit_batch or 1
    return {"calls": queries and queries // per_call, "calls_per_s": queries_per_s and queries_per_s / per_call}


def _io_mode(block: Block, copy_times_ms: Sequence[float | None]) -> IoMode | None:
    if transfers := block.find(r"^Data transfers: (\w+)"):
        return IO_MODES.get(transfers)
    if None in copy_times_ms:
        return None
    return IoMode.HOST if any(copy_times_ms) else IoMode.DEVICE


def _lowest_precisions(block: Block, command: Block) -> tuple[str | None, str | None]:
    """That the builder was allowed: by the command's flags, and as it is printed."""
    if block.line(r"--loadEngine|^Load engine: \S|--stronglyTyped|^Precision: Strongly"):
        return None, None  # flags for the builder do nothing to an engine that is loaded, or to a strongly typed one
    flags = command.text.replace("--best", "--int8").split()
    allowed = (block.find(r"^Precision: (FP32[+\w]*)") or "").lower().split("+")
    flagged = next((name for name in LOWEST_FIRST if f"--{name}" in flags), None)
    return flagged, next((name for name in LOWEST_FIRST if name in allowed), None)


def _version(block: Block) -> str | None:
    if printed := block.find(r"^TensorRT version: (\S+)"):
        return printed
    digits = block.find(r"\[TensorRT v(\d{4,6})\]")
    if digits and len(digits) == 6:  # v100301 is 10.3.1
        return f"{digits[:2]}.{int(digits[2:4])}.{int(digits[4:])}"
    return digits and f"{digits[0]}.{digits[1]}"  # v8502 is a build of 8.5


def _options(block: Block) -> dict[str, str]:
    options = {}
    if cuda_graph := block.find(r"^CUDA Graph: (\w+)"):
        options["cuda_graph"] = "1" if cuda_graph == "Enabled" else "0"
    if dla_core := block.find(r"^DLACore: (\d+)") or block.find(r"--useDLACore=(\d+)"):
        has_fallback = "With GPU fallback" in block.text or "--allowGPUFallback" in block.text
        options |= {"dla_core": dla_core, "gpu_fallback": "1" if has_fallback else "0"}
    return options


def _device(block: Block, options: Mapping[str, str]) -> tuple[str | None, DeviceKind]:
    """A Jetson's deep learning accelerator is a device of its own, though trtexec selects the GPU beside it."""
    name = block.find(r"^Selected Device: (.+)")
    if "dla_core" in options:
        return f"{name or 'NVIDIA'} DLA", DeviceKind.NPU
    return name, DeviceKind.IGPU if INTEGRATED_GPUS.search(name or "") else DeviceKind.GPU


def _run(block: Block, layers: list[Layer]) -> Run:
    command = block.part(COMMAND)
    shapes = _shapes(block, INPUT_SHAPE)
    # An engine with an implicit batch leaves that out of its bindings, so they are not read.
    fed_shapes = shapes or ({} if block.find(r"(?i)^(?:Max )?Batch: (\d+)") else _shapes(block, INPUT_BINDING))
    batch, batch_doubt = _batch_of(fed_shapes)
    implicit_batch = command.count("--batch=")
    copy_times_ms = [_time_ms(block, "H2D Latency"), _time_ms(block, "D2H Latency")]
    flagged, printed = _lowest_precisions(block, command)
    options = _options(block)
    columns = {
        "runtime": "tensorrt",
        "runtime_version": _version(block),
        "latency_ms": _time_ms(block, LATENCY),
        "p90_ms": _time_ms(block, LATENCY, 90),
        "p99_ms": _time_ms(block, LATENCY, 99),
        **_calls(block, implicit_batch),
        "batch": implicit_batch or (batch if shapes else None),
        "shapes": shapes or None,
        "streams": block.count("^(?:Inference )?Streams:"),
        "precision": flagged if flagged in PRECISION_FLAGS and f"--{flagged}" in command.text else None,
        "io": _io_mode(block, copy_times_ms),
        "enqueue_ms": _time_ms(block, "Enqueue Time"),
        "compute_ms": _time_ms(block, "GPU Compute Time|GPU Compute"),
        "copy_ms": sum(filter(None, copy_times_ms)) or None,
        "build_ms": block.number("Engine built in", MS_PER_S),
        "idle_ms": block.number("^Idle time:") or None,
        "options": options or None,
        "timer": TIMER,
    }
    device, device_kind = _device(block, options)
    return Run(
        columns,
        model=file_name(command.find(r"--(?:onnx|loadEngine)=(\S+)")),
        device=device,
        device_kind=device_kind,
        layers=layers,
        extras={"batch": implicit_batch or batch, "shapes": fed_shapes or None, "precision": printed or flagged},
        batch_doubt=None if implicit_batch else batch_doubt,
    )


def _from_profile(run: Run, block: Block) -> Run:
    """With --dumpProfile alone, trtexec prints no summary. A table that was pasted alone joins another file's run."""
    if not block.find(COMMAND):
        return Run(layers=run.layers)
    latency_ms = sum(layer.time_ms or 0 for layer in run.layers)
    columns = run.columns | {"latency_ms": latency_ms, "timer": "each layer, by the profiler"}
    return replace(run, columns=columns, warnings=[PROFILE_ONLY])


def _failure(block: Block) -> str | None:
    """trtexec may time calls that TensorRT refused, and pass. Errors of the builder, or at exit, spoil no figure."""
    is_running = False
    for line in itertools.takewhile(lambda line: not re.search("|".join(SUMMARY), line), block.lines):
        is_running = is_running or line.startswith("Starting inference")
        if line.startswith("[E]") and (is_running or re.search("(?i)enqueue|execut(e|ionContext)|inference", line)):
            return line
    return block.line("&&&& FAILED") and block.line(ERROR)


def _console(text: str) -> Iterator[Run | LeftOut]:
    if not any(sign in text for sign in (" qps", "GPU Compute", "=== Profile", "TensorRT.trtexec")):
        return
    for block in blocks(LINE_PREFIX.sub("", text), starts=FIRST_LINE, ends=LAST_LINE, once=SUMMARY):
        layers, unread = _printed_layers(block)
        run = _run(block, layers)
        if (error := _failure(block)) and block.line(SIGNS):
            yield LeftOut("run", Why.FAILED, error)
        elif run.columns["latency_ms"] or (layers and not (unread and block.find(COMMAND))):
            yield run if run.columns["latency_ms"] else _from_profile(run, block)
            yield from unread
        elif block.part(COMMAND).line("--buildOnly|--skipInference"):
            yield LeftOut("run", Why.NOT_USED, f"it only builds: {block.find(COMMAND)}")
        else:
            yield from block.without_result(SIGNS, ERROR)


# The file of --exportTimes, which has a JSON object for each query.

TIMES_OPENING = r'\[\s{0,99}\{\s{0,99}"start(Enq|In|H2d)Ms"'
# Before 8.5, exported times include the warm-up, which lasts this long unless told otherwise.
WARM_UP_MS = 200


def _exported_times(queries: list[dict[str, Any]]) -> Run:
    if queries[0]["startComputeMs"] < WARM_UP_MS / 2 and "endToEndMs" in queries[0]:  # which only old versions have
        queries = [query for query in queries if query["startComputeMs"] >= WARM_UP_MS] or queries
    times_ms = [float(query["latencyMs"]) for query in queries]
    began_ms = min(query["startH2dMs" if "startH2dMs" in query else "startInMs"] for query in queries)
    ended_ms = max(query["endD2hMs" if "endD2hMs" in query else "endOutMs"] for query in queries)
    columns = {
        "runtime": "tensorrt",
        "calls_per_s": len(queries) / (ended_ms - began_ms) * MS_PER_S,
        "compute_ms": statistics.median(query["computeMs"] for query in queries),
        "copy_ms": statistics.median(query["latencyMs"] - query["computeMs"] for query in queries) or None,
        "timer": TIMER,
    }
    if "endEnqMs" in queries[0]:
        columns["enqueue_ms"] = statistics.median(query["endEnqMs"] - query["startEnqMs"] for query in queries)
    return Run(columns, device_kind=DeviceKind.GPU, times_ms=times_ms)


def read(text: str) -> Iterator[Run | LeftOut]:
    yield from _console(text)
    yield from map(_exported_times, embedded_json(text, TIMES_OPENING))
    yield from _exported_profile(text)
