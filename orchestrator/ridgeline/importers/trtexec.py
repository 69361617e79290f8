"""TensorRT's trtexec, 7 to 11: its console output, --exportTimes and --exportProfile. A query is a whole batch."""

import re
import statistics
from collections.abc import Iterator
from typing import Any

from ridgeline.importers.runs import NUMBER, Block, Run, blocks, embedded_json, file_name
from ridgeline_agents.protocol.measurements import Layer

PREFIX = re.compile(r"^[ \t]{0,8}(?:\[[\d/: -]{1,24}\] ?)?\[[IWVE]\] ?", re.MULTILINE)
TIMER = "copy in, compute and copy out by device events, with no enqueueing or waiting"
# Before 8.5, exported times include the warm-up, which lasts this long unless told otherwise.
WARM_UP_MS = 200


def _statistic(block: Block, metric: str, name: str) -> float | None:
    """From 8.0's one line a metric, or from 7's block under a heading."""
    if line := block.find(rf"^(?:{metric}): (min = .*)"):
        return Block([line]).number(rf"percentile\({name}%\) =" if name.isdigit() else f"{name} =")
    under = block.find(rf"(?i)^(?:{metric})\n((?:(?:min|max|mean|median|percentile): .*\n?){{1,5}})") or ""
    found = Block([under]).find(rf"percentile: {NUMBER} ms at {name}%" if name.isdigit() else rf"{name}: {NUMBER}")
    return float(found) if found else None


def _layers(block: Block) -> list[Layer]:
    figures = r"[\d.]+ ([\d.]+) (?:[\d.]+ )?[\d.]+"
    header = next((index for index, line in enumerate(block.lines) if re.search(r"Avg\.? ?(Time )?\(ms\)", line)), None)
    if header is None:
        return []
    name_last, layers = block.lines[header].endswith("Layer"), []
    for line in block.lines[header + 1 :]:
        found = re.fullmatch(rf"{figures} (.+)" if name_last else rf"(.+?) {figures}", line)
        if not found or (name := found[1 + name_last]) == "Total":
            break
        layers.append(_layer(name, float(found[2 - name_last])))
    return layers


def _layer(name: str, time_ms: float) -> Layer:
    return Layer(name, "Reformat" if name.startswith("Reformatting") else "layer", None, None, time_ms)


def _run(block: Block) -> Run:
    command = Block([block.find(r"RUNNING TensorRT\.trtexec.*?# (.*)") or ""])
    shapes = {
        name: [int(size) for size in sizes.split("x")]
        for name, sizes in re.findall(
            r"^Input inference shape ?: (\S+)=(\d{1,9}(?:x\d{1,9})*)$", block.text, re.MULTILINE
        )
    }
    leading = {shape[0] for shape in shapes.values()}
    implicit = command.count("--batch=")  # the old way, whose queries are already counted as samples
    batch = implicit or (leading.pop() if len(leading) == 1 else None)
    count, seconds = block.count("Timing trace has"), block.number(r"Timing trace has \d+ queries over")
    rate = block.number("^[Tt]hroughput:") or (count / seconds if count and seconds else None)  # 7.2 can print 0
    copies = [_statistic(block, side, "median") for side in ("H2D Latency", "D2H Latency")]
    transfers = block.find(r"^Data transfers: (\w+)")
    if not transfers and None not in copies:
        transfers = "Enabled" if any(copies) else "Disabled"
    flags = [name for name in ("int8", "fp16", "bf16") if f"--{name}" in command.text]
    packed = block.find(r"\[TensorRT v(\d{4,6})\]") or ""
    version = (
        f"{packed[:-4]}.{int(packed[-4:-2])}.{int(packed[-2:])}" if len(packed) == 6 else ".".join(packed[:2]) or None
    )
    columns = {
        "runtime": "tensorrt",
        "runtime_version": block.find(r"^TensorRT version: (\S+)") or version,
        "latency_ms": _statistic(block, "Latency|Host Latency", "median"),
        "p90_ms": _statistic(block, "Latency|Host Latency", "90"),
        "p99_ms": _statistic(block, "Latency|Host Latency", "99"),
        "calls_per_s": rate and rate / (implicit or 1),
        "calls": count and count // (implicit or 1),
        "batch": batch,
        "shapes": shapes or None,
        "streams": block.count("^(?:Inference )?Streams:"),
        "precision": flags[0] if flags else None,
        "io": {"Enabled": "host", "Disabled": "device"}.get(transfers or ""),
        "enqueue_ms": _statistic(block, "Enqueue Time", "median"),
        "compute_ms": _statistic(block, "GPU Compute Time|GPU Compute", "median"),
        "copy_ms": sum(filter(None, copies)) or None,
        "build_ms": block.number("Engine built in", 1e3),
        "idle_ms": block.number("^Idle time:") or None,
        "options": {"cuda_graph": str(int(graph == "Enabled"))}
        if (graph := block.find(r"^CUDA Graph: (\w+)"))
        else None,
        "timer": TIMER,
    }
    device = block.find(r"^Selected Device: (.+)")
    kind = "igpu" if re.search("Orin|Xavier|Tegra|Thor", device or "") else "gpu"
    return Run(columns, file_name(command.find(r"--(?:onnx|loadEngine)=(\S+)")), device, kind, layers=_layers(block))


def _timed(rows: list[dict[str, Any]]) -> Run:
    if rows[0]["startComputeMs"] < WARM_UP_MS / 2 and "endToEndMs" in rows[0]:
        rows = [row for row in rows if row["startComputeMs"] >= WARM_UP_MS] or rows
    times = [float(row["latencyMs"]) for row in rows]
    began = min(row["startH2dMs" if "startH2dMs" in row else "startInMs"] for row in rows)
    ended = max(row["endD2hMs" if "endD2hMs" in row else "endOutMs"] for row in rows)
    columns = {
        "runtime": "tensorrt",
        "calls_per_s": len(rows) / (ended - began) * 1e3,
        "compute_ms": statistics.median(row["computeMs"] for row in rows),
        "copy_ms": statistics.median(row["latencyMs"] - row["computeMs"] for row in rows) or None,
        "enqueue_ms": statistics.median(row["endEnqMs"] - row["startEnqMs"] for row in rows)
        if "endEnqMs" in rows[0]
        else None,
        "timer": TIMER,
    }
    return Run(columns, device_kind="gpu", times_ms=times)


def read(text: str) -> Iterator[Run]:
    if " qps" in text or "GPU Compute" in text:
        for block in blocks(PREFIX.sub("", text), "&&&& RUNNING"):
            parts = (
                list(blocks(block.text, "^=== Performance summary"))
                if block.text.count("=== Performance summary") > 1
                else [block]
            )
            yield from (run for part in parts if (run := _run(part)).columns["latency_ms"])
    yield from map(_timed, embedded_json(text, r'\[\s{0,99}\{\s{0,99}"start(Enq|In|H2d)Ms"'))
    # Names are written unescaped, so the profile is not always JSON.
    entries = (
        re.findall(
            rf'"name" ?: ?"(.{{1,2000}}?)", ?"timeMs" ?: ?[^,]{{1,30}}, ?"averageMs" ?: ?{NUMBER}',
            " ".join(text.split()),
        )
        if '"averageMs"' in text
        else []
    )
    if entries:
        yield Run(layers=[_layer(name, float(time_ms)) for name, time_ms in entries])
