"""Run read-only SQL on the results."""

from typing import Annotated

import typer

from ridgeline.cli.options import Csv, Json
from ridgeline.cli.terminal import print_data, print_grid
from ridgeline.lab.connect import connect

PLACE = 110


def run(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT statement.")],
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    with connect() as lab:
        table = lab.query(sql)
    if not print_data(table, as_json, as_csv):
        cells = [
            ["NULL" if v is None else f"{v:.6g}" if isinstance(v, float) else str(v) for v in row] for row in table.rows
        ]
        words = [name for at, name in enumerate(table.columns) if any(isinstance(row[at], str) for row in table.rows)]
        print_grid(table.columns, cells, left=words)
