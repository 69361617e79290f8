"""Times generation. A decoder reads a prompt, then chooses the likeliest token again and again. A call is one step."""

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.processes.program import TurnChannel
from ridgeline_agents.protocol.decoders import Decoder, Lengths
from ridgeline_agents.protocol.enums import CacheUse, WindowEnd
from ridgeline_agents.protocol.measurements import Executed, Layer
from ridgeline_agents.protocol.settings import TEXT_FILE
from ridgeline_agents.runtimes import Load
from ridgeline_agents.runtimes.sequences import DecoderSession, Sequences, TokenizingSession
from ridgeline_agents.scenarios import scenario_of
from ridgeline_agents.trial import timing
from ridgeline_agents.trial.loading import LocalModel, timed_load
from ridgeline_agents.trial.slices import MOST_TURNS, Counters, Sliced, Slicer, Turns, lost_a_core, settled_call_s
from ridgeline_agents.trial.tensors import Array, Feed
from ridgeline_agents.trial.timing import MAX_CALLS, WarmUp, Window, now

# Each sequence starts this much further into a real text than the one before.
TEXT_STRIDE = 257
# On average, in any language.
MOST_TOKEN_BYTES = 16
# A trial repeats short generations for about this long.
TRIAL_S = 0.3
# The generation whose steps begin each turn. It is short, so that its cache takes no room.
SPARE = Lengths(depth=0, prompt=1, generate=16)
# Some runtimes prepare each new length once. That is notable only beside a short step, so this long is enough.
FIRST_GENERATION_S = 0.7
TIMERS = {
    CacheUse.SHARED: "token to token; the cache grows in place",
    CacheUse.COPIED: "token to token; the cache is copied on the device",
    CacheUse.ON_HOST: "token to token; the cache goes through the host",
}


def _decoder_of(model: LocalModel) -> Decoder:
    assert model.decoder
    return model.decoder


def open_decoder(model: LocalModel, profiling: bool = False) -> tuple[DecoderSession, float]:
    """A session for sequences of any length, and the seconds that loading took."""
    decoder = _decoder_of(model)
    shapes = decoder.shapes(model.settings.batch, new=1, past=1)
    load = Load(model.path, model.target, model.settings, shapes, profiling, varying_axes=decoder.varying_axes)
    return timed_load(model, replace(load, decoder=decoder, has_company=model.has_company))


def sequence_numbers(batch: int) -> list[int]:
    """The first and the last of a batch are checked. They are always 0 and 1, so that batches share a reference."""
    return [0, *range(2, batch), 1][:batch]


def tokens_of(text: Array | None, vocabulary: int, numbers: Sequence[int], length: int) -> Array:
    """A row for each sequence: from the real text's tokens if there is one, and otherwise at random."""
    if text is None:
        return np.array([np.random.default_rng(number).integers(vocabulary, size=length) for number in numbers])
    tokens = np.array([text.take(np.arange(length) + number * TEXT_STRIDE, mode="wrap") for number in numbers])
    if tokens.min() < 0 or tokens.max() >= vocabulary:
        raise JobError(f"The text has tokens outside the model's {vocabulary:,}. Use the model's own tokenizer.")
    return tokens


def text_for(session: DecoderSession, model: LocalModel, enough: int) -> Array | None:
    """The real text's tokens. One that came as it was written is tokenized only as far as gives `enough`."""
    path = model.inputs.sample_paths.get(_decoder_of(model).tokens.name)
    text: Array | None = np.load(path, mmap_mode="r", allow_pickle=False).ravel() if path else None
    if text is None or os.path.basename(path or "") != TEXT_FILE:
        return text
    written = text[: enough * MOST_TOKEN_BYTES].tobytes().decode(errors="ignore")
    return np.array(cast(TokenizingSession, session).tokenize(written))


def tokens_for(session: DecoderSession, model: LocalModel, numbers: Sequence[int], length: int) -> Array:
    text = text_for(session, model, enough=max(numbers) * TEXT_STRIDE + length)
    return tokens_of(text, _decoder_of(model).vocabulary, numbers, length)


