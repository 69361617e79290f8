"""The help of a sweep's settings that are neither axes nor limits, for both the commands and the lab's forms."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Flag:
    help: str
    metavar: str
    # It may be given several times.
    repeats: bool = False
    # It takes a list, with commas or by being given again.
    takes_list: bool = False
    # Its label on a form. By default, its name.
    title: str = ""
    # That of the spec's field.
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def named(self, name: str) -> Self:
        return replace(self, name=name, title=self.title or name.capitalize())


def _named(**flags: Flag) -> dict[str, Flag]:
    return {name: flag.named(name) for name, flag in flags.items()}


# A form takes these as uploads.
FILE_FLAGS = _named(
    input=Flag(
        "Real samples: text, a table, arrays, or a folder of pictures, recordings or arrays.",
        "[NAME=]FILE",
        repeats=True,
    ),
    tokenizer=Flag("A tokenizer.json, its folder, or hf:OWNER/REPO. Default: the model's own.", "T"),
    preprocess=Flag("A preprocessor_config.json, its folder, or hf:OWNER/REPO. Default: the model's own.", "P"),
    labels=Flag("The class or the transcript of each sample.", "FILE"),
    parent=Flag("The fp32 model, or wide GGUF file, to check a narrower file against.", "MODEL"),
)
FLAGS = _named(
    option=Flag("Values for a runtime option.", "KEY=V,...", repeats=True),
    machine=Flag("Machines by name. Default: all that are online.", "NAME,...", takes_list=True),
    device=Flag("Devices by kind, or by part of their name.", "DEVICE,...", takes_list=True),
    label=Flag("Only machines with this label.", "KEY=VALUE", repeats=True),
    column=Flag("A table's heading for text, text_pair, file or label.", "[ROLE=]NAME", repeats=True),
    dim=Flag("Values for a named size.", "NAME=N,...", repeats=True, title="Named sizes"),
    shape=Flag("An input's shape: x[1,3,224,224] or x:1x3x224x224.", "SHAPE", repeats=True),
    fill=Flag("normal, uniform:LOW..HIGH, constant:VALUE or count:START.", "NAME=RULE", repeats=True),
    audio=Flag("The input or output that is sound, for a real-time factor.", "NAME=HZ"),
    tolerance=Flag("The error past which outputs are wrong: relative L2, or KL for generation.", "[P=]E", repeats=True),
    output=Flag("The outputs that you use. The others may be dropped.", "NAME,...", takes_list=True),
    name=Flag("A name for the sweep.", "TEXT"),
    tag=Flag("A label for `history`, such as commit=1a2b3c.", "KEY=VALUE", repeats=True),
    rounds=Flag("Run exactly this many trials of each point.", "N"),
    budget=Flag("What a point may use to settle its comparisons. Default: 3s.", "TIME"),
    timeout=Flag("When a trial counts as hung. Default: 5m.", "TIME"),
    wait=Flag("How long to wait for an absent machine. Default: 10m.", "TIME"),
)


OPTIMIZE_FLAGS = _named(
    optimize=Flag("Find the fastest build that is still right, by throughput, latency or cost.", "AIM"),
    time_limit=Flag("How long each machine may measure. Default: 10m.", "TIME", title="Time limit"),
)


def with_keywords(keywords: Iterable[tuple[str, object]], before: str | None = None) -> Callable[[Function], Function]:
    """Shows in a function's signature the names and types that its `**` parameter takes. Each defaults to None.

    They come before the parameter that `before` names, or else before all that are keyword-only.
    """
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword_only, default=None, annotation=kind) for name, kind in keywords]

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        positional = sum(parameter.kind != keyword_only for parameter in own)
        place = [parameter.name for parameter in own].index(before) if before else positional
        function.__signature__ = signature.replace(parameters=[*own[:place], *added, *own[place:]])  # type: ignore[attr-defined]
        return function

    return decorate
