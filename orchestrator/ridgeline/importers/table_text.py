"""Finds the CSV and Markdown tables in a text, the titles that they are under, and the figures in their cells."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

DELIMITERS = ("|", "\t", ";", ",")
# A line, or several if a quoted cell holds line breaks.
RECORD = re.compile(r'(?:(?<![^\n,;\t])"(?:[^"]|""){0,5000}+"(?![^\n,;\t])|[^\n"]++|")*+\n?')
RULE = re.compile(r"[\s|:-]*")
# No line of a table is longer.
LONGEST_LINE = 20_000
NO_VALUE = re.compile(r"(?i)|[-\N{EN DASH}\N{EM DASH}?]+|#?n/?a|nan|null|none")
# What people write in place of a figure for a run that gave none.
FAILURE = re.compile(
    r"(?i)\b(oom|out.of.memory|fail(ed|s|ure)?|error|crash(ed)?|time(d.)?out|(un|not.)supported|dnf)\b|[❌❎✗✘]"
)
FIGURE = re.compile(
    r"(?P<figure>[\d.,]{1,30}(?:['\u2019 ]\d{3}[\d.,]{0,20}){0,4}(?:[eE][-+]?\d{1,3})?) ?(?P<unit>[^\d\s]{1,10})?"
)
# The spread in `5 ± 0.2 ms`. It is left out, since a table seldom says what kind it is.
SPREAD = re.compile(r" ?(±|\+/-) ?[\d.,]+( ?%)?")
# A title's level is that of its Markdown heading. Under all of those come tabs, by their indent, and then captions.
TAB, CAPTION = 7, 1000
TAB_TITLE = re.compile(
    r'(?:===|!!!|\?\?\?)[^"]{0,30}"(.+)"'  # MkDocs
    r'|(?:<Tab\w*|\{\{?[%<] ?tab)\b(?:.{0,200}\b(?:label|title)=|[^"]{0,30})"([^"]+)".*'  # Docusaurus, GitBook, Hugo
    r"|(?:[:`]{3,9}\{tab[\w-]*\}|\.\. [\w-]*tab[\w-]*::) (.+)"  # Sphinx
    r"|(?:<details[^>]*> *)?<summary>(?:<\w+>)*([^<]+).*"
)
CAPTION_TITLE = re.compile(r"(?:\*\*|__|<b>)([^*<|]+?):?(?:\*\*|__|</b>):?|`?(\w[\w./+-]*)`?:?")
# A spreadsheet pads a title with empty cells.
SHEET_TITLE = re.compile(r"([^,;\t|]+)[,;\t]+")
# A row that is the title of those below it.
SECTION = re.compile(r"\s*\|\s*\*\*([^*|]+)\*\*[\s|]*")

Decimal = Literal["point", "comma"]


class Title(NamedTuple):
    level: int
    text: str


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]


@dataclass(frozen=True)
class TextTable:
    """`titles` begin with the outermost. `strays` may be its rows too, but prose cuts them off from the headings."""

    titles: tuple[Title, ...]
    delimiter: str
    headings: Row
    rows: list[Row] = field(default_factory=list)
    strays: list[Row] = field(default_factory=list)

    @property
    def column_names(self) -> list[str]:
        return [heading or f"column {place}" for place, heading in enumerate(self.headings.cells, 1)]


def figure_in(cell: str) -> re.Match[str] | None:
    """`5 ms ± 200 us` has its own unit before the spread, and `5 ± 0.2 ms` shares the one after it."""
    cell = unicodedata.normalize("NFKC", cell)  # full-width digits, and narrow spaces
    if spread := SPREAD.search(cell):
        before, after = cell[: spread.start()], cell[spread.end() :]
        cell = before + after if before[-1:].isdigit() else before
    return FIGURE.fullmatch(cell)


def readings_of(figure: str) -> dict[Decimal, float]:
    """Its value with each decimal mark that it could have. The other mark then stands between thousands."""
    readings: dict[Decimal, float] = {}
    marks: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
    for decimal, (mark, other) in marks.items():
        gap = f"[{other}'\u2019 ]"
        if re.fullmatch(rf"(?=.?\d)(\d*|[1-9]\d{{0,2}}({gap}\d{{3}})+)([{mark}]\d*)?([eE].*)?", figure):
            readings[decimal] = float(re.sub(gap, "", figure).replace(mark, "."))
    return readings


def point_is_in_doubt(tables: Sequence[TextTable]) -> bool:
    """Whether 1.280 could be 1280. Semicolons come from the countries that write it so."""
    figures = (figure_in(cell) for table in tables for row in table.rows for cell in row.cells)
    shown = {tuple(readings_of(found["figure"])) for found in figures if found}
    return ("comma",) in shown or (("point",) not in shown and any(table.delimiter == ";" for table in tables))


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        between_bars = line.strip().removeprefix("|").removesuffix("|")
        return [cell.strip(" \t*`") for cell in re.split(r"(?<!\\)\|", between_bars)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _is_row(cells: Sequence[str]) -> bool:
    return any(figure_in(cell) or FAILURE.search(cell) for cell in cells)


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank."""
    number = 1
    for record in RECORD.finditer(text):
        if record[0].strip(" \t,;\n"):
            yield number, record[0][:LONGEST_LINE].removesuffix("\n").replace("\n", " ")
        number += record[0].count("\n")


