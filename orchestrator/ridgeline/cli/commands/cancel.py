"""Stop a sweep. What has finished is kept."""

from ridgeline.cli.options import Json, Sweep
from ridgeline.cli.terminal import print_json, say
from ridgeline.lab.connect import connect

PLACE = 60


def run(sweep: Sweep = None, as_json: Json = False) -> None:
    with connect() as lab:
        found = lab.cancel(sweep)
    if as_json:
        print_json(found)
    else:
        say(f"{found.name} is {found.state}.")
