"""Tiny checkpoints with seeded weights, through the installed command. `make test-checkpoints` runs it with PyTorch.

The lab runs on PLAIN_PYTHON, which has none.
"""

import contextlib
import json
import os
import runpy
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
import timm
import torch
import transformers
from PIL import Image

import ridgeline
import testlab
import texts
from ridgeline import RidgelineError
from ridgeline.formats.sources import open_model
from ridgeline.lab.remote import Login, RemoteLab

QUICK = ("--device", "cpu", "--threads", "1", "--rounds", "1", "--no-calibrate", "--json")
BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
BERT |= {"vocab_size": len(texts.WORDS), "initializer_range": 0.3}
SENTENCES = ["the cat sat", "a mat", "cat and cat on a mat", "sat"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def plain_lab(tmp_path_factory):
    python = os.environ["PLAIN_PYTHON"]
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode
    folder = tmp_path_factory.mktemp("lab")
    with contextlib.closing(testlab.Lab(folder, f"sqlite:///{folder}/lab.db", namespaces=False)) as lab:
        for host in ("head", "guest-a"):
            lab.start(host, python)
        lab.wait_for(RemoteLab(Login(lab.url, testlab.USER_TOKEN)), 1)
        yield lab


@pytest.fixture
def in_the_lab(plain_lab, monkeypatch):
    def log_in():
        monkeypatch.setenv("RIDGELINE_LAB", plain_lab.url)
        monkeypatch.setenv("RIDGELINE_TOKEN", testlab.USER_TOKEN)

    return log_in


def sweep(cli, *arguments):
    rows = cli("sweep", *arguments, *QUICK).json
    assert {row["status"] for row in rows} == {"ok"}, [row["reason"] for row in rows]
    return rows


def predicted(row, requests):
    with ridgeline.connect() as lab:
        return runpy.run_path(str(lab.save(row["result_id"], row["result_id"]) / "run.py"))["predict"](requests)


def bert(kind, folder, **settings):
    model = kind(transformers.BertConfig(**BERT, **settings)).eval()
    model.save_pretrained(folder)
    texts.tokenizer(folder)
    Path(folder, "tokenizer_config.json").write_text('{"pad_token": "[PAD]", "tokenizer_class": "TokenizersBackend"}')
    return model


def tokens_of(sentence):
    return torch.tensor([[texts.WORDS.index(word) for word in sentence.split()]])


def test_a_classifier_on_a_table_in_pytorch_and_as_onnx(cli, in_the_lab):
    names = {0: "sad", 1: "glad"}
    model = bert(transformers.BertForSequenceClassification, "net", id2label=names)
    said = [int(model(tokens_of(sentence)).logits.argmax()) for sentence in SENTENCES]
    labels = [names[1 - said[0]], *(names[each] for each in said[1:])]
    Path("reviews.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, SENTENCES, labels)))
    eager, exported = sweep(cli, "net", "--input", "reviews.csv", "--runtime", "torch,onnxruntime")
    assert (eager["runtime"], eager["accuracy"], exported["accuracy"]) == ("torch", 0.75, 0.75)
    assert eager["output_error"] < 1e-5 and eager["model_sha256"] == exported["model_sha256"]
    assert np.allclose(predicted(eager, SENTENCES)["logits"], predicted(exported, SENTENCES)["logits"], atol=1e-5)
    assert "Matrix work" in cli("explain", eager["result_id"], "--vs", exported["result_id"], "--verbose").out
    graph = open_model("net").paths["_main.onnx"]
    assert str(Path(torch.__file__).parent).encode() not in graph.read_bytes()
    in_the_lab()
    assert sweep(cli, "net", "--input", "reviews.csv")[0]["accuracy"] == 0.75
    assert list(graph.parents[1].iterdir()) == [graph.parent]
    assert "torch is not installed" in cli("sweep", "net", "--runtime", "torch").err


def test_a_reranker_on_pairs(cli, in_the_lab):
    bert(transformers.BertForSequenceClassification, "net", num_labels=1)
    Path("pairs.tsv").write_text("text\ttext_pair\n" + "".join(f"cat\t{sentence}\n" for sentence in SENTENCES))
    in_the_lab()
    rows = sweep(cli, "net", "--input", "pairs.tsv", "--precision", "fp32,int8", "--tolerance", "1")
    assert rows[0]["rank_agreement"] == 1 and rows[1]["rank_agreement"] > 0.5


def test_timm_on_folders_of_photos(cli, in_the_lab):
    model = timm.create_model("test_resnet", num_classes=2).eval()
    timm.models.save_for_hf(model, "net", model_config={"label_names": ["dark", "light"]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for shade in (0, 255):
        picture = Image.new("RGB", (300, 200), (shade, shade, 99))
        folder = Path("photos", ["dark", "light"][int(model(transform(picture)[None]).argmax())])
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{shade}.png")
    in_the_lab()
    (row,) = sweep(cli, "net", "--input", "photos")
    assert row["accuracy"] == 1 and row["preprocess_ms"] > 0


def test_whisper_gives_the_tokens_of_generate(cli, in_the_lab):
    sizes = {
        f"{part}_{name}": size
        for part in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
    }
    special = {"decoder_start_token_id": 10, "eos_token_id": 9, "pad_token_id": 9, "bos_token_id": 9}
    config = transformers.WhisperConfig(vocab_size=16, d_model=32, init_std=0.3, **sizes, **special)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        **special,
        is_multilingual=True,
        lang_to_id={"<|en|>": 11, "<|de|>": 12},
        task_to_id={"transcribe": 13, "translate": 14},
        no_timestamps_token_id=15,
        suppress_tokens=[0, 1, *range(10, 16)],
        begin_suppress_tokens=[9],
    )
    model.save_pretrained("net")
    extractor = transformers.WhisperFeatureExtractor()
    extractor.save_pretrained("net")
    texts.tokenizer("net")
    Path("net/tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    Path("recordings").mkdir()
    expected = []
    for seconds in (1, 3):
        soundfile.write(f"recordings/{seconds}.wav", np.sin(np.arange(16_000 * seconds) * seconds / 9) / 2, 16_000)
        features = extractor(soundfile.read(f"recordings/{seconds}.wav")[0], sampling_rate=16_000, return_tensors="pt")
        expected.append([token for token in model.generate(**features, max_new_tokens=6)[0].tolist() if token < 9])
    Path("transcripts.csv").write_text("file,text\n1.wav,the cat\n3.wav,a mat\n")
    flags = ("--input", "recordings", "--labels", "transcripts.csv", "--max-tokens", "6")
    rows = sweep(cli, "net", *flags, "--runtime", "torch,onnxruntime")
    with ridgeline.connect() as lab:
        assert [list(tokens) for tokens in lab.outputs(rows[1]["result_id"])["tokens"]] == expected
    assert rows[0]["top1_agreement"] == 1
    assert [predicted(row, ["recordings/1.wav", "recordings/3.wav"])["tokens"] for row in rows] == [expected] * 2
    in_the_lab()
    fp32, int8 = sweep(cli, "net", *flags, "--precision", "fp32,int8")
    assert fp32["word_error_rate"] == rows[0]["word_error_rate"] > 0 and int8["wer_rise"] is not None
    assert fp32["real_time_factor"] == pytest.approx(1 / fp32["samples_per_s"] / 2)


@pytest.mark.filterwarnings("error::FutureWarning:transformers")
def test_a_decoder_generates_with_its_cache(cli):
    config = transformers.LlamaConfig(**BERT, num_key_value_heads=1, max_position_embeddings=256)
    transformers.LlamaForCausalLM(config).save_pretrained("net", max_shard_size="20KB")
    rows = sweep(cli, "net", "--runtime", "torch,onnxruntime")
    assert all(row["kl_divergence"] < 1e-6 and row["decode_tokens_per_s"] for row in rows)
    eager, exported = (predicted(row, [{"input_ids": [2, 3, 4]}])["tokens"] for row in rows)
    assert eager == exported and len(eager[0]) == 64


def test_an_embedder_has_its_pooling():
    model = bert(transformers.BertModel, "net")
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in [("", "Transformer"), ("pool", "Pooling"), ("", "Normalize")]
    ]
    Path("net/modules.json").write_text(json.dumps(modules))
    Path("net/pool").mkdir()
    Path("net/pool/config.json").write_text('{"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}')
    feed = {
        "input_ids": np.array([[2, 3, 1]]),
        "attention_mask": np.array([[1, 1, 0]]),
        "token_type_ids": np.zeros((1, 3), int),
    }
    (got,) = onnxruntime.InferenceSession(open_model("net").paths["_main.onnx"]).run(None, feed)
    mean = model(tokens_of("the cat")).last_hidden_state.mean(dim=1).detach().numpy()
    assert np.allclose(got, mean / np.linalg.norm(mean), atol=1e-5)


def test_a_head_that_was_never_trained_is_refused():
    bert(transformers.BertModel, "net")
    config = json.loads(Path("net/config.json").read_text()) | {"architectures": ["BertForSequenceClassification"]}
    Path("net/config.json").write_text(json.dumps(config))
    with pytest.raises(RidgelineError, match=r"lacks classifier\.weight"):
        open_model("net")


class Module(torch.nn.Module):
    def __init__(self, after):
        super().__init__()
        self.after, self.dense, self.drop = after, torch.nn.Linear(4, 4), torch.nn.Dropout()

    def forward(self, x):
        return self.after(self.drop(self.dense(x)))


def test_any_module_is_exported_and_left_as_it_was():
    module, x = Module(torch.relu), torch.randn(5, 9, 4)
    path = ridgeline.export(module, torch.randn(1, 6, 4), varying={"x": {1: "length"}})
    assert module.drop.training and path.name == "Module.onnx"
    assert np.allclose(
        onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0], module.eval()(x).detach(), atol=1e-6
    )


@pytest.mark.parametrize(
    ("after", "said"),
    [(torch.special.i0e, "operator aten.special_i0e|operator prims.bessel"), (torch.rand_like, "relative error")],
)
def test_an_export_that_fails_or_differs_says_where(after, said):
    with pytest.raises(RidgelineError, match=said):
        ridgeline.export(Module(after), torch.randn(1, 4))
