"""A sweep as asked for. Flags, YAML files and Python all arrive here, so they accept the same things."""

import contextlib
import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ridgeline.analysis.choice import Limits
from ridgeline.errors import RidgelineError, choices
from ridgeline.text import printable
from ridgeline_agents.protocol.settings import Fill

MAX_POINTS = 10_000
_BRACKETED = re.compile(r"(?P<name>.*?)\[(?P<sizes>[\d,\s]*)\]\s*(?:,\s*|$)")
_CROSSED = re.compile(r"(?:(?P<name>[^,]*):)?(?P<sizes>\d+(?:x\d+)*|scalar)\s*(?:,\s*|$)")


def _listed(value: Any) -> Any:
    """`1,4,16`, a lone value and a list all mean a list."""
    items = value if isinstance(value, list | tuple | range) else [value]
    return [part.strip() if isinstance(part, str) else part for item in items for part in _split(item)]


def _split(item: Any) -> list[Any]:
    return item.split(",") if isinstance(item, str) else [item]


def _texts(value: Any) -> Any:
    return (
        [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
        if isinstance(value, list | tuple)
        else _texts([value])
    )


def _assignments(value: Any, bare: bool = False) -> Any:
    """`NAME=VALUE` texts, or a mapping. With `bare`, a lone value gets the name ""."""
    if isinstance(value, Mapping):
        return value
    pairs = {}
    for item in _texts(value):
        text = f"={item}" if bare and "=" not in str(item) else item
        if not isinstance(text, str) or "=" not in text:
            raise ValueError("write NAME=VALUE")
        for part in re.split(r",(?=[^,=]+=)", text):
            name, _, assigned = part.partition("=")
            if name.strip() in pairs:
                raise ValueError(f"{name.strip() or 'it'} is given twice")
            pairs[name.strip()] = assigned.strip()
    return pairs


def _sizes(value: Any) -> Any:
    return re.findall(r"[^\s,x\[\]]+", value.replace("scalar", "")) if isinstance(value, str) else value


def _shapes(value: Any) -> Any:
    """benchmark_app's `x[1,3]` and trtexec's `x:1x3`, or a mapping."""
    if isinstance(value, Mapping):
        return value
    shapes = {}
    for text in _texts(value):
        rest = text.strip() if isinstance(text, str) and len(text) < 4096 else "?"
        while rest:
            found = _BRACKETED.match(rest) or _CROSSED.match(rest)
            if not found:
                raise ValueError("write NAME[1,3,224,224] or NAME:1x3x224x224")
            name = (found["name"] or "").strip("'\" ")
            if name in shapes:
                raise ValueError(f"{name} is given twice; to sweep a size, use --dim")
            shapes[name], rest = found["sizes"], rest[found.end() :]
    return shapes


def _named_or_not(value: Any) -> Any:
    return {name: _texts(item)[0] for name, item in _assignments(value, bare=True).items()}


def parse_fill(text: str) -> Fill:
    rule, _, rest = text.strip().partition(":")
    with contextlib.suppress(ValueError):
        bounds = [float(part) for part in rest.split("..")] if rest else []
        wanted = {"normal": [0], "uniform": [2], "constant": [1], "count": [0, 1]}.get(rule, [])
        if len(bounds) in wanted and bounds == sorted(bounds) and all(abs(bound) < 2**63 for bound in bounds):
            return Fill(rule, *bounds)
    raise ValueError("write normal, uniform:LOW..HIGH, constant:VALUE or count:START")


def _distinct(values: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _printable(text: str) -> str:
    if printable(text) != text:
        raise ValueError("it holds a control character")
    return text


Text = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_printable)]
# It cannot be a path.
Word = Annotated[str, BeforeValidator(str), Field(pattern=r"^[\w@.+-]{1,64}$")]
Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8"]
Rule = Annotated[str, AfterValidator(lambda text: str(parse_fill(text)))]
Positive = Annotated[float, Field(gt=0)]
Size = Annotated[int, Field(ge=0, lt=2**31)]
Axis = (BeforeValidator(_listed), AfterValidator(_distinct))


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Selection(Strict):
    """Where to run. An empty list takes its default."""

    runtime: Annotated[list[Word], *Axis] = []
    provider: Annotated[list[Word], *Axis] = []
    machine: Annotated[list[Text], *Axis] = []
    device: Annotated[list[Text], *Axis] = []
    label: Annotated[dict[Text, Annotated[list[Text], *Axis]], BeforeValidator(_assignments)] = {}
    wait: Annotated[float, Field(ge=0, le=30 * 86_400)] = 600


