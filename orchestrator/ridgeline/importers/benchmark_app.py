"""OpenVINO's benchmark_app, from 2021 on: its console output, its counters (-pc) and its report files.

Its throughput counts samples, and its iterations count calls.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ridgeline.importers.runs import LeftOut, Run, Why
from ridgeline.importers.scanning import CRASH, MS_PER_S, MS_PER_US, NUMBER, Block, blocks, embedded_json, file_name
from ridgeline_agents.protocol.enums import DeviceKind, IoMode, Precision
from ridgeline_agents.protocol.measurements import Layer

# The counters, which time each layer: on the console, or in a CSV or JSON file.

# By the names that OpenVINO gives element types, in hints and at the end of kernel names.
PRECISIONS = {
    **dict.fromkeys(["bfloat16", "bf16"], Precision.BF16),
    **dict.fromkeys(["float16", "f16", "fp16"], Precision.FP16),
    **dict.fromkeys(["float32", "f32", "fp32"], Precision.FP32),
    **dict.fromkeys(["i8", "u8"], Precision.INT8),
}
# conv1 EXECUTED layerType: Convolution realTime: 2500 cpu: 2500 execType: jit_avx2_FP32
CONSOLE_ROW = re.compile(r"(?P<name>\S{1,200}) ?(?:Status\.)?EXECUTED ?layerType: ?(?P<op>\S+)")
# The line that ends one request's rows.
TOTAL_ROW_STARTS = ("Total time", "Total;", "[ INFO ] Total")
COUNTERS_OPENING = r'\{\s{0,99}"(report_type|avg_performance|detailed_performance)"'


def _layer(*, name: str, op: str, kernel: str, time_ms: float) -> Layer:
    element_type = re.split("[_:]", kernel)[-1].lower()
    return Layer(name=name, op=op, kernel=kernel, precision=PRECISIONS.get(element_type), time_ms=time_ms)


def _layer_in(line: str) -> Layer | None:
    """A row of a CSV file, or of the console."""
    match line.split(";"):
        case [name, status, op, kernel, real_ms, _cpu_ms, *_] if status.endswith("EXECUTED"):
            return _layer(name=name, op=op, kernel=kernel, time_ms=float(real_ms))
    found, row = CONSOLE_ROW.search(line), Block([line])
    if not found:
        return None
    # Versions print a clock time, or milliseconds, or microseconds with no unit.
    if seconds := row.find(r"realTime: ?0:00:([\d.]+)"):
        time_ms = float(seconds) * MS_PER_S
    else:
        time_ms = row.number(r"realTime \(ms\):") or row.number("realTime:", MS_PER_US) or 0.0
    op = found["op"].partition("realTime")[0]  # a long type runs into the next column
    return _layer(name=found["name"], op=op, kernel=row.find(r"execType: ?(\S+)") or "", time_ms=time_ms)


def _executed_layers(block: Block) -> list[Layer]:
    """The layers that ran in the first request that the block lists."""
    layers: list[Layer] = []
    for line in block.lines:
        if layers and line.startswith(TOTAL_ROW_STARTS):
            break
        if "EXECUTED" in line and (layer := _layer_in(line)):  # the first test is far quicker
            layers.append(layer)
    return layers


def _json_counters(report: Mapping[str, Any]) -> Run:
    layers = []
    for node in (report.get("avg_performance") or report["detailed_performance"][0])["nodes"]:
        if node["status"].endswith("EXECUTED"):
            name, op, kernel = (str(node[key]) for key in ("name", "node_type", "exec_type"))
            layers.append(_layer(name=name, op=op, kernel=kernel, time_ms=float(node["real_time"])))
    return Run(layers=layers)


# The devices. AUTO picks among several, and MULTI and HETERO use several at once.

DEVICE = r"\b(?:[CGNV]PU|GNA|MYRIAD|HDDL)(?:\.\d{1,2})?\b"
DEVICE_NAME = r"(?:FULL_DEVICE_NAME ?[,:]|Full device name:) ?([^}\n]+)"
# The first of these that a log has is believed. While a model is compiled, `(CPU)` stands in for AUTO's choice.
EXECUTED = (r"Execution Devices:(.+)", r"EXECUTION_DEVICES ?[,:]([^(\n]+)$")
ASKED = (r" (?:-d|--target_device)[ =](\S+)", r"(?:DEVICE|Device): ?(\S+)", r"Device ?\(?([A-Z]{3,}[\w.:,]*)")
# Above one device's properties.
HEADING = rf"^(?:\[ INFO \] )?(?:(?:DEVICE|Device): ?{DEVICE}|{DEVICE}:)$"


def _places(block: Block) -> list[str] | None:
    """Such as `GPU.1`. None where AUTO had a choice, and the log does not show it."""
    for pattern in EXECUTED:
        if places := re.findall(DEVICE, block.find(pattern) or ""):
            return places
    asked = next(filter(None, map(block.find_all, ASKED)), [])
    places = list(dict.fromkeys(re.findall(DEVICE, " ".join(asked))))
    if any("AUTO" in one for one in asked) or block.line(r"^\[ INFO \] AUTO$|Device\(AUTO"):
        return places if len(places) == 1 and any("AUTO:" in one for one in asked) else None
    return places


def _properties(block: Block, places: list[str] | None) -> Block:
    """The lines that describe the one device that ran, if one did."""
    if places is None or len(places) > 1:
        return Block([])
    lines, is_own = [], True
    for line in block.lines:
        if places and re.search(HEADING, line):
            (heading,) = re.findall(DEVICE, line)
            is_own = heading.startswith(places[0]) or places[0].startswith(heading)
        if is_own:
            lines.append(line)
    return Block(lines)


def _device_kind(places: Sequence[str], properties: Block) -> DeviceKind | None:
    target = places[0][:3] if len(places) == 1 else None
    if target in ("CPU", "NPU"):
        return DeviceKind(target.lower())
    description = f"{properties.find(DEVICE_NAME)} {properties.find('DEVICE_TYPE ?[,:] ?(.+)')}".upper()
    for kind, words in ((DeviceKind.DGPU, "DGPU|DISCRETE"), (DeviceKind.IGPU, "IGPU|INTEGRATED")):
        if re.search(words, description):
            return kind
    return DeviceKind.GPU if target == "GPU" else None


# The model's inputs and outputs.

# Model input 'images' precision u8, dimensions ([N,C,H,W]): 1 3 640 640
OLD_PORT = re.compile(
    r"Model (?P<side>input|output) '(?P<name>.+)' precision (?P<type>\w+), dimensions \S+: (?P<shape>[\d ]+)$"
)
# images (node: images) : u8 / [N,C,H,W] / [1,3,640,640], under a heading that gives the side
NEW_PORT = re.compile(r"(?P<name>\S+) \(node: \S+\) : (?P<type>\w+) / \S+ / [{\[](?P<shape>[\d, ]+)[}\]]")
# Both patterns are slow on a long line.
LONGEST_PORT_LINE = 300


def _ports(block: Block, side: str) -> list[re.Match[str]]:
    """`side` is input or output. A port's last listing wins, since shapes are printed before and after reshaping."""
    ports, heading = {}, "input"
    for line in block.lines:
        if line.endswith(("inputs:", "outputs:")):
            heading = "input" if line.endswith("inputs:") else "output"
        if " / " in line or "dimensions" in line:  # far quicker than the patterns
            port = OLD_PORT.search(line[:LONGEST_PORT_LINE]) or NEW_PORT.search(line[:LONGEST_PORT_LINE])
            if port and port.groupdict().get("side", heading) == side:
                ports[port["name"]] = port
    return list(ports.values())


