"""Say how fast a model would be on every known device, without running it. Loads and idle gaps must be swept."""

import functools
from typing import Annotated, Any

import typer

from ridgeline.cli.options import Device, Dim, Json, Label, Shape, Verbose, axis, given, with_axis_flags
from ridgeline.cli.terminal import print_json, print_table, say, say_all
from ridgeline.lab.connect import connect
from ridgeline.measure.planning.spec import SweepSpec, parse_spec
from ridgeline.views.answers.predict import Prediction, by_device, closing_notes, verdicts

# It takes their flags only to say so.
ONLY_MEASURED = ("idle_ms", "offered_rate", "arrivals", "batch_delay_ms")


def _print(rows: list[Prediction], verbose: bool) -> None:
    for device in by_device(rows):
        say(f"{device.title}; {device.shared}", "bold")
        print_table(device.table)
        say_all(device.doubts, "yellow")
        if verbose:
            say_all(device.rests_on + device.track_records)
        say()
    for verdict in verdicts(rows):
        say(f"Verdict: {verdict}", "bold")
    say_all(closing_notes(rows))


@functools.partial(with_axis_flags, hidden=ONLY_MEASURED)
def run(
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Files, folders, Hub names or builtin:NAME.")],
    *,
    machine: Annotated[list[str] | None, axis("Machines by name. Default: all that are known.", "NAME,...")] = None,
    device: Device = None,
    label: Label = None,
    dim: Dim = None,
    shape: Shape = None,
    verbose: Verbose = False,
    as_json: Json = False,
    **_axes: Any,
) -> None:
    settings = {name: value for name, value in context.params.items() if name in SweepSpec.model_fields}
    spec = parse_spec(given(settings))
    with connect() as lab:
        rows = lab.predict(spec)
    if as_json:
        print_json(rows)
    else:
        _print(rows, verbose)
    raise typer.Exit(0 if any(row.latency_low_ms for row in rows) else 1)
