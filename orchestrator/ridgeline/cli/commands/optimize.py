"""Find the fastest build that is still right, for each device."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ridgeline.cli.commands.following import follow_optimization
from ridgeline.cli.options import Json, WithSamples, given, with_axis_flags, with_flags
from ridgeline.cli.terminal import notice
from ridgeline.core.flags import FILE_FLAGS, FLAGS, OPTIMIZE_FLAGS
from ridgeline.core.limits import SEARCH_FLAGS
from ridgeline.lab.connect import connect
from ridgeline.measure.planning.spec import parse_spec

NOT_FOR_A_BUILD = ("idle_ms", "batch_delay_ms", "rounds", "budget")


@partial(with_axis_flags, hidden=NOT_FOR_A_BUILD)
@with_flags(flag for flag in (FILE_FLAGS | FLAGS).values() if flag.name not in NOT_FOR_A_BUILD)
@with_flags([OPTIMIZE_FLAGS["time_limit"], *SEARCH_FLAGS], before="calibrate")
def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file, a folder, a Hub name or builtin:NAME.")],
    *,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write the build there: in a folder for each device, if several."),
    ] = None,
    with_samples: WithSamples = False,
    by: Annotated[Literal["throughput", "latency", "cost"], typer.Option(help="What to aim at.")] = "throughput",
    calibrate: Annotated[
        bool | None, typer.Option(help="First measure ceilings that a device lacks. Default: yes.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    spec = parse_spec(given(flags | {"calibrate": calibrate}) | {"models": [model], "optimize": by})
    with connect(notice) as lab:
        lab.check_can_save(save, with_samples)
        with lab.about_to_measure():
            follow_optimization(lab, lab.submit(spec), as_json, save, with_samples)
