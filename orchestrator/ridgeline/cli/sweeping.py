"""Commands that start and follow sweeps."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ridgeline.cli.options import (
    Arrivals,
    Device,
    Dim,
    Fill,
    Input,
    Json,
    Label,
    Machine,
    MaxError,
    MaxLatency,
    MaxMemory,
    Percentile,
    Provider,
    Rate,
    Runtime,
    Shape,
    Sweep,
    axis,
)
from ridgeline.errors import RidgelineError

if TYPE_CHECKING:
    from ridgeline.lab.interface import Lab
    from ridgeline.records import SweepStatus
    from ridgeline.sweeps.spec import SweepSpec

FINDINGS_SHOWN = 3


def _spec(arguments: list[str], flags: dict[str, Any]) -> SweepSpec:
    """Flags override a sweep file."""
    from ridgeline.sweeps.file import is_sweep_file, read_sweep_file
    from ridgeline.sweeps.spec import SweepSpec, parse_spec

    given = {
        name: value for name, value in flags.items() if name in SweepSpec.model_fields and value not in (None, (), [])
    }
    if not any(is_sweep_file(argument) for argument in arguments):
        return parse_spec(given | {"models": arguments})
    if len(arguments) > 1:
        raise RidgelineError("Give either models or one sweep file.")
    from_file = parse_spec(read_sweep_file(Path(arguments[0])), arguments[0])
    return parse_spec(from_file.model_dump() | given | {"models": from_file.models})


def _list_points(lab: Lab, spec: SweepSpec, as_json: bool) -> None:
    from ridgeline.cli.terminal import print_grid, print_json, say
    from ridgeline.text import counted

    points = lab.plan(spec)
    rows = [{"model": p.model, "machine": p.machine.name, "device": p.device.name} | p.settings for p in points]
    if as_json:
        return print_json([row | {"reason": point.refusal} for row, point in zip(rows, points, strict=True)])
    flat = [
        {k: v for k, v in row.items() if not isinstance(v, dict)} | p.dims | p.job.settings.options
        for row, p in zip(rows, points, strict=True)
    ]
    names = list(dict.fromkeys(name for row in flat for name in row))
    columns = [name for name in names if len({row.get(name) for row in flat}) > 1] or ["batch"]
    say(", ".join(f"{name} {flat[0][name]}" for name in names if name not in columns and flat[0][name] is not None))
    print_grid(columns, [[str(row.get(name) or "-") for name in columns] for row in flat], left=["model", "device"])
    for refusal in dict.fromkeys(point.refusal for point in points if point.refusal):
        say(f"unsupported: {refusal}", "yellow")
    return say(f"{counted(len(points), 'point')}. Nothing was run.")


def _conclude(lab: Lab, ended: SweepStatus, as_json: bool) -> None:
    """What follows a sweep's table: its search's outcome, and its most useful findings."""
    from ridgeline.analysis.explain import explain_sweep
    from ridgeline.cli.deciding import print_recommendation
    from ridgeline.cli.findings import print_findings
    from ridgeline.cli.terminal import notice, say
    from ridgeline.experiments import Experiments
    from ridgeline.text import counted

    for reason, count in ended.skipped.items():
        (notice if as_json else say)(f"The search skipped {counted(count, 'point')}: {reason}.")
    if as_json:
        return
    experiments, results = Experiments(lab), lab.results(ended.id)
    print_findings(explain_sweep(results, experiments.details_of)[:FINDINGS_SHOWN])
    if any(result.stopped == "search" for result in results):
        goal = lab.submission(ended.id).spec
        say()
        print_recommendation(experiments.recommend(results, goal), goal)


def follow(lab: Lab, started: SweepStatus, as_json: bool) -> None:
    """Show progress until the sweep ends, then its results."""
    import shlex

    from ridgeline.cli.ceilings import show_ceilings
    from ridgeline.cli.reading import show_results
    from ridgeline.cli.terminal import notice, progress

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


def sweep(
    context: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Files, hf:OWNER/REPO/FILE, builtin:NAME, or one FILE.yaml."),
    ],
    batch: Annotated[list[str] | None, axis("Samples in a call. Default: 1.")] = None,
    precision: Annotated[
        list[str] | None, axis("fp32, tf32, fp16, bf16, int8. Default: the file's own.", "P,...")
    ] = None,
    threads: Annotated[list[str] | None, axis("CPU threads over all streams. Default: all usable cores.")] = None,
    streams: Annotated[list[str] | None, axis("Calls in flight at once. Default: 1.")] = None,
    runtime: Runtime = None,
    provider: Provider = None,
    io: Annotated[
        list[str] | None, axis("host times the copies too; device does not. Default: host.", "MODE,...")
    ] = None,
    option: Annotated[list[str] | None, axis("Values for a runtime option. Repeatable.", "KEY=V,...")] = None,
    machine: Machine = None,
    device: Device = None,
    label: Label = None,
    idle_ms: Annotated[list[str] | None, axis("An idle gap before each call. Default: 0.", "MS,...")] = None,
    dim: Dim = None,
    shape: Shape = None,
    input: Input = None,
    fill: Fill = None,
    parent: Annotated[str | None, axis("The fp32 model to check a quantized or fp16 file against.", "MODEL")] = None,
    tolerance: Annotated[list[str] | None, axis("The relative L2 error past which outputs are wrong.", "[P=]E")] = None,
    name: Annotated[str | None, typer.Option(help="A name for the sweep.")] = None,
    rounds: Annotated[int | None, typer.Option(help="Run exactly this many trials of each point.")] = None,
    budget: Annotated[float | None, axis("Seconds a point may use to tighten its interval. Default: 3.", "S")] = None,
    timeout: Annotated[float | None, axis("Seconds before a trial counts as hung. Default: 300.", "S")] = None,
    wait: Annotated[float | None, axis("Seconds to wait for an absent machine. Default: 600.", "S")] = None,
    calibrate: Annotated[
        bool | None, typer.Option(help="First measure ceilings that a device lacks. Default: yes.")
    ] = None,
    search: Annotated[bool | None, typer.Option("--search", help="Measure only enough to find the best point.")] = None,
    max_latency_ms: MaxLatency = None,
    percentile: Percentile = None,
    max_memory_mb: MaxMemory = None,
    max_error: MaxError = None,
    rate: Rate = None,
    arrivals: Arrivals = None,
    detach: Annotated[bool, typer.Option("--detach", help="Queue it on a served lab and return.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the points and stop.")] = False,
    as_json: Json = False,
) -> None:
    """Measure models over every combination of settings."""
    from ridgeline.cli.terminal import notice
    from ridgeline.lab.interface import connect

    spec = _spec(models, context.params)
    with connect(notice) as lab:
        if dry_run:
            _list_points(lab, spec, as_json)
        elif not detach:
            follow(lab, lab.submit(spec), as_json)
        elif not lab.served:
            raise RidgelineError(
                "--detach needs a served lab. Start one with `ridgeline serve`, or `ridgeline login URL`."
            )
        elif queued := lab.submit(spec):
            _tell(queued, f"Queued {queued.name}. To follow it: ridgeline watch {queued.id[:12]}", as_json)


def _tell(status: SweepStatus, sentence: str, as_json: bool) -> None:
    from ridgeline.cli.terminal import print_json, say

    return print_json(status) if as_json else say(sentence)


def watch(sweep: Sweep = None, as_json: Json = False) -> None:
    """Follow a sweep until it ends, then show its results."""
    import time

    from ridgeline.cli.terminal import notice, progress
    from ridgeline.lab.interface import connect

    with connect(notice) as lab:
        found = lab.status(sweep)
        if not lab.served:  # another process is measuring, and waiting here would try to take over
            with progress() as update:
                while found.state == "running":
                    update(found)
                    time.sleep(2)
                    found = lab.status(found.id)
        if found.state == "interrupted":
            raise RidgelineError(f"{found.name} was interrupted. To go on: ridgeline resume {found.id[:12]}")
        follow(lab, found, as_json)


def cancel(sweep: Sweep = None, as_json: Json = False) -> None:
    """Stop a sweep. What has finished is kept."""
    from ridgeline.lab.interface import connect

    with connect() as lab:
        found = lab.cancel(sweep)
    _tell(found, f"{found.name} is {found.state}.", as_json)


def resume(sweep: Sweep = None, as_json: Json = False) -> None:
    """Finish a sweep that was interrupted or cancelled, or that gave up on a machine."""
    from ridgeline.cli.terminal import notice
    from ridgeline.lab.interface import connect

    with connect(notice) as lab:
        follow(lab, lab.resume(sweep), as_json)


def status(
    sweep: Annotated[str | None, typer.Argument(metavar="SWEEP", help="A name or id. Default: the latest 20.")] = None,
    as_json: Json = False,
) -> None:
    """Show how far sweeps have come."""
    from ridgeline.cli.terminal import print_grid, print_json, say
    from ridgeline.lab.interface import connect

    with connect() as lab:
        found = [lab.status(sweep)] if sweep else lab.sweeps()
    if as_json:
        return print_json(found)
    if not found:
        return say("There are no sweeps yet.")
    rows = [
        [
            s.id[:12],
            s.name,
            s.owner or "-",
            f"{s.created_at.astimezone():%m-%d %H:%M}",
            s.state,
            str(s.ok),
            s.progress,
        ]
        for s in found
    ]
    columns = ["id", "sweep", "owner", "started", "state", "ok", "progress"]
    return print_grid(columns, rows, left=set(columns) - {"ok"})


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
        list[str] | None, axis("compute, memory, transfer, launch, wake. Default: all.", "NAME,...")
    ] = None,
    sustained: Annotated[
        float | None, axis("Also follow the rate for this long, to show throttling.", "SECONDS")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure what each device can do at best."""
    from ridgeline.cli.terminal import notice
    from ridgeline.lab.interface import connect
    from ridgeline.sweeps.calibration import CalibrationSpec
    from ridgeline.sweeps.spec import parse

    spec = parse(
        CalibrationSpec, {name: value for name, value in context.params.items() if value and name != "as_json"}
    )
    with connect(notice) as lab:
        follow(lab, lab.calibrate(spec), as_json)
