"""benchmark_app's performance counters, which time each layer: on the console, or in a CSV or JSON file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import MS_PER_S, MS_PER_US, Block, blocks, embedded_json
from ridgeline_agents.protocol.enums import Precision
from ridgeline_agents.protocol.measurements import Layer

# By the names that OpenVINO gives element types, in hints and at the end of kernel names.
PRECISIONS = {
    "bfloat16": Precision.BF16,
    "bf16": Precision.BF16,
    "float16": Precision.FP16,
    "f16": Precision.FP16,
    "fp16": Precision.FP16,
    "float32": Precision.FP32,
    "f32": Precision.FP32,
    "fp32": Precision.FP32,
    "i8": Precision.INT8,
    "u8": Precision.INT8,
}
# conv1 EXECUTED layerType: Convolution realTime: 2500 cpu: 2500 execType: jit_avx2_FP32
CONSOLE_ROW = re.compile(r"(?P<name>\S{1,200}) ?(?:Status\.)?EXECUTED ?layerType: ?(?P<op>\S+)")
# The line that ends one request's rows.
TOTAL_ROW_STARTS = ("Total time", "Total;", "[ INFO ] Total")
JSON_OPENING = r'\{\s{0,99}"(report_type|avg_performance|detailed_performance)"'


def _layer(*, name: str, op: str, kernel: str, time_ms: float) -> Layer:
    element_type = re.split("[_:]", kernel)[-1].lower()
    return Layer(name=name, op=op, kernel=kernel, precision=PRECISIONS.get(element_type), time_ms=time_ms)


def _csv_layer(line: str) -> Layer | None:
    match line.split(";"):
        case [name, status, op, kernel, real_ms, _cpu_ms, *_] if status.endswith("EXECUTED"):
            return _layer(name=name, op=op, kernel=kernel, time_ms=float(real_ms))
    return None


def _real_time_ms(row: Block) -> float:
    """Versions print it as a clock time, in milliseconds, or in microseconds with no unit."""
    seconds = row.find(r"realTime: ?0:00:([\d.]+)")
    if seconds:
        return float(seconds) * MS_PER_S
    return row.number(r"realTime \(ms\):") or row.number("realTime:", MS_PER_US) or 0.0


def _console_layer(line: str) -> Layer | None:
    if "EXECUTED" not in line:  # far quicker than the pattern
        return None
    match = CONSOLE_ROW.search(line)
    if not match:
        return None
    row = Block([line])
    return _layer(
        name=match["name"],
        op=match["op"].partition("realTime")[0],  # a long type runs into the next column
        kernel=row.find(r"execType: ?(\S+)") or "",
        time_ms=_real_time_ms(row),
    )


def executed_layers(block: Block) -> list[Layer]:
    """The layers that ran in the first request that the block lists."""
    layers: list[Layer] = []
    for line in block.lines:
        if layers and line.startswith(TOTAL_ROW_STARTS):
            break
        layer = _csv_layer(line) or _console_layer(line)
        if layer:
            layers.append(layer)
    return layers


def read_csv(text: str) -> Iterator[Run]:
    if "layerName;execStatus" not in text:
        return
    for block in blocks(text, starts="^layerName;"):
        layers = executed_layers(block)
        if layers:
            yield Run(layers=layers)


def _json_layer(node: Mapping[str, Any]) -> Layer:
    return _layer(
        name=str(node["name"]),
        op=str(node["node_type"]),
        kernel=str(node["exec_type"]),
        time_ms=float(node["real_time"]),
    )


def read_json(text: str) -> Iterator[Run]:
    for report in embedded_json(text, JSON_OPENING):
        request = report.get("avg_performance") or report["detailed_performance"][0]
        executed = [node for node in request["nodes"] if node["status"].endswith("EXECUTED")]
        yield Run(layers=[_json_layer(node) for node in executed])
