"""The trial process for a decoder: load it, time its generations, and say what ran."""

from __future__ import annotations

import gc
import importlib
import time
from collections.abc import Callable
from dataclasses import replace

from ridgeline_agents.errors import failing_as
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.enums import CacheUse
from ridgeline_agents.protocol.measurements import Timing
from ridgeline_agents.runtimes import DecoderSession
from ridgeline_agents.trial import control, process, timing
from ridgeline_agents.trial.loading import LocalModel, open_decoder
from ridgeline_agents.trial.main import WARMUP_CALLS_KEPT, TrialReply, TrialRequest
from ridgeline_agents.trial.sequences import forced_logits, sequence_numbers
from ridgeline_agents.trial.slices import MOST_TURNS
from ridgeline_agents.trial.tensors import save_outputs
from ridgeline_agents.trial.token_loop import Generation, generations_in_a_trial, take_turns

PROGRAM = Program(__name__, TrialRequest, TrialReply)

# The generation whose steps begin each turn. It is short, so that its cache takes no room.
SPARE = Lengths(depth=0, prompt=1, generate=16)
# Some runtimes prepare each new length once. That is notable only beside a short step, so this long is enough.
FIRST_GENERATION_S = 0.7
TIMERS = {
    CacheUse.SHARED: "token to token; the cache grows in place",
    CacheUse.COPIED: "token to token; the cache is copied on the device",
    CacheUse.ON_HOST: "token to token; the cache goes through the host",
}


def _decode_unbroken(session: DecoderSession, model: LocalModel, seconds: float, step_s: float) -> float:
    """For a device's sensors, which should see no prompt. Returns the seconds that it decoded for."""
    assert model.decoder
    lengths = Lengths.of(model.settings)
    most_tokens = (model.decoder.context or 2 * lengths.total) - lengths.given
    longer = Generation(session, model, replace(lengths, generate=min(int(seconds / step_s) + 2, most_tokens)))
    longer.start()
    return sum(longer.decode(longer.steps_left))


def _time(
    session: DecoderSession, request: TrialRequest, load_s: float, wait_for_turn: Callable[[], bool]
) -> TrialReply:
    model = request.model
    generation = Generation(session, model, Lengths.of(model.settings))
    spare = Generation(session, model, SPARE)
    gc.disable()
    warm = timing.warm_up([[generation.advance]])
    step_s = min(warm.times_s)
    generation.decode(min(generation.steps_left, int(FIRST_GENERATION_S / step_s)))
    spare.advance()
    unbroken_s = _decode_unbroken(session, model, request.window_s, step_s) if request.window_s else 0.0
    ended_at = time.monotonic()
    control_ms = control.control_ms()
    count = generations_in_a_trial(generation.lengths, warm.first_s, step_s)
    sliced = take_turns(wait_for_turn, generation, count, spare=spare, step_s=step_s)
    measured = Timing(
        load_ms=load_s * 1e3,
        first_ms=warm.first_s * 1e3,
        warmup_ms=[time_s * 1e3 for time_s in warm.times_s[:WARMUP_CALLS_KEPT]],
        settled=warm.settled,
        times_ms=[time_s * 1e3 for time_s in sliced.window.times_s],
        calls_per_s=sliced.window.calls_per_s,
        stopped=sliced.window.stopped,
        peak_memory_mb=process.peak_memory_mb(),
        control_ms=control_ms,
        figures=sliced.window.figures,
        slices=sliced.slices if request.turns else [],
        cpu=request.turns.cpu if request.turns else None,
    )
    cache = generation.sequences.cache
    executed = replace(
        session.executed(), timer=TIMERS[cache.use], cache_use=cache.use, cache_token_bytes=cache.token_bytes
    )
    return TrialReply(
        timing=measured,
        executed=executed,
        conditions=process.conditions(),
        window_began_at=ended_at - unbroken_s,
        window_ended_at=ended_at,
        cpu_s=sliced.cpu_s if request.turns else time.process_time(),
        calls_by_turn=sliced.calls_by_turn,
    )


def _turns_of_its_own() -> Callable[[], bool]:
    """For a trial that runs alone."""
    answers = iter([True] * MOST_TURNS)
    return lambda: next(answers, False)


def run(request: TrialRequest) -> TrialReply:
    model = request.model
    wait_for_turn = _turns_of_its_own()
    if request.turns:
        importlib.import_module(model.adapter)  # before its turn, while the others of its group do the same
        wait_for_turn = request.turns.wait_for_first().wait_for_turn
    session, load_s = open_decoder(model)
    with failing_as(f"{model.settings.runtime} could not generate with the model"):
        reply = _time(session, request, load_s, wait_for_turn)
        if request.outputs:  # from the very session that was timed
            logits = forced_logits(session, model, sequence_numbers(model.settings.batch), request.outputs.tokens)
            save_outputs(request.outputs.path, [{"logits": of_sequence} for of_sequence in logits])
        return reply
