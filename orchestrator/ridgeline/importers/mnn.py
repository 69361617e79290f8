"""MNN's benchmark of models, and its MatMul speed test."""

import math
from collections.abc import Iterator

from ridgeline.importers.runs import MEAN_LATENCY, LeftOut, Run
from ridgeline.importers.scanning import CRASH, NUMBER, Block, blocks
from ridgeline_agents.protocol.enums import CeilingKind, DeviceKind, IoMode, Precision
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint

# [ - ] net.mnn max = 9.000 ms min = 7.000 ms avg = 8.000 ms
MODEL_ROW = rf"\[ - \] (\S+) max = ?{NUMBER} ?ms min = ?{NUMBER} ?ms avg = ?{NUMBER} ?ms"
# [1024, 1024, 1024], Avg time: 21.47 ms , flops: 50.0 G
MATMUL_ROW = rf"\[(\d{{1,6}}), (\d{{1,6}}), (\d{{1,6}})\], Avg time: \S+ ms ?, flops: {NUMBER} G"
# MNN's "flops" count a multiply-accumulate once, and ours twice.
FLOPS_PER_MAC = 2
# What each of MNN's precision modes asks for: high, low, and low with bf16. A device that lacks it runs in fp32.
PRECISION_MODES: dict[int | None, Precision] = {1: Precision.FP32, 2: Precision.FP16, 3: Precision.BF16}
NORMAL_MODE = 0
KINDS = {"CPU": DeviceKind.CPU} | dict.fromkeys(["OPENCL", "OPENGL", "VULKAN", "METAL", "CUDA"], DeviceKind.GPU)
FELL_BACK = r"Can't Find type=\d+ backend, use 0 instead"
NOT_AS_ASKED = "It ran on the CPU, since MNN did not find the backend that was asked for."


def _precision(block: Block, backend: str | None) -> Precision | None:
    mode = block.count("precision=")
    if mode == NORMAL_MODE and backend == "CPU":  # on a GPU, that mode mixes fp16 with fp32
        return Precision.FP32
    asked = PRECISION_MODES.get(mode)
    return None if asked == Precision.FP16 and backend == "CPU" and block.line(r"supports?\b.* fp16: ?0") else asked


def _model_runs(block: Block) -> Iterator[Run]:
    fell_back = block.line(FELL_BACK)
    backend = "CPU" if fell_back else block.find(r"Forward type: \*{0,2}(?!N/A)(\w+)")
    columns = {
        "runtime": "mnn",
        "threads": block.count("thread=") if backend == "CPU" else None,
        "options": {"backend": backend} if backend else None,
        "streams": 1,
        "io": IoMode.HOST,
        "timer": "map the input, runSession(), map the output",
    }
    kind, precision = KINDS.get((backend or "").upper()), _precision(block, backend)
    warnings = [MEAN_LATENCY, NOT_AS_ASKED] if fell_back else [MEAN_LATENCY]
    for model, _max_ms, _min_ms, mean_ms in block.find_all(MODEL_ROW):
        extras = {"precision": None if model.startswith("quant-") else precision}
        yield Run(columns | {"latency_ms": float(mean_ms)}, model, device_kind=kind, warnings=warnings, extras=extras)


def _matmul_runs(block: Block) -> Iterator[Run]:
    curve = []
    for *digits, giga_macs_per_s in block.find_all(MATMUL_ROW):
        sizes = [int(size) for size in digits]
        case = "matmul " + "x".join(map(str, sizes))
        curve.append(CurvePoint(case, FLOPS_PER_MAC * math.prod(sizes), value=FLOPS_PER_MAC * float(giga_macs_per_s)))
    if curve:
        best = max(point.value for point in curve)
        ceiling = Ceiling(CeilingKind.COMPUTE, best, "GFLOP/s", precision=Precision.FP32, curve=curve)
        yield Run({"runtime": "mnn"}, ceilings=[ceiling])


def read(text: str) -> Iterator[Run | LeftOut]:
    if "[ - ]" in text or "Forward type:" in text:
        for block in blocks(text, starts="Forward type:", ends=CRASH):
            yield from _model_runs(block)
            yield from block.unread_rows("[ - ]", MODEL_ROW)
            if "[ - ]" not in block.text or block.line(CRASH):
                yield from block.without_result("Forward type:")
    if "flops:" in text:
        for block in blocks(text, starts="^running "):
            yield from block.unread_rows("], Avg time:", MATMUL_ROW)
            yield from _matmul_runs(block)
