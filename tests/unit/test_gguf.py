"""A GGUF file's description, and what is refused."""

import random
from dataclasses import replace

import gguf
import pytest

import ggufs
from ggufs import HIDDEN, LAYERS, TOKENS, WIDTH
from ridgeline import RidgelineError, SweepSpec
from ridgeline.core.records import Machine
from ridgeline.formats.sources import open_model
from ridgeline.measure.planning.files import SweepFiles
from ridgeline.measure.planning.plan import Plan
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.devices import Device, RuntimeBinding
from ridgeline_agents.protocol.enums import Precision, Recipe

ATTENTION, FEED_FORWARD, HEAD = 3 * WIDTH * WIDTH, 3 * WIDTH * HIDDEN, WIDTH * len(TOKENS)
NORM_BYTES = 4 * WIDTH * (2 * LAYERS + 1)


def work_of(path, batch=1):
    model = open_model(str(path))
    return model.main.count_generation(model.main.find_decoder({}), batch, Lengths(prompt=10, generate=2, depth=0))


@pytest.mark.parametrize("tied", [False, True])
def test_a_token_reads_every_product_and_one_row_of_the_embeddings(tmp_path, tied):
    work, weights = work_of(ggufs.llama(tmp_path / "m.gguf", tied=tied)), LAYERS * (ATTENTION + FEED_FORWARD) + HEAD
    assert work.weight_bytes == 2 * (weights + WIDTH) + NORM_BYTES
    assert work.macs == weights + LAYERS * 2 * WIDTH * 11
    assert work.cache_bytes == 10 * LAYERS * WIDTH * 2
    assert work.prefill_macs == 10 * (weights - HEAD) + HEAD + LAYERS * 2 * WIDTH * 55


def test_a_token_reads_only_its_own_experts(tmp_path):
    dense, path = work_of(ggufs.llama(tmp_path / "d.gguf")), ggufs.llama(tmp_path / "e.gguf", experts=8)
    routers = LAYERS * 8 * WIDTH * 4
    assert work_of(path).weight_bytes == dense.weight_bytes + LAYERS * FEED_FORWARD * 2 + routers
    assert work_of(path, batch=64).weight_bytes == pytest.approx(path.stat().st_size, rel=0.02)


def test_a_derived_file_is_counted_by_the_types_that_its_tensors_got(tmp_path):
    path = ggufs.llama(tmp_path / "m.gguf", tied=True)
    narrowed, work = open_model(str(path)).format.narrowed, work_of(path)
    assert narrowed(work, Precision.Q4_K_M, {}).weight_bytes == pytest.approx(work.weight_bytes * 4.5 / 16, rel=0.01)
    saved = work.weight_bytes - narrowed(work, Precision.Q4_K_M, {"token_embd.weight": "q8_0"}).weight_bytes
    assert saved == (HEAD + WIDTH) * (2 - 34 / 32)


def test_a_split_model_is_whole_from_any_piece_or_its_folder(tmp_path):
    (tmp_path / "split").mkdir()
    whole = work_of(ggufs.llama(tmp_path / "m.gguf"))
    first = ggufs.llama(tmp_path / "split/m.gguf", tensors_in_a_piece=8)
    (first.parent / "mmproj-f16.gguf").touch()
    last = first.with_name("m-00003-of-00003.gguf")
    assert work_of(first) == work_of(last) == work_of(first.parent) == whole
    assert open_model(str(last)).name == "m.gguf"
    assert list(open_model(str(last)).paths) == [f"_main-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
    last.unlink()
    with pytest.raises(RidgelineError, match=r"m-00003-of-00003\.gguf, which is missing"):
        open_model(str(first))
    with pytest.raises(RidgelineError, match="one of 3 pieces"):
        open_model(str(first.rename(tmp_path / "renamed.gguf")))


def test_a_file_that_is_cut_anywhere_gets_one_message(tmp_path):
    whole = ggufs.llama(tmp_path / "m.gguf").read_bytes()
    for length in [0, 3, 30, len(whole) - 64, *random.Random(0).sample(range(9000), 30)]:
        (tmp_path / "cut.gguf").write_bytes(whole[:length])
        with pytest.raises(RidgelineError, match=r"cut\.gguf is not a whole GGUF model"):
            open_model(str(tmp_path / "cut.gguf"))


def test_a_damaged_header_is_read_or_refused(tmp_path):
    path, draw = ggufs.llama(tmp_path / "m.gguf"), random.Random(0)
    whole, header, refused = path.read_bytes(), gguf.GGUFReader(path).data_offset, 0
    for place in [*range(0, 700, 7), *draw.sample(range(header - 1300, header), 100)]:
        (tmp_path / "bad.gguf").write_bytes(whole[:place] + bytes([draw.choice([0, 1, 127, 255])]) + whole[place + 1 :])
        try:
            assert work_of(tmp_path / "bad.gguf").macs > 0
        except RidgelineError:
            refused += 1
    assert refused > 30


def test_what_does_not_generate_is_refused(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "eyes.gguf", "clip")
    ggufs.finish(writer)
    with pytest.raises(RidgelineError, match="architecture clip, which does not generate"):
        open_model(str(tmp_path / "eyes.gguf"))


def test_a_narrower_file_is_no_parent(tmp_path):
    files, wide = SweepFiles(), open_model(str(ggufs.llama(tmp_path / "m.gguf")))
    narrow = files.parent = replace(wide, precision=Precision.Q8_0)
    assert files.parent_of(wide) is None
    files.parent = wide
    assert files.parent_of(narrow) is wide


@pytest.mark.parametrize("recipes", [{}, {"q8_0": Recipe.BY_RUNTIME}])
def test_a_plan_notices_that_llama_quantize_is_missing(tmp_path, recipes):
    binding = RuntimeBinding("llamacpp", "1", "none", recipes, formats=("gguf",), generates=True)
    machine = Machine("m", "m", None, (Device("cpu", "Some CPU", "cpu", routes=(binding,)),))
    spec = SweepSpec(models=[ggufs.llama(tmp_path / "m.gguf")], prompt=8, generate=2, precision="fp16,q8_0")
    own, derived = Plan.of(spec).points([machine])
    assert own.refusal is None and (derived.refusal is None if recipes else "llama-quantize" in derived.refusal)
