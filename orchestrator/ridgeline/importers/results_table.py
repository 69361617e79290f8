"""Results in a CSV file or a Markdown table, with a row for each run."""

import functools
import json
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_type_hints

from pydantic import TypeAdapter

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.metrics import Summary
from ridgeline.core.records import Result
from ridgeline.core.text import number as rounded
from ridgeline.importers import table_text
from ridgeline.importers.runs import MAX_RUNS, LeftOut, Run, Why, check_figures
from ridgeline.importers.scanning import MS_IN, MS_PER_S, file_name
from ridgeline.importers.summaries import LEAST_IN_FLIGHT, MOST_IN_FLIGHT
from ridgeline.importers.table_text import FAILURE, NO_VALUE, SECTION, Decimal, Row, TextTable, figure_in
from ridgeline.stats.compare import group
from ridgeline_agents.protocol.enums import DeviceKind, Status

IGNORE = "ignore"
# Each column that is read, and the headings that plainly mean it. A time's heading or its cells must give a unit.
TEXTS = {
    "model": "model|model name|network|net",
    "device": "device|hardware",
    "machine": "machine|host",
    "runtime": "runtime|framework",
    "precision": "precision|dtype",
}
COUNTS = {"batch": "batch|batch size|bs", "threads": "threads", "streams": "streams"}
TIMES = {
    "latency": "latency|median|median latency|p50|p50 latency",
    "mean": "mean|avg|average|(mean|avg|average) latency",
    "p90": "p90|p90 latency",
    "p99": "p99|p99 latency",
}
RATES = {
    "samples_per_s": "(throughput )?(fps|(samples|images|img|frames)( ?/ ?| per )s(ec|econd)?)",
    "calls_per_s": "(throughput )?calls( ?/ ?| per )s(ec|econd)?",
}
HEADINGS = TEXTS | COUNTS | TIMES | RATES | {"status": r"status\W*", "reason": "reason"}
# The other columns that are read from Ridgeline's own CSV, and their types. Those that only a measured result has are
# not, nor are the intervals of its speed, which say too much without the trials.
EXPORTED: dict[str, Any] = {
    name: kind
    for name, kind in get_type_hints(Summary).items()
    if not re.fullmatch("settings|fingerprint|workload|.*_(low|high)_.*", name)
} | {"synthetic": bool, "device_kind": DeviceKind, "device_id": str, "model_sha256": str}
# A heading such as these shows that a table holds results, though it may need a mapping.
LOOKS_LIKE_A_FIGURE = re.compile(r"(?i)latency|throughput|time|fps|qps|median|/ ?s\b|\bms\b|per_s|[_(\[][mnuµμ]?s\b")
# A row needs one of these, unless its status says why it has none.
SPEEDS = {"latency", "mean", *RATES, "ttft_ms", "prefill_tokens_per_s", "decode_tokens_per_s"}
SUCCESS = re.compile(
    r"(?i)[✅✔✓\ufe0f ]*(ok|pass(ed)?|succe(ss|ssful|eded)|done|completed?|finished|valid|true|yes)?[.!]?"
)
SUMMARY_ROWS = ("total", "sum", "average", "mean", "geomean")
# In a log, which may be very long, a table is known by so many of its first lines.
TOP_LINES = 8
RATE_FROM_LATENCY = "The table gives no rate, so it is taken from the latency, as if one call ran at a time."

TitlesName = Literal["model", "device", "machine", "runtime", "precision", "ignore"]


@dataclass(frozen=True, kw_only=True)
class TableHints:
    """What the user says of tables, where they do not show it."""

    # What each heading means: a key of HEADINGS, with its unit if it is a time, or IGNORE.
    columns: Mapping[str, str] = field(default_factory=dict)
    decimal: Decimal | None = None
    # What the title above a table names.
    titles: TitlesName | None = None
    are_of_one_model: bool = False


class Ambiguous(Exception):
    """Only the user can say what a cell means. One that means nothing raises ValueError, and costs only its row."""


