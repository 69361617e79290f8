"""`optimize` on real trials whose times are planted, so that each search has a right answer. Quality is real."""

import gzip
import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from saved_folders import NARROW, photos, served_by

import graphs
import texts
from graphs import node, noise, port
from ridgeline import RidgelineError
from ridgeline.lab.remote import RemoteLab
from ridgeline.measure import measuring
from ridgeline.measure.optimizing import concluding, stepping
from ridgeline.real_data import shares
from ridgeline.storage import queue
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.measurements import Slice
from ridgeline_agents.protocol.tasks import Outcome

FLAGS = [word for name, value in NARROW.items() for word in (f"--{name}", value)]


@pytest.fixture
def speeds(monkeypatch):
    """How many times as fast each setting's value makes a sample. Any other changes nothing.

    Each build draws its own noise, so that a tie falls the same way however many trials the others had.
    """
    planted, completed, draws = {}, measuring._completed, {}

    def with_planted_times(trial, outcome):
        outcome, asked = completed(trial, outcome), trial.job.settings
        if not outcome.timing:
            return outcome
        words = [
            f"batch {asked.batch}",
            *"+".join(filter(None, [asked.precision, asked.rewrite, asked.requests, *asked.options])).split("+"),
        ]
        build = repr([*words, asked.quantize, asked.streams])
        draw = draws.setdefault(build, random.Random(build))
        call_ms = 10 * asked.batch / np.prod([planted.get(word, 1) for word in words]) * draw.uniform(0.999, 1.001)
        slices = [Slice(median_ms=call_ms, calls_per_s=1e3 / call_ms, disturbed=False)] * 8
        timing = replace(outcome.timing, times_ms=[call_ms] * 8, calls_per_s=1e3 / call_ms, slices=slices)
        return replace(outcome, timing=timing, other_load=0)

    monkeypatch.setattr(measuring, "_completed", with_planted_times)
    return planted


def reviews(count=40):
    draw = random.Random(1)
    lines = [" ".join(draw.choices(texts.WORDS[2:], k=draw.randint(1, 12))) for _ in range(count)]
    Path("reviews.txt").write_text("\n".join(lines), "utf-8")
    return lines


def logits_of(line):
    tokens = np.array([[texts.WORDS.index(word) for word in line.split()]])
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    return onnxruntime.InferenceSession("net/model.onnx").run(["logits"], feed)[0][0]


def kept(build):
    return [step.name for step in build.steps if step.kept]


def test_the_whole_job(cli, lab, speeds, monkeypatch):
    speeds.update({"positions": 1.1, "int8": 2, "batch 4": 1.5, "batch 16": 1.2, "fusion": 0.9})
    lines = reviews()
    ran = cli(
        "optimize",
        texts.transformer(),
        "--input",
        "reviews.txt",
        "--max-error",
        0.2,
        *FLAGS,
        "--save",
        "ship",
        "--json",
    )
    (build,) = ran.json["builds"]
    gains = {step["name"]: step["gain"] for step in build["steps"] if step["kept"]}
    assert gains == pytest.approx({"only the needed positions": 1.1, "int8": 2, "batch 4, sorted by length": 1.5}, 0.01)
    assert {step["name"]: step["reason"] for step in build["steps"]}["fused attention"] == "no faster"
    assert build["speedup_low"] <= build["speedup"] == pytest.approx(3.3, 0.01) and (ran.code, build["folder"]) == (
        0,
        "ship",
    )

    def samples_of(result_id):
        return lab.job(result_id).inputs[0].samples

    chose = samples_of(build["steps"][0]["result_id"])
    assert samples_of(build["result_id"]) == samples_of(build["baseline_result_id"]) != chose and chose.count == 20
    assert lab.job(build["result_id"]).calibration[0].samples == chose
    lab.save(next(step["result_id"] for step in build["steps"] if step["name"] == "int8"), "a-step")  # an experiment
    of_the_model = lab.model_results(lab.result(build["result_id"]).model)
    assert {result.result_id for result in of_the_model} == {build["result_id"], build["baseline_result_id"]}
    assert lab.result(build["result_id"]).padding_share < 0.25

    outputs = served_by("ship", lines[:11])
    np.testing.assert_allclose(outputs["logits"], list(map(logits_of, lines[:11])), atol=0.15)
    assert outputs["labels"] == ["glad", "sad"] and "tokenizers" in Path("ship/requirements.txt").read_text()
    assert cli("recommend", "--save", "again", "--json").json["best"]["result_id"] == build["result_id"]
    assert Path("again/model.onnx").read_bytes() == Path("ship/model.onnx").read_bytes()
    report = lab.report()
    assert "sorted by length" in report.html() and "as fast as given" in report.markdown() and len(report.results) == 2
    assert report.commands[0].startswith("ridgeline optimize net") and "--input reviews.txt" in report.commands[0]
    for more in ([], ["--input", "reviews.txt", "--tokenizer", "net"]):
        assert cli("check", ran.json["sweep"], "--rounds", 3, *more).code == 0
    other = texts.transformer("other", place=-1)
    assert cli("check", ran.json["sweep"], "--rounds", 3, "--model", other).code == 1
    assert cli("export", ran.json["sweep"], "--anonymize", "-o", "all.ridgeline").code == 0
    assert b"reviews" not in gzip.decompress(Path("all.ridgeline").read_bytes())
    monkeypatch.setenv("RIDGELINE_HOME", str(Path("elsewhere").absolute()))
    assert cli("import", "all.ridgeline").code == cli("report", "-o", "theirs.md").code == 0
    assert "as fast as given" in Path("theirs.md").read_text()


