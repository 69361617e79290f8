"""What is read from a graph: inputs, batch axes, fills and work."""

import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import graphs
from graphs import BOOL, INT64, body, node, noise, port, save
from ridgeline import RidgelineError, SweepSpec
from ridgeline.formats import format_named
from ridgeline.measure.planning.inspection import inspect_model
from ridgeline.measure.planning.plan import Plan
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol.files import ModelFiles

MS = {"domain": "com.microsoft"}


def inspect(model, **settings):
    return asdict(inspect_model(SweepSpec(models=[model], **settings)))


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "macs"),
    [
        ("Conv", [[1, 6, 9, 9], [6, 1, 3, 3]], {"group": 6}, 6 * 7 * 7 * 9),
        ("Conv", [[1, 2, 10], [4, 2, 3]], {"dilations": [2]}, 4 * 6 * 2 * 3),
        ("ConvTranspose", [[1, 3, 5, 5], [3, 2, 2, 2]], {"strides": [2, 2]}, 3 * 25 * 2 * 4),
        ("Gemm", [[7, 1], [5, 7]], {"transA": 1, "transB": 1}, 35),
        ("MatMul", [[1, 3, 4, 5], [5, 6]], {}, 3 * 4 * 5 * 6),
        ("Einsum", [[1, 3, 4], [1, 4, 5]], {"equation": "...ij,...jk->...ik"}, 60),
        ("Einsum", [[1, 4], [1, 4]], {"equation": "ij,ij->ij"}, 0),
        ("GRU", [[9, 1, 4], [2, 15, 4], [2, 15, 5]], {"hidden_size": 5, "direction": "bidirectional"}, 9 * 2 * 15 * 9),
        ("Attention", [[1, 4, 6, 8], [1, 2, 10, 8], [1, 2, 10, 8]], {}, 2 * 4 * 6 * 10 * 8),
        ("Attention", [[1, 6, 8], [8, 24], [24]], {"num_heads": 2, **MS}, 6 * 8 * 24 + 2 * 6 * 6 * 8),
        ("MultiHeadAttention", [[1, 6, 8], [1, 9, 8], [1, 9, 8]], {"num_heads": 2, **MS}, 2 * 6 * 9 * 8),
        ("FusedMatMul", [[1, 4, 3], [4, 5]], {"transA": 1, **MS}, 60),
    ],
)
def test_macs(op, shapes, attributes, macs):
    names = [f"in{index}" for index in range(len(shapes))]
    model = save("m.onnx", [node(op, names, ["y"], **attributes)], list(map(port, names, shapes)), opset=23)
    found = inspect(model)
    assert (found["macs"], found["uncounted"]) == (macs, [])


def test_loops_branches_and_functions_are_followed():
    square = helper.make_function(
        "f", "Square", ["a"], ["b"], [node("MatMul", ["a", "a"], ["b"])], [helper.make_opsetid("", 17)]
    )
    step = body(
        [node("MatMul", ["v", "w"], ["n"]), node("Identity", ["go"], ["on"])],
        [port("i", [], INT64), port("go", [], BOOL), port("v", [4, 4])],
        [port("on", [], BOOL), port("n", [4, 4])],
    )
    branches = {
        "then_branch": body([node("MatMul", ["l", "w"], ["t"])], [], [port("t", [4, 4])]),
        "else_branch": body([node("Identity", ["l"], ["e"])], [], [port("e", [4, 4])]),
    }
    nodes = [
        node("Square", ["x"], ["s"], domain="f"),
        node("Loop", ["trips", "yes", "s"], ["l"], body=step),
        node("Equal", ["mode", "seven"], ["c"]),
        node("If", ["c"], ["y"], **branches),
    ]
    stored = {"trips": 3, "yes": True, "w": noise(4, 4), "seven": 7}
    model = save("m.onnx", nodes, [port("x", [4, 4]), port("mode", [], INT64)], stored=stored, functions=[square])
    assert inspect(model)["macs"] == 64 * (1 + 3 + 1)
    assert inspect(model)["inputs"][1] == {
        "name": "mode",
        "dtype": "int64",
        "shape": [],
        "batch_axis": None,
        "fill": "constant:7",
    }
    assert inspect(model, fill={"mode": "constant:0"})["macs"] == 64 * (1 + 3)


def test_an_unknown_operator_makes_a_lower_bound():
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Mystery", ["h"], ["y"], domain="acme")]
    found = inspect(save("m.onnx", nodes, [port("x", ["N", 4])], stored={"w": noise(4, 2)}))
    assert (found["macs"], found["uncounted"]) == (8, ["Mystery"])


