"""A whole TensorRT sweep, in real trial processes, on the stand-ins."""

from pathlib import Path

import numpy as np
import pytest

import graphs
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
