"""Real samples through whole sweeps: scores, masks, sound, mixed precision, and the files that are saved."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic

import graphs
import texts
import tflites
from graphs import node, noise, port
from ridgeline import RidgelineError, SweepSpec, connect
from ridgeline.measure.experiments import replay
from ridgeline_agents.checks.verify import calibration_samples


def run_plainly(path, feeds):
    session = onnxruntime.InferenceSession(path)
    return [session.run(None, feed)[0] for feed in feeds]


def run_script(folder, python=sys.executable):
    return subprocess.run([python, Path(folder, "run.py"), "0"], check=True, capture_output=True, text=True).stdout


def test_from_a_laptop_accuracy_and_outputs_are_those_of_the_saved_file_run_by_hand(served):
    served.join("a")
    model, samples = graphs.dense(inner=64, external="w.bin"), noise(600, 64, seed=2)
    labels = ((samples + noise(600, 64, seed=3) / 4) @ noise(64, 8)).argmax(axis=1)
    with connect() as lab:
        fp32, int8 = lab.sweep(SweepSpec(models=[model], input=samples, labels=labels, precision="fp32,int8", rounds=1))
        saved = lab.save(int8, "ship") / "model.onnx"
        (outputs,) = lab.outputs(int8).values()
    feeds = [{"x": sample[None]} for sample in samples]
    of_fp32, of_int8 = (np.concatenate(run_plainly(path, feeds)) for path in (model, saved))
    assert hashlib.sha256(saved.read_bytes()).hexdigest() == int8.variant_sha256 and int8.executed_precision == "int8"
    assert 0.6 < fp32.accuracy == np.mean(of_fp32.argmax(1) == labels) < 1
    assert int8.accuracy == np.mean(of_int8.argmax(1) == labels)
    assert int8.top1_agreement == np.mean(of_int8.argmax(1) == of_fp32.argmax(1)) < 1
    assert int8.accuracy_drop_low < int8.accuracy_drop == pytest.approx(fp32.accuracy - int8.accuracy)
    assert int8.scored_samples == len(labels) and np.array_equal(outputs, of_int8)


def test_text_of_many_lengths_runs_is_checked_and_is_saved_on_each_runtime(lab):
    asked = {"input": texts.sentences(), "tokenizer": texts.tokenizer(), "batch": 3, "threads": 1, "rounds": 1}
    rows = lab.sweep(SweepSpec(models=[texts.encoder()], runtime="onnxruntime,openvino,mnn", **asked))
    for row in rows:
        assert (row.status, row.shape_count, row.cosine) == ("ok", 3, pytest.approx(1)), row.reason
        assert row.output_error < 1e-5 and row.new_shape_ms > 0 and row.padding_share == pytest.approx(1 - 59 / 99)
        assert "the median of" in run_script(lab.save(row, row.runtime))
    assert sorted(path.name for path in Path("mnn").glob("model.*")) == ["model.mnn", "model.onnx"]
    assert [len(states) for states in lab.outputs(rows[0])["last_hidden_state"][:3]] == [2, 9, 3]
    # A saved folder has the sizes of the samples, and their values only if asked.
    made_up, real = (
        np.load("onnxruntime/examples.npz"),
        np.load(lab.save(rows[0], "own", with_samples=True) / "examples.npz"),
    )
    assert {key: made_up[key].shape for key in made_up} == {key: real[key].shape for key in real}
    sentences = [key for key in real if key.endswith("input_ids") and real[key].size > 2]
    assert sentences and not any(np.array_equal(made_up[key], real[key]) for key in sentences)


@pytest.mark.skipif(not Path("/usr/lib/python3/dist-packages/pyarmnn").exists(), reason="needs Debian's Arm NN")
def test_a_tflite_file_is_saved_for_arm_nn(lab, home):
    (home / "settings.yaml").write_text("python:\n  system: /usr/bin/python3\n")
    model = tflites.convolutions(Path("m.tflite"), 8, [noise(4, 4, 3, 3)])
    (row,) = lab.sweep(SweepSpec(models=[model], rounds=1))
    assert run_script(lab.save(row, "ship"), "/usr/bin/python3").startswith("latency ")
    assert Path("ship/model.tflite").read_bytes() == Path(model).read_bytes()


def test_what_a_model_gives_on_padding_does_not_count(lab):
    mask = np.int64([[1, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0]])
    np.savez("padded.npz", input_ids=mask * np.arange(2, 8), attention_mask=mask)
    child = texts.encoder("child.onnx", on_padding=100)
    quantize_dynamic(child, "int8.onnx", ["MatMul"])
    (row,) = lab.sweep(SweepSpec(models=["int8.onnx"], parent=texts.encoder(), input="padded.npz", rounds=1))
    assert row.status == "ok" and row.output_error < 0.05 and row.cosine > 0.999


def test_int8_is_checked_on_samples_that_did_not_calibrate_it(lab):
    samples = noise(20, 32, 24, 24) * 50
    samples[calibration_samples(20)] /= 50
    spec = SweepSpec(models=[graphs.convolutions("m.onnx", 1)], input=samples, precision="int8", rounds=1)
    assert lab.sweep(spec)[0].status == "wrong_output"


def with_an_outlier():
    """One feature that reaches `fragile` is huge and unused, so rounding its input loses all the others."""
    widening, ignoring = noise(32, 32, seed=2), noise(32, 32, seed=3)
    widening[:, 0] *= 3000
    ignoring[0] = 0
    stored = {"first": noise(32, 32), "widen": widening, "fragile": ignoring, "last": noise(32, 32, seed=4)}
    for weights in stored.values():
        weights[1::2] = 0  # without VNNI, the sum of two neighbouring products can saturate
    nodes = [
        node("MatMul", [f"t{place}", name], [f"t{place + 1}"], f"/net/{name}") for place, name in enumerate(stored)
    ]
    return graphs.save("m.onnx", nodes, [port("t0", ["batch", 32])], [port("t4", ["batch", 32])], stored)


def test_the_layer_that_ruins_int8_is_named_and_mixed_keeps_only_it_in_float(cli):
    np.save("x.npy", noise(40, 32))
    int8, mixed = cli(
        "sweep", with_an_outlier(), "--input", "x.npy", "--precision", "int8,mixed", "--rounds", 1, "--json"
    ).json
    assert (int8["status"], mixed["status"]) == ("wrong_output", "ok")
    assert mixed["recipe"].endswith("1 of 4 layers in float: /net/fragile") and mixed["output_error"] < 0.05
    assert "alone is int8: /net/fragile (" in cli("explain").words


@pytest.mark.parametrize(("audio", "seconds"), [("x=100", 2), ("y=100", 6)])
def test_the_real_time_factor_is_of_the_sound_without_padding(cli, audio, seconds):
    model = graphs.save(
        "m.onnx", [node("Tile", ["x", "n"], ["y"])], [port("x", ["batch", "time"])], stored={"n": [1, 3]}
    )
    Path("clips").mkdir()
    for length in (100, 300):
        np.save(f"clips/{length}.npy", noise(length))
    ran = cli("sweep", model, "--input", "clips", "--audio", audio, "--batch", 2, "--rounds", 1)
    assert "clips/s" in ran.words and "real-time factor" in ran.words and "samples/s" not in ran.words
    (row,) = cli("results", "--json").json
    assert row["real_time_factor"] == pytest.approx(1 / (row["samples_per_s"] * seconds))


def test_with_a_delay_no_sample_waits_for_a_full_batch(lab):
    (row,) = lab.sweep(
        SweepSpec(models=[graphs.dense()], batch=8, rate=40, arrivals="paced", batch_delay_ms=1, rounds=1)
    )
    assert row.mean_batch < 2 and row.samples_per_s == pytest.approx(row.calls_per_s * row.mean_batch)
    assert row.status == "ok" and not row.overloaded


def test_the_highest_rate_is_measured_and_the_winner_saved(cli, monkeypatch):
    monkeypatch.setattr(replay, "LOADED_ROUNDS", 1)
    monkeypatch.setattr("ridgeline.decide.capacity.FIRST_SHARE", 0.3)
    monkeypatch.setattr("ridgeline.decide.capacity.MOST_MEASURED", 1)
    cli("sweep", graphs.convolutions("m.onnx", 2), "--threads", 1, "--rounds", 1)
    found = cli(
        "recommend", "--rate", "max", "--max-latency-ms", "5s", "--percentile", 99, "--save", "ship", "--json"
    ).json
    assert found["highest_rate"]["measured"] and found["confirmed"]["tail_passes"]
    assert found["confirmed"]["offered_rate"] == found["highest_rate"]["rate"]
    assert json.loads(Path("ship/settings.json").read_text())["measured"]["result_id"] == found["best"]["result_id"]


def test_a_folder_with_other_files_is_never_written_to(lab):
    Path("mine").mkdir()
    Path("mine/model.onnx").write_text("mine")
    with pytest.raises(RidgelineError, match="mine is in use"):
        lab.recommend(save="mine")


def test_a_save_beside_other_devices_folders_gets_one_of_its_own(lab):
    (row,) = lab.sweep(SweepSpec(models=[graphs.dense()], threads=1, rounds=1))
    other = lab.save(row, "ship/desk-dgpu")
    first, again = (lab.recommend(save="ship").saved for _ in range(2))
    assert first == again and set(Path("ship").iterdir()) == {other, first} and (first / "run.py").exists()


def test_a_model_with_a_file_of_weights_is_converted_and_saved(lab, monkeypatch):
    monkeypatch.setattr("ridgeline_agents.runtimes.ort_options.NEED_FIXED_SHAPES", ["CPUExecutionProvider"])
    model = graphs.dense("m/m.onnx", external="w.bin")
    rows = lab.sweep(SweepSpec(models=[model], precision="fp32,fp16", batch=3, rounds=1))
    assert [(row.status, row.reason) for row in rows] == [("ok", None)] * 2
    # The script fixes its shapes where the provider needs that.
    program = "import run; print(run.open_session(run.MODEL, 1).get_inputs()[0].shape)"
    assert (
        subprocess.check_output([sys.executable, "-Bc", program], cwd=lab.save(rows[0], "ship"), text=True)
        == "[3, 32]\n"
    )
    lab.save(rows[1], "ship")
    listed = json.loads(Path("ship/settings.json").read_text())["files"]
    assert sorted(path.name for path in Path("ship").iterdir()) == sorted([*listed, "settings.json"])
    for name in ("run.py", "model.onnx", "examples.npz", "settings.json"):
        as_saved = Path("ship", name).read_bytes()
        Path("ship", name).write_text("mine")
        with pytest.raises(RidgelineError, match="ship is in use"):
            lab.save(rows[0], "ship")
        assert Path("ship", name).read_text() == "mine"
        Path("ship", name).write_bytes(as_saved)


def test_labels_in_another_order_get_a_warning(lab):
    samples = noise(200, 32)
    labels = (samples @ noise(32, 8)).argmax(axis=1)[::-1]
    (row,) = lab.sweep(SweepSpec(models=[graphs.dense()], input=samples, labels=labels, batch=7, rounds=1))
    assert row.accuracy == np.mean(labels == labels[::-1]) and "no better than chance" in row.warnings[0]


def test_a_model_that_gets_none_of_a_few_samples_right_gets_the_warning_too(lab):
    samples = noise(6, 32)
    labels = (samples @ noise(32, 8)).argmin(axis=1)
    (row,) = lab.sweep(SweepSpec(models=[graphs.dense()], input=samples, labels=labels, rounds=1))
    assert row.accuracy == 0 and "no better than chance" in row.warnings[0]
