"""Replay a sweep, and say whether it has become slower."""

from typing import Annotated

import typer

from ridgeline.analysis.regression import Verdict
from ridgeline.cli.options import Json
from ridgeline.cli.terminal import notice, print_json, progress, say
from ridgeline.experiments import Experiments
from ridgeline.lab.connect import connect
from ridgeline.present import labels
from ridgeline.present.checks import WordedJudgement, word_judgement
from ridgeline.records import Result

PLACE = 140
EXIT_CODES = {Verdict.PASS: 0, Verdict.REGRESSION: 1, Verdict.CANNOT_TELL: 3, Verdict.NOT_COMPARABLE: 3}


def _print_judgements(judgements: list[WordedJudgement], baseline: list[Result]) -> None:
    by_id = {result.result_id: result for result in baseline}
    axes = labels.varying(baseline) or ["batch"]
    for judgement in judgements:
        result = by_id[judgement.baseline_id]
        point = f"{result.model}, {labels.device_label(result)}, {labels.describe(result, axes)}"
        say(f"{judgement.verdict.replace('_', ' ')}: {point}", "bold")
        say(judgement.reason, indent=2)


def _print_changes(judgements: list[WordedJudgement]) -> None:
    changes = dict.fromkeys(change for judgement in judgements for change in judgement.changes)
    say("Changed since the baseline:" if changes else "No driver, runtime, environment or kernel has changed.")
    for change in changes:
        say(change, indent=2)


def run(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="A sweep's name or id.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Replay with this model in place of the baseline's.")
    ] = None,
    threshold: Annotated[float, typer.Option(min=0.1, max=1000, help="The slowdown that counts, in percent.")] = 7,
    rounds: Annotated[int | None, typer.Option(min=1, max=1000, help="Trials of each point. Default: 12.")] = None,
    as_json: Json = False,
) -> None:
    with connect(notice) as lab, progress() as update:
        baseline_results = lab.results(baseline)
        checked = Experiments(lab, update).check(baseline, model, threshold / 100, rounds)
    judgements = [word_judgement(judgement) for judgement in checked.judgements]
    if as_json:
        print_json({"verdict": checked.verdict, "sweep": checked.sweep, "judgements": judgements})
    else:
        _print_judgements(judgements, baseline_results)
        _print_changes(judgements)
        say(f"Verdict: {checked.verdict.replace('_', ' ')}. The replay is the sweep {checked.sweep}.", "bold")
    raise typer.Exit(EXIT_CODES[checked.verdict])