def _shape(port: re.Match[str]) -> list[int]:
    return [int(size) for size in re.findall(r"\d{1,9}", port["shape"])]


def _bytes(port: re.Match[str]) -> int:
    """A type's name holds its width, except for `boolean`, which takes a byte."""
    width = re.search(r"\d{1,2}", port["type"])
    return math.prod(_shape(port)) * (int(width[0]) if width else 8) // 8


# The console's output.

LAST_LINE = r"Throughput: \S+ FPS"
COMMAND = r"(benchmark_app\S* -.*)"
VERSION = r"(?:API version|Build|Runtime version) ?\.{3,60} ?(?:2\.1\.)?(20\d\d\.\d+(?:\.\d+)?)"
PRECISION_HINT = r"INFERENCE_PRECISION_HINT ?[,:] ?(?:<Type: ')?(\w+)"
TIMER = "a request from start to completion, with any wait behind the others in flight"
# The printed figures are rounded, so samples per call is only this near to the batch.
BATCH_TOLERANCE = 0.05
# After an error that is not fatal, the next step is looked for within so many lines.
LINES_TO_NEXT_STEP, LAST_STEP = 200, 11
# Any of these shows a run, and a summary has each of the last once.
SUMMARY = (r"Execution Devices:", r"Count: \S+ iterations")
SIGNS = "|".join([r"\[Step \d+/1\d\]", r"Throughput: \S+ F", *SUMMARY])
STEP = re.compile(r"\[Step (\d{1,2})/\d")
# As a shell echoes it, before the first step. The tool's own echo says "Input command", and follows that step.
TYPED_COMMAND = re.compile(r"^(?!.*Input command).*benchmark_app\S* -")


