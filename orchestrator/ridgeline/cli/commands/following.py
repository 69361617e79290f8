"""The commands that follow a sweep to its end."""

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from ridgeline.cli.commands.explain import print_findings
from ridgeline.cli.options import Device, Json, Label, Machine, Provider, Sweep, Verbose, axis
from ridgeline.cli.results import print_verdicts, show_builds, show_ceilings, show_results
from ridgeline.cli.terminal import notice, progress, say
from ridgeline.core.errors import RidgelineError
from ridgeline.core.metrics import StopReason
from ridgeline.core.point_key import MEASURED
from ridgeline.core.sweeps import OUTCOMES, SweepState, SweepStatus
from ridgeline.core.text import counted
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.measure.base_lab import OnNotice
from ridgeline.views.labels import Names
from ridgeline_agents.protocol.enums import Status

if TYPE_CHECKING:
    from ridgeline.views.answers.explain import Explanation

FINDINGS_SHOWN, LOST_SHOWN = 3, 10
# How often `watch` looks at a sweep that another process on this computer is measuring.
WATCH_EVERY_S = 2
# The exit code of a sweep whose best point may be one that it lost.
INCOMPLETE = 3
# As a shell gives for Ctrl-C.
INTERRUPTED = 130


def _print_conclusion(explained: "Explanation", verbose: bool) -> None:
    """The verdicts, and the one thing most worth doing."""
    print_verdicts(explained.verdicts)
    if verbose:
        print_findings(explained.findings[:FINDINGS_SHOWN])
    elif finding := next((each for each in explained.findings if each.adds_to_the_verdict), None):
        say()
        say(f"Next: {finding.advice}", "bold")
        say(f"{f'For {finding.about}: ' if finding.about else ''}{finding.summary}")


def _conclude(lab: Lab, ended: SweepStatus, explained: "Explanation | None", as_json: bool, verbose: bool) -> bool:
    """What follows a sweep's table. Returns whether it met its aim."""
    tell = notice if as_json else say  # with --json, stdout holds the one document
    for reason, count in ended.skipped.items():
        tell(f"The search skipped {counted(count, 'point')}: {reason}.")
    if explained:
        _print_conclusion(explained, verbose)
    if not ended.ok:
        return False
    if explained:
        verdicts = explained.verdicts
    else:
        chosen = lab.recommend(ended.id)
        verdicts = [recommendation.verdict for recommendation in (chosen, *chosen.others)]
        for verdict in verdicts:
            notice(f"Verdict on {verdict.about}: {verdict}")
    if any(verdict.choice for verdict in verdicts):
        return True
    return not any(result.stopped == StopReason.SEARCH for result in lab.results(ended.id))  # only a search has limits


def _name_the_lost(lab: Lab, ended: SweepStatus, tell: OnNotice) -> None:
    results = lab.results(ended.id)
    lost_ids, names = set(ended.lost[:LOST_SHOWN]), Names(results, brief=False)
    tell("")
    tell(f"Missing: {len(ended.lost):,} of {counted(ended.points, 'point')}.")
    for result in results:
        if result.result_id in lost_ids:
            tell(f"  {names.with_id(result)}: {OUTCOMES.get(result.status, result.status)}")
    if len(ended.lost) > LOST_SHOWN:
        tell(f"  and {len(ended.lost) - LOST_SHOWN:,} more")


def _wait(lab: Lab, started: SweepStatus, save: Path | None = None) -> SweepStatus | None:
    """Show progress until the sweep ends. None if Ctrl-C stopped it. On a served lab, that ends only this command."""
    try:
        with progress() as update:
            return lab.wait(started.id, update)
    except KeyboardInterrupt:
        if not lab.served:
            notice(f"Interrupted. What finished is kept. To go on: {_resume_command(started, save)}")
            return None
        command = _resume_command(started, save) if save else f"ridgeline watch {started.id[:12]}"
        notice(f"The sweep goes on. Follow it with `{command}`, or stop it with `cancel`.")
        raise typer.Exit(INTERRUPTED) from None


def _resume_command(sweep: SweepStatus, save: Path | None) -> str:
    return shlex.join(["ridgeline", "resume", sweep.name, *(["--save", str(save)] if save else [])])


