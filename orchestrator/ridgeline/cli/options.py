"""Arguments and flags that several commands share, and those that follow from the axes and the limits."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any, Literal

import typer

from ridgeline.core.axes import SWEPT_AXES
from ridgeline.core.flags import FILE_FLAGS, FLAGS, Flag, Function, with_keywords
from ridgeline.core.limits import LIMIT_FLAGS


def axis(help: str, metavar: str = "N,...") -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=help)
    return option


def _option(flag: Flag) -> typer.models.OptionInfo:
    help = f"{flag.help} Repeatable." if flag.repeats else flag.help
    option: typer.models.OptionInfo = typer.Option(flag.flag, metavar=flag.metavar, help=help)
    return option


def _as_text(option: typer.models.OptionInfo, is_many: bool) -> object:
    """Values stay text, since the spec parses them."""
    return Annotated[list[str] | None, option] if is_many else Annotated[str | None, option]


def with_flags(flags: Iterable[Flag], before: str | None = None) -> Callable[[Function], Function]:
    """The command takes them in its `**` parameter. `before` is the one of its own that they precede in its help."""
    keywords = [(flag.name, _as_text(_option(flag), flag.repeats or flag.takes_list)) for flag in flags]
    return with_keywords(keywords, before)


def with_axis_flags(command: Function, hidden: Collection[str] = ()) -> Function:
    """As `with_flags`, for every axis. Those named in `hidden` are left out of its help."""
    keywords = []
    for each in SWEPT_AXES:
        option = typer.Option(each.flag, metavar=each.metavar, help=each.help, hidden=each.name in hidden)
        keywords.append((each.flag_name or each.name, _as_text(option, not each.single)))
    return with_keywords(keywords)(command)


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that were left out, so that a spec's own defaults hold."""
    from ridgeline.measure.planning.spec import named_files  # slow to load

    values = {name: value for name, value in flags.items() if value not in (None, (), [])}
    return values | {"input": named_files(values["input"])} if "input" in values else values


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print every figure and note.")]
Calibrate = Annotated[bool | None, typer.Option(help="First measure ceilings that a device lacks. Default: yes.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Sweep = Annotated[str | None, typer.Argument(metavar="SWEEP", help="A name or id. Default: your latest.")]
Dim = Annotated[list[str] | None, _option(FLAGS["dim"])]
Shape = Annotated[list[str] | None, _option(FLAGS["shape"])]
Tokenizer = Annotated[str | None, _option(FILE_FLAGS["tokenizer"])]
Preprocess = Annotated[str | None, _option(FILE_FLAGS["preprocess"])]
Column = Annotated[list[str] | None, _option(FLAGS["column"])]
Provider = Annotated[list[str] | None, axis("Such as cuda, webgpu or CpuAcc. Default: the device's best.", "NAME,...")]
Machine = Annotated[list[str] | None, _option(FLAGS["machine"])]
Device = Annotated[list[str] | None, _option(FLAGS["device"])]
Label = Annotated[list[str] | None, _option(FLAGS["label"])]
MaxLatency = Annotated[str | None, _option(LIMIT_FLAGS["max_latency_ms"])]
Percentile = Annotated[float | None, _option(LIMIT_FLAGS["percentile"])]
By = Annotated[
    Literal["speed", "cost"],
    typer.Option(help="By cost, the cheapest wins; with --rate, on as many machines as it takes."),
]
WithSamples = Annotated[
    bool, typer.Option("--with-samples", help="Save some of your own samples as its examples, not made-up ones.")
]
