"""What a point asks for: its settings, and what the model is fed."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ridgeline_agents.protocol.enums import Arrivals, IoMode, Precision
from ridgeline_agents.protocol.files import ModelFiles

# The first file of packed requests.
REQUESTS_INDEX = "requests.json"
# Beside it, for sound: each request's length. For pairs of texts: a number for each one's first text.
SECONDS_FILE, QUERIES_FILE = "seconds.npy", "queries.npy"
# For pictures: each channel's scale and offset from bytes, and all the values as `Feeding.JPEG` gives them.
PIXELS_FILE, JPEG_FILE = "pixels.npy", "jpeg.values"
# A text's UTF-8 bytes, as an array, for a model that holds its own tokenizer.
TEXT_FILE = "text.npy"


@dataclass(frozen=True)
class Fill:
    """How an input gets values: `normal`, `uniform` over low..high, `constant` low, or `count` up from low."""

    rule: str
    low: float = 0
    high: float = 0

    def __str__(self) -> str:
        low, high = (int(bound) if bound == int(bound) else bound for bound in (self.low, self.high))
        details = {"uniform": f":{low}..{high}", "constant": f":{low}", "count": f":{low}"}
        return self.rule + details.get(self.rule, "")


@dataclass(frozen=True)
class Samples:
    """Real values for an input: a `.npy` file, or the `member` of a `.npz`. `axis` counts its `count` samples.

    Or else a `member` of packed requests, each with its own shape. `axis` is then the batch axis, if they lack it.
    """

    file: ModelFiles
    member: str | None
    axis: int | None
    count: int

    @property
    def are_requests(self) -> bool:
        return any(file.path == REQUESTS_INDEX for file in self.file.files)


@dataclass(frozen=True)
class SizeOf:
    """A size that each request has for itself: that of one axis of an input with real samples."""

    input: str
    axis: int


@dataclass(frozen=True)
class VaryingAxis:
    """An axis whose size changes from request to request, up to `most`."""

    axis: int
    follows: SizeOf
    most: int


@dataclass(frozen=True)
class Input:
    """One model input with every size bound. With `samples`, the fill is not used.

    Where sizes are `varying`, `shape` is that of the call nearest to the average. An input with `length_of` is filled
    with that size of each request.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    batch_axis: int | None
    fill: Fill
    samples: Samples | None = None
    varying: tuple[VaryingAxis, ...] = ()
    length_of: SizeOf | None = None

    @property
    def single(self) -> Input:
        """The same input at batch 1. Varying sizes are at their most, so that it is the same whatever the batch was."""
        sizes = {varying.axis: varying.most for varying in self.varying}
        if self.batch_axis is not None:
            sizes[self.batch_axis] = 1
        return replace(self, shape=tuple(sizes.get(axis, size) for axis, size in enumerate(self.shape)))


@dataclass(frozen=True)
class Audio:
    """The input or output that holds sound, and its samples a second."""

    name: str
    hz: float


@dataclass(frozen=True)
class Settings:
    """What was asked of the runtime. `threads` is the total over all streams. `python` names an environment."""

    runtime: str = "onnxruntime"
    precision: Precision = Precision.FP32
    batch: int = 1
    threads: int | None = None
    streams: int = 1
    io: IoMode = IoMode.HOST
    provider: str | None = None
    python: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    idle_ms: float = 0
    offered_rate: float | None = None
    arrivals: Arrivals | None = None
    # Under a load, the longest that a sample waits for its batch to fill. With None, it waits until it is full.
    batch_delay_ms: float | None = None
    # For generation, in tokens: the prompt, those generated, and those in the cache before the prompt.
    prompt: int | None = None
    generate: int | None = None
    depth: int | None = None
    # For an encoder with a decoder: the most tokens in an answer.
    max_tokens: int | None = None
    # Each is some members of `Rewrite`, `Quantize` or `Feeding`, joined by "+".
    rewrite: str | None = None
    quantize: str | None = None
    requests: str | None = None


def parts_of(joined: str | None) -> tuple[str, ...]:
    return tuple(joined.split("+")) if joined else ()
