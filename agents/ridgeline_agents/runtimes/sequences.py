"""What an adapter provides for a decoder: token ids in, and logits or the next tokens out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from ridgeline_agents.protocol.decoders import Decoder
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.runtimes import Array, Call, Executed, Feed, Layer, Unsupported


class Sequences(ABC):
    """A batch of sequences that grow together. Arrays of tokens have a row for each."""

    # How the runtime remembers them, and its bytes for one token of one sequence.
    cache_use: CacheUse
    token_bytes: int
    # For a runtime in a process of its own: its seconds of work so far, which leave out our talk with it. Such a one
    # begins each `generate` with a step that is not counted, and needs no other warming up.
    worked_s: float | None = None

    @abstractmethod
    def append(self, tokens: Array) -> Array:
        """Returns each sequence's logits for its next token, which stay valid until more are appended."""

    def generate(self, latest: Array, steps: int) -> Iterator[Array]:
        """Append `latest`, and yield the likeliest next tokens, so many times. The last are not appended.

        A runtime that chooses tokens itself overrides this, and yields each as soon as it has it.
        """
        for _ in range(steps):
            latest = self.append(latest).argmax(axis=-1, keepdims=True)
            yield latest

    def attend_to(self, encoded: Feed) -> None:
        """Take an encoder's inputs and outputs, by name, for all the passes that follow."""
        raise Unsupported("This runtime cannot join an encoder to a decoder.")

    @abstractmethod
    def reset(self) -> None:
        """Forget all tokens."""

    @abstractmethod
    def profile(self, call: Call, runs: int) -> list[Layer]:
        """As a session's, for a call that appends one token to these sequences."""


class DecoderSession(Protocol):
    def sequences(self, batch: int, capacity: int) -> Sequences:
        """Empty ones, with room for so many tokens each. A session has several in use at once."""

    def executed(self) -> Executed: ...


class TokenizingSession(DecoderSession, Protocol):
    """For a format that holds its own tokenizer."""

    def tokenize(self, text: str) -> list[int]: ...


class ScoringSession(DecoderSession, Protocol):
    def score(self, tokens: list[int]) -> Array:
        """The logits at each position of the second half, but the last. The session is of no use afterwards."""


class GraphSequences(Sequences):
    """For a decoder that is a graph, and so must be fed the mask and the positions that go with its tokens."""

    def __init__(self, decoder: Decoder, batch: int, capacity: int) -> None:
        self._decoder = decoder
        self._batch = batch
        self._length = 0
        # Made once, so that a step only takes views of them.
        self._ones = np.ones(batch * capacity, decoder.mask.dtype if decoder.mask else np.int8)
        self._positions = np.tile(np.arange(capacity), (batch, 1))
        self._constants = {given.name: np.full(given.shape, given.fill.low, given.dtype) for given in decoder.constants}

    def _attended(self, encoded: Feed) -> Feed:
        return {each.name: np.ascontiguousarray(encoded[each.source], each.dtype) for each in self._decoder.attended}

    def attend_to(self, encoded: Feed) -> None:
        self._constants |= self._attended(encoded)

    def _feed(self, tokens: Array) -> Feed:
        decoder, end = self._decoder, self._length + tokens.shape[1]
        feed = {decoder.tokens.name: np.ascontiguousarray(tokens, decoder.tokens.dtype), **self._constants}
        if decoder.mask:
            feed[decoder.mask.name] = self._ones[: self._batch * end].reshape(self._batch, end)
        if decoder.positions:
            positions = self._positions[:, self._length : end]
            feed[decoder.positions.name] = np.ascontiguousarray(positions, decoder.positions.dtype)
        if decoder.cache_positions:
            feed[decoder.cache_positions.name] = np.arange(self._length, end, dtype=decoder.cache_positions.dtype)
        if decoder.token_types:
            feed[decoder.token_types.name] = np.zeros(tokens.shape, decoder.token_types.dtype)
        if decoder.branch:
            feed[decoder.branch] = np.array([self._length > 0])
        return feed

    @abstractmethod
    def _forward(self, feed: Feed) -> Array:
        """One pass that adds to the cache, on every input but the cache's. Returns the last position's logits."""

    def append(self, tokens: Array) -> Array:
        logits = self._forward(self._feed(tokens))
        self._length += tokens.shape[1]
        return logits

    def reset(self) -> None:
        self._length = 0
