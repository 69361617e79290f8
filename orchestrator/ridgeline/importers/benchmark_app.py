"""OpenVINO's benchmark_app, from 2021 on: its console output, with -pc, and its report files."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ridgeline.importers.runs import NUMBER, Block, Run, blocks, embedded_json, file_name
from ridgeline_agents.protocol.measurements import Layer

TYPES = {
    "bfloat16": "bf16",
    "bf16": "bf16",
    "float16": "fp16",
    "f16": "fp16",
    "fp16": "fp16",
    "float32": "fp32",
    "f32": "fp32",
    "fp32": "fp32",
    "i8": "int8",
    "u8": "int8",
}
PORT = re.compile(
    r"(?:Model (input|output) '(.+)' precision (\w+), dimensions \S+: ([\d ]+)$|(\S+) \(node: \S+\) : (\w+) "
    r"/ \S+ / [{\[]([\d, ]+)[}\]])"
)
COUNTER = re.compile(r"(\S{1,200}) ?(?:Status\.)?EXECUTED ?layerType: ?(\S+)")
# The report files' keys, as the console's labels.
REPORTED = {
    r"(median )?latency \(ms\)|latency_median": "Median:",
    "percentile_boundary|percentile boundary": "Boundary:",
    r"first.inference.time.*": "First inference took",
    r"total execution time \(ms\)|execution_time": "Duration:",
    "total number of iterations|iterations_num": "Count:",
    "batch.size": "Model batch size:",
    "number of parallel infer requests|nireq": "Requests:",
    "(compile model|load network) time.*|(compile|load)_(model|network)_time": "Compile model took",
    "m|path_to_model": "benchmark_app -m",
    "target.device": "Device:",
    "use_device_mem": "-use_device_mem",
}


def _layer(name: str, op: str, kernel: str, time_ms: float | None) -> Layer:
    return Layer(name, op, kernel, TYPES.get(re.split("[_:]", kernel)[-1].lower()), time_ms)


def _counters(block: Block) -> list[Layer]:
    """Of the first request that is listed."""
    layers: list[Layer] = []
    for line in block.lines:
        if layers and line.startswith(("Total time", "Total;", "[ INFO ] Total")):
            break
        if len(cells := line.split(";")) > 5 and cells[1].endswith("EXECUTED"):
            layers.append(_layer(cells[0], cells[2], cells[3], float(cells[4])))
        elif "EXECUTED" in line and (found := COUNTER.search(line)):
            row = Block([line])
            clock = row.find(r"realTime: ?0:00:([\d.]+)")
            time_ms = float(clock) * 1e3 if clock else row.number(r"realTime \(ms\):") or row.number("realTime:", 1e-3)
            layers.append(
                _layer(found[1], found[2].partition("realTime")[0], row.find(r"execType: ?(\S+)") or "", time_ms or 0.0)
            )
    return layers


def _ports(block: Block) -> dict[str, Any]:
    """The last listing wins, since shapes are printed before and after reshaping."""
    sides: dict[str, dict[str, tuple[list[int], int]]] = {"input": {}, "output": {}}
    side = "input"
    for line in block.lines:
        side = "input" if line.endswith("inputs:") else "output" if line.endswith("outputs:") else side
        if (" / " in line or "dimensions" in line) and (found := PORT.search(line[:300])):
            shape = [int(size) for size in re.findall(r"\d{1,9}", found[4] or found[7])]
            bits = re.search(r"\d{1,2}", found[3] or found[6])
            sides[found[1] or side][found[2] or found[5]] = shape, math.prod(shape) * int(bits[0] if bits else 8) // 8
    totals = {f"{side}_bytes": sum(size for _, size in ports.values()) or None for side, ports in sides.items()}
    return totals | {"shapes": {name: shape for name, (shape, _) in sides["input"].items()} or None}


def _device(block: Block) -> tuple[str | None, str | None]:
    name = block.find(r"(?:FULL_DEVICE_NAME ?[,:]|Full device name:) ?([^}\n]+)")
    target = block.find(r"(?:Execution Devices: ?\[?'?|(?:DEVICE|Device): ?|Device ?\(?| -d )([CGN]PU)\b") or ""
    told = f"{name} {block.find(r'DEVICE_TYPE ?[,:] ?(.+)')}".upper()
    kind = (
        "dgpu" if re.search("DGPU|DISCRETE", told) else "igpu" if re.search("IGPU|INTEGRATED", told) else target.lower()
    )
    return name and re.sub(r" ?\([id]GPU\)", "", name), target.lower() if target in ("CPU", "NPU") else kind or None


def _run(block: Block) -> Run:
    rate, count, duration_ms = block.number("Throughput:"), block.count("Count:"), block.number("Duration:")
    calls_per_s = count / duration_ms * 1e3 if count and duration_ms else None
    batch, streams = block.count("(?:Network|Model) batch size:"), block.count("Requests:")
    streams = (
        streams
        or int(block.find(r"(\d{1,6}) inference requests") or 0)
        or (1 if "inference synchronously" in block.text else None)
    )
    warnings, layers = [], _counters(block)
    if rate and calls_per_s and not batch and abs(rate / calls_per_s - round(rate / calls_per_s)) < 0.05:
        batch = round(rate / calls_per_s)  # its throughput counts samples, and its iterations calls
    if not streams and calls_per_s and (mean_ms := block.number("Average:|AVG:")):
        streams = max(1, round(calls_per_s * mean_ms / 1e3))
        warnings.append(f"The {streams} requests in flight are derived from the rate and the mean latency.")
    command = block.find(r"(benchmark_app\S* -.*)") or ""
    whole = "Step 9/11" in block.text
    counters = "on" if layers or re.search(r" -pc\b", command) else "off" if whole or command else None
    on_device = "Device memory will be used" in block.text or "-use_device_mem" in block.text
    work = [(layer.time_ms or 0, layer.precision) for layer in layers if layer.is_matrix]
    hinted = TYPES.get(block.find(r"INFERENCE_PRECISION_HINT ?[,:] ?(?:<Type: ')?(\w+)") or "")
    # A quantized model runs in int8 whatever the hint says, so kernel names come first.
    executed = max(work, key=lambda pair: pair[0])[1] or hinted if work else hinted
    columns = _ports(block) | {
        "runtime": "openvino",
        "runtime_version": block.find(
            r"(?:API version|Build|Runtime version) ?\.{3,60} ?(?:2\.1\.)?(20\d\d\.\d+(?:\.\d+)?)"
        ),
        "latency_ms": block.number("Median:|Latency:") if block.count("Boundary:") in (None, 50) else None,
        "p90_ms": block.number("90 percentile:"),
        "p99_ms": block.number("99 percentile:"),
        "samples_per_s": rate,
        "calls_per_s": rate / batch if rate and batch else calls_per_s,
        "calls": count,
        "batch": batch,
        "streams": streams,
        "threads": block.count("INFERENCE_NUM_THREADS ?[,:]") or None,
        "io": "device" if on_device else "host" if whole or command else None,
        "precision": executed,
        "executed_precision": executed,
        "first_ms": block.number("First inference took"),
        "load_ms": block.number("(?:Compile model|Load network|Import model) took"),
        "options": counters and {"counters": counters},
        "timer": "a request from start to completion, with any wait behind the others in flight",
    }
    model = file_name(Block([command]).find(r' -m ("[^"]+"|\S+)'))
    return Run(columns, model, *_device(block), layers=layers, warnings=warnings)


def _as_console(report: Mapping[str, Any]) -> Block:
    lines = [
        f"{label} {value}"
        for key, value in report.items()
        for pattern, label in REPORTED.items()
        if re.fullmatch(pattern, key.lower().lstrip("-")) and value not in (False, "false", "False")
    ]
    return Block([*lines, f"Throughput: {report['throughput']}"])


def read(text: str) -> Iterator[Run]:
    if "Throughput:" in text and "FPS" in text:
        for block in blocks(text, ends=r"Throughput: \S+ FPS"):
            if re.search(r"Throughput: \S+ FPS", "".join(block.lines[-1:])):
                yield _run(block)
    if "layerName;execStatus" in text:
        yield from (Run(layers=found) for block in blocks(text, "^layerName;") if (found := _counters(block)))
    for block in blocks(text, ends=rf"^throughput;{NUMBER}") if "Execution results" in text else ():
        if "throughput" in (pairs := dict(line.split(";")[:2] for line in block.lines if ";" in line)):
            yield _run(_as_console(pairs))
    for report in embedded_json(text, r'\{\s{0,99}"(cmd_options|configuration_setup|execution_results)"'):
        yield _run(_as_console({key: value for section in report.values() for key, value in section.items()}))
    for report in embedded_json(text, r'\{\s{0,99}"(report_type|avg_performance|detailed_performance)"'):
        nodes = (report.get("avg_performance") or report["detailed_performance"][0])["nodes"]
        ran = [node for node in nodes if node["status"].endswith("EXECUTED")]
        yield Run(
            layers=[
                _layer(str(n["name"]), str(n["node_type"]), str(n["exec_type"]), float(n["real_time"])) for n in ran
            ]
        )
