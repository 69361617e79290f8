"""A table as plain data, which every command and page makes in the same way.

`cli.terminal.print_table` lays it out for a terminal, `parts.html` for a page and `parts.md` for Markdown. Each escapes
the text, so a cell may hold anything that a user typed.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.core.metrics import THROUGHPUT, Metric, Summary
from ridgeline.core.records import Result
from ridgeline.core.text import number
from ridgeline.stats.statistics import Estimate
from ridgeline.views.figures import MISSING, interval, interval_note, written
from ridgeline.views.labels import Names, rate_unit

INTERVAL = "95% interval"


@dataclass(frozen=True)
class Cell:
    text: str = MISSING
    # What it is sorted by. With none, it comes last.
    value: float | str | None = None
    # Such as a figure's interval. It is under the text on a page, and in a column of its own in a terminal.
    note: str = ""


@dataclass(frozen=True)
class Column:
    # In lower case. Pages capitalize it.
    heading: str
    cells: Sequence[Cell]
    # Figures are aligned to the right, and are never wrapped.
    is_figure: bool = False
    # For a report's glossary.
    meaning: str = ""
    # Over its notes, in a terminal.
    note_heading: str = ""


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    result_id: str | None
    is_choice: bool


@dataclass(frozen=True)
class Table:
    """Its first column names the rows."""

    columns: Sequence[Column]
    # Sentences that go under it.
    notes: Sequence[str] = ()
    # One for each row, if sentences on the page link to its rows.
    result_ids: Sequence[str] = ()
    # The places of the rows that stand out.
    chosen: Collection[int] = ()
    # What is true of every row, and so is in none. A page's filter finds it.
    shared: str = ""

    @property
    def rows(self) -> list[Row]:
        across = zip(*(column.cells for column in self.columns), strict=True)
        ids = self.result_ids or itertools.repeat(None)
        return [Row(cells, key, place in self.chosen) for place, cells, key in zip(itertools.count(), across, ids)]

    def without_empty_columns(self) -> "Table":
        filled = [column for column in self.columns if any(cell != Cell() for cell in column.cells)]
        return replace(self, columns=filled)


def words(heading: str, texts: Iterable[str | None]) -> Column:
    return Column(heading, [Cell(text, text) if text else Cell() for text in texts])


def numbers(
    heading: str, values: Iterable[float | None], digits: int = 3, form: str = "{}", meaning: str = ""
) -> Column:
    """`form` adds to each number, as `~{}` or `{}x` does."""
    cells = [Cell() if value is None else Cell(form.format(number(value, digits)), value) for value in values]
    return Column(heading, cells, is_figure=True, meaning=meaning)


def columns_of(rows: Sequence[Mapping[str, str | float | None]], meanings: Mapping[str, str] = {}) -> list[Column]:
    """From rows that give their values by heading. A column with any text is words, and whole numbers stay whole."""
    columns = []
    for heading in rows[0] if rows else ():
        values: list[Any] = [row[heading] for row in rows]
        if any(isinstance(value, str) for value in values):
            columns.append(words(heading, values))
        else:
            digits = 3 if any(isinstance(value, float) for value in values) else 1
            columns.append(numbers(heading, values, digits, meaning=meanings.get(heading, "")))
    return columns


def shares(heading: str, values: Iterable[float | None]) -> Column:
    return Column(heading, [Cell() if value is None else Cell(f"{value:.0%}", value) for value in values], True)


def ratio_cell(ratio: Estimate) -> Cell:
    return Cell(f"{number(ratio.value)}x", ratio.value, interval(ratio.low, ratio.high) if ratio.low else "")


def ratio_column(heading: str, ratios: Iterable[Estimate | None]) -> Column:
    return Column(heading, [ratio_cell(ratio) if ratio else Cell() for ratio in ratios], True, note_heading=INTERVAL)


def metric_column(metric: Metric, results: Sequence[Summary], intervals: bool = True, meaning: str = "") -> Column:
    cells = []
    for result in results:
        value = metric.of(result)
        cells.append(Cell(written(metric, value), value, interval_note(metric, result) if intervals else ""))
    counted = [result for result in results if result.samples_per_s]
    heading = rate_unit(counted[0]) if metric == THROUGHPUT and counted else metric.heading
    return Column(heading, cells, is_figure=True, meaning=meaning, note_heading=INTERVAL)


def result_names(heading: str, results: Sequence[Result], names: Iterable[str] | None = None) -> Column:
    """A first column, with each result's id. By default they are named by what differs among them."""
    named = zip(results, map(Names(results).of, results) if names is None else names, strict=True)
    return Column(heading, [Cell(name, name, result.short_id) for result, name in named], note_heading="result")
