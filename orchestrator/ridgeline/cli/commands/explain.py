"""Say why the numbers are what they are."""

from typing import Annotated

import typer

from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.diagnosis import diagnose
from ridgeline.analysis.explain import explain_pair, explain_sweep
from ridgeline.analysis.gap import gain, metric_for
from ridgeline.cli.findings import (
    pair_details,
    print_findings,
    print_pair_details,
    print_result_details,
    result_details,
)
from ridgeline.cli.options import Json
from ridgeline.cli.terminal import notice, print_json, progress, say
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.present.sentences import WordedFinding, word, word_sweep

PLACE = 120


def _timed(lab: Lab, experiments: Experiments, result_id: str) -> ResultDetails:
    subject = experiments.details_of(lab.result(result_id))
    if not subject.call_ms and not subject.result.latency_ms:
        raise RidgelineError(
            f"{result_id} has no times to explain. It is {subject.result.status}: {subject.result.reason}"
        )
    return subject


def _explain_sweep(lab: Lab, experiments: Experiments, sweep: str | None, confirm: bool) -> list[WordedFinding]:
    results = lab.results(sweep)
    findings = explain_sweep(results, experiments.details_of)
    if confirm:
        findings = experiments.confirm(findings, None)
    return word_sweep(findings, results)


def _explain_result(experiments: Experiments, details: ResultDetails, confirm: bool) -> list[WordedFinding]:
    findings = diagnose(details)
    if confirm:
        findings = experiments.confirm(findings, None)
    return [word(finding) for finding in findings]


def _explain_gap(
    experiments: Experiments, first: ResultDetails, second: ResultDetails, confirm: bool
) -> list[WordedFinding]:
    if not metric_for(first.result, second.result):
        raise RidgelineError("One has only a latency and the other only a rate, so they cannot be compared.")
    findings = explain_pair(first, second)
    if confirm:
        faster = second if gain(first, second).value < 1 else first
        findings = experiments.confirm(findings, faster)
    return [word(finding) for finding in findings]


def _print_json(findings: list[WordedFinding], subjects: list[ResultDetails]) -> None:
    match subjects:
        case [first, second]:
            print_json({"findings": findings} | pair_details(first, second))
        case [only]:
            print_json({"findings": findings} | result_details(only))
        case _:
            print_json({"findings": findings})


def _print_text(findings: list[WordedFinding], subjects: list[ResultDetails]) -> None:
    match subjects:
        case [first, second]:
            print_pair_details(first, second)
        case [only]:
            print_result_details(only)
    print_findings(findings)
    if not findings:
        say("There is no successful result to explain.")


def run(
    subject: Annotated[str | None, typer.Argument(metavar="SWEEP|RESULT_ID", help="Default: the latest sweep.")] = None,
    vs: Annotated[str | None, typer.Option(metavar="RESULT_ID", help="Explain the gap to this result.")] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Run the paired experiment behind each suspicion.")
    ] = False,
    as_json: Json = False,
) -> None:
    names_a_result = subject is not None and subject.startswith("res_")
    if vs and not names_a_result:
        raise RidgelineError("--vs compares two results. Give an id from `ridgeline results` on each side.")
    result_ids = [name for name in (subject, vs) if name and names_a_result]
    with connect(notice) as lab, progress(quiet=not confirm) as update:
        experiments = Experiments(lab, update)
        subjects = [_timed(lab, experiments, result_id) for result_id in result_ids]
        match subjects:
            case [first, second]:
                findings = _explain_gap(experiments, first, second, confirm)
            case [only]:
                findings = _explain_result(experiments, only, confirm)
            case _:
                findings = _explain_sweep(lab, experiments, subject, confirm)
    if as_json:
        _print_json(findings, subjects)
    else:
        _print_text(findings, subjects)
