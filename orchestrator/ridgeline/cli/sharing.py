"""Commands that take results out, and bring them in."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ridgeline.cli.options import Json
from ridgeline.errors import RidgelineError
from ridgeline.text import counted, printable

# An import shows at most this many of its results.
SHOWN = 50


def _write(path: Path | None, data: bytes) -> None:
    if path is None or str(path) == "-":
        sys.stdout.buffer.write(data)
    else:
        path.write_bytes(data)
        print(f"Wrote {printable(str(path))} ({len(data) / 1e3:,.0f} kB).", file=sys.stderr)


def report(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: the latest.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="FILE.html, or a short FILE.md.")
    ] = Path("report.html"),
) -> None:
    """Write one offline page: the answer, findings, charts and every result."""
    from ridgeline.lab.interface import connect
    from ridgeline.present import pages as render
    from ridgeline.present import report as content

    if output.suffix.lower() not in (".html", ".htm", ".md"):
        raise RidgelineError("--output must end in .html or .md.")
    with connect() as lab:
        built = content.build_report(lab, sweeps or [])
    text = render.markdown(report=built) if output.suffix.lower() == ".md" else render.page("report.html", report=built)
    _write(output, text.encode())


def export(
    sweeps: Annotated[list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Default: everything.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    kind: Annotated[
        Literal["csv", "json", "bundle"] | None,
        typer.Option("--format", help="Default: by the file's ending, where all but .csv and .json mean a bundle."),
    ] = None,
    view: Annotated[str | None, typer.Option(help="The SQL view, for CSV and JSON. Default: results.")] = None,
    anonymize: Annotated[bool, typer.Option("--anonymize", help="Drop machine and owner names from a bundle.")] = False,
    as_json: Json = False,
) -> None:
    """Write a view as CSV or JSON, or a bundle that `import` restores whole."""
    from ridgeline.formats import as_objects, to_json, write_csv
    from ridgeline.lab.interface import connect
    from ridgeline.storage.bundles import write_bundle

    suffix = output.suffix.lower()[1:] if output else "csv"
    chosen = kind or ("json" if as_json else suffix if suffix in ("csv", "json") else "bundle")
    if view if chosen == "bundle" else anonymize:
        raise RidgelineError("--view is for CSV and JSON, and --anonymize for bundles, such as --output lab.ridgeline.")
    with connect() as lab:
        if chosen == "bundle":
            return _write(output, write_bundle(lab.export(sweeps or [], anonymize), bool(output) and suffix != "json"))
        table = lab.view(view or "results", sweeps or [])
    if chosen == "json":
        return _write(output, (to_json(as_objects(table)) + "\n").encode())
    write_csv(table, text := io.StringIO())
    return _write(output, text.getvalue().encode())


def _read(name: str) -> bytes:
    """One byte past the limit for its kind, at most."""
    from ridgeline import importers
    from ridgeline.storage import bundles

    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
        head = file.read(256)
        return head + file.read((bundles if bundles.is_bundle(head) else importers).MAX_BYTES + 1 - len(head))


def import_files(
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Default: standard input.")] = None,
    name: Annotated[
        str | None, typer.Option(help="A name for the logs' sweep. Later imports with it join that sweep.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model that the logs are of.")] = None,
    machine: Annotated[str | None, typer.Option(help="The machine that they ran on.")] = None,
    device: Annotated[str | None, typer.Option(help="The device that they ran on.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, max=2**20, help="Their batch.")] = None,
    precision: Annotated[
        Literal["fp32", "tf32", "fp16", "bf16", "int8"] | None, typer.Option(help="Their precision.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Bring in a bundle, or other tools' logs."""
    from ridgeline.cli.ceilings import print_ceilings
    from ridgeline.cli.tables import print_results
    from ridgeline.cli.terminal import notice, print_json
    from ridgeline.importers import read_log
    from ridgeline.importers.tables import Labels, log_tables
    from ridgeline.lab.interface import connect
    from ridgeline.storage import bundles

    if not files and sys.stdin.isatty():
        raise RidgelineError("Name the files to import, or pipe a log in.")
    contents = {"standard input" if file == "-" else file: _read(file) for file in files or ["-"]}
    batches = [bundles.read_bundle(data, file) for file, data in contents.items() if bundles.is_bundle(data)]
    runs = [run for file, data in contents.items() if not bundles.is_bundle(data) for run in read_log(data, file)]
    name, model, machine, device = (text and printable(text) for text in (name, model, machine, device))
    labels = Labels(model, machine, device, batch, precision)
    if not runs and (name or labels != Labels()):
        raise RidgelineError("A bundle already says what it holds. --name and the other labels are for logs.")
    with connect() as lab:
        arrived = [lab.restore(tables) for tables in batches]
        if runs:
            arrived.append(
                lab.restore(log_tables(runs, labels, name, lab.ceilings()), bool(name) or labels != Labels())
            )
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
