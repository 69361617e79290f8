"""CSV, TSV and JSON Lines: a request in each row, with its text or its file, and its label."""

import contextlib
import csv
import itertools
import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import counted, printable
from ridgeline.real_data.arrays import at_most, left_out
from ridgeline.real_data.text import MOST_CHARS, numbered_lines, opened

JSON_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
TEXT, PAIR, FILE, LABEL = ROLES = ("text", "text_pair", "file", "label")
# Titles may stand in so many lines above the headings.
MOST_TOP_LINES = 20
# What follows the first cell of a line.
SEPARATOR = re.compile(r'(?:"[^"]*")*[^,;\t]*([,;\t])')

# The number of a row's first line, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """`columns` has the cells of each role that the table has, and `lines` each row's first line."""

    lines: list[int]
    columns: dict[str, list[str]]


def heading_of(cell: str) -> str:
    return "_".join(cell.casefold().split())


def _records(path: Path, delimiter: str, quoted: bool) -> Iterator[Row]:
    """Without the empty ones."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARS))
    with opened(path) as file:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(file, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, [cell.strip() for cell in cells]
                line = reader.line_num + 1
        except csv.Error as error:
            raise RidgelineError(f"{path}, line {line}, has a cell whose quotes do not close it: {error}.") from None


def _rows(path: Path, delimiter: str) -> list[Row]:
    """Many a TSV quotes nothing, and its quotation marks are then text. That shows in lines of equal width."""
    bare = at_most(_records(path, delimiter, quoted=False), path) if delimiter == "\t" else []
    if bare and len({len(cells) for _, cells in bare}) == 1:
        with contextlib.suppress(RidgelineError):
            quoted = list(_records(path, delimiter, quoted=True))
            return quoted if len(quoted) == len(bare) else bare
        return bare
    return at_most(_records(path, delimiter, quoted=True), path)


def _from_json(path: Path) -> list[Row]:
    objects = []
    for number, line in at_most(numbered_lines(path), path):
        try:
            objects.append((number, dict(json.loads(line).items())))
        except (ValueError, AttributeError, RecursionError):
            raise RidgelineError(f"{path}, line {number}, is not a JSON object.") from None
    keys = list(dict.fromkeys(key for _, fields in objects for key in fields))

    def cell(value: object) -> str:
        if value is None:
            return ""
        return value.strip() if isinstance(value, str) else json.dumps(value)

    return [(0, keys), *((number, [cell(fields.get(key)) for key in keys]) for number, fields in objects)]


def read_rows(path: Path, known: Collection[str]) -> tuple[list[str], list[Row]]:
    """The headings, and the rows under them. There are none if no line at the top has one of the `known` headings."""
    if path.suffix.lower() in JSON_SUFFIXES:
        (_, keys), *rows = _from_json(path)
        return list(map(heading_of, keys)), rows
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    top = list(itertools.islice(numbered_lines(path), MOST_TOP_LINES))
    for number, line in top:
        for delimiter in usual + ",;\t":
            cells = next(csv.reader([line[: 2**16]], delimiter=delimiter, skipinitialspace=True))
            if not set(map(heading_of, cells)).isdisjoint(known):
                return list(map(heading_of, cells)), [row for row in _rows(path, delimiter) if row[0] > number]
    first = SEPARATOR.match(top[0][1]) if top and usual == "," else None
    return [], _rows(path, first[1] if first else usual)


def _lacks(path: Path, heading: str, found: Sequence[str]) -> RidgelineError:
    shown = [printable(cell[:40]) for cell in found[:8] if cell]
    example = shlex.quote(f"text={max(shown, key=len, default='NAME')}")
    return RidgelineError(
        f"{path} has no column `{heading}`; its first row has: {', '.join(shown)}. "
        f"Name one with --column, as in --column {example}, or add a row of headings."
    )


def read_table(path: Path, given: Mapping[str, str], notes: list[str]) -> Table:
    """`given` has the heading for any role, as --column gives it. It adds to `notes` what it leaves out."""
    named = {role: heading_of(heading) for role, heading in given.items()}
    wanted = {role: role for role in ROLES if role not in named.values()} | named
    headings, rows = read_rows(path, named.values() or (TEXT, FILE))
    if not rows:
        raise RidgelineError(f"{path} has no rows.")
    places = {role: headings.index(heading) for role, heading in wanted.items() if heading in headings}
    for role in (*named, *([] if FILE in places else [TEXT])):
        if role not in places:
            raise _lacks(path, wanted[role], headings or rows[0][1])
    if FILE in places and TEXT in places:  # the text is then what is said in the file, or its caption
        places.pop(FILE if TEXT in named else TEXT)
    for role in places:
        if headings.count(wanted[role]) > 1:
            raise RidgelineError(f"{path} has two columns called `{wanted[role]}`.")
    unread = [heading for place, heading in enumerate(headings) if heading and place not in places.values()]
    notes += left_out(unread, "column", "of --input", are_paths=False)

    kept, empty = [], []
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise RidgelineError(
                f"{path}, line {line}, has {counted(len(cells), 'cell')} under {len(headings)} headings. "
                "Put quotes around a text that holds the separator."
            )
        row = {role: cells[place] if place < len(cells) else "" for role, place in places.items()}
        if not all(cell for role, cell in row.items() if role != LABEL):
            empty.append(f"line {line}")
        elif list(map(heading_of, cells)) != headings:  # as where two files were joined
            kept.append((line, row))
    notes += left_out(empty, "row", "of --input, for an empty cell", are_paths=False)
    if not kept:
        raise RidgelineError(f"Every row of {path} has an empty cell where its request should be.")
    return Table([line for line, _ in kept], {role: [row[role] for _, row in kept] for role in places})
