"""Printing. Every string goes out as plain text, never as markup."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as Grid
from rich.text import Text

from ridgeline.core import records
from ridgeline.core.files import save_output
from ridgeline.core.rows import table_as_text, to_json
from ridgeline.core.sweeps import SweepStatus
from ridgeline.core.text import printable
from ridgeline.measure.base_lab import OnProgress
from ridgeline.views.figures import MISSING
from ridgeline.views.table import Cell, Column, Table

WIDTH = 100
# Between the columns of a table.
GAP = 2
# Words in a table are never squeezed into less than this.
WRAP_AT = 12
# In a log, a sweep's progress is told no more often than this, unless its stage changes.
LOG_EVERY_S = 20


def _console(stderr: bool = False) -> Console:
    sized = (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    return Console(stderr=stderr, width=None if sized else WIDTH, highlight=False)


def say(text: str = "", style: str = "", indent: int = 0) -> None:
    console = _console()
    for line in Text(printable(text), style).wrap(console, min(console.width, WIDTH) - indent):
        line.rstrip()
        console.print(Text(" " * indent) + line)


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(to_json(value))


def print_record(record: Any, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(record)
    else:
        say(sentence)


def say_all(sentences: Iterable[str], style: str = "", indent: int = 0) -> None:
    for sentence in sentences:
        say(sentence, style, indent)


def _with_notes_apart(table: Table) -> list[Column]:
    """A column's notes follow it. Those of the first column are the rows' ids, which lead."""
    columns = []
    for place, column in enumerate(table.columns):
        columns.append(column)
        if any(cell.note for cell in column.cells):
            notes = Column(column.note_heading, [Cell(cell.note or MISSING) for cell in column.cells], column.is_figure)
            columns.insert(len(columns) if place else 0, notes)
    return columns


def _on_two_lines(heading: str, texts: Sequence[str]) -> str:
    """Broken at the space that leaves it narrowest, if it is what makes its column so wide."""
    if any(len(text) >= len(heading) for text in texts):
        return heading
    words = heading.split(" ")
    breaks = [(" ".join(words[:place]), " ".join(words[place:])) for place in range(len(words))]
    return "\n".join(filter(None, min(breaks, key=lambda lines: max(map(len, lines)))))


def _widths(headings: Sequence[str], texts: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, [*heading.split("\n"), *own])) for heading, own in zip(headings, texts, strict=True)]


def print_table(table: Table) -> None:
    """To fit, headings take two lines, then gaps narrow, and then words wrap. A figure is never cut."""
    console, columns = _console(), _with_notes_apart(table)
    headings = [printable(column.heading) for column in columns]
    texts = [[printable(cell.text) for cell in column.cells] for column in columns]
    room = console.width - GAP * (len(columns) - 1)
    if sum(_widths(headings, texts)) > room:
        headings = list(map(_on_two_lines, headings, texts))
    widths = _widths(headings, texts)
    gap = GAP if sum(widths) <= room else 1
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, gap - 1, 0, 0))
    least_width = -gap
    for column, heading, width in zip(columns, headings, widths, strict=True):
        wraps = width > WRAP_AT and not column.is_figure
        justify: JustifyMethod = "right" if column.is_figure else "left"
        grid.add_column(Text(heading), justify=justify, no_wrap=not wraps, overflow="fold")
        least_width += gap + (WRAP_AT if wraps else width)
    for row in zip(*texts, strict=True):
        grid.add_row(*map(Text, row))
    console.width = max(console.width, least_width)
    console.print(grid, crop=False)
    say_all(table.notes, "dim")
    say_all([f"{column.heading}: {column.meaning}" for column in columns if column.meaning], "dim")


def print_data(table: records.Table, as_json: bool, as_csv: bool) -> bool:
    """Print in the format that a flag asked for. False if none did."""
    if as_json or as_csv:
        sys.stdout.write(table_as_text(table, "json" if as_json else "csv"))
    return as_json or as_csv


@contextlib.contextmanager
def progress(quiet: bool = False) -> Iterator[OnProgress]:
    """A bar on a terminal, a few lines in a log. It is drawn only when there is news, never on a timer."""
    from rich.progress import BarColumn, Progress, TextColumn

    console = _console(stderr=True)
    columns = (BarColumn(30), TextColumn("{task.description}", markup=False))
    is_hidden = quiet or not console.is_terminal
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=is_hidden) as bar:
        task = bar.add_task("Starting", total=1)
        logged: object = None
        logged_at = 0.0

        def update(status: SweepStatus) -> None:
            nonlocal logged, logged_at
            bar.update(task, completed=status.share_done, description=status.progress, refresh=True)
            stage = (status.id, status.ended, len(status.waiting_for), status.probes_left)
            if not console.is_terminal and (stage != logged or time.monotonic() > logged_at + LOG_EVERY_S):
                logged, logged_at = stage, time.monotonic()
                notice(status.progress)

        yield update


def write_output(path: Path | None, chunks: Iterable[bytes]) -> None:
    """To what `--output` names."""
    if path is None or str(path) in ("-", "/dev/stdout"):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(chunks)
    else:
        size = save_output(path, chunks)
        print(f"Wrote {printable(str(path))} ({size / 1e3:,.0f} kB).", file=sys.stderr)
