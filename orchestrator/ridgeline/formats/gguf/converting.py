"""Turns a checkpoint into a GGUF file, with llama.cpp's own converter."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import MAIN_STEM, MODEL_CONFIG, Source

log = logging.getLogger("ridgeline")

CONVERTER = "convert_hf_to_gguf.py"
FILE = f"{MAIN_STEM}.gguf"
# What it reads besides the weights.
BESIDE = (
    *(MODEL_CONFIG, "generation_config.json", "model.safetensors.index.json", "tokenizer.json", "tokenizer.model"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
)


def convert(converter: str, source: Source, weights: dict[str, Path], name: str, folder: Path) -> None:
    """In fp32, as the export is. The converter is shown only data, since it would run a checkpoint's own code."""
    log.warning("Converting %s to GGUF. This is done once.", name)
    with tempfile.TemporaryDirectory(dir=folder) as shown:
        for file, path in (weights | {file: path for file in BESIDE if (path := source.find(file))}).items():
            (shutil.copyfile if os.name == "nt" else os.symlink)(path.resolve(), Path(shown, file))
        command = [sys.executable, converter, shown, "--outtype", "f32", "--outfile", str(folder / FILE)]
        variables = os.environ | {"HF_HUB_OFFLINE": "1"}
        ended = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        raise RidgelineError(f"{CONVERTER} cannot convert {name}. {ended.stderr.strip().rpartition(chr(10))[2]}")
