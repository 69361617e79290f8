"""Write one offline page: the answer, findings, charts and every result."""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.answers.report import is_markdown
from ridgeline.cli.output import write_output
from ridgeline.lab.connect import connect

PLACE = 150


def run(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: the latest.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="FILE.html, or a short FILE.md.")
    ] = Path("report.html"),
) -> None:
    as_markdown = is_markdown(output)
    with connect() as lab:
        report = lab.report(*sweeps or [])
    write_output(output, [(report.markdown() if as_markdown else report.html()).encode()])
