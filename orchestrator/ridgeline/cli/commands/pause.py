"""Keep a machine free for its owner. Its running trial is stopped, and repeated later."""

from typing import Annotated

import typer

from ridgeline.cli.terminal import say
from ridgeline.lab.connect import connect

PLACE = 220


def run(machine: Annotated[str, typer.Argument(metavar="MACHINE")]) -> None:
    with connect() as lab:
        changed = lab.pause(machine, paused=True)
    say(f"{machine} is {changed.state}.")
