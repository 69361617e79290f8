"""A result's saved folder answers as the result was measured."""

import json
import subprocess
import sys

import decoders
import numpy as np
import pytest
from saved_folders import NARROW, SERVE, photos, served_by

import graphs
from ridgeline import SweepSpec


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_folder_prepares_pictures_as_they_were_measured(lab, runtime):
    paths = photos()
    spec = SweepSpec(
        models=["cnn"],
        input="photos",
        requests="none,uint8,uint8+jpeg",
        batch=5,
        rounds=1,
        **NARROW | {"runtime": runtime} | ({"threads": 2, "streams": 2} if runtime == "openvino" else {}),
    )
    plain, as_bytes, small = rows = lab.sweep(spec)
    assert as_bytes.output_error < 1e-4 < small.output_error < 0.1 and small.preprocess_ms < plain.preprocess_ms
    for row in rows:
        outputs = served_by(str(lab.save(row, row.result_id)), paths)["embedding"]
        np.testing.assert_allclose(outputs, lab.outputs(row)["embedding"], atol=1e-4)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("make", [decoders.plain, decoders.fused])
def test_a_decoders_folder_batches_prompts_and_gives_what_each_gives_alone(lab, make, runtime):
    spec = SweepSpec(models=[make()], prompt=4, generate=5, batch="1,2", rounds=1, **NARROW | {"runtime": runtime})
    prompts = [{"input_ids": tokens} for tokens in ([5, 6, 7], [9], [3, 1, 4], [8, 2, 6, 5, 3])]
    alone, together = (served_by(str(lab.save(row, row.result_id)), prompts)["tokens"] for row in lab.sweep(spec))
    assert alone == together and len({*map(tuple, alone)}) > 1 and len(alone[0]) == 5


def test_what_a_folder_cannot_take_is_named(lab):
    (row,) = lab.sweep(SweepSpec(models=[graphs.dense()], rounds=1, **NARROW))
    lab.save(row, "ship")
    for requests, message in (
        (["a sentence"], "no tokenizer"),
        ("text", "a list"),
        ([{"z": [1]}], "no input z"),
        ([3], "not int"),
    ):
        ended = subprocess.run(
            [sys.executable, "-c", SERVE, "ship", json.dumps(requests)], capture_output=True, text=True
        )
        assert message in ended.stderr.splitlines()[-1]
