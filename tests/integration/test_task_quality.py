"""An encoder with a decoder, a reranker and a program's own metric, from the sweep to the verdict and the gate."""

import itertools
import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import graphs
import texts
from graphs import INT64, node, port
from ridgeline import RidgelineError, SweepSpec, connect
from texts import WORDS

END = len(WORDS) - 1
ASKED = {"threads": 1, "rounds": 1}
# Each request, and what is truly said after it. The model recites the vocabulary from a request's first word.
RECITALS = 'text,label\non the mat,"On a mat, and."\nand,and\na cat,a hat and\n'


def reciter(folder="reciter", skips=None):
    """As optimum lays one out. With `skips`, that word is left out of its answers."""
    eye = 10 * np.eye(len(WORDS), dtype=np.float32)
    following = np.roll(eye, -1, axis=0)
    following[0] = 0
    if skips:
        following[WORDS.index(skips) - 1] = following[WORDS.index(skips)]
    tokens, states = port("input_ids", ["batch_size", "length"], INT64), ["batch_size", "length", len(WORDS)]
    nodes = [node("Gather", ["eye", "input_ids"], ["hot"]), node("MatMul", ["hot", "half"], ["last_hidden_state"])]
    stored = {"eye": eye, "half": eye / 20}
    graphs.save(f"{folder}/encoder_model.onnx", nodes, [tokens], [port("last_hidden_state", states)], stored)
    nodes = [
        node("Gather", ["eye", "input_ids"], ["hot"]),
        node("MatMul", ["hot", "following"], ["next"]),
        node("Gather", ["encoder_hidden_states", "zero"], ["first"], axis=1),
        node("Add", ["next", "first"], ["logits"]),
        node("Unsqueeze", ["next", "one"], ["key"]),
        node("Concat", ["past_key_values.0.key", "key"], ["present.0.key"], axis=2),
    ]
    inputs = [
        port("input_ids", ["batch_size", "sequence_length"], INT64),
        port("encoder_hidden_states", states),
        port("past_key_values.0.key", ["batch_size", 1, "past_sequence_length", len(WORDS)]),
    ]
    outputs = [port("logits", ["batch_size", "sequence_length", len(WORDS)]), port("present.0.key", None)]
    stored = {"eye": eye, "following": following / 10, "zero": [0], "one": [1]}
    graphs.save(f"{folder}/decoder_model_merged.onnx", nodes, inputs, outputs, stored)
    Path(folder, "generation_config.json").write_text(json.dumps({"decoder_start_token_id": 0, "eos_token_id": END}))
    texts.tokenizer(folder)
    settings = json.loads(Path(folder, "tokenizer.json").read_text())
    settings["decoder"] = {"type": "WordPiece", "prefix": "##", "cleanup": False}
    Path(folder, "tokenizer.json").write_text(json.dumps(settings))
    Path("recitals.csv").write_text(RECITALS)
    return folder


def test_an_encoder_and_its_decoder_answer_as_one_in_a_served_lab(served, quiet):
    served.join("a")
    with connect() as lab:
        rows = lab.sweep(
            SweepSpec(models=[reciter()], input="recitals.csv", runtime="onnxruntime,openvino", batch="1,2", **ASKED)
        )
        assert [list(tokens) for tokens in lab.outputs(rows[-1])["tokens"]] == [[5, 6, 7, 8], [8], [6, 7, 8]]
        causes = {finding.cause for finding in lab.explain(rows[0]).findings}
    assert len(rows) == 4 and causes & {"encoder_bound", "decoder_bound"}
    for row in rows:
        assert (row.status, row.word_error_rate, row.wer_rise, row.max_tokens) == ("ok", 1 / 8, 0, 224), row.reason
        assert 0 < row.encoder_ms < row.decoder_ms and 1 < row.answer_tokens < 4 and row.preprocess_machine


def test_made_up_requests_get_answers_of_one_length(lab):
    rows = lab.sweep(SweepSpec(models=[reciter()], dim={"length": 3}, max_tokens=12, precision="fp32,int8", **ASKED))
    assert [(row.status, row.answer_tokens) for row in rows] == [("ok", 12)] * 2 and rows[1].variant_sha256
    with pytest.raises(RidgelineError, match="use --max-tokens"):
        lab.sweep(SweepSpec(models=["reciter"], generate=8))