def _batch(block: Block, samples_per_s: float | None, calls_per_s: float | None) -> int | None:
    """As printed, or else the samples per call, if that is a whole number."""
    printed = block.count("(?:Network|Model) batch size:")
    if printed or not samples_per_s or not calls_per_s:
        return printed
    samples_per_call = samples_per_s / calls_per_s
    return round(samples_per_call) if abs(samples_per_call - round(samples_per_call)) < BATCH_TOLERANCE else printed


def _streams(block: Block, calls_per_s: float | None, mean_ms: float | None) -> tuple[int | None, list[str]]:
    """The requests in flight, and any warning. By Little's law, they are their rate times their mean latency."""
    if printed := block.count("Requests:") or int(block.find(r"(\d{1,6}) inference requests") or 0):
        return printed, []
    if "inference synchronously" in block.text:
        return 1, []
    if not calls_per_s or not mean_ms:
        return None, []
    streams = max(1, round(calls_per_s * mean_ms / MS_PER_S))
    return streams, [f"The {streams} requests in flight are derived from the rate and the mean latency."]


def _flags(block: Block, layers: Sequence[Layer]) -> dict[str, object]:
    """A flag of which the log shows no sign was off only if enough of the log is here."""
    is_whole = "Step 9/11" in block.text or block.find(COMMAND)
    columns: dict[str, object] = {"io": IoMode.HOST, "options": {"counters": "off"}} if is_whole else {}
    if "Device memory will be used" in block.text or "-use_device_mem" in block.text:
        columns["io"] = IoMode.DEVICE
    if layers or block.part(COMMAND).line(r" -pc\b"):
        columns["options"] = {"counters": "on"}
    return columns


def _executed_precision(layers: Sequence[Layer]) -> str | None:
    """The slowest matrix layer's. The hint does not show it, since a quantized model runs in int8 whatever it says."""
    matrix_layers = [layer for layer in layers if layer.is_matrix]
    slowest = max(matrix_layers, key=lambda layer: layer.time_ms or 0, default=None)
    return slowest.precision if slowest else None


def _run(block: Block) -> Run:
    """One run, from its lines. They may be only the last few, as people paste them."""
    samples_per_s, calls, duration_ms = block.number("Throughput:"), block.count("Count:"), block.time_ms("Duration:")
    counted_calls_per_s = calls / duration_ms * MS_PER_S if calls and duration_ms else None
    batch = _batch(block, samples_per_s, counted_calls_per_s)
    # With -latency_percentile, a report gives that percentile under the median's name.
    median_ms = block.time_ms("Median:|Latency:") if block.count("Boundary:") in (None, 50) else None
    mean_ms = block.time_ms("Average:|AVG:") or None
    streams, warnings = _streams(block, counted_calls_per_s, mean_ms)
    layers, places, inputs = _executed_layers(block), _places(block), _ports(block, "input")
    properties = _properties(block, places)
    executed = _executed_precision(layers) if len(places or []) <= 1 else None
    columns = {
        "input_bytes": sum(map(_bytes, inputs)) or None,
        "output_bytes": sum(map(_bytes, _ports(block, "output"))) or None,
        "shapes": {port["name"]: _shape(port) for port in inputs} or None,
        "runtime": "openvino",
        "runtime_version": block.find(VERSION),
        "latency_ms": median_ms,
        "p90_ms": block.time_ms("90 percentile:"),
        "p99_ms": block.time_ms("99 percentile:"),
        "samples_per_s": samples_per_s,
        "calls_per_s": samples_per_s / batch if samples_per_s and batch else counted_calls_per_s,
        "calls": calls,
        "batch": batch,
        "streams": streams,
        "threads": properties.count("INFERENCE_NUM_THREADS ?[,:]") or None,  # 0 leaves the choice to OpenVINO
        "precision": executed or PRECISIONS.get(properties.find(PRECISION_HINT) or ""),
        "executed_precision": executed,
        "first_ms": block.time_ms("First inference took"),
        "load_ms": block.time_ms("(?:Compile model|Load network|Import model) took"),
        **_flags(block, layers),
        "timer": TIMER,
    }
    name = properties.find(DEVICE_NAME)
    name = name and re.sub(r" ?\([id]GPU\)", "", name)
    place = " + ".join(places or [])  # it stands in for a name, but `GPU` alone says no more than the kind
    return Run(
        columns,
        model=file_name(block.part(COMMAND).find(r' -m ("[^"]+"|\S+)')),
        device=name,
        device_kind=_device_kind(places or [], properties),
        extras={"device": None if name or place in ("", "CPU", "GPU", "NPU") else place},
        layers=layers,
        warnings=warnings,
        counted_calls_per_s=counted_calls_per_s,
        mean_ms=mean_ms,
    )


