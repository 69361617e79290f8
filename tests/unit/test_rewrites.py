"""Each exact rewrite gives the outputs of the file that it came from, and says when it finds nothing."""

from pathlib import Path

import decoders
import numpy as np
import onnx
import onnxruntime
import pytest

import graphs
import texts
from graphs import node, noise, port
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import ConvertRequest, RewritesRequest, precision, rewrites
from ridgeline_agents.trial.tensors import LocalInputs


def rewritten(source, *names, **asked):
    Path("made").mkdir(exist_ok=True)
    product = rewrites.run(RewritesRequest(source=str(source), names=names, folder="made", **asked))
    return f"made/{product.main}", product.recipe


def run(path, feed):
    session = onnxruntime.InferenceSession(path)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


def feeds():
    draw = np.random.default_rng(0)
    for batch, length in ((1, 1), (1, 7), (3, 5), (4, 4)):
        mask = np.arange(length) < draw.integers(1, length + 1, (batch, 1))
        yield {
            "input_ids": draw.integers(len(texts.WORDS), size=(batch, length)),
            "attention_mask": mask.astype(np.int64),
        }


def assert_same(made, source):
    for feed in feeds():
        for name, values in run(made, feed).items():
            np.testing.assert_allclose(values, run(source, feed)[name], atol=1e-5)


def operators(path):
    return [each.op_type for each in onnx.load(path).graph.node]


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("names", [["positions"], ["fusion"], ["positions", "fusion"]], ids="+".join)
def test_a_layer_gives_the_same_logits(names, place, guarded):
    source = texts.transformer(place=place, guarded=guarded) + "/model.onnx"
    made, said = rewritten(source, *names)
    assert_same(made, source)
    assert ("4 of its matrix products" in said) == ("positions" in names), "the queries, both of attention, the output"
    fused = {"MultiHeadAttention", "SimplifiedLayerNormalization"} <= set(operators(made))
    assert fused == ("fusion" in names) == ("Softmax" not in operators(made))


def test_a_middle_position_is_left_alone():
    with pytest.raises(Unsupported, match="`positions` finds nothing"):
        rewritten(texts.transformer(place=2) + "/model.onnx", "positions")


def test_positions_are_cut_only_once_the_output_that_needs_them_is_dropped():
    source = texts.transformer(also_gives=["states"]) + "/model.onnx"
    with pytest.raises(Unsupported):
        rewritten(source, "positions")
    made, _ = rewritten(source, "outputs", "positions", outputs=("logits",))
    assert list(run(made, next(feeds()))) == ["logits"]
    assert_same(made, source)


@pytest.mark.parametrize("mixing", [node("Softmax", ["a"], ["b"], axis=1), node("ReduceMean", ["a"], ["b"], axes=[1])])
def test_a_pick_does_not_pass_an_operator_that_mixes_rows(mixing):
    nodes = [node("MatMul", ["x", "w"], ["a"]), mixing, node("MatMul", ["b", "w"], ["c"])]
    nodes.append(node("Gather", ["c", "first"], ["y"], axis=1))
    source = graphs.save("m.onnx", nodes, [port("x", ["N", "L", 8])], stored={"w": noise(8, 8), "first": 0})
    made, said = rewritten(source, "positions")
    assert said.startswith("1 of")
    np.testing.assert_allclose(
        run(made, {"x": noise(2, 5, 8)})["y"], run(source, {"x": noise(2, 5, 8)})["y"], atol=1e-6
    )


def test_a_decoder_gives_only_its_last_logits():
    source = decoders.plain()
    made, _ = rewritten(source, "positions", last_of="logits")
    sizes = {"batch_size": 2, "sequence_length": 5, "past_sequence_length": 0}
    feed = {
        given.name: np.ones(
            [sizes.get(size, 5) if isinstance(size, str) else size for size in given.shape],
            "f" if "float" in given.type else int,
        )
        for given in onnxruntime.InferenceSession(source).get_inputs()
    }
    feed["input_ids"] = np.arange(10).reshape(2, 5)
    np.testing.assert_allclose(run(made, feed)["logits"], run(source, feed)["logits"][:, -1:], atol=1e-5)


def test_listed_weights_become_constants_in_an_old_file_too():
    model = onnx.load(graphs.dense(opset=8))
    model.graph.input.append(port("w", [32, 8]))
    model.ir_version = 3
    onnx.save(model, "listed.onnx")
    made, _ = rewritten("listed.onnx", "weights")
    assert [given.name for given in onnx.load(made).graph.input] == ["x"]
    assert np.array_equal(run(made, {"x": noise(2, 32)})["y"], run("dense.onnx", {"x": noise(2, 32)})["y"])


@pytest.mark.parametrize("opset", [17, 18])
def test_a_scale_for_each_row_keeps_a_large_row_from_ruining_the_others(opset, monkeypatch):
    monkeypatch.setattr("logging.disable", lambda level: None)  # it is meant for a process of its own
    feed = {"x": noise(4, 32) * np.float32([[1000], [1], [1], [0]])}
    source = Path(graphs.dense("source/m.onnx", opset=opset))

    def error_of_small_rows(*tuning):
        request = ConvertRequest(
            source=str(source),
            folder=".",
            recipe="int8-dynamic",
            calibration=LocalInputs(()),
            cpu="this",
            tuning=tuning,
        )
        got, expected = (run(str(path), feed)["y"][1:] for path in (precision.run(request).main, source))
        return np.linalg.norm(got - expected) / np.linalg.norm(expected)

    assert error_of_small_rows() > 0.5 and error_of_small_rows("rows") < 0.02


@pytest.mark.parametrize(
    ("recipe", "word", "method"),
    [("int8-static", "rows", "dynamic"), ("int8-weights", "rows", "dynamic"), ("int8", "percentile", "static")],
)
def test_a_tuning_of_another_method_is_refused(recipe, word, method, monkeypatch):
    monkeypatch.setattr("logging.disable", lambda level: None)
    source = graphs.dense("source/m.onnx")
    request = ConvertRequest(source=source, folder=".", recipe=recipe, calibration=LocalInputs(()), tuning=(word,))
    with pytest.raises(Unsupported, match=rf"Write --quantize {method}\+{word}"):
        precision.run(request)
