"""MNN's benchmark of models, and its MatMul speed test."""

import math
import re
from collections.abc import Iterator

from ridgeline.importers.runs import MEAN_LATENCY, Run
from ridgeline.importers.scanning import NUMBER, Block, blocks
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind, IoMode, Precision
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint

# [ - ] net.mnn max = 9.000 ms min = 7.000 ms avg = 8.000 ms
MODEL_ROW = re.compile(rf"\[ - \] (\S+) max = ?{NUMBER} ?ms min = ?{NUMBER} ?ms avg = ?{NUMBER} ?ms")
# [1024, 1024, 1024], Avg time: 21.47 ms , flops: 50.0 G
MATMUL_ROW = re.compile(rf"\[(\d{{1,6}}), (\d{{1,6}}), (\d{{1,6}})\], Avg time: \S+ ms ?, flops: {NUMBER} G")
# MNN's "flops" count a multiply-accumulate once, and ours twice.
FLOPS_PER_MAC = 2
# What each of MNN's precision modes asks for: high, low, and low with bf16. A device that lacks it runs in fp32.
PRECISION_MODES: dict[int | None, Precision] = {1: Precision.FP32, 2: Precision.FP16, 3: Precision.BF16}
NORMAL_MODE = 0


def _device_kind(backend: str | None) -> DeviceKind | None:
    if backend is None:
        return None
    return DeviceKind.CPU if backend == "CPU" else DeviceKind.GPU


def _precision(block: Block, backend: str | None) -> Precision | None:
    mode = block.count("precision=")
    if mode == NORMAL_MODE and backend == "CPU":  # on a GPU, that mode mixes fp16 with fp32
        return Precision.FP32
    return PRECISION_MODES.get(mode)


def _model_runs(block: Block) -> Iterator[Run]:
    backend = block.find(r"Forward type: \*{0,2}(\w+)")
    threads = block.count("thread=") if backend == "CPU" else None
    for model, _max_ms, _min_ms, mean_ms in MODEL_ROW.findall(block.text):
        columns = {
            "runtime": "mnn",
            "threads": threads,
            "options": {"backend": backend} if backend else None,
            "streams": 1,
            "io": IoMode.HOST,
            "timer": "map the input, runSession(), map the output",
            "latency_ms": float(mean_ms),
        }
        yield Run(
            columns,
            model=model,
            device_kind=_device_kind(backend),
            warnings=[MEAN_LATENCY],
            extras={"precision": _precision(block, backend)},
        )


def _matmul_curve(block: Block) -> list[CurvePoint]:
    curve = []
    for *size_digits, giga_macs_per_s in MATMUL_ROW.findall(block.text):
        sizes = [int(digits) for digits in size_digits]
        point = CurvePoint(
            case="matmul " + "x".join(map(str, sizes)),
            size=FLOPS_PER_MAC * math.prod(sizes),
            value=FLOPS_PER_MAC * float(giga_macs_per_s),
        )
        curve.append(point)
    return curve


def _read_models(text: str) -> Iterator[Run]:
    if "[ - ]" not in text:
        return
    for block in blocks(text, starts="Forward type:"):
        yield from _model_runs(block)


def _read_matmul(text: str) -> Iterator[Run]:
    if "flops:" not in text:
        return
    for block in blocks(text, starts="^running "):
        curve = _matmul_curve(block)
        if curve:
            best = max(point.value for point in curve)
            ceiling = Ceiling(CeilingKind.COMPUTE, best, "GFLOP/s", precision=Precision.FP32, curve=curve)
            yield Run({"runtime": "mnn"}, ceilings=[ceiling])


def read(text: str) -> Iterator[Run]:
    yield from _read_models(text)
    yield from _read_matmul(text)