def follow_optimization(
    lab: Lab, started: SweepStatus, as_json: bool, save: Path | None = None, with_samples: bool = False
) -> NoReturn:
    """If it is interrupted, the best so far is still shown and saved."""
    ended = _wait(lab, started, save)
    if ended is None:
        lab.cancel(started.id)
    found = lab.builds(started.id)
    try:
        found = lab.builds(started.id, save=save, with_samples=with_samples) if save else found
    except (KeyboardInterrupt, RidgelineError):
        notice(f"Not all was saved. To try again: {_resume_command(started, save)}")
        raise
    finally:
        show_builds(found, as_json)
    if save and not all(build.folder for build in found.builds):
        notice("A build that fails or misses a limit is not saved.")
    if ended is None:
        raise typer.Exit(INTERRUPTED)
    if ended.lost:  # the ladder has moved on, so resuming would change nothing
        _name_the_lost(lab, ended, notice if as_json else say)
    raise typer.Exit(0 if any(build.fits for build in found.builds) else 1)


def follow(lab: Lab, started: SweepStatus, as_json: bool, verbose: bool = False) -> NoReturn:
    """Show progress until the sweep ends, then its results."""
    ended = _wait(lab, started)
    is_sweep = started.source == MEASURED
    explained = lab.explain(started.id) if ended and is_sweep and not as_json else None
    if started.source == "calibration":
        show_ceilings(lab, started.id, as_json)
    else:
        show_results(lab, started.id, as_json, verbose=verbose, verdicts=explained.verdicts if explained else ())
    if ended is None:
        raise typer.Exit(INTERRUPTED)
    for failure in ended.probe_failures:
        notice(failure)
    succeeded = _conclude(lab, ended, explained, as_json, verbose) if is_sweep else bool(ended.ok)
    if not ended.lost:
        raise typer.Exit(0 if succeeded else 1)
    tell = notice if as_json else say
    _name_the_lost(lab, ended, tell)
    with_what = ", with the same --timeout" if Status.TIMEOUT in ended.not_ok else ""
    tell(f"To try again{with_what}: ridgeline resume {ended.id[:12]}")
    raise typer.Exit(INCOMPLETE if ended.ok else 1)


def watch(sweep: Sweep = None, verbose: Verbose = False, as_json: Json = False) -> None:
    """Follow a sweep until it ends, then show its results."""
    with connect(notice) as lab:
        found = lab.status(sweep)
        if not lab.served:  # another process is measuring, and waiting here would try to take over
            with progress() as update:
                while found.state == SweepState.RUNNING:
                    update(found)
                    time.sleep(WATCH_EVERY_S)
                    found = lab.status(found.id)
        if found.state == SweepState.INTERRUPTED:
            raise RidgelineError(f"{found.name} was interrupted. To go on: ridgeline resume {found.id[:12]}")
        if found.time_limit_s:
            follow_optimization(lab, found, as_json)
        follow(lab, found, as_json, verbose)


def resume(
    sweep: Sweep = None,
    save: Annotated[Path | None, axis("For an optimization: write its builds there.", "FOLDER")] = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Finish a sweep that was interrupted or cancelled, or that lost points to a crash or a timeout."""
    with connect(notice) as lab:
        if save and not lab.status(sweep).time_limit_s:
            raise RidgelineError("--save is for an optimization. For a sweep's winner, use `recommend --save`.")
        lab.check_can_save(save, with_samples=False)
        resumed = lab.resume(sweep)
        if resumed.time_limit_s:
            follow_optimization(lab, resumed, as_json, save)
        if resumed.ended:
            notice(f"{resumed.name} has nothing left to measure.")
        elif left := resumed.points - resumed.finished:
            notice(f"Resuming {resumed.name}, with {left:,} of {counted(resumed.points, 'point')} left.")
        follow(lab, resumed, as_json, verbose)


def calibrate(
    context: typer.Context,
    runtime: Annotated[
        list[str] | None, axis("As for sweep, and opencl. Default: onnxruntime; on a GPU, opencl too.", "NAME,...")
    ] = None,
    provider: Provider = None,
    machine: Machine = None,
    device: Device = None,
    label: Label = None,
    probe: Annotated[
        list[str] | None, axis("compute, memory, transfer, launch, wake, layers. Default: all.", "NAME,...")
    ] = None,
    sustained: Annotated[str | None, axis("Also follow the rate for this long, to show throttling.", "TIME")] = None,
    as_json: Json = False,
) -> None:
    """Measure what each device can do at best."""
    from ridgeline.measure.calibrating import CalibrationSpec
    from ridgeline.measure.planning.spec import parse

    given = {name: value for name, value in context.params.items() if value and name != "as_json"}
    spec = parse(CalibrationSpec, given)
    with connect(notice) as lab, lab.about_to_measure():
        follow(lab, lab.calibrate(spec), as_json)
