"""A whole TensorRT sweep, in real trial processes, on the stand-ins."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphs
import texts
from graphs import INT64, node, port

ON_SECOND_CARD = ("--runtime", "tensorrt", "--device", "NVIDIA B", "--rounds", "1", "--json")


@pytest.fixture(autouse=True)
def standins(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "standins"))


def test_engines_are_built_run_checked_and_profiled(cli):
    found = cli("sweep", graphs.dense(), "--io", "host,device", "--idle-ms", "0,5", *ON_SECOND_CARD).json
    assert [(row["status"], row["executed_precision"]) for row in found] == [("ok", "fp32")] * 4
    assert all(row["build_ms"] and row["compute_ms"] and row["output_error"] < 1e-5 for row in found)


def test_the_values_of_an_input_that_sets_shapes_reach_the_build(cli):
    model = graphs.save("m.onnx", [node("Reshape", ["x", "s"], ["y"])], [port("x", [2, 32]), port("s", [2], INT64)])
    np.save("s.npy", np.array([16, 4]))
    (row,) = cli("sweep", model, "--input", "s=s.npy", *ON_SECOND_CARD).json
    assert (row["status"], row["output_error"]) == ("ok", 0), row["reason"]


def test_an_engine_is_saved_with_a_script_that_runs_it(cli):
    cli("sweep", graphs.dense(), "--streams", "2", *ON_SECOND_CARD)
    assert cli("recommend", "--save", "ship").code == 0
    use = "from run import *; print(json.dumps(load()[1](examples()[0])['y'].tolist()))"
    outputs = json.loads(subprocess.check_output([sys.executable, "-c", use], cwd="ship"))
    assert np.allclose(outputs, np.load("ship/examples.npz")["0/x"] @ graphs.noise(32, 8), atol=1e-5)


def test_requests_of_many_sizes_are_refused_with_a_way_to_pad_them(cli):
    (row,) = cli(
        "sweep", texts.encoder(), "--input", texts.sentences(), "--tokenizer", texts.tokenizer(), *ON_SECOND_CARD
    ).json
    assert row["status"] == "unsupported" and "--dim" in row["reason"]