# What the headings mean.


@dataclass(frozen=True)
class Column:
    """`name` is a key of HEADINGS or EXPORTED. `unit` is that of a time, if the heading gives it."""

    heading: str
    name: str
    unit: str = ""


# In the order of a table's headings, with None for each that is not read.
Columns = Sequence[Column | None]
# The column that a table's title stands for, and its text.
Title = tuple[str, str]


def _plain_words(text: str) -> str:
    return " ".join(re.sub(r"[_*`()\[\],]", " ", unicodedata.normalize("NFKC", text)).lower().split())


def _mapping_flag(heading: str, name: str) -> str:
    """The flag that maps a heading, ready to paste."""
    mapping = shlex.quote(f"{heading}={name}")
    return f"--column={mapping}" if heading.startswith("-") else f"--column {mapping}"


def _plain_column(heading: str, meaning: str) -> Column | None:
    """`meaning` is the heading itself, or what the user mapped it to."""
    words = _plain_words(meaning)
    before_unit, _, unit = words.rpartition(" ")
    for name, pattern in HEADINGS.items():
        if re.fullmatch(pattern, words):
            return Column(heading, name)
        if name in TIMES and unit in MS_IN and re.fullmatch(pattern, before_unit):
            return Column(heading, name, unit)
    return None


def _meaning_of(heading: str, mapping: Mapping[str, str]) -> str | None:
    return next((name for given, name in mapping.items() if _plain_words(given) == _plain_words(heading)), None)


def _column(heading: str, mapping: Mapping[str, str], *, is_export: bool, may_go_unread: bool) -> Column | None:
    """None for one that is left out. Outside an export, a word such as `depth` or `accuracy` may mean anything."""
    meaning = _meaning_of(heading, mapping)
    if meaning == IGNORE:
        return None
    if column := _plain_column(heading, meaning or heading):
        return column
    if meaning is None and heading in EXPORTED and (is_export or "_" in heading):
        return Column(heading, heading)
    if meaning is None and (heading in Result.__dataclass_fields__ or may_go_unread):
        return None
    known = [*TEXTS, *COUNTS, *(f"{name}_ms" for name in TIMES), *RATES, "status", IGNORE]
    if meaning:
        raise RidgelineError(f"--column maps {heading} to {meaning}, which is not read. {choices(meaning, known)}")
    raise RidgelineError(
        f"It is not plain what the column {heading} holds. Say so with {_mapping_flag(heading, 'NAME')}, "
        f"where NAME is one of: {', '.join(known)}. A time may end in _us or _s instead."
    )


def _holds_results(table: TextTable, mapping: Mapping[str, str]) -> bool:
    return any(LOOKS_LIKE_A_FIGURE.search(_meaning_of(heading, mapping) or heading) for heading in table.column_names)


def _read_columns(table: TextTable, mapping: Mapping[str, str]) -> list[Column | None]:
    """A column with no heading goes unread, unless it comes first and holds names, which tell the rows apart."""
    has_names = any(row.cells[0] and not figure_in(row.cells[0]) for row in table.rows)
    given = table.headings.cells
    columns = []
    for place, heading in enumerate(table.column_names):
        may_go_unread = not given[place] and (place > 0 or not has_names)
        columns.append(_column(heading, mapping, is_export="result_id" in given, may_go_unread=may_go_unread))
    seen: dict[str, str] = {}
    for column in filter(None, columns):
        if _plain_words(seen.get(column.name, "")) == _plain_words(column.heading):
            raise RidgelineError(f"Two columns are headed {column.heading}. Give them different headings.")
        if column.name in seen:
            raise RidgelineError(
                f"The columns {seen[column.name]} and {column.heading} both give the {column.name}. "
                f"Leave one out with {_mapping_flag(column.heading, IGNORE)}."
            )
        seen[column.name] = column.heading
    return columns


# The cells and rows.