def _restart(sequences: Sequences, earlier: Array) -> None:
    """Forget all, and fill the cache with these tokens, of which there may be none."""
    sequences.reset()
    if earlier.size:
        sequences.append(earlier)


def forced_logits(session: DecoderSession, model: LocalModel, numbers: Sequence[int], count: int) -> list[Array]:
    """After the prompt, the text's own tokens are fed one by one, whatever the model would have chosen.

    Returns the logits at `count` positions, for the first sequence and for the last if that is another.
    """
    lengths = Lengths.of(model.settings)
    tokens = tokens_for(session, model, numbers, lengths.given + count - 1)
    sequences = session.sequences(len(numbers), tokens.shape[1])
    _restart(sequences, tokens[:, : lengths.depth])
    pieces = [tokens[:, lengths.depth : lengths.given], *(column[:, None] for column in tokens.T[lengths.given :])]
    rows = sorted({0, len(numbers) - 1})
    logits = np.array([sequences.append(piece)[rows] for piece in pieces], np.float32)
    return list(logits.swapaxes(0, 1))


@dataclass(frozen=True, kw_only=True)
class Prefill:
    """The prompt's pass, and that with the choice of the first token. `disturbed` is as a slice's."""

    pass_s: float
    first_token_s: float
    disturbed: bool | None


class Generation:
    """Greedy, and blind to any end-of-text token, so that it always has its length. `latest` has a token a row."""

    def __init__(self, session: DecoderSession, model: LocalModel, lengths: Lengths) -> None:
        batch = model.settings.batch
        self.lengths = lengths
        self.sequences = session.sequences(batch, lengths.total)
        self.steps_left = 0
        self._given = tokens_for(session, model, sequence_numbers(batch), lengths.given)
        self.latest: Array = self._given[:, -1:]

    def _clock_s(self) -> float:
        return now() if self.sequences.worked_s is None else self.sequences.worked_s

    def start(self) -> Prefill:
        """Filling the cache to its depth is not timed."""
        _restart(self.sequences, self._given[:, : self.lengths.depth])
        prompt = self._given[:, self.lengths.depth :]
        before = Counters.now()
        began, pass_began = now(), self._clock_s()
        logits = self.sequences.append(prompt)
        passed = self._clock_s()
        self.latest = logits.argmax(axis=-1, keepdims=True)
        chosen = now()
        self.steps_left = self.lengths.generate - 1
        disturbed = lost_a_core(before, Counters.now())
        return Prefill(pass_s=passed - pass_began, first_token_s=chosen - began, disturbed=disturbed)

    def decode(self, steps: int) -> list[float]:
        """The seconds from each token to the next, with all our own work in them."""
        times_s = []
        last = self._clock_s()
        for tokens in self.sequences.generate(self.latest, steps):
            chosen = self._clock_s()
            self.latest = tokens
            times_s.append(chosen - last)
            last = chosen
        self.steps_left -= steps
        return times_s

    def advance(self) -> None:
        """One token further, or else the first token of another generation."""
        if self.steps_left:
            self.decode(1)
        else:
            self.start()


