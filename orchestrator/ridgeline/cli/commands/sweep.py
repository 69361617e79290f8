"""The commands that start a sweep, or an optimization."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ridgeline.cli.commands.following import follow, follow_optimization
from ridgeline.cli.options import Calibrate, Json, Verbose, WithSamples, axis, given, with_axis_flags, with_flags
from ridgeline.cli.terminal import notice, print_json, print_record, print_table, say
from ridgeline.core.axes import AXES
from ridgeline.core.errors import RidgelineError
from ridgeline.core.flags import FILE_FLAGS, FLAGS, OPTIMIZE_FLAGS
from ridgeline.core.limits import SEARCH_FLAGS
from ridgeline.core.text import counted
from ridgeline.lab.connect import connect
from ridgeline.measure.planning.spec import SweepSpec, is_sweep_file, parse_spec, read_sweep_file
from ridgeline.views.labels import describe_settings
from ridgeline.views.table import Table, words

if TYPE_CHECKING:  # it loads onnx
    from ridgeline.measure.planning.plan import Point
    from ridgeline.views.answers.dry_run import DryRun

NOT_FOR_A_BUILD = ("idle_ms", "batch_delay_ms", "rounds", "budget")


def _place(point: "Point") -> dict[str, Any]:
    return {"model": point.model, "machine": point.machine.name, "device": point.device.name}


def _json_row(point: "Point", seconds: float | None) -> dict[str, Any]:
    return _place(point) | point.settings | {"reason": point.refusal, "estimated_s": seconds}


def _flattened(point: "Point") -> dict[str, Any]:
    settings = point.job.settings
    axes = {each.name: getattr(settings, each.name) for each in AXES}
    return _place(point) | axes | point.dims | settings.options


def _print_dry_run(found: "DryRun", is_search: bool, as_json: bool) -> None:
    points = found.points
    if as_json:
        print_json([_json_row(point, seconds) for point, seconds in zip(points, found.seconds, strict=True)])
        return
    rows = [_flattened(point) for point in points]
    names = list(dict.fromkeys(name for row in rows for name in row))
    varying = [name for name in names if len({row.get(name) for row in rows}) > 1] or ["batch"]
    say(describe_settings({name: value for name, value in rows[0].items() if name not in varying}))
    texts = [{name: str(value) for name, value in row.items() if value is not None} for row in rows]
    columns = [words(name, [row.get(name) for row in texts]) for name in varying]
    if any(point.refusal for point in points):
        columns.append(words("refused as", [point.refusal and point.refused_as for point in points]))
    print_table(Table(columns))
    for refusal in dict.fromkeys(f"{point.refused_as}: {point.refusal}" for point in points if point.refusal):
        say(refusal, "yellow")
    say(f"{counted(len(points), 'point')}. Nothing was run.")
    if any(found.seconds):
        say(found.word_duration(is_search))


def _spec(arguments: list[str], flags: dict[str, Any]) -> SweepSpec:
    """Flags override a sweep file."""
    if not any(is_sweep_file(argument) for argument in arguments):
        return parse_spec(given(flags) | {"models": arguments})
    if len(arguments) > 1:
        raise RidgelineError("Give either models or one sweep file.")
    from_file = parse_spec(read_sweep_file(Path(arguments[0])), arguments[0])
    return parse_spec(from_file.model_dump() | given(flags) | {"models": from_file.models})


@with_axis_flags
@with_flags([*FILE_FLAGS.values(), *FLAGS.values()])
@with_flags(SEARCH_FLAGS, before="detach")
def sweep(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Files, folders, Hub names, builtin:NAME, or one FILE.yaml."),
    ],
    *,
    calibrate: Calibrate = None,
    search: Annotated[bool | None, typer.Option("--search", help="Measure only enough to find the best point.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Queue it on a served lab and return.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the points and their time, and stop.")] = False,
    verbose: Verbose = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure models over every combination of settings."""
    spec = _spec(models, flags | {"calibrate": calibrate, "search": search})
    with connect(notice) as lab:
        if dry_run:
            _print_dry_run(lab.dry_run(spec), spec.search, as_json)
        elif not detach:
            with lab.about_to_measure():
                follow(lab, lab.submit(spec), as_json, verbose)
        elif lab.served:
            queued = lab.submit(spec)
            print_record(queued, f"Queued {queued.name}. To follow it: ridgeline watch {queued.id[:12]}", as_json)
        else:
            raise RidgelineError(
                "--detach needs a served lab. Start one with `ridgeline serve`, or `ridgeline login URL`."
            )


@partial(with_axis_flags, hidden=NOT_FOR_A_BUILD)
@with_flags(flag for flag in (FILE_FLAGS | FLAGS).values() if flag.name not in NOT_FOR_A_BUILD)
@with_flags([OPTIMIZE_FLAGS["time_limit"], *SEARCH_FLAGS], before="calibrate")
def optimize(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file, a folder, a Hub name or builtin:NAME.")],
    *,
    save: Annotated[
        Path | None, axis("Write the build there: in a folder for each device, if several.", "FOLDER")
    ] = None,
    with_samples: WithSamples = False,
    by: Annotated[Literal["throughput", "latency", "cost"], typer.Option(help="What to aim at.")] = "throughput",
    calibrate: Calibrate = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Find the fastest build that is still right, for each device."""
    spec = parse_spec(given(flags | {"calibrate": calibrate}) | {"models": [model], "optimize": by})
    with connect(notice) as lab:
        lab.check_can_save(save, with_samples)
        with lab.about_to_measure():
            follow_optimization(lab, lab.submit(spec), as_json, save, with_samples)
