"""The command that ranks results against each other."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import typer

from ridgeline.cli.options import Json, MaxLatency, Percentile, Verbose, axis
from ridgeline.cli.results import fleet_fields, print_verdict, verdict_fields
from ridgeline.cli.terminal import print_json, print_table, say, say_all
from ridgeline.core.errors import RidgelineError
from ridgeline.core.metrics import COST, THROUGHPUT
from ridgeline.core.records import describe_probe_failures
from ridgeline.core.text import number
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.stats.compare import Rank, Standing, hardware_ratio
from ridgeline.views.answers.compare import Comparison, across_models
from ridgeline.views.ceilings import device_table


def _json_row(standing: Standing, comparison: Comparison) -> dict[str, Any]:
    return vars(standing.result) | {
        "speed": standing.speed.value,
        "speed_low": standing.speed.low,
        "speed_high": standing.speed.high,
        "hardware_ratio": hardware_ratio(standing.result, comparison.standings[0].result),
        "verdict": standing.rank,
        "caveats": comparison.caveats,
        "fleets": [fleet_fields(fleet) for fleet in comparison.fleets],
        "comparison": verdict_fields(comparison.verdict),
    }


def _print_comparison(comparison: Comparison, verbose: bool) -> None:
    verdict, table = comparison.verdict, comparison.table
    rows = [standing.result for standing in comparison.standings]
    say(": ".join(filter(None, [f"{verdict.about}, by {comparison.by}", table.shared])), "bold")
    if table.rows:
        print_table(replace(table, notes=()))
    for other in rows[1:] if verbose and comparison.metric == THROUGHPUT else ():
        if other.device_id != rows[0].device_id and (ratio := hardware_ratio(other, rows[0])):
            say(f"By the devices' ceilings alone, {other.short_id} would have a relative speed of {number(ratio)}x.")
    say_all(comparison.caveats if verbose else comparison.notes, "yellow")
    say()
    print_verdict(verdict)
    slower = [standing.result for standing in comparison.standings if standing.rank == Rank.SLOWER]
    if slower and not verdict.next_step and comparison.metric != COST:
        say(f"Next: To see why, run `ridgeline explain {slower[0].short_id} --vs {rows[0].short_id}`.")


def _compare_ceilings(lab: Lab, as_json: bool) -> None:
    ceilings = lab.ceilings()
    if not ceilings:
        why = " ".join(describe_probe_failures(lab.probe_failures())) or "Run: ridgeline calibrate"
        raise RidgelineError(f"No device is calibrated yet. {why}")
    if as_json:
        print_json(ceilings)
    else:
        print_table(device_table(ceilings))


def compare(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL|SWEEP",
            help="A model, over all sweeps; or a sweep, alone. Default: your latest sweep's models.",
        ),
    ] = None,
    by: Annotated[
        Literal["throughput", "latency", "ttft", "cost"],
        typer.Option(help="What counts as best. Under a load it is latency. For generation, ttft is first-token time."),
    ] = "throughput",
    rate: Annotated[float | None, axis("By cost: count the machines that so many samples a second need.", "N")] = None,
    max_latency_ms: MaxLatency = None,
    percentile: Percentile = None,
    settings: Annotated[bool, typer.Option("--settings", help="List every setting, not each device's best.")] = False,
    ceilings: Annotated[
        bool, typer.Option("--ceilings", help="Set the devices' ceilings side by side instead.")
    ] = False,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Compare one model across devices, each at its best; on one device, across settings."""
    with connect() as lab:
        if ceilings:
            _compare_ceilings(lab, as_json)
            return
        comparisons = lab.compare(
            subject, by=by, settings=settings, rate=rate, max_latency_ms=max_latency_ms, percentile=percentile
        )
        of_models = [] if as_json or by == "cost" else across_models(lab, comparisons)
    if as_json:
        print_json([_json_row(row, comparison) for comparison in comparisons for row in comparison.standings])
    elif not comparisons:
        say("There is no successful result to compare.")
    else:
        for place, comparison in enumerate(comparisons):
            say_all([""] * bool(place))
            _print_comparison(comparison, verbose)
        say_all(["", *of_models] if of_models else [])
    raise typer.Exit(0 if comparisons else 1)
