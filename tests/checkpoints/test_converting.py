"""A decoder's checkpoint goes to llama.cpp's converter. The stand-in for that writes down what it was shown."""

import os
from pathlib import Path

import pytest
import transformers

from ridgeline import RidgelineError
from ridgeline.measure.planning.files import SweepFiles

CONVERTER = """
import argparse, os
parser = argparse.ArgumentParser()
for name in ("model", "--outtype", "--outfile"):
    parser.add_argument(name)
given = parser.parse_args()
open(given.outfile, "w").write(" ".join(sorted(os.listdir(given.model))))
"""


def test_the_converter_is_shown_only_data(monkeypatch):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, vocab_size=50)).save_pretrained("llm")
    Path("llm/modeling.py").touch()
    with pytest.raises(RidgelineError, match=r"Put its convert_hf_to_gguf\.py on PATH"):
        SweepFiles().add_model("llm", ["llamacpp"])
    Path("convert_hf_to_gguf.py").write_text(CONVERTER)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    files = SweepFiles()
    (converted,) = files.originals_of(files.add_model("llm", ["llamacpp"]))
    assert files.paths[converted.files[0]].read_text() == "config.json generation_config.json model.safetensors"
