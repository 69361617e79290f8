"""Choose the best device and settings under limits."""

from typing import Annotated, Any

import typer

from ridgeline.answers.recommend import Recommendation
from ridgeline.cli.options import Arrivals, Json, MaxError, MaxLatency, MaxMemory, Percentile, Rate, Sweep
from ridgeline.cli.recommendation import print_recommendation
from ridgeline.cli.terminal import notice, print_json, progress, say
from ridgeline.cli.verdicts import verdict_fields
from ridgeline.lab.connect import connect
from ridgeline.present.choices import WordedAssessment

PLACE = 130


def _fields(found: WordedAssessment | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return vars(found.result) | {
        "judged_latency_ms": found.latency_ms,
        "modelled": found.modelled,
        "misses": found.misses,
        "notes": found.notes,
    }


def _document(chosen: Recommendation) -> dict[str, Any]:
    return {
        "verdict": verdict_fields(chosen.verdict),
        "best": _fields(chosen.best),
        "runner_up": _fields(chosen.runner_up),
        "nearest_miss": _fields(chosen.nearest_miss),
        "confirmed": _fields(chosen.confirmed),
        "pareto": [_fields(found) for found in chosen.pareto],
        "tied": chosen.tied,
        "code": chosen.code,
        "others": [_document(other) for other in chosen.others],
    }


def run(
    sweep: Sweep = None,
    max_latency_ms: MaxLatency = None,
    percentile: Percentile = None,
    max_memory_mb: MaxMemory = None,
    max_error: MaxError = None,
    rate: Rate = None,
    arrivals: Arrivals = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Measure the winner afresh, under real load if --rate is given.")
    ] = False,
    as_json: Json = False,
) -> None:
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        chosen = lab.recommend(
            sweep,
            max_latency_ms=max_latency_ms,
            percentile=percentile,
            max_memory_mb=max_memory_mb,
            max_error=max_error,
            rate=rate,
            arrivals=arrivals,
            confirm=confirm,
            on_progress=update,
        )
        results = lab.results(sweep)
    if all(result.paced for result in results):
        notice("A sweep with --rate or --idle-ms does not measure capacity, so its results compete in latency alone.")
    unfit = [other for other in chosen.others if not other.fits]
    if chosen.fits and unfit:
        notice(f"Nothing fits for {len(unfit)} of the {len(chosen.others) + 1} verdicts. The exit code is the first's.")
    if as_json:
        print_json(_document(chosen))
    else:
        print_recommendation(chosen, named=bool(chosen.others))
        for other in chosen.others:
            say()
            print_recommendation(other, named=True)
    raise typer.Exit(0 if chosen.fits else 1)