def test_without_samples_only_exact_steps_are_kept_and_the_folder_still_takes_text(lab, speeds):
    speeds.update({"positions": 1.2, "int8": 3})
    (build,) = lab.optimize(texts.transformer(), by="latency", dim={"sequence": 6}, save="ship", **NARROW).builds
    assert kept(build) == ["only the needed positions"] and build.result.precision == "fp32"
    assert any("--input" in step.reason for step in build.steps if not step.kept)
    np.testing.assert_allclose(served_by("ship", ["the cat"])["logits"], [logits_of("the cat")], atol=1e-5)


def test_the_file_as_it_came_may_be_the_fastest(cli, speeds):
    ran = cli("optimize", graphs.dense(), *FLAGS, "--save", "ship")
    assert ran.code == 0 and "The model as given is the fastest" in ran.words
    assert Path("ship/model.onnx").read_bytes() == Path("dense.onnx").read_bytes()
    assert np.shape(served_by("ship", [{"x": [0.5] * 32}] * 3)["y"]) == (3, 8)


def test_a_models_results_and_history_have_only_each_optimizations_last_measurement(lab, speeds):
    speeds["batch 4"] = 2
    first, second = (lab.optimize(graphs.dense(), batch=batch, **NARROW).builds[0] for batch in ("1,4,16", "1,4"))
    last = {second.result.result_id, second.baseline.result_id}
    assert {result.result_id for result in lab.model_results("dense.onnx")} == last
    history = [result.result_id for result in lab.model_history("dense.onnx")]
    assert sorted(history) == sorted([*last, first.result.result_id, first.baseline.result_id])


@pytest.mark.parametrize("other_load", [0, 5000])
def test_other_work_puts_its_figures_in_doubt_as_it_does_the_verdict(lab, speeds, monkeypatch, other_load):
    planted, speeds["batch 4"] = measuring._completed, 1.3
    monkeypatch.setattr(measuring, "_completed", lambda *both: replace(planted(*both), other_load=other_load))
    (build,) = lab.optimize(graphs.dense(), batch="1,4", **NARROW).builds
    is_doubted = any("not sure: other work" in sentence for sentence in build.summary)
    assert is_doubted == (lab.recommend().verdict.doubt == "other_work") == bool(other_load)


def test_no_build_is_tried_twice(lab, speeds):
    (build,) = lab.optimize(graphs.dense(), batch=1, **NARROW).builds
    assert [step.name for step in build.steps if step.result_id] == ["fixed_shapes=1"]


def test_a_faster_build_that_loses_quality_is_not_kept(lab, speeds):
    speeds["int8"] = 2
    reviews()
    (build,) = lab.optimize(texts.transformer(), input="reviews.txt", max_error=1e-4, by="latency", **NARROW).builds
    lost = [step for step in build.steps if step.name.startswith("int8")]
    assert not kept(build) and len(lost) > 1 and all("error" in step.reason for step in lost)
    assert build.speedup.value == 1


def test_a_build_that_fails_on_the_held_out_samples_gives_way_to_its_exact_part(lab, speeds):
    speeds.update({"int8": 2, "batch 4": 1.5})
    samples = noise(16, 32)
    _, held_out = shares.divide(16, {})
    samples[held_out, 0] = 1e4  # which the model ignores, and int8's scale does not
    weights = noise(32, 8) * np.r_[0, np.ones(31)].astype(np.float32)[:, None]
    model = graphs.save(
        "m.onnx", [node("MatMul", ["x", "w"], ["y"])], [port("x", ["N", 32])], [port("y", ["N", 8])], {"w": weights}
    )
    (build,) = lab.optimize(model, input=samples, max_error=0.1, **NARROW).builds
    assert kept(build) == ["batch 4"] and build.speedup.value == pytest.approx(1.5, 0.01)
    assert "held-out" in next(step.reason for step in build.steps if step.name == "int8")