def test_word_errors_decide_a_recommendation_and_a_check(lab):
    (row,) = lab.sweep(SweepSpec(models=[reciter()], input="recitals.csv", **ASKED))
    assert lab.recommend(max_wer=0.2).fits and not lab.recommend(max_wer=0.1).fits
    script = lab.save(row, "ship") / "run.py"
    assert runpy.run_path(str(script))["predict"](["the cat"]).keys() == {"tokens", "text"}
    (judged,) = lab.check(row.sweep, reciter("worse", skips="a"), new_outputs=True, threshold=1000, rounds=1).judgements
    assert (judged.verdict, judged.word_error_rate) == ("regression", 2 / 8)


def test_a_rerankers_order_is_set_against_fp32s_and_the_baselines(lab):
    passages = [" ".join(words) for words in itertools.combinations(WORDS[2:], 3)]
    pairs = [(query, passage) for query in ("cat", "the mat") for passage in passages]
    rows = lab.sweep(
        SweepSpec(models=[texts.classifier("ranker", ["score"])], input=pairs, precision="fp32,int4", **ASKED)
    )
    exact, rounded = (lab.outputs(row)["logits"].reshape(2, -1) for row in rows)
    kept = [
        (exact[query, one] < exact[query, other]) == (rounded[query, one] < rounded[query, other])
        for query in (0, 1)
        for one, other in itertools.combinations(range(len(passages)), 2)
    ]
    assert rows[0].rank_agreement == 1 and 1 > rows[1].rank_agreement == pytest.approx(np.mean(kept))
    assert lab.recommend(min_rank_agreement=1).best.result.precision == "fp32"
    retrained = texts.classifier("retrained", ["score"], seed=4)
    checked = lab.check(rows[0].sweep, retrained, min_rank_agreement=0.9, threshold=1000, rounds=1)
    assert all(judged.verdict == "regression" for judged in checked.judgements)
    assert checked.judgements[0].rank_agreement < 0.9


def test_a_programs_own_metric_decides(lab):
    model = texts.classifier("net")
    rows = lab.sweep(SweepSpec(models=[model], input=["the cat", "a mat"], precision="fp32,int4", **ASKED))
    wanted = onnxruntime.InferenceSession("net/model.onnx").run(None, {"input_ids": np.array([[2, 3], [6, 7]])})[0]

    def closeness(outputs):
        return -np.abs(outputs["logits"] - wanted).max()

    assert lab.recommend(metric=closeness, min_metric=-1e-5).best.result == rows[0]
    assert not lab.recommend(metric=closeness, min_metric=1).fits
    checked = lab.check(rows[0].sweep, metric=closeness, min_metric=-1e-5, threshold=1000, rounds=1)
    assert "its closeness is" in checked.judgements[1].reason.lower() and checked.judgements[1].verdict == "regression"
    assert "closeness" not in checked.judgements[0].reason


def test_slow_preprocessing_is_a_finding_that_names_its_machine(lab):
    (row,) = lab.sweep(
        SweepSpec(models=[texts.classifier("net")], input=["the cat sat " * 200, "a mat " * 300], **ASKED)
    )
    (found,) = [finding for finding in lab.explain(row).findings if finding.cause == "preprocessing"]
    assert found.evidence["preprocess_ms"] == row.preprocess_ms > row.latency_ms / 4
    assert row.preprocess_machine.encode() + b'"' not in b"".join(
        lab.bundle([row.sweep], anonymize=True, compress=False)
    )


def test_a_saved_narrow_file_is_checked_against_its_own_point(lab):
    _, narrow = lab.sweep(
        SweepSpec(models=[texts.classifier("net")], input=["the cat", "a mat"], precision="fp32,int4", **ASKED)
    )
    (judged,) = lab.check(narrow.sweep, lab.save(narrow, "ship") / "model.onnx", threshold=1000, rounds=2).judgements
    assert judged.baseline_id == narrow.result_id and judged.verdict != "regression"


def test_a_served_lab_gives_each_model_its_own_samples_and_notes(served):
    served.join("a")
    Path("t.csv").write_text("text,label\nthe cat,sad\na mat,sad\n")
    models = [texts.classifier("ranker", ["score"]), texts.classifier("net")]
    with connect() as lab:
        ranker, net = lab.sweep(SweepSpec(models=models, input="t.csv", **ASKED))
    assert ranker.accuracy is None and net.accuracy is not None
    assert [any("No accuracy" in warning for warning in row.warnings) for row in (ranker, net)] == [True, False]


def test_answers_are_timed_under_a_load(lab):
    (row,) = lab.sweep(SweepSpec(models=[reciter()], input="recitals.csv", rate=500, **ASKED))
    assert row.status == "ok" and row.service_ms > row.encoder_ms > 0
