"""Bring in a bundle, other tools' logs, or a table of results."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Annotated, Literal

import typer

from ridgeline.cli.options import Json
from ridgeline.cli.results import print_ceilings, print_results
from ridgeline.cli.terminal import notice, print_json
from ridgeline.core.errors import RidgelineError
from ridgeline.core.owners import user_name
from ridgeline.core.point_key import SHARED_FROM
from ridgeline.core.records import Imported
from ridgeline.core.text import counted, printable
from ridgeline.importers import MAX_BYTES, read_log, storing
from ridgeline.importers.results_table import TableHints, TitlesName
from ridgeline.importers.runs import LeftOut, Run, described
from ridgeline.importers.summaries import Labels, join_parts, refuse_to_merge
from ridgeline.importers.table_text import Decimal
from ridgeline.lab.connect import connect
from ridgeline.measure.base_lab import BaseLab
from ridgeline.storage.bundles import PACKED_HEAD_BYTES, is_bundle

# An import shows at most this many of its results.
SHOWN = 50


@contextlib.contextmanager
def _open(names: list[str]) -> Iterator[tuple[dict[str, IO[bytes]], dict[str, bytes]]]:
    """The bundles and the logs, by the names that messages use. A log is read to one byte past its limit, at most."""
    bundles: dict[str, IO[bytes]] = {}
    logs = {}
    with contextlib.ExitStack() as stack:
        for given in dict.fromkeys(names):
            name = "standard input" if given == "-" else given
            with sys.stdin.buffer if given == "-" else Path(given).open("rb") as file:
                head = file.read(PACKED_HEAD_BYTES)
                if not is_bundle(head):
                    logs[name] = head + file.read(MAX_BYTES + 1 - len(head))
                elif given != "-" and file.seekable():
                    bundles[name] = stack.enter_context(Path(given).open("rb"))
                else:  # a pipe can be read only once
                    bundles[name] = copy = stack.enter_context(tempfile.TemporaryFile())
                    copy.write(head)
                    shutil.copyfileobj(file, copy)
                    copy.seek(0)
        yield bundles, logs


def _mapping(columns: list[str]) -> dict[str, str]:
    """A heading may hold commas and equals signs, and a name holds neither."""
    mapping = {}
    for given in columns:
        heading, _, name = given.rpartition("=")
        if not heading or not name:
            raise RidgelineError(f"--column cannot be {given}: write HEADING=NAME.")
        mapping[heading.strip()] = name.strip()
    return mapping


def _import_runs(lab: BaseLab, runs: Sequence[Run], labels: Labels, name: str | None) -> tuple[Imported, list[LeftOut]]:
    """Runs that the lab has are read afresh, and keep the labels that are not given again. Repeats are left out."""

    def owners_of(sweep_id: str) -> list[str | None]:
        return [found.status.owner for found in lab.find_sweeps(sweep_id) if found.status.id == sweep_id]

    refuse_to_merge(runs, labels)
    joined = join_parts(runs)
    distinct, repeats = storing.by_key(joined.runs)
    stored = lab.stored_logs([key[SHARED_FROM:] for key in distinct])
    sweep = storing.sweep_for(distinct, name, stored, user_name(), owners_of)
    copies, is_news = storing.place(distinct, labels, sweep, stored)
    imported = lab.restore(storing.log_tables(sweep, copies, lab.ceilings()), relabel=True)
    results = [result for result in imported.results if result.sweep_id == sweep["id"]]
    return replace(imported, results=results, added=len(distinct) if is_news else 0), joined.left_out + repeats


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
    decimal: Annotated[
        Decimal | None,
        typer.Option(help="A table's decimal mark, where a figure such as 1.280 could be read two ways."),
    ] = None,
    titles: Annotated[
        TitlesName | None, typer.Option(help="What the titles above tables name. Default: the model, if they differ.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="How the files were saved, such as cp1252. Default: UTF-8 or UTF-16.")
    ] = None,
    as_json: Json = False,
) -> None:
    if not files and sys.stdin.isatty():
        raise RidgelineError("Name the files to import, or pipe a log in.")
    hints = TableHints(columns=_mapping(column or []), decimal=decimal, titles=titles, are_of_one_model=bool(model))
    name, model, machine, device = (text and printable(text) for text in (name, model, machine, device))
    labels = Labels(model, machine, device, batch, precision)
    with _open(files or ["-"]) as (bundles, log_bytes), contextlib.ExitStack() as stack:
        logs = [read_log(data, file, hints, encoding) for file, data in log_bytes.items()]
        runs = [run for log in logs for run in log.runs]
        left_out = [part for log in logs for part in log.left_out]
        if not runs and (name or labels != Labels()):
            raise RidgelineError("A bundle already says what it holds. --name and the other labels are for logs.")
        lab = stack.enter_context(connect())
        arrived = [lab.restore_file(bundle, file) for file, bundle in bundles.items()]
        if runs:
            imported, repeats = _import_runs(lab, runs, labels, name)
            arrived.append(imported)
            left_out += repeats
        results = [result for part in arrived for result in part.results]
        ceilings = [ceiling for part in arrived for ceiling in part.ceilings]
        shown_ceilings = [] if bundles else ceilings
        if as_json:
            records: list[object] = [*results, *shown_ceilings]
            if left_out and records:  # programs read a list of results, so its first one carries what gave none
                records[0] = vars(records[0]) | {"left_out": left_out}
            print_json(records)
        else:
            print_results(results[:SHOWN], lab.trials([result.result_id for result in results[:SHOWN]]))
            print_ceilings(shown_ceilings, lab.ceilings())
    for line in described(left_out):
        notice(line)
    held = f"{counted(len(results), 'result')} and {counted(len(ceilings), 'ceiling')}"
    is_news = any(part.added for part in arrived)
    notice(f"Imported {held}." if is_news else f"Nothing is new: the lab already has {held} from this.")
