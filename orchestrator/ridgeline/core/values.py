"""The kinds of value that a setting can take, in each way that people write them: as flags, in YAML or in Python."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ridgeline.core.text import printable
from ridgeline_agents.protocol.settings import Fill

Item = TypeVar("Item")

# A shape as benchmark_app writes it, `x[1,3]`, and as trtexec does, `x:1x3`.
BRACKETED_SHAPE = re.compile(r"(?P<name>.*?)\[(?P<sizes>[\d,\s]*)\]\s*(?:,\s*|$)")
CROSSED_SHAPE = re.compile(r"(?:(?P<name>[^,]*):)?(?P<sizes>\d+(?:x\d+)*|scalar)\s*(?:,\s*|$)")
# Longer text is no shape, and would be slow to match.
LONGEST_SHAPES = 4096
SHAPE_HINT = "write NAME[1,3,224,224] or NAME:1x3x224x224"
# How many bounds each rule for filling an input takes.
FILL_BOUNDS = {"normal": (0,), "uniform": (2,), "constant": (1,), "count": (0, 1)}
FILL_HINT = "write normal, uniform:LOW..HIGH, constant:VALUE or count:START"
SECONDS_IN = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
# One part of a duration such as `1m30s`.
DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12}) ?([a-zµ]{1,3}) ?")
DURATION_HINT = "write a duration such as 500ms, 5s, 1m30s or 2h"


class Strict(BaseModel):
    """Refuses unknown names and infinite numbers. Its validator is built on first use, since a command uses few."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def noted(note: object, default: object) -> Any:
    """A field that carries a note, as `Annotated` would give it one."""
    field: Any = Field(default)
    field.metadata.append(note)
    return field


def notes_in(model: type[BaseModel], kind: type[Item]) -> dict[str, Item]:
    """By the names of the fields that carry them."""
    return {
        name: note for name, field in model.model_fields.items() for note in field.metadata if isinstance(note, kind)
    }


def as_list(value: Any) -> list[Any]:
    """`1,4,16`, a lone value and a list all mean a list."""
    if hasattr(value, "tolist"):  # a NumPy array or number
        value = value.tolist()
    items: list[Any] = []
    for item in value if isinstance(value, list | tuple | range) else [value]:
        if isinstance(item, str):
            items += [part.strip() for part in item.split(",")]
        else:
            items.append(item)
    return items


def distinct(values: Sequence[Item]) -> list[Item]:
    return list(dict.fromkeys(values))


def as_texts(value: Any) -> list[Any]:
    """A lone text or path, or a list of them. Commas are part of the text, since a file's name may hold one."""
    items = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]


def as_text(value: Any) -> Any:
    """A text or a path, alone or in a list of one."""
    texts = as_texts(value)
    if len(texts) != 1:
        raise ValueError("give one value for each name")
    return texts[0]


def as_assignments(value: Any) -> Mapping[Any, Any]:
    """From `NAME=VALUE` texts, or a mapping."""
    if isinstance(value, Mapping):
        return value
    assignments = {}
    for text in as_texts(value):
        if not isinstance(text, str) or "=" not in text:
            raise ValueError("write NAME=VALUE")
        for part in re.split(r",(?=[^,=]+=)", text):
            name, _, assigned = part.partition("=")
            name = name.strip()
            if name in assignments:
                raise ValueError(f"{name or 'it'} is given twice")
            assignments[name] = assigned.strip()
    return assignments


def _named(item: Any) -> Any:
    is_bare = isinstance(item, str | int | float) and "=" not in str(item)
    return f"={item}" if is_bare else item


def as_optionally_named(value: Any) -> dict[Any, Any]:
    """As `as_assignments`, but a value with no name gets the name ""."""
    if not isinstance(value, Mapping):
        value = [_named(item) for item in as_texts(value)]
    return {name: as_text(item) for name, item in as_assignments(value).items()}


def as_sizes(value: Any) -> Any:
    """`1,3`, `[1, 3]` and `1x3` mean two sizes, and `scalar` none."""
    if not isinstance(value, str):
        return value
    return re.findall(r"[^\s,x\[\]]+", value.replace("scalar", ""))


def as_shapes(value: Any) -> Mapping[Any, Any]:
    """From texts that each hold one or more shapes, or a mapping."""
    if isinstance(value, Mapping):
        return value
    shapes = {}
    for text in as_texts(value):
        if not isinstance(text, str) or len(text) >= LONGEST_SHAPES:
            raise ValueError(SHAPE_HINT)
        rest = text.strip()
        while rest:
            shape = BRACKETED_SHAPE.match(rest) or CROSSED_SHAPE.match(rest)
            if not shape:
                raise ValueError(SHAPE_HINT)
            name = (shape["name"] or "").strip("'\" ")
            if name in shapes:
                raise ValueError(f"{name} is given twice; to sweep a size, use --dim")
            shapes[name] = shape["sizes"]
            rest = rest[shape.end() :]
    return shapes


def parse_fill(text: str) -> Fill:
    rule, _, written_bounds = text.strip().partition(":")
    try:
        bounds = [float(part) for part in written_bounds.split("..")] if written_bounds else []
    except ValueError:
        raise ValueError(FILL_HINT) from None
    storable = all(abs(bound) < 2**63 for bound in bounds)
    if len(bounds) not in FILL_BOUNDS.get(rule, ()) or bounds != sorted(bounds) or not storable:
        raise ValueError(FILL_HINT)
    return Fill(rule, *bounds)


def _duration_in(unit: str, value: Any) -> Any:
    """A text with units, as a number of `unit`. A bare number is in that unit already."""
    if isinstance(value, timedelta):
        return value.total_seconds() / SECONDS_IN[unit]
    if not isinstance(value, str) or not value.strip()[-1:].isalpha():
        return value
    text = value.strip().lower()
    parts = DURATION_PART.findall(text)
    if DURATION_PART.sub("", text) or any(written not in SECONDS_IN for _, written in parts):
        raise ValueError(DURATION_HINT)
    seconds = sum(float(amount) * SECONDS_IN[written] for amount, written in parts)
    return round(seconds / SECONDS_IN[unit], 9)  # so that 1.1s and 1100 are the same point


def _without_control_characters(text: str) -> str:
    if printable(text) != text:
        raise ValueError("it holds a control character")
    return text


Listed = Annotated[list[Item], BeforeValidator(as_list), AfterValidator(distinct)]
NonEmpty = Annotated[list[Item], Field(min_length=1), BeforeValidator(as_list), AfterValidator(distinct)]
Text = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_without_control_characters)]
# It cannot be a path.
Word = Annotated[str, BeforeValidator(str), Field(pattern=r"^[\w@.+-]{1,64}$")]
FillRule = Annotated[str, AfterValidator(lambda text: str(parse_fill(text)))]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Size = Annotated[int, Field(ge=0, lt=2**31)]
Seconds = Annotated[float, BeforeValidator(partial(_duration_in, "s"))]
Milliseconds = Annotated[float, BeforeValidator(partial(_duration_in, "ms"))]