@dataclass(frozen=True)
class _Cells:
    """Reads the cells of one file."""

    decimal: Decimal | None
    point_is_in_doubt: bool

    def _number(self, readings: Mapping[Decimal, float], figure: str, column: Column) -> float:
        if self.decimal and self.decimal not in readings:
            raise Ambiguous(f"{figure} under {column.heading} is no number with --decimal {self.decimal}")
        if not self.decimal and len(set(readings.values())) > 1 and ("," in figure or self.point_is_in_doubt):
            raise Ambiguous(
                f"the {'comma' if ',' in figure else 'point'} in {figure} under {column.heading} could mean thousands "
                f"or decimals. Say --decimal comma for {readings['comma']:g}, "
                f"or --decimal point for {readings['point']:g}"
            )
        return readings[self.decimal] if self.decimal else next(iter(readings.values()))

    def _figure(self, cell: str, column: Column) -> float:
        parts = figure_in(cell)
        if parts and (readings := table_text.readings_of(parts["figure"])):
            number, unit = self._number(readings, parts["figure"], column), (parts["unit"] or column.unit).lower()
            if column.name in TIMES and not unit:
                raise Ambiguous(
                    f"{cell} under {column.heading} has no unit of time. "
                    f"Give it with {_mapping_flag(column.heading, column.name + '_ms')}, or _us or _s"
                )
            if column.name in TIMES and unit in MS_IN:
                return number * MS_IN[unit]
            if not unit or re.fullmatch(RATES.get(column.name, ""), unit):
                return number
        raise ValueError(f"{cell} under {column.heading}")

    def value(self, cell: str, column: Column) -> Any:
        if column.name in TIMES or column.name in RATES:
            return self._figure(cell, column)
        if column.name == "precision" and re.fullmatch(r"\d*[.,]\d+ ?%?|\d+ ?%", cell):
            raise Ambiguous(
                f"{cell} under {column.heading} is a score, and no type such as fp16. "
                f"Leave it out with {_mapping_flag(column.heading, IGNORE)}"
            )
        cell = re.sub(r"^'(?= *[-=+@])", "", cell)  # as `export` keeps a spreadsheet from running it
        if column.name in HEADINGS and column.name not in COUNTS:
            return cell.lower() if column.name in ("precision", "runtime") else cell
        kind, value = EXPORTED[column.name], json.loads(cell) if cell[0] in "[{" else cell
        if kind in (int | None, float | None):
            value = -self._figure(cell[1:], column) if cell[0] == "-" else self._figure(cell, column)
        return _adapter(kind).validate_python(value)


_adapter = functools.cache(TypeAdapter)


def _as_one_call_at_a_time(run: Run) -> Run:
    """Unless a table gives its streams, a missing rate follows from the latency, and a given one is checked by it."""
    call_ms = run.mean_ms or run.columns["latency_ms"]
    if run.columns["streams"] or not call_ms:
        return run
    if not run.columns["calls_per_s"] and not run.columns["samples_per_s"]:
        return replace(run, extras=run.extras | {"calls_per_s": MS_PER_S / call_ms}, warnings=[RATE_FROM_LATENCY])
    in_flight = (run.columns["calls_per_s"] or 0) * call_ms / MS_PER_S
    if not in_flight or LEAST_IN_FLIGHT <= in_flight <= MOST_IN_FLIGHT:
        return run
    doubt = f"Its figures disagree, unless {rounded(in_flight, 2)} calls were in flight: that is rate times latency."
    return replace(run, warnings=[doubt])


def _with_ditto(cells: Sequence[str], above: Sequence[str], columns: Columns) -> list[str]:
    """Names that are left blank at the start of a row are those of the row above, as merged cells leave them."""
    filled = list(cells)
    for place, (cell, earlier, column) in enumerate(zip(cells, above, columns, strict=False)):
        if cell or not column or column.name not in TEXTS:
            break
        filled[place] = earlier
    return filled


