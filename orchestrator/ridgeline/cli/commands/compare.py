"""Compare one model across devices, each at its best; on one device, across settings."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer

from ridgeline.analysis.caveats import caveats
from ridgeline.analysis.compare import Standing, best_per_device, fastest_first, group, hardware_ratio, rank
from ridgeline.cli.ceilings import print_side_by_side
from ridgeline.cli.options import Json
from ridgeline.cli.tables import print_standings
from ridgeline.cli.terminal import print_json, say
from ridgeline.errors import RidgelineError
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.metrics import LATENCY, THROUGHPUT, Metric
from ridgeline.models.names import model_name
from ridgeline.present.caveats import describe_caveat
from ridgeline.present.sureness import between_models
from ridgeline.records import Result, describe_probe_failures

PLACE = 100


@dataclass(frozen=True)
class Comparison:
    """One model's results, best first, and the reasons why they may not be comparable."""

    standings: list[Standing]
    caveats: list[str]
    metric: Metric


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


def _metric(results: list[Result], by: str) -> Metric:
    rates_were_set = all(result.paced for result in results)
    return LATENCY if by == "latency" or rates_were_set else THROUGHPUT


def _compare(lab: Lab, results: list[Result], by: str, every_setting: bool) -> Comparison | None:
    metric = _metric(results, by)
    rows = fastest_first(results, metric)
    if not rows:
        return None
    several_devices = len({row.device_id for row in rows}) > 1
    if several_devices and not every_setting:
        rows = best_per_device(rows, metric)
    trials = lab.trials([row.result_id for row in rows])
    doubts = [describe_caveat(caveat) for caveat in caveats(rows, trials)]
    return Comparison(rank(rows, trials, metric), doubts, metric)


def _json_row(standing: Standing, comparison: Comparison) -> dict[str, Any]:
    return vars(standing.result) | {
        "speed": standing.speed.value,
        "speed_low": standing.speed.low,
        "speed_high": standing.speed.high,
        "hardware_ratio": hardware_ratio(standing.result, comparison.standings[0].result),
        "verdict": standing.verdict,
        "caveats": comparison.caveats,
    }


def _compare_models(lab: Lab, comparisons: list[Comparison]) -> list[str]:
    """As they stood in the latest sweep, since only there did they all take turns."""
    if len(comparisons) < 2:
        return []
    shown = [standing.result for comparison in comparisons for standing in comparison.standings]
    latest = max(shown, key=lambda result: result.measured_at)
    results = lab.results(latest.sweep_id)
    return between_models(results, lab.trials([result.result_id for result in results]))


def _print_comparisons(comparisons: list[Comparison], across_models: list[str]) -> None:
    if not comparisons:
        say("There is no successful result to compare.")
    for comparison in comparisons:
        print_standings(comparison.standings, comparison.metric)
        for caveat in comparison.caveats:
            say(f"Not comparable: {caveat}", "yellow")
    for sentence in across_models:
        say(sentence)


def _compare_ceilings(lab: Lab, as_json: bool) -> None:
    ceilings = lab.ceilings()
    if not ceilings:
        why = " ".join(describe_probe_failures(lab.probe_failures())) or "Run: ridgeline calibrate"
        raise RidgelineError(f"No device is calibrated yet. {why}")
    if as_json:
        print_json(ceilings)
    else:
        print_side_by_side(ceilings)


def run(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL|SWEEP",
            help="A model, over all sweeps; or a sweep, alone. Default: the latest sweep's models.",
        ),
    ] = None,
    by: Annotated[
        Literal["throughput", "latency"],
        typer.Option(help="What counts as best. Where a load or idle gaps set every rate, it is latency."),
    ] = "throughput",
    settings: Annotated[bool, typer.Option("--settings", help="List every setting, not each device's best.")] = False,
    ceilings: Annotated[
        bool, typer.Option("--ceilings", help="Set the devices' ceilings side by side instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    with connect() as lab:
        if ceilings:
            _compare_ceilings(lab, as_json)
            return
        found = [_compare(lab, results, by, every_setting=settings) for results in _subjects(lab, subject)]
        comparisons = [comparison for comparison in found if comparison]
        across_models = [] if as_json else _compare_models(lab, comparisons)
    if as_json:
        print_json([_json_row(row, comparison) for comparison in comparisons for row in comparison.standings])
    else:
        _print_comparisons(comparisons, across_models)
    raise typer.Exit(0 if comparisons else 1)
