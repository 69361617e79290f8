"""Reads other tools' output. An importer is a module with `read(text) -> Iterator[Run]`, named in TOOLS."""

import json
import re

from ridgeline.errors import RidgelineError
from ridgeline.importers import armnn, benchmark_app, clpeak, darknet, loadgen, mnn, perf_test, trtexec
from ridgeline.importers.runs import Run

TOOLS = {
    "benchmark_app": benchmark_app,
    "trtexec": trtexec,
    "onnxruntime_perf_test": perf_test,
    "mlperf_loadgen": loadgen,
    "armnn": armnn,
    "darknet": darknet,
    "mnn": mnn,
    "clpeak": clpeak,
}
MAX_BYTES = 32 * 2**20
MAX_RUNS = 10_000
# Colour codes, and the marks with which forums and mail quote a line.
DECORATION = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]|^(?:> ?){1,4}|[\u200b\ufeff\0]", re.MULTILINE)


def read_log(data: bytes, name: str) -> list[tuple[str, Run]]:
    """Every run in a file, with the tool that printed it."""
    if len(data) > MAX_BYTES:
        raise RidgelineError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB for a log.")
    text = "\n".join(data.decode(json.detect_encoding(data), "replace").splitlines())
    text = DECORATION.sub("", text.replace("\xa0", " "))
    found = []
    for tool, module in TOOLS.items():
        try:
            for run in module.read(text):
                found.append((tool, run.checked()))
                if len(found) > MAX_RUNS:
                    raise RidgelineError(f"{name} holds over {MAX_RUNS:,} runs. Split it up.")
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise RidgelineError(f"{name} looks like {tool}'s output, but is damaged or cut short: {error}") from None
    if not found:
        raise RidgelineError(
            f"{name} holds no finished run that Ridgeline knows. It reads its own bundles, and the output "
            f"of: {', '.join(TOOLS)}."
        )
    return found