Spec = TypeVar("Spec", bound=Strict)


class Goal(Strict):
    """What a result must meet. `rate` is samples arriving each second."""

    max_latency_ms: Positive | None = None
    percentile: Annotated[float, Field(ge=50, lt=100)] = 50
    max_memory_mb: Positive | None = None
    max_error: Annotated[float, Field(ge=0)] | None = None
    rate: Positive | None = None
    arrivals: Literal["poisson", "paced"] = "poisson"

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Goal.model_fields})


class SweepSpec(Selection, Goal):
    """Models times settings times devices. An empty axis takes its default.

    With `search`, only enough is measured to find the best point that meets the goal.
    """

    models: Annotated[list[Text], BeforeValidator(_texts), Field(min_length=1), AfterValidator(_distinct)]
    name: Annotated[Text, Field(max_length=200)] | None = None
    batch: Annotated[list[Annotated[int, Field(ge=1, le=2**20)]], *Axis] = []
    threads: Annotated[list[Annotated[int, Field(ge=1, le=1024)]], *Axis] = []
    streams: Annotated[list[Annotated[int, Field(ge=1, le=256)]], *Axis] = []
    dim: Annotated[dict[Text, Annotated[list[Size], Field(min_length=1), *Axis]], BeforeValidator(_assignments)] = {}
    shape: Annotated[dict[str, Annotated[tuple[Size, ...], BeforeValidator(_sizes)]], BeforeValidator(_shapes)] = {}
    precision: Annotated[list[Precision], *Axis] = []
    io: Annotated[list[Literal["host", "device"]], *Axis] = []
    option: Annotated[dict[Word, Annotated[list[Word], Field(min_length=1), *Axis]], BeforeValidator(_assignments)] = {}
    input: Annotated[dict[str, Text], BeforeValidator(_named_or_not)] = {}
    fill: Annotated[dict[Text, Rule], BeforeValidator(_assignments)] = {}
    parent: Annotated[Text, BeforeValidator(lambda value: _texts(value)[0] if value else value)] | None = None
    tolerance: Annotated[
        dict[Literal[Precision, ""], Annotated[float, Field(ge=0)]], BeforeValidator(_named_or_not)
    ] = {}
    rounds: Annotated[int, Field(ge=1, le=1000)] | None = None
    budget: Annotated[float, Field(gt=0, le=86_400)] = 3
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 300
    calibrate: bool = True
    idle_ms: Annotated[list[Annotated[float, Field(ge=0, le=60_000)]], *Axis] = []
    offered_rate: Positive | None = None
    search: bool = False


def parse_spec(values: Mapping[str, Any], origin: str | None = None) -> SweepSpec:
    return parse(SweepSpec, values, origin)


def parse(kind: type[Spec], values: Mapping[str, Any], origin: str | None = None) -> Spec:
    """Validate, with one plain message about the first fault. `origin` names the file; without it, keys are flags."""
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        fault = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = str(fault["loc"][0])
    where = f"{origin}: {key}" if origin else f"--{key.replace('_', '-')}"
    if fault["type"] == "extra_forbidden":
        raise RidgelineError(f"{where} is not a setting. {choices(key, kind.model_fields)}")
    if key == "models" and fault["type"] in ("missing", "too_short"):
        raise RidgelineError(f"{origin or 'The sweep'} names no models.")
    problem = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").split(", unable to")[0]
    raise RidgelineError(f"{where} cannot be {reprlib.repr(fault['input'])}: {problem}.")
