"""Compare one model across devices, each at its best; on one device, across settings."""

from typing import Annotated, Literal

import typer

from ridgeline.analysis.caveats import caveats
from ridgeline.analysis.compare import best_per_device, fastest_first, group, hardware_ratio, rank
from ridgeline.cli.ceilings import print_side_by_side
from ridgeline.cli.options import Json
from ridgeline.cli.tables import print_standings
from ridgeline.cli.terminal import print_json, say
from ridgeline.errors import RidgelineError
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.metrics import LATENCY, THROUGHPUT
from ridgeline.models.names import model_name
from ridgeline.present.caveats import describe_caveat
from ridgeline.records import Result, describe_probe_failures

PLACE = 100


def _subjects(lab: Lab, name: str | None) -> list[list[Result]]:
    """The results to compare, one list a model."""
    if name is None:
        latest = group(lab.results(), lambda result: result.model)
        return [lab.model_results(model) if model else found for model, found in latest.items()]
    if found := lab.model_results(name) or lab.model_results(model_name(name)):
        return [found]
    try:
        return list(group(lab.results(name), lambda result: result.model).values())
    except RidgelineError:
        raise RidgelineError(f"No model or sweep is called {name}. `ridgeline results` shows the latest.") from None


def run(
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
    metric = LATENCY if by == "latency" else THROUGHPUT
    comparisons = []
    with connect() as lab:
        if ceilings:
            if not (known := lab.ceilings()):
                why = " ".join(describe_probe_failures(lab.probe_failures())) or "Run: ridgeline calibrate"
                raise RidgelineError(f"No device is calibrated yet. {why}")
            (print_json if as_json else print_side_by_side)(known)
            return
        for found in _subjects(lab, subject):
            rows = fastest_first(found, metric)
            if not settings and len({row.device_id for row in rows}) > 1:
                rows = best_per_device(rows, metric)
            if rows:
                trials = lab.trials([row.result_id for row in rows])
                comparisons.append((rank(rows, trials, metric), [describe_caveat(c) for c in caveats(rows, trials)]))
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
            print_standings(standings, metric)
            for warning in warnings:
                say(f"Not comparable: {warning}", "yellow")
    raise typer.Exit(0 if comparisons else 1)