def _run(values: dict[str, Any]) -> Run:
    """A row that has none of the plain figures differs from another only in the rest, so its id is of all."""
    is_plain = values.keys() & {"latency", "mean", *RATES}
    figures = {name: values.pop(name, None) for name in ("runtime", "precision", *COUNTS, *RATES)}
    figures |= {f"{name}_ms": values.pop(name, None) for name in ("latency", "p90", "p99")}
    if figures["samples_per_s"] and figures["batch"]:
        figures["calls_per_s"] = figures["calls_per_s"] or figures["samples_per_s"] / figures["batch"]
    own = {name: values.pop(name, None) for name in ("model", "device", "machine")}
    if re.match(r"[/~]|\w:\\", own["model"] or ""):
        own["model"] = file_name(own["model"])
    mean_ms, device_key, warnings = (values.pop(name, None) for name in ("mean", "device_id", "warnings"))
    columns = figures if is_plain else figures | values
    run = Run(columns, **own, mean_ms=mean_ms, device_key=device_key, warnings=warnings or [], extras=values)
    check_figures(run)
    return _as_one_call_at_a_time(run) if warnings is None else run  # an export's rows were judged already


def _status(cell: str) -> Status | Why:
    if SUCCESS.fullmatch(cell):
        return Status.OK
    if (name := cell.replace(" ", "_")) in set(Status):
        return Status(name)
    if FAILURE.search(cell):
        return Why.FAILED
    raise ValueError(f"the status {cell}; if that is no outcome, map its column to {IGNORE} with --column")


def _row(cells: Sequence[str], columns: Columns, reader: _Cells, title: Title | None) -> Run | Why:
    """A title that fills no column is kept as an option."""
    if cells[0].lower() in SUMMARY_ROWS:
        return Why.NOT_USED
    if len(cells) > len(columns) and figure_in(cells[-1]):
        raise Ambiguous(f"it has {len(cells)} cells, and there are {len(columns)} headings")
    if len(cells) != len(columns):
        return Why.FAILED if any(map(FAILURE.search, cells)) else Why.NOT_UNDERSTOOD
    pairs = zip(columns, cells, strict=True)
    filled = {column: cell for column, cell in pairs if column and not NO_VALUE.fullmatch(cell)}
    if any(FAILURE.search(cell) for column, cell in filled.items() if column.name in (*SPEEDS, *TIMES)):
        return Why.FAILED
    values = {column.name: reader.value(cell, column) for column, cell in filled.items()}
    status = values["status"] = _status(_plain_words(values.get("status", "")))
    if isinstance(status, Why):
        return status
    if status != Status.OK:
        values.setdefault("reason", "The table gives no reason.")
    elif not values.keys() & SPEEDS:
        return Why.UNFINISHED
    if title:
        name, text = title
        if name == IGNORE or values.setdefault(name, text := reader.value(text, Column("a title", name))) != text:
            values["options"] = values.get("options", {}) | {"table": text}
    return _run(values)


def _left_out(part: Literal["row", "table"], why: Why, row: Row) -> LeftOut:
    return LeftOut(part, why, f"line {row.line}: {row.text}")


def _table(table: TextTable, columns: Columns, reader: _Cells, title: Title | None) -> Iterator[Run | LeftOut]:
    cells: list[str] = []
    for row in table.rows[: MAX_RUNS + 1]:  # one more, to be refused
        cells = _with_ditto(row.cells, cells, columns)
        if SECTION.fullmatch(row.text):
            continue
        try:
            found = _row(cells, columns, reader, title)
        except Ambiguous as error:
            raise Ambiguous(f"line {row.line}: {error}") from None
        except ValueError as error:
            found, row = Why.NOT_UNDERSTOOD, row._replace(text=f"{row.text} ({error})")
        yield found if isinstance(found, Run) else _left_out("row", found, row)
    yield from (_left_out("row", Why.NOT_UNDERSTOOD, row) for row in table.strays)