def _is_fatal(lines: Sequence[str], index: int, last_step: int) -> bool:
    """A run outlives an error if its next step follows soon, or it had reached its last."""
    if re.search(CRASH, lines[index]):
        return True
    if "[ ERROR ]" not in lines[index] or last_step in (0, LAST_STEP):
        return False
    steps = filter(None, map(STEP.search, lines[index : index + LINES_TO_NEXT_STEP]))
    return next((int(step[1]) for step in steps), None) != last_step + 1


def _attempts(block: Block) -> Iterator[Block]:
    """The runs that died before they printed a summary, and then the last."""
    starts, last_step = [0], 0
    for index, line in enumerate(block.lines):
        step, is_fatal = STEP.search(line), _is_fatal(block.lines, index, last_step)
        if is_fatal or TYPED_COMMAND.search(line):
            starts.append(index + 1 if is_fatal else index)
            last_step = 0
        elif step:
            if int(step[1]) <= last_step:
                starts.append(index)
            last_step = int(step[1])
    for start, end in itertools.pairwise([*starts, None]):
        yield from blocks("\n".join(block.lines[start:end]), once=SUMMARY)


def _console(text: str) -> Iterator[Run | LeftOut]:
    for block in blocks(text, ends=LAST_LINE):
        for attempt in _attempts(block):
            if attempt.line(LAST_LINE) and attempt.number("Throughput:") is not None:
                yield _run(attempt)
            else:
                yield from attempt.without_result(SIGNS, r"\[ ERROR \]", name=COMMAND)


# The report files. They hold the console's figures under other names, so each is rewritten as console lines.

# The console's line for each pattern of a report's key. Reports give milliseconds, with no unit after the figure.
CONSOLE_LINES = {
    r"(median )?latency \(ms\)|latency_median": "Median: {} ms",
    "percentile_boundary|percentile boundary": "Boundary: {}",
    r"first.inference.time.*": "First inference took {} ms",
    r"total execution time \(ms\)|execution_time": "Duration: {} ms",
    "total number of iterations|iterations_num": "Count: {}",
    "batch.size": "Model batch size: {}",
    "number of parallel infer requests|nireq": "Requests: {}",
    "(compile model|load network) time.*|(compile|load)_(model|network)_time": "Compile model took {} ms",
    "m|path_to_model": "benchmark_app -m {}",
    "target.device": "Device: {}",
    "use_device_mem": "-use_device_mem {}",
}
# A report has two decimals, so a shorter time has lost a digit or all of them.
COARSE_MS = 0.1
SWITCHED_OFF = (False, "false", "False")
CSV_SECTIONS = ("^Command line parameters", "^Configuration setup", "^Execution results")
REPORT_OPENING = r'\{\s{0,99}"(cmd_options|configuration_setup|execution_results)"'


def _report(entries: Mapping[str, Any]) -> Run | LeftOut:
    if "error" in entries:
        return LeftOut("run", Why.FAILED, str(entries["error"]))
    if not re.match(NUMBER, str(entries.get("throughput"))):
        return LeftOut("run", Why.UNFINISHED, "a report with no throughput")
    lines = []
    for key, value in entries.items():
        for pattern, line in CONSOLE_LINES.items():
            if re.fullmatch(pattern, key.lower().lstrip("-")) and value not in SWITCHED_OFF:
                lines.append(line.format(value))
    run = _run(Block([*lines, f"Throughput: {entries['throughput']}"]))
    latency_ms = run.columns["latency_ms"]
    if latency_ms is None or latency_ms >= COARSE_MS or latency_ms != round(latency_ms, 2):
        return run
    warning = "The report rounds times to 0.01 ms, too coarse for this model. The console's output is finer."
    return replace(run, columns=run.columns | {"latency_ms": None}, warnings=[*run.warnings, warning])


def read(text: str) -> Iterator[Run | LeftOut]:
    if "[Step " in text or "FPS" in text or " iterations" in text:
        yield from _console(text)
    if "layerName;execStatus" in text:
        profiles = map(_executed_layers, blocks(text, starts="^layerName;"))
        yield from (Run(layers=layers) for layers in profiles if layers)
    if "Execution results" in text:
        for block in blocks(text, ends="^(throughput|error);", once=CSV_SECTIONS):
            if block.line("|".join([*CSV_SECTIONS, "^throughput;"])):
                yield _report(dict(block.find_all("^([^;\n]*);([^;\n]*)")))
    for report in embedded_json(text, REPORT_OPENING):
        yield _report({key: value for section in report.values() for key, value in section.items()})
    yield from map(_json_counters, embedded_json(text, COUNTERS_OPENING))
