"""Show how a model would be fed and how much work a call is, without running it."""

from typing import Annotated

import typer

from ridgeline.cli.options import Dim, Fill, Input, Json, Shape
from ridgeline.cli.terminal import print_grid, print_json, say
from ridgeline.sweeps.inspection import inspect_model
from ridgeline.sweeps.spec import parse_spec
from ridgeline.text import number

PLACE = 10


def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file, hf:OWNER/REPO/FILE or builtin:NAME.")],
    batch: Annotated[int | None, typer.Option(help="Samples in a call. Default: 1.")] = None,
    dim: Dim = None,
    shape: Shape = None,
    input: Input = None,
    fill: Fill = None,
    as_json: Json = False,
) -> None:
    flags = {"batch": batch, "dim": dim, "shape": shape, "input": input, "fill": fill}
    found = inspect_model(parse_spec({"models": [model]} | {k: v for k, v in flags.items() if v not in (None, [])}))
    if as_json:
        print_json(found)
        return
    size = "" if found["macs"] is None else f", {found['parameters']:,} parameters, {found['nodes']:,} nodes"
    say(f"{found['model']}: {found['precision']}{size}", "bold")
    say()
    inputs = [[str("-" if value is None else value) for value in item.values()] for item in found["inputs"]]
    print_grid(["input", "type", "shape", "batch axis", "fill"], inputs, left=["input", "type", "shape", "fill"])
    say()
    for warning in found["warnings"]:
        say(warning, "yellow")
    if found["macs"] is None:
        say("Work is counted only for ONNX graphs.")
        return
    macs = f"{'at least ' if found['uncounted'] else ''}{found['macs']:,} MACs"
    moved = (
        f"{number(found['bytes'] / 1e6)} MB moved before fusion, {number(found['weight_bytes'] / 1e6)} MB of it weights"
    )
    say(f"One call at batch {found['batch']}: {macs}, {moved}.")
    say()
    heaviest = [
        [n["name"], n["op"], f"{n['macs']:,}", f"{n['macs'] / (found['macs'] or 1):.1%}", number(n["bytes"] / 1e6)]
        for n in found["heaviest"]
    ]
    print_grid(["heaviest", "operator", "MACs", "share", "MB"], heaviest, left=["heaviest", "operator"])