def test_builtins_have_their_architectures_work(cli):
    counts = [cli("inspect", f"builtin:{name}", "--json").json["macs"] for name in ("resnet18", "transformer")]
    assert counts == [1_814_073_344, 1_434_451_968]


def test_indices_are_traced_to_their_tables():
    nodes = [
        node("Cast", ["ids"], ["narrow"], to=onnx.TensorProto.INT32),
        node("Add", ["narrow", "two"], ["shifted"]),
        node("Gather", ["table", "shifted"], ["y"]),
    ]
    names = ("ids", "attention_mask", "position_ids")
    inputs = [port(name, ["batch", 5], INT64) for name in names] + [port("lengths", ["batch"], INT64)]
    found = inspect(save("m.onnx", nodes, inputs, stored={"two": np.int32(2), "table": noise(50, 3)}))
    assert [item["fill"] for item in found["inputs"]] == ["uniform:0..47", "constant:1", "count:0", "constant:5"]


def test_an_index_is_traced_through_a_function_to_a_table_in_another_file():
    inner = [
        node("Constant", [], ["one"], value_int=1),
        node("Sub", ["i", "one"], ["j"]),
        node("Gather", ["t", "j"], ["r"]),
    ]
    lookup = helper.make_function("f", "Lookup", ["t", "i"], ["r"], inner, [helper.make_opsetid("", 17)])
    nodes, stored = [node("Lookup", ["table", "ids"], ["y"], domain="f")], {"table": noise(50, 8)}
    model = save("m.onnx", nodes, [port("ids", [1, 5], INT64)], stored=stored, functions=[lookup], external="w.bin")
    assert inspect(model)["inputs"][0]["fill"] == "uniform:1..50"


def test_a_graph_that_cannot_be_traced_is_still_planned():
    values, places = (onnx.numpy_helper.from_array(array, "c") for array in (noise(1), np.int64([0])))
    sparse = node("Constant", [], ["c"], sparse_value=helper.make_sparse_tensor(values, places, [4]))
    nodes = [sparse, node("Add", ["x", "c"], ["s"]), node("Reshape", ["s", "flat"], ["y"])]
    model = save("m.onnx", nodes, [port("x", ["batch", 4])], stored={"flat": [-1]})
    assert Plan.of(SweepSpec(models=[model])).calls[0].job.inputs[0].shape == (1, 4)
    assert inspect(model)["macs"] is None


def test_a_decoder_gets_its_past_from_dims():
    inputs = [
        port("position_ids", ["batch_size", "sequence_length"], INT64),
        port("attention_mask", ["batch_size", "past_sequence_length + 1"], INT64),
        port("past_key_values.0.key", ["batch_size", 2, "past_sequence_length", 4]),
    ]
    model = save("m.onnx", [node("Relu", ["past_key_values.0.key"], ["y"])], inputs)
    found = inspect(model, batch=[3], dim={"sequence_length": 1, "past_sequence_length": 7})["inputs"]
    assert [item["shape"] for item in found] == [[3, 1], [3, 8], [3, 2, 7, 4]]
    assert found[0]["fill"] == "count:7"


@pytest.mark.parametrize(("shape", "axis"), [([-1, 4], 0), ([None, 4], 0), ([1, 4], 0), ([6, "batch", 4], 1)])
def test_the_batch_axis(shape, axis):
    (found,) = inspect(save("m.onnx", [node("Relu", ["x"], ["y"])], [port("x", shape)]), batch=[5])["inputs"]
    assert (found["batch_axis"], found["shape"][axis]) == (axis, 5)