def _unread_columns(table: TextTable, columns: Columns) -> Iterator[str]:
    for place, (heading, column) in enumerate(zip(table.column_names, columns, strict=True)):
        is_filled = any(any(row.cells[place : place + 1]) for row in table.rows)
        if is_filled and (not column or column.name == "model_sha256"):
            yield heading


def _refuse_files_of_one_name(runs: Iterable[Run]) -> None:
    """Imported runs are ranked together by their model's name."""
    for model, alike in group(runs, lambda run: run.model).items():
        if len({run.extras.get("model_sha256") for run in alike} - {None}) > 1:
            raise Ambiguous(
                f"model_sha256: several files are called {model}, and their rows would be ranked together. "
                "Move these results in a bundle (export --output lab.ridgeline), or export one file's sweeps"
            )


def _found(text: str, mapping: Mapping[str, str]) -> list[TextTable]:
    return table_text.find_tables(text, lambda cell: bool(_meaning_of(cell, mapping) or _plain_column(cell, cell)))


def read(text: str, hints: TableHints) -> Iterator[Run | LeftOut]:
    """Tables under different titles that name no model take the title for it, so that they are not ranked together."""
    parts: list[Run | LeftOut] = []
    tables, columns_of, unnamed = [], [], []
    found = _found(text, hints.columns)
    for table in found:
        columns = _read_columns(table, hints.columns) if _holds_results(table, hints.columns) else []
        names = {column.name for column in columns if column}
        if not names & SPEEDS:
            parts.append(_left_out("table", Why.NOT_USED, table.headings))
        elif table.rows or table.strays:
            tables.append(table)
            columns_of.append(columns)
            unnamed += [] if "model" in names else [table.headings.line]
    is_one_unused = len(found) == 1 and not tables and found[0].rows
    if is_one_unused and any(_plain_column("", heading) for heading in found[0].column_names):
        raise Ambiguous(
            f"line {found[0].headings.line}: no column of this table plainly holds a latency or a rate. "
            f"Name one with a flag such as --column 'HEADING=latency_ms'"
        )
    are_titled = hints.titles or len({table.titles for table in tables}) > 1
    if len(unnamed) > 1 and not are_titled and not hints.are_of_one_model:
        raise Ambiguous(
            f"lines {unnamed[0]} and {unnamed[1]}: these tables name no model, and no titles tell them apart. If they "
            "are of one model, name it with --model. If not, put a line such as '# NAME' above each"
        )
    reader = _Cells(hints.decimal, table_text.point_is_in_doubt(tables))
    unread: dict[str, None] = {}
    for table, columns, title in zip(tables, columns_of, table_text.distinct_titles(tables), strict=True):
        parts += _table(table, columns, reader, (hints.titles or "model", title) if title and are_titled else None)
        unread |= dict.fromkeys(_unread_columns(table, columns))
    _refuse_files_of_one_name(part for part in parts if isinstance(part, Run))
    yield from parts + [LeftOut("column", Why.NOT_USED, heading) for heading in unread]


def beside_a_log(text: str, hints: TableHints, is_a_tools: Callable[[str], bool]) -> Iterator[LeftOut]:
    """The tables of results in a tool's output that are not the tool's own. They may only repeat it."""
    lines = text.split("\n")
    tops = [""] * len(lines)
    for place, line in enumerate(lines):
        is_a_record = line.lstrip().startswith(("[", "{"))  # JSON, or `[ INFO ] KEY , value`
        if not is_a_record and (LOOKS_LIKE_A_FIGURE.search(line) or any(map(line.__contains__, hints.columns))):
            tops[place : place + TOP_LINES] = lines[place : place + TOP_LINES]
    for table in _found("\n".join(tops), hints.columns):
        rows = [table.headings, *table.rows]
        has_figures = any(figure_in(cell) for row in table.rows for cell in row.cells)
        if has_figures and _holds_results(table, hints.columns) and not is_a_tools("\n".join(row.text for row in rows)):
            yield _left_out("table", Why.NOT_USED, table.headings)
