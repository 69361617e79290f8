"""Say why the numbers are what they are."""

from typing import Annotated

import typer

from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.diagnosis import diagnose
from ridgeline.analysis.explain import explain_pair, explain_sweep
from ridgeline.analysis.gap import gain, metric_for
from ridgeline.cli import findings as shown
from ridgeline.cli.options import Json
from ridgeline.cli.terminal import notice, print_json, progress, say
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.present.sentences import word, word_sweep

PLACE = 120


def _timed(lab: Lab, experiments: Experiments, result_id: str) -> ResultDetails:
    subject = experiments.details_of(lab.result(result_id))
    if not subject.call_ms:
        raise RidgelineError(
            f"{result_id} has no times to explain. It is {subject.result.status}: {subject.result.reason}"
        )
    return subject


def run(
    subject: Annotated[str | None, typer.Argument(metavar="SWEEP|RESULT_ID", help="Default: the latest sweep.")] = None,
    vs: Annotated[str | None, typer.Option(metavar="RESULT_ID", help="Explain the gap to this result.")] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Run the paired experiment behind each suspicion.")
    ] = False,
    as_json: Json = False,
) -> None:
    sides: list[ResultDetails] = []
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        experiments, faster = Experiments(lab, update), None
        if subject and subject.startswith("res_"):
            sides = [_timed(lab, experiments, result_id) for result_id in filter(None, (subject, vs))]
        elif vs:
            raise RidgelineError("--vs compares two results. Give an id from `ridgeline results` on each side.")
        if len(sides) == 2:
            if not metric_for(sides[0].result, sides[1].result):
                raise RidgelineError("One has only a latency and the other only a rate, so they cannot be compared.")
            found, faster = explain_pair(*sides), sides[gain(sides[0], sides[1]).value < 1]
        else:
            results = [] if sides else lab.results(subject)
            found = diagnose(sides[0]) if sides else explain_sweep(results, experiments.details_of)
        found = experiments.confirm(found, faster) if confirm else found
    worded = [word(finding) for finding in found] if sides else word_sweep(found, results)
    if as_json:
        details = shown.pair_details(*sides) if len(sides) == 2 else shown.result_details(*sides) if sides else {}
        print_json({"findings": worded} | details)
        return
    if sides:
        shown.print_pair_details(*sides) if len(sides) == 2 else shown.print_result_details(*sides)
    shown.print_findings(worded)
    if not found:
        say("There is no successful result to explain.")
