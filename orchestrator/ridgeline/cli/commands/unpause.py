"""Give a paused machine back to the lab."""

from typing import Annotated

import typer

from ridgeline.cli.terminal import say
from ridgeline.lab.connect import connect

PLACE = 230


def run(machine: Annotated[str, typer.Argument(metavar="MACHINE")]) -> None:
    with connect() as lab:
        changed = lab.pause(machine, paused=False)
    say(f"{machine} is {changed.state}.")
