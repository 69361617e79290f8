"""The commands that show what is stored, or write it to a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ridgeline.cli.options import Csv, Json, Sweep, Verbose
from ridgeline.cli.results import show_results
from ridgeline.cli.terminal import print_data, print_json, print_table, say, say_all, write_output
from ridgeline.core import records
from ridgeline.core.errors import RidgelineError
from ridgeline.core.rows import table_as_text
from ridgeline.core.text import counted
from ridgeline.lab.connect import connect
from ridgeline.stats.compare import group
from ridgeline.views.table import Cell, Column, Table

if TYPE_CHECKING:
    from ridgeline.decide.history import Series

# The most rows of one point's history.
LATEST_SHOWN = 20


def results(sweep: Sweep = None, verbose: Verbose = False, as_json: Json = False, as_csv: Csv = False) -> None:
    """Show a sweep's results."""
    with connect() as lab:
        show_results(lab, sweep, as_json, as_csv, verbose)


def _cell(value: object) -> Cell:
    if value is None:
        return Cell("NULL")
    return Cell(f"{value:.6g}" if isinstance(value, float) else str(value))


def _as_shown(found: records.Table) -> Table:
    columns = []
    for place, name in enumerate(found.columns):
        values = [row[place] for row in found.rows]
        has_text = any(isinstance(value, str) for value in values)
        columns.append(Column(name, list(map(_cell, values)), is_figure=not has_text))
    return Table(columns)


def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT statement.")],
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Run read-only SQL on the results."""
    with connect() as lab:
        found = lab.query(sql)
    if not print_data(found, as_json, as_csv):
        print_table(_as_shown(found))


def export(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: everything.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    kind: Annotated[
        Literal["csv", "json", "bundle"] | None,
        typer.Option("--format", help="Default: by the file's ending, where all but .csv and .json mean a bundle."),
    ] = None,
    view: Annotated[str | None, typer.Option(help="The SQL view, for CSV and JSON. Default: results.")] = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Drop the names of sweeps, files, machines and people from a bundle.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a view as CSV or JSON, or a bundle that `import` restores whole."""
    suffix = output.suffix.lower().removeprefix(".") if output else "csv"
    by_suffix = suffix if suffix in ("csv", "json") else "bundle"
    chosen = kind or ("json" if as_json else by_suffix)
    misplaced_flag = view if chosen == "bundle" else anonymize
    if misplaced_flag:
        raise RidgelineError("--view is for CSV and JSON, and --anonymize for bundles, such as --output lab.ridgeline.")
    with connect() as lab:
        if chosen == "bundle":
            compressed = output is not None and suffix != "json"
            write_output(output, lab.bundle(sweeps or [], anonymize, compressed))
        else:
            write_output(output, [table_as_text(lab.view(view or "results", sweeps or []), chosen).encode()])


def _print_history(model: str, points: Sequence["Series"]) -> None:
    from ridgeline.views.answers.history import history_table

    say(model, "bold")
    for series in points:
        say(series.point)
        print_table(history_table(series, LATEST_SHOWN))
        say_all([point.summary for point in series.change_points], "yellow")
        say()
    if earlier := sum(len(series.results[:-LATEST_SHOWN]) for series in points):
        say(f"--json has {counted(earlier, 'earlier result')} too.", "dim")
    if any(series.disturbed for series in points):
        say("busy: other work was running, so it has no part in finding changes.", "dim")
    can_change = any(len(series.results) - len(series.disturbed) > 1 for series in points)
    if can_change and not any(series.change_points for series in points):
        say("No step stands out from the noise of these sweeps.")


def _series_fields(series: "Series") -> dict[str, Any]:
    change_points = [
        vars(point) | {"before": point.before.result_id, "after": point.after.result_id}
        for point in series.change_points
    ]
    return vars(series) | {"disturbed": [old.result_id for old in series.disturbed], "change_points": change_points}


def history(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Its name, its path or its hash.")],
    as_json: Json = False,
) -> None:
    """Show each point of a model over time, where it changed, and what else changed there."""
    with connect() as lab:
        found = lab.history(model)
    if as_json:
        print_json([_series_fields(series) for series in found])
    else:
        for title, points in group(found, lambda series: series.model).items():
            _print_history(title, points)
        if not found:
            say("No sweep of this model has a time.")
    raise typer.Exit(0 if found else 1)
