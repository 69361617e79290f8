"""Finish a sweep that was interrupted or cancelled, or that gave up on a machine."""

from ridgeline.cli.following import follow
from ridgeline.cli.options import Json, Sweep
from ridgeline.cli.terminal import notice
from ridgeline.lab.connect import connect

PLACE = 70


def run(sweep: Sweep = None, as_json: Json = False) -> None:
    with connect(notice) as lab:
        follow(lab, lab.resume(sweep), as_json)