def test_a_limit_on_latency_caps_the_batch_and_one_that_nothing_meets_fails(cli, lab, speeds):
    speeds.update({"batch 4": 2, "batch 8": 2.5, "batch 16": 3, "batch 32": 3.5, "batch 64": 4})
    (build,) = lab.optimize(graphs.dense(), max_latency_ms=40, **NARROW).builds
    assert (build.result.batch, build.fits) == (8, True)
    ran = cli("optimize", "dense.onnx", "--max-latency-ms", 1, *FLAGS, "--save", "ship")
    assert ran.code == 1 and "misses a limit" in ran.words and not Path("ship").exists()


def test_a_batch_that_misses_its_limit_when_measured_afresh_is_undone(lab, speeds, monkeypatch):
    speeds.update({"positions": 1.2, "batch 4": 2})
    begin = concluding.begin
    monkeypatch.setattr(concluding, "begin", lambda on: speeds.update({"batch 4": 1.5}) or begin(on))
    (build,) = lab.optimize(texts.transformer(), dim={"sequence": 6}, max_latency_ms=18, batch="1,4", **NARROW).builds
    assert (
        kept(build) == ["only the needed positions"] and build.fits and build.speedup.value == pytest.approx(1.2, 0.01)
    )


def test_under_a_rate_it_finds_the_capacity(lab, speeds):
    speeds.update({"batch 4": 3, "batch 16": 3})
    (build,) = lab.optimize(graphs.dense(), rate=150, **NARROW).builds
    assert (build.result.batch, build.fits) == (4, True)


def test_steps_that_the_time_does_not_allow_are_named(lab, speeds, monkeypatch):
    speeds["batch 4"] = 2
    monkeypatch.setattr(queue, "seconds_used", lambda *_: (50.0, 0.0))
    (build,) = lab.optimize(graphs.dense(), time_limit="1m", **NARROW).builds
    assert "fastest" not in build.summary[0] and "--time-limit" in build.summary[-1] and not build.lost
    assert build.finished and not kept(build) and "batching" in out_of_time(build)


def test_a_slow_first_trial_does_not_end_a_search_that_has_time_left(lab, speeds, monkeypatch):
    speeds["batch 4"] = 2
    monkeypatch.setattr(queue, "seconds_used", lambda *_: (8.0, 6.0))
    (build,) = lab.optimize(graphs.dense(), time_limit=40, batch="1,4", **NARROW).builds
    assert build.result.batch == 4


def test_a_gain_that_two_noisy_rounds_leave_open_is_not_undone_for_lack_of_time(lab, speeds, monkeypatch):
    speeds["batch 4"], conclude, gains = 1.5, concluding.conclude, itertools.cycle([1.7, 1.4, 1.5])

    def out_of_time_and_noisy(on):
        on.left_s, speeds["batch 4"] = 0, next(gains)
        return conclude(on)

    monkeypatch.setattr(concluding, "conclude", out_of_time_and_noisy)
    (build,) = lab.optimize(graphs.dense(), batch="1,4", **NARROW).builds
    assert build.result.batch == 4 and build.speedup.low > 1 and 2 < build.result.rounds < concluding.MOST_ROUNDS


def out_of_time(build):
    return [step.name for step in build.steps if "--time-limit" in (step.reason or "")]


def test_a_step_with_time_for_only_some_of_its_changes_says_so(lab, speeds, monkeypatch):
    monkeypatch.setattr(stepping, "STEPS", [step for step in stepping.STEPS if step.name == "threads"])
    monkeypatch.setattr(queue, "seconds_used", lambda *_: (10.0, 0.0))  # which leaves 4.6 trials to spare
    (build,) = lab.optimize(graphs.dense(), time_limit=80, **NARROW | {"threads": 4, "streams": "1,2,4"}).builds
    assert [step.name for step in build.steps if step.result_id] == ["streams 2"]
    assert out_of_time(build) == ["threads and streams (in part)"]


