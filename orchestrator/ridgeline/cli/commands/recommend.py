"""Choose the best device and settings under limits."""

from typing import Annotated, Any

import typer

from ridgeline.analysis.choice import Assessment, Recommendation
from ridgeline.cli.options import Arrivals, Json, MaxError, MaxLatency, MaxMemory, Percentile, Rate, Sweep
from ridgeline.cli.recommendation import print_recommendation
from ridgeline.cli.terminal import notice, print_json, progress
from ridgeline.experiments import Experiments
from ridgeline.lab.connect import connect
from ridgeline.present.choices import word_misses, word_notes
from ridgeline.present.snippets import snippet
from ridgeline.sweeps.spec import Goal, parse

PLACE = 130


def _fields(found: Assessment | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return vars(found.result) | {
        "judged_latency_ms": found.latency_ms,
        "modelled": found.modelled,
        "misses": word_misses(found),
        "notes": word_notes(found),
    }


def _document(chosen: Recommendation, fresh: Assessment | None) -> dict[str, Any]:
    return {
        "best": _fields(chosen.best),
        "runner_up": _fields(chosen.runner_up),
        "nearest_miss": _fields(chosen.nearest_miss),
        "confirmed": _fields(fresh),
        "pareto": [_fields(found) for found in chosen.pareto],
        "tied": chosen.tied,
        "code": "\n".join(snippet(chosen.best.result)) if chosen.best else None,
    }


def run(
    context: typer.Context,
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
    goal = parse(Goal, {name: context.params[name] for name in Goal.model_fields if context.params[name] is not None})
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        experiments = Experiments(lab, update)
        results = lab.results(sweep)
        chosen = experiments.recommend(results, goal)
        fresh = experiments.measure_afresh(chosen.best.result, goal) if confirm and chosen.best else None
    if len({result.workload for result in results}) > 1:
        notice("This sweep has several models or input sizes, and they compete here: the smallest will tend to win.")
    if results and all(result.paced for result in results):
        notice("A sweep with --rate or --idle-ms does not measure capacity. Sweep without it, then recommend --rate.")
    if as_json:
        print_json(_document(chosen, fresh))
    else:
        print_recommendation(chosen, goal, fresh)
    raise typer.Exit(0 if chosen.best and (fresh is None or fresh.fits) else 1)