def _title(line: str, next_line: str) -> Title | None:
    text = line.strip()
    if heading := re.fullmatch(r"(#{1,6}) (.+)", text):
        return Title(len(heading[1]), heading[2].strip())
    if heading := re.fullmatch(r"<h([1-6])[^>]*>([^<]+).*", text):
        return Title(int(heading[1]), heading[2].strip())
    if re.fullmatch(r"={3,}|-{3,}", next_line.strip()) and text[:1].isalnum():
        return Title(1 if "=" in next_line else 2, text)
    for pattern, level in ((TAB_TITLE, TAB + line.index(text)), (CAPTION_TITLE, CAPTION)):
        if found := pattern.fullmatch(text):
            return Title(level, "".join(filter(None, found.groups())).strip())
    return None


def _under(titles: Sequence[Title], title: Title) -> tuple[Title, ...]:
    return *(outer for outer in titles if outer.level < title.level), title


def _delimiter(line: str, next_line: str, open_table: TextTable | None, is_known: Callable[[str], bool]) -> str | None:
    """If the line is a table's headings. Amid the rows of `open_table`, it takes more than a row of figures below."""
    delimiters = [open_table.delimiter] if open_table and open_table.delimiter in line else DELIMITERS
    for delimiter in filter(line.__contains__, delimiters):
        headings = _cells(line, delimiter)
        if len(headings) < 2 or RULE.fullmatch(line):
            continue
        below = _cells(next_line, delimiter)
        figures = [figure for heading in headings if (figure := figure_in(heading)) and not is_known(heading)]
        if len(below) == len(headings) and RULE.fullmatch(next_line) and not (open_table and figures):
            return delimiter
        is_row = any(open_table or not figure["unit"] for figure in figures)  # `4090 FPS` may be a heading
        if is_row or len(list(filter(None, headings))) < 2:
            continue
        is_repeated = open_table and set(headings) & set(filter(None, open_table.headings.cells))
        fits = len(below) == len(headings) and _is_row(below) and (not open_table or is_repeated)
        if fits or (sum(map(is_known, headings)) > 1 and not figures):
            return delimiter
    return None


def _is_odd_row(line: str, next_line: str, table: TextTable, is_known: Callable[[str], bool]) -> bool:
    """A line of one cell, right under a CSV's row: one that tells of a failure, or that more rows follow."""
    if table.delimiter == "|":
        return False
    below = _cells(next_line, table.delimiter)
    goes_on = len(below) == len(table.headings.cells) and _is_row(below) and not any(map(is_known, below))
    return goes_on or (not line.startswith("#") and FAILURE.search(line) is not None)


def find_tables(text: str, is_known: Callable[[str], bool]) -> list[TextTable]:
    """`is_known` says whether a cell is a heading that the caller reads."""
    lines = [*_numbered_lines(text), (0, "")]
    tables: list[TextTable] = []
    titles: tuple[Title, ...] = ()
    table: TextTable | None = None
    for index, (number, line) in enumerate(lines[:-1]):
        next_line, is_adjacent = lines[index + 1][1], lines[index - 1][0] == number - 1
        row = Row(number, line, _cells(line, tables[-1].delimiter) if tables else [])
        is_like_a_row = len(row.cells) > 1 and (_is_row(row.cells) or any(map(NO_VALUE.fullmatch, row.cells[1:])))
        is_amid_rows = (table and is_adjacent) or (is_like_a_row and not RULE.fullmatch(next_line))
        if delimiter := _delimiter(line, next_line, tables[-1] if is_amid_rows else None, is_known):
            table = TextTable(titles, delimiter, row._replace(cells=_cells(line, delimiter)))
            tables.append(table)
            if titles and titles[-1].level >= TAB:  # a tab or a caption is of one table
                titles = titles[:-1]
        elif (
            (padded := SHEET_TITLE.fullmatch(line))
            and not (tables and is_adjacent)
            and _delimiter(next_line, lines[min(index + 2, len(lines) - 1)][1], None, is_known)
        ):
            table, titles = None, _under(titles, Title(CAPTION, padded[1].strip()))
        elif table and (section := SECTION.fullmatch(line)):
            table = TextTable(_under(table.titles, Title(CAPTION + 1, section[1].strip())), "|", table.headings, [row])
            tables.append(table)
        elif table and table.delimiter in line and (is_like_a_row or not line.startswith("#")):
            if not RULE.fullmatch(line):
                table.rows.append(row)
        elif table and is_adjacent and _is_odd_row(line, next_line, table, is_known):
            table.rows.append(row)
        elif title := _title(line, next_line):
            table, titles = None, _under(titles, title)
        else:
            table = None
            if not re.match(r"\s*(```|~~~|<|[-=]{3})", line):  # a caption is right above its table, but for markup
                titles = tuple(title for title in titles if title.level < CAPTION)
            if len(row.cells) > 1 and (is_like_a_row or ", " not in line):  # prose has a space after its commas
                tables[-1].strays.append(row)
    return tables


def distinct_titles(tables: Sequence[TextTable]) -> list[str | None]:
    """For each table, the plainest title that tells it from those under other titles."""
    paths = [table.titles for table in tables]
    shared = set.intersection(*map(set, paths)) if paths else set()
    for level in (TAB, CAPTION, math.inf):
        names = [next((title.text for title in path[::-1] if title.level < level), None) for path in paths]
        if len(set(names)) == len(set(paths)) and any(names):
            return names
    return [" / ".join(title.text for title in path if title not in shared) or None for path in paths]
