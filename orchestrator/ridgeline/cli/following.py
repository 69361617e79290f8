"""Following a sweep to its end, for the commands that start or watch one."""

import shlex

import typer

from ridgeline.analysis.explain import explain_sweep
from ridgeline.cli.ceilings import show_ceilings
from ridgeline.cli.findings import print_findings
from ridgeline.cli.recommendation import print_recommendation
from ridgeline.cli.results import show_results
from ridgeline.cli.terminal import notice, print_json, progress, say
from ridgeline.experiments import Experiments
from ridgeline.lab.interface import Lab
from ridgeline.metrics import StopReason
from ridgeline.present.sentences import word_sweep
from ridgeline.records import SweepStatus
from ridgeline.text import counted

FINDINGS_SHOWN = 3


def _conclude(lab: Lab, ended: SweepStatus, as_json: bool) -> None:
    """What follows a sweep's table: its search's outcome, and its most useful findings."""
    tell = notice if as_json else say  # with --json, stdout holds the one document
    for reason, count in ended.skipped.items():
        tell(f"The search skipped {counted(count, 'point')}: {reason}.")
    if as_json:
        return
    experiments = Experiments(lab)
    results = lab.results(ended.id)
    findings = explain_sweep(results, experiments.details_of)
    print_findings(word_sweep(findings[:FINDINGS_SHOWN], results))
    if any(result.stopped == StopReason.SEARCH for result in results):
        goal = lab.submission(ended.id).spec
        say()
        print_recommendation(experiments.recommend(results, goal), goal)


def follow(lab: Lab, started: SweepStatus, as_json: bool) -> None:
    """Show progress until the sweep ends, then its results."""
    show = show_ceilings if started.source == "calibration" else show_results
    try:
        with progress() as update:
            ended = lab.wait(started.id, update)
    except KeyboardInterrupt:
        if lab.served:
            notice(f"The sweep goes on. Follow it with `ridgeline watch {started.id[:12]}`, or stop it with `cancel`.")
            raise typer.Exit(130) from None
        notice(f"Interrupted. What finished is kept. To go on: ridgeline resume {shlex.quote(started.name)}")
        show(lab, started.id, as_json)
        raise typer.Exit(130) from None
    show(lab, started.id, as_json)
    if ended.source == "ridgeline":
        _conclude(lab, ended, as_json)
    for failure in ended.probe_failures:
        notice(failure)
    raise typer.Exit(0 if ended.ok else 1)


def print_status(status: SweepStatus, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(status)
    else:
        say(sentence)