@pytest.mark.parametrize(("gain_at_4", "named"), [(2, ["batching (in part)"]), (1, [])])
def test_a_batch_that_would_take_too_long_is_named_if_the_climb_reaches_it(lab, speeds, monkeypatch, gain_at_4, named):
    speeds.update({"batch 4": gain_at_4, "batch 16": 3})
    monkeypatch.setattr(stepping, "_seconds_to_try", lambda best, batch: 0 if batch <= 4 else 1e6)
    (build,) = lab.optimize(graphs.dense(), **NARROW).builds
    assert build.result.batch == (4 if named else 1) and out_of_time(build) == named


def test_a_search_that_is_narrowed_to_int8_still_tries_layers_in_float(lab, speeds):
    """Where sums saturate, exact ones are tried too. Though they are fastest here, mixed has no use for them."""
    speeds.update({"int8": 2, "exact_int8": 1.1})
    reviews()
    narrow = NARROW | {"precision": "int8", "by": "latency"}
    (build,) = lab.optimize(texts.transformer(), input="reviews.txt", max_error=1e-4, **narrow).builds
    assert "mixed" in [step.name for step in build.steps]


def test_a_change_that_crashes_is_named_as_missing(cli, speeds, monkeypatch):
    completed, crash = measuring._completed, Outcome(Status.FAILED, "It was ended by signal 11.", crashed=True)
    monkeypatch.setattr(
        measuring,
        "_completed",
        lambda trial, outcome: completed(trial, crash if trial.job.settings.batch > 1 else outcome),
    )
    ran = cli("optimize", graphs.dense(), *FLAGS, "--batch", "1,4")
    assert ran.code == 0 and "batch 4" in ran.words.partition("Missing: 1 of")[2]


def test_an_interruption_leaves_a_served_lab_optimizing(cli, served, speeds, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    served.join("box")
    with monkeypatch.context() as patch:
        patch.setattr(RemoteLab, "wait", interrupt)
        ran = cli("optimize", graphs.dense(), *FLAGS, "--name", "job", "--save", "ship")
    assert ran.code == 130 and "ridgeline resume job --save ship" in ran.err
    assert served.lab.wait("job").state == "done"
    assert cli("resume", "job", "--save", "ship").code == 0 and Path("ship/run.py").exists()


def test_an_interruption_keeps_the_best_so_far_and_resumes(cli, lab, speeds, monkeypatch):
    speeds.update({"positions": 1.2, "batch 4": 2})
    plan = measuring._plan

    def interrupt(assignment, claim, store):
        if claim.point.settings["batch"] > 1:
            monkeypatch.setattr(measuring, "_plan", plan)
            raise KeyboardInterrupt
        return plan(assignment, claim, store)

    monkeypatch.setattr(measuring, "_plan", interrupt)
    ran = cli("optimize", texts.transformer(), "--dim", "sequence=6", *FLAGS, "--save", "ship", "--json")
    (early,) = ran.json["builds"]
    assert (ran.code, early["finished"], early["speedup"]) == (130, False, pytest.approx(1.2, 0.01))
    assert Path("ship/run.py").exists()
    (build,) = cli("resume", "--save", "ship", "--json").json["builds"]
    assert (
        "resume" in ran.err
        and "--save ship" in ran.err
        and json.loads(Path("ship/settings.json").read_text())["batch"] == 4
    )
    assert build["finished"] and build["speedup"] == pytest.approx(2.4, 0.01)


def test_outputs_that_nobody_wants_are_dropped_in_a_served_lab(cli, served, speeds):
    speeds.update({"outputs": 1.1, "positions": 1.1})
    served.join("box")
    model = texts.transformer(also_gives=["states"])
    ran = cli(
        "optimize",
        model,
        "--output",
        "logits",
        "--dim",
        "sequence=6",
        "--by",
        "latency",
        *FLAGS,
        "--save",
        "ship",
        "--json",
    )
    assert ran.json["builds"][0]["speedup"] == pytest.approx(1.21, 0.01)
    assert served_by("ship", ["the cat"]).keys() == {"logits", "labels"}


def test_large_jpegs_are_decoded_small_if_quality_holds(lab, speeds):
    photos()
    (build,) = lab.optimize("cnn", input="photos", by="latency", precision="fp32", **NARROW).builds
    assert kept(build) == ["JPEGs decoded small"] and build.result.cosine > 0.98


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dim": {"batch": [1, 2]}}, "one --dim batch"),
        ({"rounds": 3}, "rounds"),
        ({"output": "z"}, "--output"),
        ({"rewrite": "magic"}, "positions"),
    ],
)
def test_what_is_no_single_job_is_refused(lab, fields, message):
    with pytest.raises(RidgelineError, match=message):
        lab.optimize(graphs.dense(), **fields)
