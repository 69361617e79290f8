"""MNN's benchmark, and its MatMul test. MNN counts a multiply-accumulate as one operation, and we as two."""

import math
import re
from collections.abc import Iterator

from ridgeline.importers.runs import NUMBER, Run, blocks
from ridgeline_agents.protocol.enums import CeilingKind
from ridgeline_agents.protocol.measurements import Ceiling, CurvePoint

MODEL_ROW = re.compile(rf"\[ - \] (\S+) max = ?{NUMBER} ?ms min = ?{NUMBER} ?ms avg = ?{NUMBER}")
PRODUCT_ROW = re.compile(rf"\[(\d{{1,6}}), (\d{{1,6}}), (\d{{1,6}})\], Avg time: \S+ ms ?, flops: {NUMBER} G")


def read(text: str) -> Iterator[Run]:
    for block in blocks(text, "Forward type:") if "[ - ]" in text else ():
        backend = block.find(r"Forward type: \*{0,2}(\w+)")
        shared = {
            "runtime": "mnn",
            "threads": block.count("thread=") if backend == "CPU" else None,
            "options": {"backend": backend} if backend else None,
            "streams": 1,
            "io": "host",
            "timer": "map the input, runSession(), map the output",
        }
        kind = backend and ("cpu" if backend == "CPU" else "gpu")
        for model, _, _, mean_ms in MODEL_ROW.findall(block.text):
            yield Run(
                shared | {"latency_ms": float(mean_ms)},
                model,
                None,
                kind,
                warnings=["The latency is a mean, not a median."],
            )
    for block in blocks(text, "^running ") if "flops:" in text else ():
        rows = [([int(size) for size in sizes], 2 * float(rate)) for *sizes, rate in PRODUCT_ROW.findall(block.text)]
        curve = [CurvePoint(f"matmul {'x'.join(map(str, s))}", 2 * math.prod(s), rate) for s, rate in rows]
        if rows:
            ceiling = Ceiling(CeilingKind.COMPUTE, max(rate for _, rate in rows), "GFLOP/s", "fp32", curve=curve)
            yield Run({"runtime": "mnn"}, ceilings=[ceiling])
