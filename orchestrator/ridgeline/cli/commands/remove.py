"""Remove sweeps or stored models. It only shows them, until you add --yes."""

from typing import Annotated

import typer

from ridgeline.cli.options import Json
from ridgeline.cli.terminal import print_json, say
from ridgeline.errors import RidgelineError
from ridgeline.lab.connect import connect
from ridgeline.records import Removal
from ridgeline.text import counted, number

PLACE = 175


def _print(removal: Removal, models: bool) -> None:
    if not removal.sweeps and not removal.files:
        say("There is nothing to remove.")
        return
    say("Removed:" if removal.removed else "This would remove:")
    for sweep in removal.sweeps:
        owner = f" by {sweep.owner}" if sweep.owner else ""
        say(f"  sweep {sweep.name} of {sweep.created_at:%Y-%m-%d}{owner}, with {counted(sweep.results, 'result')}")
    for file in removal.files:
        say(f"  the lab's copy of {file.name}, {number(file.bytes / 1e6)} MB")
    if not removal.removed:
        # Ids, since a name would mean a newer sweep if one came meanwhile.
        words = [sweep.id for sweep in removal.sweeps] + (["--models"] if models else [])
        say(f"Nothing is removed yet. To go on: ridgeline remove {' '.join(words)} --yes")


def run(
    sweeps: Annotated[
        list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Each goes with the files that only it used.")
    ] = None,
    models: Annotated[
        bool, typer.Option("--models", help="Every stored model and sample file that no unfinished sweep needs.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove them. This cannot be undone.")] = False,
    as_json: Json = False,
) -> None:
    if not sweeps and not models:
        raise RidgelineError("Name the sweeps to remove, or give --models. `ridgeline status` lists the sweeps.")
    with connect() as lab:
        removal = lab.remove(sweeps or [], models=models, apply=yes)
    if as_json:
        print_json(removal)
    else:
        _print(removal, models)
