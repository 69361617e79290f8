"""Measure models over every combination of settings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ridgeline.cli.following import follow, print_status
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
    axis,
)
from ridgeline.cli.terminal import notice, print_grid, print_json, say
from ridgeline.errors import RidgelineError
from ridgeline.lab.connect import connect
from ridgeline.lab.interface import Lab
from ridgeline.sweeps.file import is_sweep_file, read_sweep_file
from ridgeline.sweeps.spec import SweepSpec, parse_spec
from ridgeline.text import counted

PLACE = 30


def _spec(arguments: list[str], flags: dict[str, Any]) -> SweepSpec:
    """Flags override a sweep file."""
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


def run(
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
            print_status(queued, f"Queued {queued.name}. To follow it: ridgeline watch {queued.id[:12]}", as_json)
