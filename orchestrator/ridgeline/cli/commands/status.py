"""Show how far sweeps have come."""

from typing import Annotated

import typer

from ridgeline.cli.options import Json
from ridgeline.cli.terminal import print_grid, print_json, say
from ridgeline.lab.connect import connect

PLACE = 40


def run(
    sweep: Annotated[str | None, typer.Argument(metavar="SWEEP", help="A name or id. Default: the latest 20.")] = None,
    as_json: Json = False,
) -> None:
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
