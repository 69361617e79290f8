"""trtexec's console output."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import MS_PER_S, NUMBER, Block, blocks, file_name
from ridgeline.importers.trtexec.profiles import printed_layers
from ridgeline_agents.protocol.enums import DeviceKind, IoMode, Precision

# [01/02/2026-10:00:00] [I]
LINE_PREFIX = re.compile(r"^[ \t]{0,8}(?:\[[\d/: -]{1,24}\] ?)?\[[IWVE]\] ?", re.MULTILINE)
FIRST_LINE = "&&&& RUNNING"
SUMMARY_HEADING = "=== Performance summary"
COMMAND = r"RUNNING TensorRT\.trtexec.*?# (.*)"
INPUT_SHAPE = r"^Input inference shape ?: (\S+)=(\d{1,9}(?:x\d{1,9})*)$"
LATENCY = "Latency|Host Latency"
INTEGRATED_GPUS = re.compile("Orin|Xavier|Tegra|Thor")
# Of several flags, the first here is recorded.
PRECISION_FLAGS = (Precision.INT8, Precision.FP16, Precision.BF16)
IO_MODES = {"Enabled": IoMode.HOST, "Disabled": IoMode.DEVICE}
TIMER = "copy in, compute and copy out by device events, with no enqueueing or waiting"


def _statistic(block: Block, metric: str, *, label: str, old_pattern: str) -> float | None:
    """From 8.0 a metric's statistics share a line, each after its `label`. In 7 each has a line under a heading."""
    line = block.part(rf"^(?:{metric}): (min = .*)")
    if line.text:
        return line.number(label)
    under_heading = block.part(rf"(?i)^(?:{metric})\n((?:(?:min|max|mean|median|percentile): .*\n?){{1,5}})")
    digits = under_heading.find(old_pattern)
    return float(digits) if digits else None


def _median_ms(block: Block, metric: str) -> float | None:
    return _statistic(block, metric, label="median =", old_pattern=rf"median: {NUMBER}")


def _percentile_ms(block: Block, metric: str, rank: int) -> float | None:
    return _statistic(
        block, metric, label=rf"percentile\({rank}%\) =", old_pattern=rf"percentile: {NUMBER} ms at {rank}%"
    )


def _input_shapes(block: Block) -> dict[str, list[int]]:
    shapes = {}
    for name, sizes in block.find_all(INPUT_SHAPE):
        shapes[name] = [int(size) for size in sizes.split("x")]
    return shapes


def _shared_leading_size(shapes: Mapping[str, list[int]]) -> int | None:
    sizes = {shape[0] for shape in shapes.values()}
    return sizes.pop() if len(sizes) == 1 else None


def _queries_per_s(block: Block, queries: int | None) -> float | None:
    seconds = block.number(r"Timing trace has \d+ queries over")
    printed = block.number("^[Tt]hroughput:")
    if printed:  # 7.2 can print 0
        return printed
    return queries / seconds if queries and seconds else None


def _io_mode(block: Block, copy_times_ms: Sequence[float | None]) -> IoMode | None:
    transfers = block.find(r"^Data transfers: (\w+)")
    if transfers:
        return IO_MODES.get(transfers)
    if None in copy_times_ms:
        return None
    return IoMode.HOST if any(copy_times_ms) else IoMode.DEVICE


def _precision(command: Block) -> Precision | None:
    for precision in PRECISION_FLAGS:
        if f"--{precision}" in command.text:
            return precision
    return None


def _version(block: Block) -> str | None:
    printed = block.find(r"^TensorRT version: (\S+)")
    if printed:
        return printed
    digits = block.find(r"\[TensorRT v(\d{4,6})\]")
    if not digits:
        return None
    if len(digits) == 6:  # v100301 is 10.3.1
        return f"{digits[:2]}.{int(digits[2:4])}.{int(digits[4:])}"
    return f"{digits[0]}.{digits[1]}"  # v8502 is a build of 8.5


def _options(block: Block) -> dict[str, str] | None:
    cuda_graph = block.find(r"^CUDA Graph: (\w+)")
    if not cuda_graph:
        return None
    return {"cuda_graph": "1" if cuda_graph == "Enabled" else "0"}


def _device_kind(device: str | None) -> DeviceKind:
    if device and INTEGRATED_GPUS.search(device):
        return DeviceKind.IGPU
    return DeviceKind.GPU


def _run(block: Block) -> Run:
    command = block.part(COMMAND)
    shapes = _input_shapes(block)
    # With the old --batch flag, trtexec counts each sample as a query.
    implicit_batch = command.count("--batch=")
    queries_per_call = implicit_batch or 1
    queries = block.count("Timing trace has")
    queries_per_s = _queries_per_s(block, queries)
    copy_times_ms = [_median_ms(block, "H2D Latency"), _median_ms(block, "D2H Latency")]
    columns = {
        "runtime": "tensorrt",
        "runtime_version": _version(block),
        "latency_ms": _median_ms(block, LATENCY),
        "p90_ms": _percentile_ms(block, LATENCY, 90),
        "p99_ms": _percentile_ms(block, LATENCY, 99),
        "calls_per_s": None if queries_per_s is None else queries_per_s / queries_per_call,
        "calls": None if queries is None else queries // queries_per_call,
        "batch": implicit_batch or _shared_leading_size(shapes),
        "shapes": shapes or None,
        "streams": block.count("^(?:Inference )?Streams:"),
        "precision": _precision(command),
        "io": _io_mode(block, copy_times_ms),
        "enqueue_ms": _median_ms(block, "Enqueue Time"),
        "compute_ms": _median_ms(block, "GPU Compute Time|GPU Compute"),
        "copy_ms": sum(filter(None, copy_times_ms)) or None,
        "build_ms": block.number("Engine built in", MS_PER_S),
        "idle_ms": block.number("^Idle time:") or None,
        "options": _options(block),
        "timer": TIMER,
    }
    device = block.find(r"^Selected Device: (.+)")
    return Run(
        columns,
        model=file_name(command.find(r"--(?:onnx|loadEngine)=(\S+)")),
        device=device,
        device_kind=_device_kind(device),
        layers=printed_layers(block),
    )


def _run_blocks(text: str) -> Iterator[Block]:
    """A block for each run. Summaries that were pasted without their first lines are runs too."""
    for block in blocks(LINE_PREFIX.sub("", text), starts=FIRST_LINE):
        if block.text.count(SUMMARY_HEADING) > 1:
            yield from blocks(block.text, starts=f"^{SUMMARY_HEADING}")
        else:
            yield block


def read(text: str) -> Iterator[Run]:
    if " qps" not in text and "GPU Compute" not in text:
        return
    for block in _run_blocks(text):
        run = _run(block)
        if run.columns["latency_ms"]:
            yield run
