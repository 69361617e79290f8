"""Take an absent machine off a lab's list, which frees its name. Its results stay."""

from typing import Annotated

import typer

from ridgeline.cli.options import Json
from ridgeline.cli.terminal import print_json, say
from ridgeline.lab.connect import connect

PLACE = 195


def run(machine: Annotated[str, typer.Argument(metavar="MACHINE", help="Its name.")], as_json: Json = False) -> None:
    with connect() as lab:
        forgotten = lab.forget(machine)
    if as_json:
        print_json(forgotten)
    else:
        say(f"{forgotten.name} is off the list, and its name is free. Its results stay.")