@pytest.mark.parametrize("spelling", ["a::b/c:0[2,3]", "a::b/c:0:2x3", "[2,3]"])
def test_shapes_in_both_spellings(spelling):
    model = save("m.onnx", [node("Relu", ["a::b/c:0"], ["y"])], [port("a::b/c:0", ["N", "K"])])
    assert inspect(model, shape=spelling)["inputs"][0]["shape"] == [2, 3]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: whole[:500], "cut short"),
        (lambda whole: b"\n<!doctype html><p>Log in", "web page"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda whole: whole + b"\x08\x63", "IR version 99; the newest supported is"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(cli, damage, message):
    path = Path(graphs.dense())
    path.write_bytes(damage(path.read_bytes()))
    ran = cli("inspect", path)
    assert ran.code == 2 and message in ran.err


def test_external_weights_must_be_there_and_inside(cli):
    model = Path(graphs.dense("a/m.onnx", external="weights.bin"))
    os.remove("a/weights.bin")
    assert "weights.bin, which is missing" in cli("inspect", model).err
    model.write_bytes(model.read_bytes().replace(b"weights.bin", b"../ghts.bin"))
    assert "outside the model's folder" in cli("inspect", model).err


def test_damaged_files_never_raise_anything_else():
    whole = Path(graphs.dense(inner=80, columns=80)).read_bytes()

    @given(st.integers(0, 120), st.binary(min_size=1, max_size=3))
    def damaged(place, junk):
        Path("bad.onnx").write_bytes(whole[:place] + junk + whole[place + 1 :])
        try:
            assert format_named("onnx").describe(Path("bad.onnx"), "bad").outputs
        except RidgelineError as error:
            assert str(error).startswith("bad ")

    damaged()


def test_inputs_are_shown_while_their_sizes_are_unbound(cli):
    model = graphs.save("open.onnx", [graphs.node("Relu", ["x"], ["y"])], [graphs.port("x", ["batch", "length", None])])
    shown = cli("inspect", model)
    assert shown.code == 0 and "[batch, length, ?]" in shown.out and "--shape" in shown.out
    assert cli("inspect", model, "--json").json["inputs"][0]["shape"] == ["batch", "length", None]


IR = """<net version="11"><layers>
<layer name="x" type="Parameter"><data element_type="f32" shape="?,4"/></layer>
<layer name="w" type="Const"><data element_type="i4" shape="4,8"/></layer>
</layers></net>"""


def test_an_ir_is_found_in_a_folder_and_the_lab_reads_it_as_the_laptop_did(tmp_path):
    Path("ir").mkdir()
    for name, text in {"net.xml": IR, "net.bin": "weights", "notes.xml": "<notes/>"}.items():
        Path("ir", name).write_text(text)
    local, store = Plan.of(SweepSpec(models=["ir"], batch=3)), ModelStore(tmp_path / "store")
    for file, path in local.paths.items():
        store.add(file, path)
    job = Plan.of_upload(local.submission, store).calls[0].job
    assert (job.file_precision, job.inputs[0].shape, local.runtimes) == ("int4", (3, 4), {"openvino"})
    assert job == local.calls[0].job and [file.path for file in job.model.files] == ["_main.xml", "_main.bin"]

    main = job.model.files[0]
    for sent, said in (
        (main, "_main.bin, which was not uploaded"),
        (replace(main, path="_main.x"), "x is not installed"),
    ):
        with pytest.raises(RidgelineError, match=said):
            Plan.of_upload(local.submission.model_copy(update={"files": {"ir": ModelFiles((sent,))}}), store)


def test_a_caches_inputs_share_rows(cli):
    shown = cli("inspect", "builtin:decoder", "--dim", "sequence_length=1", "--dim", "past_sequence_length=9").out
    assert "past_key_values.*.key (4)" in shown and len(shown.splitlines()) < 20


def test_an_output_that_the_parent_lacks_is_refused():
    def model(path, output, kind):
        nodes = [node("Relu", ["x"], [output]), node("Cast", ["w"], ["other"], to=onnx.TensorProto.FLOAT)]
        outputs = [port(output, None), port("other", None)]
        return save(path, nodes, [port("x", ["N", 4])], outputs, {"w": noise(4).astype(kind)})

    narrow = SweepSpec(models=[model("narrow.onnx", "y", "float16")], output=["y"])
    assert Plan.of(narrow.model_copy(update={"parent": model("alike.onnx", "y", "float32")})).calls[0].job.outputs
    with pytest.raises(RidgelineError, match="--output names y, which the --parent unlike"):
        Plan.of(narrow.model_copy(update={"parent": model("unlike.onnx", "z", "float32")}))


@pytest.mark.parametrize("stored, known_as", [("", "MatMul_0"), ("node_MatMul_83", "node_MatMul_83")])
def test_a_node_has_the_name_that_a_profile_gives_it(stored, known_as):
    """The second is how PyTorch's exporter names a linear layer's product."""
    product = helper.make_node("MatMul", ["x", "w"], ["y"], name=stored)
    model = save("named.onnx", [product], [port("x", [1, 8])], [port("y", [1, 8])], {"w": noise(8, 8)})
    assert [each["name"] for each in inspect(model)["heaviest"]] == [known_as]
