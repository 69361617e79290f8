"""Show a sweep's results."""

from ridgeline.cli.options import Csv, Json, Sweep
from ridgeline.cli.results import show_results
from ridgeline.lab.connect import connect

PLACE = 90


def run(sweep: Sweep = None, as_json: Json = False, as_csv: Csv = False) -> None:
    with connect() as lab:
        show_results(lab, sweep, as_json, as_csv)
