"""Reads other tools' output. An importer is a module with `read(text) -> Iterator[Run]`, named in TOOLS."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ridgeline.errors import RidgelineError
from ridgeline.importers import armnn, benchmark_app, clpeak, darknet, loadgen, mnn, perf_test, trtexec
from ridgeline.importers.runs import Run, check_figures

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
# These two bound the time and memory that one file can take.
MAX_BYTES = 32 * 2**20
MAX_RUNS = 10_000
DECORATION = re.compile(
    r"\x1b\[[0-9;?]{0,20}[A-Za-z]"  # a terminal's colour codes
    r"|^(?:> ?){1,4}"  # the marks with which forums and mail quote a line
    r"|[\u200b\ufeff\0]",  # invisible characters
    re.MULTILINE,
)
# Importers assume that a log is whole. These are what they raise when it is not.
SIGNS_OF_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def _plain_text(data: bytes) -> str:
    """The log as its tool printed it, whatever its encoding and wherever it was pasted."""
    text = data.decode(json.detect_encoding(data), "replace")
    text = "\n".join(text.splitlines())
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    return DECORATION.sub("", text)


def _runs_of(tool: str, text: str, file_name: str) -> Iterator[Run]:
    try:
        for run in TOOLS[tool].read(text):
            known = {name: value for name, value in run.columns.items() if value is not None}
            check_figures(run)
            yield replace(run, tool=tool, columns=known)
    except SIGNS_OF_DAMAGE as error:
        raise RidgelineError(f"{file_name} looks like {tool}'s output, but is damaged or cut short: {error}") from None


def read_log(data: bytes, name: str) -> list[Run]:
    """Every run in a file, which may hold several tools' output. `name` is the file's, for messages."""
    if len(data) > MAX_BYTES:
        raise RidgelineError(f"{name} is over the limit of {MAX_BYTES // 2**20} MiB for a log.")
    text = _plain_text(data)
    runs = []
    for tool in TOOLS:
        for run in _runs_of(tool, text, name):
            runs.append(run)
            if len(runs) > MAX_RUNS:
                raise RidgelineError(f"{name} holds over {MAX_RUNS:,} runs. Split it up.")
    if not runs:
        raise RidgelineError(
            f"{name} holds no finished run that Ridgeline knows. It reads its own bundles, and the output "
            f"of: {', '.join(TOOLS)}."
        )
    return runs
