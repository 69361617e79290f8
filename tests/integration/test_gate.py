"""`check` as a release gate, and `history`, on real sweeps of a small model.

They take one round, which cannot judge the speed. The unit tests do that.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import graphs
import ridgeline


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("gate")


@pytest.fixture
def bundle(cli, home, saved):
    """Of a baseline that ran on real samples. It is measured once, in a home that no test has."""
    np.save("samples.npy", graphs.noise(6, 32))
    model = graphs.dense()
    if not (saved / "base.ridgeline").exists():
        flags = ["--input", "samples.npy", "--threads", 1, "--rounds", 1, "--name", "base", "--tag", "commit=abc"]
        cli("sweep", model, *flags)
        cli("export", "base", "--output", saved / "base.ridgeline")
        cli("export", "base", "--anonymize", "--output", saved / "anonymous.ridgeline")
        shutil.move(home, saved / "home")
    return saved / "base.ridgeline"


@pytest.fixture
def baseline(bundle, home, saved):
    shutil.copytree(saved / "home", home, dirs_exist_ok=True)


def test_a_model_that_no_longer_loads_is_a_regression_and_its_replay_is_no_sweep_of_yours(baseline, cli):
    broken = graphs.save("broken.onnx", [graphs.node("Absent", ["x"], ["y"])], [graphs.port("x", ["batch", 32])])
    checked = cli("check", "base", "--model", broken, "--rounds", "1", "--output", "check.md")
    assert checked.code == 1 and "It was ok, and is now" in checked.words
    page = Path("check.md").read_text()
    assert page.startswith("## Ridgeline check: regression") and "| **regression** | dense.onnx" in page
    assert cli("results", "--json").json[0]["sweep"] == "base"
    (series,) = cli("history", "dense.onnx", "--json").json
    assert len(series["results"]) == 1


def test_a_diverged_model_is_caught_though_its_outputs_may_be_new(bundle, cli):
    cli("import", bundle)
    nodes = [graphs.node("MatMul", ["x", "w"], ["y"]), graphs.node("Relu", ["x"], ["z"])]
    outputs = [graphs.port("y", None), graphs.port("z", None)]
    weights = {"w": graphs.noise(32, 8) * np.nan}
    diverged = graphs.save("nan.onnx", nodes, [graphs.port("x", ["batch", 32])], outputs, weights)
    checked = cli(
        "check", "base", "--model", diverged, "--input", "samples.npy", "--new-outputs", "--rounds", "1", "--json"
    )
    assert checked.code == 1 and "Output y holds NaN" in checked.json["judgements"][0]["reason"]
    replay = cli("results", checked.json["sweep"], "--json").json[0]
    assert replay["output_error"] is None and "output y is all NaN" in replay["warnings"][0]


def test_a_fresh_runner_compares_outputs_from_the_bundle_alone(bundle, cli):
    cli("import", bundle)
    exported_again = graphs.dense("new.onnx", opset=18)
    checked = cli("check", "base", "--model", exported_again, "--input", "samples.npy", "--rounds", "1", "--json")
    (judgement,) = checked.json["judgements"]
    assert (judgement["output_distance"], judgement["twin_id"]) == (0, None)
    assert checked.code == 3  # one round cannot judge the speed


def test_a_runner_of_another_name_runs_the_baselines_file_beside_the_new_one(bundle, saved, cli):
    cli("import", saved / "anonymous.ridgeline")
    alias = cli("results", "--json").json[0]["sweep"]
    files = ["--model", graphs.dense("new.onnx", opset=18), "--baseline-model", "dense.onnx", "--input", "samples.npy"]
    (judgement,) = cli("check", alias, *files, "--rounds", "1", "--json").json["judgements"]
    assert judgement["twin_id"] and judgement["output_distance"] == 0
    assert any(change.startswith("machine: machine-") for change in judgement["changes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "samples.npy"], "Give the file to check with --model"),
        (["--model", "dense.onnx"], "The baseline ran on samples.npy"),
        (["--baseline-model", "other.onnx"], "is not the file that the baseline measured"),
    ],
)
def test_a_fresh_runner_is_told_what_it_lacks(flags, message, bundle, cli):
    graphs.dense("other.onnx", seed=2)
    cli("import", bundle)
    refused = cli("check", "base", *flags)
    assert refused.code == 2 and message in refused.err


def test_fp32_in_place_of_int8_is_a_regression_for_that_reason(cli):
    quantize_dynamic = pytest.importorskip("onnxruntime.quantization").quantize_dynamic
    quantize_dynamic(graphs.dense(), "small.onnx")
    cli("sweep", "small.onnx", "--precision", "int8", "--threads", "1", "--rounds", "1", "--name", "base")
    checked = cli("check", "base", "--model", "dense.onnx", "--rounds", "1")
    assert checked.code == 1 and "The baseline's file is int8, and the new one is fp32." in checked.words
    assert "Verdict: regression." in checked.words and "One trial gives no interval" not in checked.words
    assert "One trial gives no interval" in cli("check", "base", "--rounds", "1", "--verbose").words


def test_history_has_the_versions_of_a_file_and_no_namesake(cli, lab):
    def sweep(model, commit):
        cli("sweep", model, "--threads", "1", "--rounds", "1", "--tag", f"commit={commit}")

    sweep(graphs.dense(), "abc")
    sweep(graphs.dense("elsewhere/dense.onnx", seed=3), "unrelated")
    sweep(graphs.dense(seed=2), "123")
    (series,) = cli("history", "dense.onnx", "--json").json
    assert [result["tags"]["commit"] for result in series["results"]] == ["abc", "123"]
    assert "commit=123" in cli("history", "dense.onnx").out
    assert lab.query("SELECT COUNT(*) FROM results WHERE tags IS NOT NULL").rows == [[3]]


def test_an_anonymous_bundle_has_no_tags(bundle, saved, cli):
    cli("import", saved / "anonymous.ridgeline")
    (result,) = cli("results", "--json").json
    assert (result["tags"], result["model_location"]) == (None, None)


def test_python_does_all_of_it_against_a_served_lab(served):
    served.join("desk")
    samples = graphs.noise(4, 32)
    with ridgeline.connect() as lab:
        spec = ridgeline.SweepSpec(
            models=[graphs.dense()], input={"x": samples}, rounds=1, name="base", tag={"build": 7}
        )
        (result,) = lab.sweep(spec)
        assert (result.fills, result.tags) == ({"x": "file"}, {"build": "7"})
        (comparison,) = lab.compare("dense.onnx")
        assert comparison.verdict == lab.recommend().verdict == lab.explain(result).verdicts[0]
        assert comparison.verdict.choice == result
        assert lab.history(Path("dense.onnx"))[0].results == [result]
        assert result.short_id in lab.report("base").html()
        checked = lab.check("base", Path(graphs.dense("new.onnx", seed=2)), input=samples, rounds=1)
        assert not checked.passed and checked.judgements[0].output_distance > 0.5


@pytest.mark.parametrize("samples", [np.array([b"a"]), np.array([None]), np.zeros(0)])
def test_an_array_must_hold_numbers(samples):
    with pytest.raises(ValueError, match="must hold numbers"):
        ridgeline.SweepSpec(models=["dense.onnx"], input=samples)


def classifier(path, broken=False):
    """It reads its class off its input. Broken, it takes the last of three for the first."""
    weights = np.eye(3, dtype=np.float32)[[0, 1, 0 if broken else 2]]
    ports = [graphs.port("x", ["batch", 3])], [graphs.port("logits", ["batch", 3])]
    return graphs.save(path, [graphs.node("MatMul", ["x", "w"], ["logits"])], *ports, {"w": weights})


def test_a_classifier_that_is_broken_for_one_class_fails_from_the_bundle_alone(cli, home):
    labels = np.repeat([0, 1, 2], 20)
    np.save("x.npy", np.eye(3, dtype=np.float32)[labels] * (2 + graphs.noise(60, 1) ** 2))
    np.save("y.npy", labels)
    cli("sweep", classifier("good.onnx"), "--input", "x.npy", "--labels", "y.npy", "--rounds", 1, "--name", "base")
    cli("export", "base", "--output", "base.ridgeline")
    shutil.rmtree(home)
    cli("import", "base.ridgeline")

    def check(*flags):
        checked = cli("check", "base", "--model", "broken.onnx", "--input", "x.npy", "--rounds", 1, "--json", *flags)
        return checked.code, checked.json["judgements"][0]

    classifier("broken.onnx", broken=True)
    code, found = check()
    assert (code, found["compared_samples"], found["agreement"]) == (1, 60, pytest.approx(2 / 3))
    assert found["output_distance"] > 0.5 and "Output logits is about" in found["reason"]
    code, found = check("--labels", "y.npy", "--new-outputs")
    assert (code, found["baseline_accuracy"], found["accuracy"]) == (1, 1, pytest.approx(2 / 3))
    assert found["output_distance"] is None and "Class 2 loses 20 of the 20" in found["reason"]
    assert check("--labels", "y.npy", "--max-accuracy-drop", 40)[0] == 3  # one round cannot judge the speed


def test_the_very_file_that_was_saved_is_no_distance_from_its_baseline(cli):
    np.save("x.npy", graphs.noise(12, 32))
    cli("sweep", graphs.dense(), "--input", "x.npy", "--precision", "int8", "--rounds", 1, "--name", "base")
    cli("recommend", "--max-error", 1, "--save", "ship")
    checked = cli("check", "base", "--model", "ship/model.onnx", "--max-error", 1e-6, "--rounds", 1, "--json")
    assert (checked.code, checked.json["judgements"][0]["output_distance"]) == (3, 0)

    cli("remove", "base", "--yes")
    assert cli("query", "SELECT DISTINCT sweep FROM results", "--json").json == []
