"""The loop that generates, on each runtime and each layout of decoder."""

import math
from types import SimpleNamespace

import decoders
import numpy as np
import onnxruntime
import pytest

from ridgeline.formats.sources import open_model
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import openvino, openvino_decoder
from ridgeline_agents.runtimes.openvino_decoder import unfuse
from ridgeline_agents.trial.loading import LocalModel
from ridgeline_agents.trial.tensors import LocalInputs
from ridgeline_agents.workloads.generation import logits, trial
from ridgeline_agents.workloads.generation.trial import (
    Generation,
    forced_logits,
    open_decoder,
    sequence_numbers,
    tokens_for,
    tokens_of,
)

TARGETS = {"onnxruntime": "CPUExecutionProvider", "openvino": "CPU"}


def opened(path, runtime="onnxruntime", **settings):
    model = LocalModel(
        path=path,
        adapter=f"ridgeline_agents.runtimes.{runtime}",
        target=TARGETS[runtime],
        settings=Settings(runtime, threads=1, **{"prompt": 5, "generate": 8} | settings),
        inputs=LocalInputs(()),
        decoder=open_model(path).main.find_decoder({}),
    )
    return open_decoder(model)[0], model


def logits_with_no_cache(path, tokens):
    """Of every position of one sequence, from a single pass."""
    session = onnxruntime.InferenceSession(path)
    feed = {"input_ids": [tokens], "attention_mask": [[1] * len(tokens)], "position_ids": [range(len(tokens))]}
    feed = {name: np.array(values) for name, values in (feed | {"use_cache_branch": [False]}).items()}
    for port in session.get_inputs():
        feed.setdefault(
            port.name, np.zeros((1, port.shape[1], 0, port.shape[-1]), np.float32) if "past" in port.name else None
        )
    return session.run(["logits"], {port.name: feed[port.name] for port in session.get_inputs()})[0][0]


def sixteen_turns():
    return SimpleNamespace(wait_for_turn=iter([True] * 16 + [False]).__next__)


def generated(running):
    running.start()
    columns = [running.latest]
    while running.steps_left:
        running.decode(1)
        columns.append(running.latest)
    return np.hstack(columns).tolist()


def greedy_with_no_cache(model, number):
    lengths = Lengths.of(model.settings)
    tokens = tokens_for(None, model, [number], lengths.given)[0].tolist()
    for _ in range(lengths.generate):
        tokens.append(int(logits_with_no_cache(model.path, tokens)[-1].argmax()))
    return tokens[lengths.given :]


@pytest.mark.parametrize("settings", [{"batch": 3}, {"depth": 6}], ids=str)
@pytest.mark.parametrize("runtime", TARGETS)
@pytest.mark.parametrize("layout", [decoders.fused, decoders.plain, decoders.merged])
def test_the_tokens_are_those_of_a_model_with_no_cache_each_time(layout, runtime, settings):
    session, model = opened(layout(), runtime, **settings)
    running = Generation(session, model, Lengths.of(model.settings))
    expected = [greedy_with_no_cache(model, number) for number in sequence_numbers(model.settings.batch)]
    assert generated(running) == generated(running) == expected
    shares = (layout, runtime) == (decoders.fused, "onnxruntime")
    assert running.sequences.cache_use == ("shared" if shares else "copied")


def test_attention_that_is_spelt_out_gives_the_same_logits(monkeypatch):
    def unfused_first(model, decoder):
        unfuse(model)
        assert "GroupQueryAttention" not in {node.get_type_name() for node in model.get_ops()}
        openvino_decoder.make_stateful(model, decoder)

    monkeypatch.setattr(openvino, "make_stateful", unfused_first)
    session, model = opened(decoders.fused(heads=4, cache_heads=2), "openvino", depth=3)
    (got,) = forced_logits(session, model, [0], count=4)
    expected = logits_with_no_cache(model.path, tokens_for(None, model, [0], 11)[0].tolist())
    np.testing.assert_allclose(got, expected[-4:], atol=1e-4)


@pytest.mark.parametrize("tokens", [2, 7, 17, 40])
def test_the_turns_share_out_whole_generations(tokens):
    session, model = opened(decoders.fused(), generate=tokens, batch=2)
    running, spare = (Generation(session, model, Lengths.of(model.settings)) for _ in range(2))
    count = trial.generations_in_a_trial(running.lengths, prefill_s=1, step_s=1)
    sliced = trial.take_turns(sixteen_turns(), running, count, spare=spare, step_s=1)
    assert len(sliced.window.times_s) == count * (tokens - 1) and running.steps_left == 0
    assert len(sliced.slices) == 16 and min(sliced.calls_by_turn) >= 1


def test_the_figures_follow_their_definitions(monkeypatch):
    session, model = opened(decoders.fused(), prompt=10, generate=17, depth=20, batch=1)
    running = Generation(session, model, Lengths.of(model.settings))
    clock, append = [0.0], running.sequences.append

    def a_second_a_token(tokens):
        clock[0] += tokens.shape[1]
        return append(tokens)

    monkeypatch.setattr(running.sequences, "append", a_second_a_token)
    monkeypatch.setattr(trial, "now", lambda: clock[0])
    window = trial.take_turns(sixteen_turns(), running, 1, spare=running, step_s=1).window
    assert (window.figures, window.calls_per_s) == ({"ttft_ms": 10_000, "prefill_tokens_per_s": 1}, 1)


def test_the_kl_divergence_is_from_the_reference_and_blind_to_a_shift():
    expected, got = np.log([[0.5, 0.5], [0.9, 0.1]]), np.log([[0.9, 0.1], [0.9, 0.1]]) + 7
    check = logits.compare([got], [expected], tolerance=0.3)
    assert check.kl == pytest.approx((0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)) / 2)
    assert (check.verdict, logits.compare([got], [expected], tolerance=0.2).verdict) == ("right", "wrong")


def test_a_batch_whose_last_sequence_is_wrong_is_wrong():
    right = np.array([[5.0, 0.0]])
    check = logits.compare([right, -right], [right, right], tolerance=0.1)
    assert (check.verdict, check.kl, check.top1) == ("wrong", 0, 1) and "last sequence" in check.reason


def test_logits_that_are_not_finite_are_wrong():
    assert logits.compare([np.array([[np.nan, 0]])], [np.zeros((1, 2))], tolerance=9).verdict == "wrong"


def test_a_text_from_another_tokenizer_is_refused():
    np.save("text.npy", [1, 2, 500])
    with pytest.raises(JobError, match="own tokenizer"):
        tokens_of(np.load("text.npy"), 96, [0], 3)
