"""A language model with a cache, as far as driving it needs."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from ridgeline_agents.protocol.settings import Input, Settings

# The option that sets the arithmetic of products with packed weights, and its value for int8.
ACCURACY_LEVEL, INT8_LEVEL = "accuracy_level", 4
# Options of llama.cpp.
CACHE_TYPE, GPU_LAYERS = "cache_type", "gpu_layers"
# So many packed weights share a scale, as in onnxruntime-genai's builder and llama.cpp's Q4_0.
BLOCK_SIZE = 32
# A decoder's encoder lies beside it, under this name.
ENCODER_FILE = "_main.encoder.onnx"


@dataclass(frozen=True)
class TypedInput:
    name: str
    dtype: str


@dataclass(frozen=True, kw_only=True)
class CachePart:
    """The keys or the values of one layer: the input that takes them, and the output that gives them back longer.

    `sizes` are those for one token of one sequence. The batch's axis may count the heads too.
    """

    past: str
    present: str
    dtype: str
    sizes: tuple[int, ...]
    length_axis: int
    batch_axis: int = 0
    # It holds the encoder's keys or values, which only the first pass gives.
    of_encoder: bool = False

    @property
    def element_bytes(self) -> int:
        """A type's name has its bits, as `float16` does."""
        bits = re.search(r"\d+", self.dtype)
        return int(bits[0]) // 8 if bits else 1

    def shape(self, batch: int, length: int) -> tuple[int, ...]:
        growing = {self.batch_axis: batch * self.sizes[self.batch_axis], self.length_axis: length}
        return tuple(growing.get(axis, size) for axis, size in enumerate(self.sizes))


@dataclass(frozen=True, kw_only=True)
class Attended:
    """An input of a decoder that takes its encoder's input or output `source`. A size that varies is 0."""

    name: str
    source: str
    dtype: str
    sizes: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Answering:
    """How a decoder answers its encoder. It takes the likeliest token that is not suppressed, until one that `ends`."""

    # The tokens that each of the first places may have, such as Whisper's languages.
    start: tuple[tuple[int, ...], ...]
    ends: tuple[int, ...]
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """The ports are those of a graph. A runtime that takes token ids needs none, so they all have defaults."""

    vocabulary: int
    # The most tokens that it has positions for, if that is known.
    context: int | None
    tokens: TypedInput = TypedInput("input_ids", "int64")
    mask: TypedInput | None = None
    positions: TypedInput | None = None
    # In a merged export, the input that says whether there is a past.
    branch: str | None = None
    logits: str = "logits"
    cache: tuple[CachePart, ...] = ()
    # Whether its attention can add a token to a buffer in place.
    can_share_cache: bool = False
    # The positions again, as one row for the whole batch.
    cache_positions: TypedInput | None = None
    # They are all 0.
    token_types: TypedInput | None = None
    # Inputs that hold one value at every pass, such as the number of positions that get logits.
    constants: tuple[Input, ...] = ()
    # For one that has an encoder.
    attended: tuple[Attended, ...] = ()
    answering: Answering | None = None
    # Some of its layers keep only so many tokens. Counting all as such errs on the low side.
    window: int | None = None

    def cache_bytes(self, batch: int, length: int) -> int:
        length = min(length, self.window or length)
        return sum(math.prod(part.shape(batch, length)) * part.element_bytes for part in self.cache)

    def shapes(self, batch: int, new: int, past: int) -> dict[str, tuple[int, ...]]:
        """Of every input, for a pass over `new` tokens that follow `past` others."""
        by_token = [given for given in (self.tokens, self.positions, self.token_types) if given]
        shapes: dict[str, tuple[int, ...]] = {given.name: (batch, new) for given in by_token}
        shapes |= {given.name: given.shape for given in self.constants}
        shapes |= {given.name: (batch, *(size or 1 for size in given.sizes[1:])) for given in self.attended}
        if self.mask:
            shapes[self.mask.name] = (batch, past + new)
        if self.cache_positions:
            shapes[self.cache_positions.name] = (new,)
        if self.branch:
            shapes[self.branch] = (1,)
        return shapes | {part.past: part.shape(batch, past) for part in self.cache}

    @property
    def by_token(self) -> list[TypedInput]:
        """The inputs whose last axis has a place for each token."""
        inputs = (self.tokens, self.mask, self.positions, self.cache_positions, self.token_types)
        return [given for given in inputs if given]

    @property
    def varying_axes(self) -> dict[str, list[int]]:
        axes = {given.name: [0 if given is self.cache_positions else 1] for given in self.by_token}
        for each in self.attended:
            axes[each.name] = [axis for axis, size in enumerate(each.sizes) if axis and not size]
        return axes | {part.past: [part.length_axis] for part in self.cache}


@dataclass(frozen=True, kw_only=True)
class Lengths:
    """Of one generation, in tokens."""

    prompt: int
    generate: int
    depth: int

    @classmethod
    def of(cls, settings: Settings) -> Lengths:
        assert settings.prompt and settings.generate
        return cls(depth=settings.depth or 0, prompt=settings.prompt, generate=settings.generate)

    @property
    def given(self) -> int:
        """The tokens that are fed before any is generated."""
        return self.depth + self.prompt

    @property
    def total(self) -> int:
        return self.given + self.generate

    @property
    def mean_past(self) -> int:
        """The tokens in the cache at the middle step of decoding."""
        return self.given + (self.generate - 2) // 2
