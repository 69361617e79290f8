"""Commands that read results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ridgeline.cli.options import Csv, Json, Sweep
from ridgeline.errors import RidgelineError

if TYPE_CHECKING:
    from ridgeline.lab.interface import Lab
    from ridgeline.records import Result


def show_results(lab: Lab, sweep: str | None, as_json: bool, as_csv: bool = False) -> None:
    from ridgeline.cli.tables import print_results
    from ridgeline.cli.terminal import print_data, say
    from ridgeline.formats import as_table
    from ridgeline.records import Result

    found = lab.results(sweep)
    if print_data(as_table(Result, found), as_json, as_csv):
        return
    if not found:
        say("No trial of this sweep has finished.")
    print_results(found, lab.trials([result.result_id for result in found]))


def results(sweep: Sweep = None, as_json: Json = False, as_csv: Csv = False) -> None:
    """Show a sweep's results."""
    from ridgeline.lab.interface import connect

    with connect() as lab:
        show_results(lab, sweep, as_json, as_csv)


def _subjects(lab: Lab, name: str | None) -> list[list[Result]]:
    """The results to compare, one list a model."""
    from ridgeline.analysis.compare import group
    from ridgeline.models.names import model_name

    if name is None:
        latest = group(lab.results(), lambda result: result.model)
        return [lab.model_results(model) if model else found for model, found in latest.items()]
    if found := lab.model_results(name) or lab.model_results(model_name(name)):
        return [found]
    try:
        return list(group(lab.results(name), lambda result: result.model).values())
    except RidgelineError:
        raise RidgelineError(f"No model or sweep is called {name}. `ridgeline results` shows the latest.") from None


def compare(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL|SWEEP",
            help="A model, over all sweeps; or a sweep, alone. Default: the latest sweep's models.",
        ),
    ] = None,
    by: Annotated[Literal["throughput", "latency"], typer.Option(help="What counts as best.")] = "throughput",
    settings: Annotated[bool, typer.Option("--settings", help="List every setting, not each device's best.")] = False,
    ceilings: Annotated[
        bool, typer.Option("--ceilings", help="Set the devices' ceilings side by side instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Compare one model across devices, each at its best; on one device, across settings."""
    from ridgeline.analysis.compare import best_per_device, caveats, fastest_first, hardware_ratio, rank
    from ridgeline.cli.tables import print_standings
    from ridgeline.cli.terminal import print_json, say
    from ridgeline.lab.interface import connect

    comparisons = []
    with connect() as lab:
        if ceilings:
            from ridgeline.cli.ceilings import print_side_by_side
            from ridgeline.records import describe_probe_failures

            if not (known := lab.ceilings()):
                why = " ".join(describe_probe_failures(lab.probe_failures())) or "Run: ridgeline calibrate"
                raise RidgelineError(f"No device is calibrated yet. {why}")
            (print_json if as_json else print_side_by_side)(known)
            return
        for found in _subjects(lab, subject):
            rows = fastest_first(found, by)
            if not settings and len({row.device_id for row in rows}) > 1:
                rows = best_per_device(rows, by)
            if rows:
                trials = lab.trials([row.result_id for row in rows])
                comparisons.append((rank(rows, trials, by), caveats(rows, trials)))
    if as_json:
        print_json(
            [
                vars(row.result)
                | {"speed": row.speed.value, "speed_low": row.speed.low, "speed_high": row.speed.high}
                | {
                    "hardware_ratio": hardware_ratio(row.result, standings[0].result),
                    "verdict": row.verdict,
                    "caveats": warnings,
                }
                for standings, warnings in comparisons
                for row in standings
            ]
        )
    elif not comparisons:
        say("There is no successful result to compare.")
    else:
        for standings, warnings in comparisons:
            print_standings(standings, by)
            for warning in warnings:
                say(f"Not comparable: {warning}", "yellow")
    raise typer.Exit(0 if comparisons else 1)


def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT statement.")],
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Run read-only SQL on the results."""
    from ridgeline.cli.terminal import print_data, print_grid
    from ridgeline.lab.interface import connect

    with connect() as lab:
        table = lab.query(sql)
    if not print_data(table, as_json, as_csv):
        cells = [
            ["NULL" if v is None else f"{v:.6g}" if isinstance(v, float) else str(v) for v in row] for row in table.rows
        ]
        words = [name for at, name in enumerate(table.columns) if any(isinstance(row[at], str) for row in table.rows)]
        print_grid(table.columns, cells, left=words)
