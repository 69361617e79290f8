"""Show how a model would be fed and how much work a call is, without running it."""

from typing import Annotated

import typer

from ridgeline.cli.options import Json, given, with_flags
from ridgeline.cli.terminal import print_json, print_table, say
from ridgeline.core.flags import FILE_FLAGS, FLAGS
from ridgeline.core.text import counted, number
from ridgeline.formats.ports import Size
from ridgeline.measure.planning.inspection import Inspection, inspect_model
from ridgeline.measure.planning.spec import parse_spec
from ridgeline.views.table import Cell, Column, Table, numbers, words

ABOUT_INPUTS = ("dim", "shape", "input", "tokenizer", "preprocess", "column", "fill")


def _shape(sizes: list[Size] | None) -> str:
    if sizes is None:
        return "any"
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def _exact(value: float | None, form: str) -> Cell:
    return Cell() if value is None else Cell(form.format(value), value)


def _print_inputs(found: Inspection) -> None:
    inputs = found.inputs
    names = words("input", [each.name for each in inputs])
    types = words("type", [each.dtype for each in inputs])
    shapes = words("shape", [_shape(each.shape) for each in inputs])
    batch_axes = Column("batch axis", [_exact(each.batch_axis, "{}") for each in inputs], is_figure=True)
    print_table(Table([names, types, shapes, batch_axes, words("fill", [each.fill for each in inputs])]))


def _print_work(found: Inspection) -> None:
    if found.unbound:
        say("The work of a call can be counted once every size is given.")
        return
    if found.macs is None or found.bytes is None or found.weight_bytes is None:
        say("The work of this file cannot be counted.")
        return
    macs = f"{'at least ' if found.uncounted else ''}{found.macs:,} MACs"
    moved = f"{number(found.bytes / 1e6)} MB moved before fusion, {number(found.weight_bytes / 1e6)} MB of it weights"
    say(f"One {found.call} at batch {found.batch}: {macs}, {moved}.")
    say()
    nodes = found.heaviest
    names = words("heaviest", [node.name for node in nodes])
    operators = words("operator", [node.op for node in nodes])
    counts = Column("MACs", [_exact(node.macs, "{:,}") for node in nodes], is_figure=True)
    shares = Column("share", [_exact(node.macs / (found.macs or 1), "{:.1%}") for node in nodes], is_figure=True)
    print_table(Table([names, operators, counts, shares, numbers("MB", [node.bytes / 1e6 for node in nodes])]))


@with_flags([(FLAGS | FILE_FLAGS)[name] for name in ABOUT_INPUTS], before="as_json")
def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file, a folder, OWNER/REPO or builtin:NAME.")],
    *,
    batch: Annotated[int | None, typer.Option(help="Samples in a call. Default: 1.")] = None,
    as_json: Json = False,
    **flags: object,
) -> None:
    found = inspect_model(parse_spec(given(flags | {"models": [model], "batch": batch})))
    if as_json:
        print_json(found)
        return
    size = "" if found.parameters is None else f", {found.parameters:,} parameters"
    size += "" if found.nodes is None else f", {counted(found.nodes, 'node')}"
    say(f"{found.model}: {found.precision}{size}", "bold")
    say()
    _print_inputs(found)
    say()
    for warning in found.warnings:
        say(warning, "yellow")
    _print_work(found)