def generations_in_a_trial(lengths: Lengths, prefill_s: float, step_s: float) -> int:
    """Whole ones, so that every position counts alike, and enough to give each turn a step."""
    steps = lengths.generate - 1
    for_its_time = min(round(TRIAL_S / (prefill_s + steps * step_s)), MAX_CALLS // steps)
    return max(for_its_time, math.ceil(MOST_TURNS / steps))


def _steps(generation: Generation, count: int, prefills: list[Prefill]) -> Window:
    """Across generations. Each prompt that is read joins `prefills`, and is no part of the window."""
    times_s: list[float] = []
    while len(times_s) < count:
        if not generation.steps_left:
            prefills.append(generation.start())
        times_s += generation.decode(min(count - len(times_s), generation.steps_left))
    return Window(times_s, count / sum(times_s), WindowEnd.WINDOW, sum(times_s))


def take_turns(channel: TurnChannel, generation: Generation, count: int, *, spare: Generation, step_s: float) -> Sliced:
    """The steps of `count` generations are shared out over the turns, and a prompt is read whole within one.

    Each turn begins with untimed steps of the `spare` generation, which bring the weights back into the caches.
    """
    all_steps = count * (generation.lengths.generate - 1)
    generation.steps_left = 0
    prefills: list[Prefill] = []
    slicer, best_s = Slicer(), step_s
    while channel.wait_for_turn():
        if spare.sequences.worked_s is None:
            best_s = min(best_s, settled_call_s([[spare.advance]], best_s))
        turn = len(slicer.slices)
        steps = (turn + 1) * all_steps // MOST_TURNS - turn * all_steps // MOST_TURNS
        slicer.time(partial(_steps, generation, steps, prefills))
    sliced = slicer.joined()
    counted = [prefill for prefill in prefills if not prefill.disturbed] or prefills
    prompt_tokens = len(generation.latest) * generation.lengths.prompt
    figures = {
        "ttft_ms": 1e3 * statistics.median(prefill.first_token_s for prefill in counted),
        "prefill_tokens_per_s": prompt_tokens / statistics.median(prefill.pass_s for prefill in counted),
    }
    return replace(sliced, window=replace(sliced.window, figures=figures))


class Trial:
    def __init__(self, model: LocalModel) -> None:
        scenario = scenario_of(vars(model.settings))
        if not scenario.takes_turns:
            raise Unsupported(f"Generation cannot be measured under {scenario.title}.")
        self._model = model
        self._lengths = Lengths.of(model.settings)
        self.figures: dict[str, float] = {}

    def load(self) -> float:
        self._session, load_s = open_decoder(self._model)
        return load_s

    def warm_up(self) -> WarmUp:
        self._generation = generation = Generation(self._session, self._model, self._lengths)
        self._spare = Generation(self._session, self._model, SPARE)
        warm = timing.warm_up([[generation.advance]])
        self._prefill_s, self._step_s = warm.first_s, min(warm.times_s)
        if generation.sequences.worked_s is None:
            generation.decode(min(generation.steps_left, int(FIRST_GENERATION_S / self._step_s)))
            self._spare.advance()
        return warm

    def run_unbroken(self, window_s: float) -> Window:
        """For a device's sensors, which should see no prompt."""
        lengths = self._lengths
        most_tokens = (_decoder_of(self._model).context or 2 * lengths.total) - lengths.given
        tokens = min(int(window_s / self._step_s) + 2, most_tokens)
        longer = Generation(self._session, self._model, replace(lengths, generate=tokens))
        return _steps(longer, tokens - 1, prefills=[])

    def met_denormals(self) -> None:
        return None

    def take_turns(self, channel: TurnChannel) -> Sliced:
        count = generations_in_a_trial(self._lengths, self._prefill_s, self._step_s)
        return take_turns(channel, self._generation, count, spare=self._spare, step_s=self._step_s)

    def executed(self) -> Executed:
        sequences, executed = self._generation.sequences, self._session.executed()
        return replace(
            executed,
            timer=TIMERS[sequences.cache_use] if sequences.worked_s is None else executed.timer,
            cache_use=sequences.cache_use,
            cache_token_bytes=sequences.token_bytes,
        )

    def outputs(self, calls: list[list[int]], tokens: int) -> list[Feed]:
        return [
            {"logits": logits} for each in calls for logits in forced_logits(self._session, self._model, each, tokens)
        ]


def profile(model: LocalModel, calls: int, turns: Turns) -> list[Layer]:
    """Of steps from the middle of a generation."""
    session, _ = open_decoder(model, profiling=True)
    turns.wait_for_first()
    lengths = Lengths.of(model.settings)
    runs = max(1, min(calls, lengths.generate - 2))
    past = max(1, lengths.mean_past - runs // 2 - 1)
    generation = Generation(session, model, Lengths(depth=0, prompt=past, generate=runs + 2))
    generation.start()
    return generation.sequences.profile(generation.advance, runs)
