"""Write one offline page: the answer, findings, charts and every result."""

from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli.output import write_output
from ridgeline.errors import RidgelineError
from ridgeline.lab.connect import connect
from ridgeline.present import pages
from ridgeline.present.report import build_report

PLACE = 150


def run(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: the latest.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="FILE.html, or a short FILE.md.")
    ] = Path("report.html"),
) -> None:
    suffix = output.suffix.lower()
    if suffix not in (".html", ".htm", ".md"):
        raise RidgelineError("--output must end in .html or .md.")
    with connect() as lab:
        report = build_report(lab, sweeps or [])
    text = pages.markdown(report=report) if suffix == ".md" else pages.page("report.html", report=report)
    write_output(output, text.encode())
