"""Arguments and flags that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Sweep = Annotated[str | None, typer.Argument(metavar="SWEEP", help="A name or id. Default: the latest.")]
Dim = Annotated[list[str] | None, typer.Option(metavar="NAME=N,...", help="Values for a named size. Repeatable.")]
Shape = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="SHAPE", help="An input's shape: x[1,3,224,224] or x:1x3x224x224. Repeatable."),
]


Input = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]FILE", help="Real samples, from .npy or .npz. Calls take them in turn. Repeatable."),
]
Fill = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=RULE", help="normal, uniform:LOW..HIGH, constant:VALUE or count:START. Repeatable."),
]


def axis(help: str, metavar: str = "N,...") -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=help)
    return option
