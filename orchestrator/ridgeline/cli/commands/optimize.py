"""Find the fastest build that is still right, for each device."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ridgeline.cli.commands.following import INTERRUPTED
from ridgeline.cli.options import Json, WithSamples, given, with_axis_flags, with_flags
from ridgeline.cli.results import show_builds
from ridgeline.cli.terminal import notice, progress
from ridgeline.core.flags import FILE_FLAGS, FLAGS
from ridgeline.core.limits import SEARCH_FLAGS
from ridgeline.lab.connect import connect
from ridgeline.measure.planning.spec import parse_spec

NOT_FOR_A_BUILD = ("idle_ms", "batch_delay_ms", "rounds", "budget")


@partial(with_axis_flags, hidden=NOT_FOR_A_BUILD)
@with_flags(flag for flag in (FILE_FLAGS | FLAGS).values() if flag.name not in NOT_FOR_A_BUILD)
@with_flags(SEARCH_FLAGS, before="calibrate")
def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file, a folder, a Hub name or builtin:NAME.")],
    *,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write the build there: in a folder for each device, if several."),
    ] = None,
    with_samples: WithSamples = False,
    by: Annotated[Literal["throughput", "latency", "cost"], typer.Option(help="What to aim at.")] = "throughput",
    time_limit: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long each machine may measure. Default: 10m.")
    ] = None,
    calibrate: Annotated[
        bool | None, typer.Option(help="First measure ceilings that a device lacks. Default: yes.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    spec = parse_spec(
        given(flags | {"time_limit": time_limit, "calibrate": calibrate}) | {"models": [model], "optimize": by}
    )
    with connect(notice) as lab:
        lab.check_can_save(save, with_samples)
        with lab.about_to_measure():
            started, code = lab.submit(spec), 0
            try:
                with progress() as update:
                    lab.wait(started.id, update)
            except KeyboardInterrupt:
                code = INTERRUPTED
                lab.cancel(started.id)
                notice(f"Interrupted. The best so far is kept. To go on: ridgeline resume {shlex.quote(started.name)}")
        found = lab.builds(started.id)
        try:
            found = lab.builds(started.id, save=save, with_samples=with_samples)
        finally:
            show_builds(found, as_json)
    raise typer.Exit(code or (0 if any(build.fits for build in found.builds) else 1))
