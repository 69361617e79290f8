"""The settings that a sweep can vary, each declared once.

A field of `AxisValues` gives an axis its name, its parser and its place in the order. The field of that name in
`Settings` gives its default, and carries it to the trial. Flags, sweep files, the grid, labels, differences and replays
all follow from `AXES`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ridgeline.core.values import Listed, Milliseconds, Positive, Strict, Word, noted, notes_in
from ridgeline.core.workload import Workload, workload_asked
from ridgeline_agents.protocol.enums import Arrivals, Feeding, IoMode, Precision, Quantize, Rewrite, TextEnum
from ridgeline_agents.protocol.settings import Settings, parts_of

PROMPT, GENERATE = 128, 64
# The axes of generation. Any one of them selects it, and the others then have these values.
DEFAULT_LENGTHS = {"prompt": PROMPT, "generate": GENERATE, "depth": 0}
# Whisper's own limit for 30 s of sound.
MAX_TOKENS = 224
# A trial stores the time of every token that it generates.
MOST_TOKENS, MOST_GENERATED = 2**24, 8192
# As other tools write them.
SPELLINGS = {"f32": "fp32", "f16": "fp16"}
ANY_CASE = BeforeValidator(
    lambda given: SPELLINGS.get(given.lower(), given.lower()) if isinstance(given, str) else given
)


@dataclass(frozen=True)
class Axis:
    help: str
    metavar: str = "N,..."
    # It is taken from the field that declares the axis.
    name: str = ""
    # The flag's name, where it is not the axis's own.
    flag_name: str | None = None
    # Its values speak for themselves, so a label says `int8` rather than `precision int8`.
    bare: bool = False
    # Labels leave it out while it has its default.
    quiet_at_default: bool = False
    # It picks the way to reach a device, so its values are matched against the device's, and not crossed blindly.
    picks_binding: bool = False
    # A sweep gives it one value, not a list.
    single: bool = False
    cpu_only: bool = False
    # It is bound with the model's sizes, and so crossed there.
    sizes_the_call: bool = False
    # It has a value only when this other axis has one.
    only_with: str | None = None
    # It has a value only at these precisions.
    only_at: tuple[Precision, ...] = tuple(Precision)
    # Where two points differ in one of these, it is no further difference that only one of them has this axis.
    comes_with: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return "--" + (self.flag_name or self.name).replace("_", "-")

    @property
    def default(self) -> Any:
        return getattr(Settings(), self.name)


def _joined(kind: type[TextEnum]) -> Any:
    """The type of a value such as `positions+fusion`, which gets its members in their own order. `none` is None."""

    def parse(given: object) -> str | None:
        words = set(parts_of(given and str(given).lower())) - {"none"}  # type: ignore[arg-type]
        if not words <= set(kind):
            raise ValueError(f"write none, or any of {', '.join(kind)}, joined by +")
        return joined(kind, words)

    return BeforeValidator(parse)


def joined(kind: type[TextEnum], words: Collection[str]) -> str | None:
    return "+".join(word for word in kind if word in words) or None


def _axis(*args: Any, **kwargs: Any) -> Any:
    """A field with the Axis that these arguments make. It is an empty list by default, unless `unset` is given."""
    unset = kwargs.pop("unset", [])
    return noted(Axis(*args, **kwargs), unset)


Gap = Annotated[Milliseconds, Field(ge=0, le=60_000)]
Generated = Annotated[int, Field(ge=2, le=MOST_GENERATED)]


class RuntimeValues(Strict):
    """The axes that a calibration has too."""

    runtime: Listed[Word] = _axis(
        "onnxruntime, openvino, llamacpp, torch, mnn, tensorrt, armnn; NAME@ENV picks an environment.",
        "NAME,...",
        bare=True,
        picks_binding=True,
    )
    provider: Listed[Word] = _axis(
        "Such as cuda, webgpu or CpuAcc. Default: the device's best.",
        "NAME,...",
        bare=True,
        picks_binding=True,
        comes_with=("device", "runtime"),
    )


class AxisValues(RuntimeValues):
    """The values that a sweep asks for on each axis. An empty list takes the default."""

    precision: Listed[Annotated[Precision, ANY_CASE]] = _axis(
        "fp32, tf32, fp16, bf16, int8, mixed, int4; for GGUF, such as q4_k_m. Default: the file's own.",
        "P,...",
        bare=True,
    )
    io: Listed[Annotated[IoMode, ANY_CASE]] = _axis(
        "host times the copies too; device does not. Default: host.", "MODE,..."
    )
    batch: Listed[Annotated[int, Field(ge=1, le=2**20)]] = _axis(
        "Samples in a call, or sequences generated together. Default: 1.", sizes_the_call=True
    )
    threads: Listed[Annotated[int, Field(ge=1, le=1024)]] = _axis(
        "CPU threads over all streams. Default: all usable cores.", cpu_only=True, comes_with=("device",)
    )
    streams: Listed[Annotated[int, Field(ge=1, le=256)]] = _axis("Calls in flight at once. Default: 1.")
    idle_ms: Listed[Gap] = _axis(
        "An idle gap before each call, such as 20 or 1s. Default: 0.", "MS,...", quiet_at_default=True
    )
    offered_rate: Positive | Listed[Positive] | None = _axis(
        "Measure under a load of this many samples a second. With --search: the rate to keep up with.",
        flag_name="rate",
        unset=None,
    )
    arrivals: Arrivals = _axis(
        "How samples arrive: poisson or paced. Default: poisson.",
        "KIND",
        single=True,
        only_with="offered_rate",
        comes_with=("offered_rate",),
        unset=Arrivals.POISSON,
    )
    batch_delay_ms: Listed[Gap] = _axis(
        "With --rate: the longest that a sample waits for its batch to fill. Default: until it is full.",
        "MS,...",
        only_with="offered_rate",
        comes_with=("offered_rate",),
    )
    prompt: Listed[Annotated[int, Field(ge=1, le=MOST_TOKENS)]] = _axis(
        f"Generate text, after a prompt of so many tokens. Default: {PROMPT}.", sizes_the_call=True
    )
    generate: Listed[Generated] = _axis(f"Generate text, of so many tokens. Default: {GENERATE}.", sizes_the_call=True)
    depth: Listed[Annotated[int, Field(ge=0, le=MOST_TOKENS)]] = _axis(
        "Generate text, with so many tokens in the cache before the prompt. Default: 0.", sizes_the_call=True
    )
    max_tokens: Listed[Generated] = _axis(
        f"For an encoder with a decoder: the longest answer. Default: {MAX_TOKENS}.", sizes_the_call=True
    )
    rewrite: Listed[Annotated[str | None, _joined(Rewrite)]] = _axis(
        "Exact rewrites, joined by +: outputs, weights, positions, fusion; or none.", "R,..."
    )
    quantize: Listed[Annotated[str | None, _joined(Quantize)]] = _axis(
        "How int8 is made: dynamic, static or weights, with +rows, +percentile or +8bit.",
        "Q,...",
        only_at=(Precision.INT8, Precision.MIXED),
        comes_with=("precision",),
    )
    requests: Listed[Annotated[str | None, _joined(Feeding)]] = _axis(
        "How requests are fed, joined by +: sorted, uint8, jpeg; or none.", "F,...", sizes_the_call=True
    )

    @property
    def kind(self) -> Workload:
        return workload_asked(vars(self))

    def values_on(self, axis: Axis) -> list[Any]:
        """Empty if none was asked for."""
        asked = getattr(self, axis.name)
        if not asked and axis.name in self.kind.axes:
            return [self.kind.axes[axis.name]]
        if asked is None:
            return []
        return asked if isinstance(asked, list) else [asked]


# The axes that a sweep can name. Each has a flag.
SWEPT_AXES = tuple(replace(axis, name=name) for name, axis in notes_in(AxisValues, Axis).items())
# The interpreter has no flag of its own: `--runtime NAME@ENV` picks it.
PYTHON = Axis("The agent's environment.", name="python", picks_binding=True, comes_with=("device", "runtime"))
# Every axis, in the order of labels.
AXES = tuple(sorted([*SWEPT_AXES, PYTHON], key=lambda axis: not axis.picks_binding))
AXIS_NAMED = {axis.name: axis for axis in AXES}


def asking_for(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a sweep's axes that lead to a point with these stored settings, and to no other."""
    values = {axis.name: settings[axis.name] for axis in SWEPT_AXES if settings.get(axis.name) is not None}
    if settings.get("python"):
        values["runtime"] += "@" + settings["python"]
    return values
