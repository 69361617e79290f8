"""Reads other tools' output.

An importer is a module named in TOOLS. Its `read(text)` yields a `Run` or a `LeftOut` for each row or run.
"""

import contextlib
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import decoded
from ridgeline.importers import (
    armnn,
    benchmark_app,
    clpeak,
    darknet,
    llama_bench,
    loadgen,
    mnn,
    perf_test,
    results_table,
    tflite,
    trtexec,
    ultralytics,
)
from ridgeline.importers.results_table import TableHints
from ridgeline.importers.runs import LONGEST_NAME, MAX_RUNS, LeftOut, Log, Run, check_figures, described

TOOLS = {
    "benchmark_app": benchmark_app,
    "trtexec": trtexec,
    "onnxruntime_perf_test": perf_test,
    "mlperf_loadgen": loadgen,
    "armnn": armnn,
    "darknet": darknet,
    "mnn": mnn,
    "clpeak": clpeak,
    "llama-bench": llama_bench,
    "ultralytics": ultralytics,
    "benchmark_model": tflite,
}
TABLE = "table"
# These bound the time and memory that one file can take.
MAX_BYTES = 32 * 2**20
MAX_LINES = 1_000_000
# Those that `str.splitlines` knows.
LINE_ENDS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
DECORATION = re.compile(
    r"\x1b\[[0-9;?]{0,20}[A-Za-z]"  # a terminal's colour codes
    r"|^(?:> ?){1,4}"  # the marks with which forums and mail quote a line
    r"|[\u200b\ufeff\0]",  # invisible characters
    re.MULTILINE,
)
# Importers assume that a log is whole. These are what they raise when it is not.
SIGNS_OF_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
GZIP_START = b"\x1f\x8b"
MAY_BE_CUT = "The log ends within its last figure, which may be cut short."


def _plain_text(text: str, name: str) -> str:
    """The log as its tool printed it, wherever it was pasted."""
    if sum(map(text.count, LINE_ENDS)) - text.count("\r\n") > MAX_LINES:
        raise RidgelineError(f"{name} is over the limit of {MAX_LINES:,} lines for a log. Split it up.")
    text = unicodedata.normalize("NFC", "\n".join(text.splitlines()))
    return DECORATION.sub("", text.replace("\N{NO-BREAK SPACE}", " "))


def _unpacked(data: bytes, name: str) -> bytes:
    if data.startswith(GZIP_START):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise RidgelineError(f"{name} is a gzip file that is damaged or cut short. Copy it again.") from None
    if len(data) > MAX_BYTES:
        raise RidgelineError(f"{name} is over the limit of {MAX_BYTES // 2**20} MiB for a log.")
    return data


def _known(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _collected(found_by_tool: Mapping[str, Iterable[Run | LeftOut]], name: str) -> Log:
    """Checks what importers yield, and notes where it came from."""
    log = Log([], [])
    for tool, found in found_by_tool.items():
        try:
            for one in found:
                if isinstance(one, LeftOut):
                    log.left_out.append(replace(one, name=" ".join(one.name.split())[:LONGEST_NAME], file=name))
                else:
                    check_figures(one)
                    columns, extras = _known(one.columns), _known(one.extras)
                    log.runs.append(replace(one, tool=tool, file=name, columns=columns, extras=extras))
                if len(log.runs) + len(log.left_out) > MAX_RUNS:
                    raise RidgelineError(f"{name} holds over {MAX_RUNS:,} runs. Split it up.")
        except results_table.Ambiguous as error:
            raise RidgelineError(f"{name}, {error}.") from None
        except SIGNS_OF_DAMAGE as error:
            what = "a table of results" if tool == TABLE else f"{tool}'s output"
            raise RidgelineError(f"{name} looks like {what}, but is damaged or cut short: {error}") from None
    return log


def _tools_output(text: str, name: str) -> Log:
    return _collected({tool: importer.read(text) for tool, importer in TOOLS.items()}, name)


def _with_tables(log: Log, text: str, name: str, hints: TableHints) -> Log:
    """Where a tool's output gave no run, why it gave none says more than why it is no table."""
    try:
        tables = _collected({TABLE: results_table.read(text, hints)}, name)
    except RidgelineError as error:
        if any(one.part != "table" for one in log.left_out) and not hints.columns:
            return log
        raise RidgelineError(" ".join([*map(str.strip, described(log.left_out)), str(error)])) from None
    return Log(tables.runs, [one for one in log.left_out if not tables.runs or one.part != "table"] + tables.left_out)


def _read(saved: str, name: str, hints: TableHints) -> Log:
    text = _plain_text(saved, name)
    log = _tools_output(text, name)
    if not log.runs:
        log = _with_tables(log, text, name, hints)
    else:
        with contextlib.suppress(RidgelineError):
            # A run that one more digit would change may have lost some.
            if saved[-1].isdigit() and log.runs[-1] not in _tools_output(text + "1", name).runs:
                log.runs[-1] = replace(log.runs[-1], warnings=[*log.runs[-1].warnings, MAY_BE_CUT])
        tables = results_table.beside_a_log(text, hints, lambda table: _tools_output(table, name) != Log([], []))
        log.left_out.extend(_collected({TABLE: tables}, name).left_out)
    if log.runs:
        return log
    reads = f"It reads its own bundles, tables of results in CSV or Markdown, and the output of: {', '.join(TOOLS)}."
    why = " ".join(line.strip() for line in described(log.left_out))
    raise RidgelineError(f"{name} holds no finished run that Ridgeline knows. {why or reads}")


def read_log(data: bytes, name: str, hints: TableHints | None = None, encoding: str | None = None) -> Log:
    """What a file holds: several tools' output, or else tables of results. It has at least one run.

    `name` is the file's, for messages. Without `encoding` it is Unicode, but for stray bytes in what is not read.
    """
    data, hints = _unpacked(data, name), hints or TableHints()
    try:
        return _read(decoded(data, encoding=encoding), name, hints)
    except UnicodeDecodeError as error:
        with contextlib.suppress(RidgelineError, UnicodeError):
            log, other = (_read(decoded(data, errors, encoding), name, hints) for errors in ("replace", "ignore"))
            if log == other:
                return log
        line = data.count(b"\n", 0, error.start) + 1
        raise RidgelineError(
            f"{name} is not {encoding or 'Unicode'} text: line {line} has the byte {error.object[error.start]:#x}. If "
            "it is a log or a table, say how it was saved, such as with --encoding cp1252 for Western Windows."
        ) from None
    except (LookupError, UnicodeError):
        raise RidgelineError(f"--encoding {encoding} is not known. Some that are: cp1252, latin-1, gbk.") from None
