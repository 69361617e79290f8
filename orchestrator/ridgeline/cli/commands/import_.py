"""Bring in a bundle, other tools' logs, or a table of results."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ridgeline import importers
from ridgeline.answers.importing import import_runs
from ridgeline.cli.ceilings import print_ceilings
from ridgeline.cli.options import Json
from ridgeline.cli.tables import print_results
from ridgeline.cli.terminal import notice, print_json
from ridgeline.errors import RidgelineError
from ridgeline.importers import read_log
from ridgeline.importers.summaries import Labels
from ridgeline.lab.connect import connect
from ridgeline.storage import bundles
from ridgeline.text import counted, printable

PLACE = 170
# An import shows at most this many of its results.
SHOWN = 50


def _read(name: str) -> bytes:
    """One byte past the limit for its kind, at most."""
    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
        head = file.read(bundles.PACKED_HEAD_BYTES)
        return head + file.read((bundles if bundles.is_bundle(head) else importers).MAX_BYTES + 1 - len(head))


def _mapping(columns: list[str]) -> dict[str, str]:
    """A heading may hold commas and equals signs, and a name holds neither."""
    mapping = {}
    for given in columns:
        heading, _, name = given.rpartition("=")
        if not heading or not name:
            raise RidgelineError(f"--column cannot be {given}: write HEADING=NAME.")
        mapping[heading.strip()] = name.strip()
    return mapping


def run(
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Default: standard input.")] = None,
    name: Annotated[
        str | None, typer.Option(help="A name for the logs' sweep. Later imports with it join that sweep.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model that the logs are of.")] = None,
    machine: Annotated[str | None, typer.Option(help="The machine that they ran on.")] = None,
    device: Annotated[str | None, typer.Option(help="The device that they ran on.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, max=2**20, help="Their batch.")] = None,
    precision: Annotated[
        Literal["fp32", "tf32", "fp16", "bf16", "int8", "int4"] | None, typer.Option(help="Their precision.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="HEADING=NAME", help="What a table's column holds, such as Time=latency_ms. Repeatable."),
    ] = None,
    as_json: Json = False,
) -> None:
    if not files and sys.stdin.isatty():
        raise RidgelineError("Name the files to import, or pipe a log in.")
    contents = {"standard input" if file == "-" else file: _read(file) for file in files or ["-"]}
    batches = [bundles.read_bundle(data, file) for file, data in contents.items() if bundles.is_bundle(data)]
    logs = {file: data for file, data in contents.items() if not bundles.is_bundle(data)}
    mapping = _mapping(column or [])
    runs = [run for file, data in logs.items() for run in read_log(data, file, mapping)]
    name, model, machine, device = (text and printable(text) for text in (name, model, machine, device))
    labels = Labels(model, machine, device, batch, precision)
    if not runs and (name or labels != Labels()):
        raise RidgelineError("A bundle already says what it holds. --name and the other labels are for logs.")
    with connect() as lab:
        arrived = [lab.restore(tables) for tables in batches]
        if runs:
            arrived.append(import_runs(lab, runs, labels, name))
        results, ceilings = (
            [r for part in arrived for r in part.results],
            [c for part in arrived for c in part.ceilings],
        )
        if as_json:
            print_json([*results, *([] if batches else ceilings)])
        else:
            print_results(results[:SHOWN], [])
            print_ceilings([] if batches else ceilings, lab.ceilings())
    held = f"{counted(len(results), 'result')} and {counted(len(ceilings), 'ceiling')}"
    notice(
        f"Imported {held}."
        if any(part.added for part in arrived)
        else f"Nothing is new: the lab already has {held} from this."
    )
