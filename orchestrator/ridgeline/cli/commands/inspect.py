"""Show how a model would be fed and how much work a call is, without running it."""

import re
from dataclasses import replace
from typing import Annotated

import typer

from ridgeline.cli.options import Json, given, with_flags
from ridgeline.cli.terminal import print_json, print_table, say
from ridgeline.core.flags import FILE_FLAGS, FLAGS
from ridgeline.core.text import counted, number
from ridgeline.formats.ports import Size
from ridgeline.measure.planning.binder import size_text
from ridgeline.measure.planning.inspection import InspectedInput, Inspection, inspect_model
from ridgeline.measure.planning.spec import parse_spec
from ridgeline.stats.compare import group
from ridgeline.views.table import Table, numbers, words

ABOUT_INPUTS = ("dim", "shape", "input", "tokenizer", "preprocess", "column", "fill")
SHOWN_NODES = 3
LAYER = re.compile(r"\.\d+\.")


def _shape(sizes: list[Size] | None) -> str:
    if sizes is None:
        return "any"
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def _values(given: InspectedInput) -> str | None:
    rule, _, count = (given.fill or "").partition(":")
    return counted(int(count), "real sample") if rule == "file" else given.fill


def _print_inputs(inputs: list[InspectedInput]) -> None:
    """Those that differ only in a layer's number, as a cache's do, share a row. Axis 0 is the batch unless it says."""
    alike = group(inputs, lambda each: repr(replace(each, name=LAYER.sub(".*.", each.name)))).values()
    names = [f"{LAYER.sub('.*.', first.name)} ({1 + len(rest)})" if rest else first.name for first, *rest in alike]
    rows = [first for first, *_ in alike]
    columns = [words("input", names), words("type", [row.dtype for row in rows])]
    columns += [words("shape", [_shape(row.shape) for row in rows]), words("values", map(_values, rows))]
    if any(row.batch_axis != 0 for row in rows):
        columns.append(words("batch axis", ["none" if row.batch_axis is None else str(row.batch_axis) for row in rows]))
    print_table(Table(columns).without_empty_columns())


def _print_work(found: Inspection) -> None:
    if found.macs is None or found.bytes is None or found.weight_bytes is None:
        say("The work of this file cannot be counted.")
        return
    macs = f"{number(found.macs / 1e9)} GMACs" if found.macs >= 1e8 else f"{found.macs:,} MACs"
    moved = f"{size_text(found.weight_bytes)} of weights"
    if found.bytes > found.weight_bytes:  # not every format counts them
        moved += f", {size_text(found.bytes - found.weight_bytes)} of activations before fusion"
    say(f"One {found.call} at batch {found.batch}: {macs}, {moved}.")
    say()
    nodes = found.heaviest[:SHOWN_NODES]
    names, operators = words("heaviest node", [node.name for node in nodes]), words("op", [node.op for node in nodes])
    shares = numbers("of MACs", [100 * node.macs / (found.macs or 1) for node in nodes], digits=2, form="{}%")
    print_table(Table([names, operators, shares]))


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
    _print_inputs(found.inputs)
    say()
    for warning in found.warnings:
        say(warning, "yellow")
    if not found.unbound:
        _print_work(found)
