"""Write one offline page: the answer, findings, charts and every result."""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli.output import write_output
from ridgeline.errors import RidgelineError
from ridgeline.lab.connect import connect
from ridgeline.present import pages as render
from ridgeline.present import report as content

PLACE = 150


def run(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: the latest.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="FILE.html, or a short FILE.md.")
    ] = Path("report.html"),
) -> None:
    if output.suffix.lower() not in (".html", ".htm", ".md"):
        raise RidgelineError("--output must end in .html or .md.")
    with connect() as lab:
        built = content.build_report(lab, sweeps or [])
    text = render.markdown(report=built) if output.suffix.lower() == ".md" else render.page("report.html", report=built)
    write_output(output, text.encode())
