"""A folder of safetensors, as transformers, sentence-transformers and timm save one. It is exported to ONNX once."""

import importlib.util
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import EXPORTS_FOLDER, home
from ridgeline.formats import MAIN_STEM, MODEL_CONFIG, Format, Model, Source, format_of, gguf, read_json, read_settings
from ridgeline_agents.machine.slot import machine_lock
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.checkpoints import FORMAT, Checkpoint, Pooling
from ridgeline_agents.protocol.files import digest

log = logging.getLogger("ridgeline")

# Part of an export's key. Raise it when exporting changes.
EDITION = 1
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
DESCRIPTION = f"{MAIN_STEM}.{FORMAT}"
# In an export's folder, under the names by which they are found again.
GRAPH, DECODER, ENCODER = "model.onnx", "decoder_model_merged.onnx", "encoder_model.onnx"
# The export reads these too.
SETTINGS_FILES = ("preprocessor_config.json", "generation_config.json")
# llama.cpp's own, and what it reads besides the weights.
CONVERTER = "convert_hf_to_gguf.py"
CONVERTER_READS = (
    *(MODEL_CONFIG, "generation_config.json", INDEX, "tokenizer.json", "tokenizer.model", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
)
# The exit code of an export whose last line on stdout says why it failed.
REFUSED = 3
POOLING_FLAGS = {
    "pooling_mode_mean_tokens": Pooling.MEAN,
    "pooling_mode_cls_token": Pooling.CLS,
    "pooling_mode_max_tokens": Pooling.MAX,
    "pooling_mode_lasttoken": Pooling.LAST,
}


def _weight_files(source: Source, name: str) -> list[str]:
    if source.path.suffix != ".json":
        return [source.path.name]
    files = sorted(set(map(str, read_settings(source.path)["weight_map"].values())))
    for file in files:
        if PurePath(file).name != file or not file.endswith(".safetensors") or not source.find(file):
            raise RidgelineError(f"{name} keeps weights in {file}, which is no safetensors file beside it.")
    return files


def _pooling(settings: Mapping[str, Any], name: str) -> Pooling:
    flags = [key for key, value in settings.items() if key.startswith("pooling_mode_") and value]
    modes = [settings["pooling_mode"]] if "pooling_mode" in settings else [POOLING_FLAGS.get(key, key) for key in flags]
    if len(modes) != 1 or modes[0] not in list(Pooling):
        raise RidgelineError(f"{name} pools by {modes}. Ridgeline exports one of: {', '.join(Pooling)}.")
    return Pooling(modes[0])


def _described(source: Source, name: str) -> Checkpoint:
    config = source.settings(MODEL_CONFIG)
    if not config:
        raise RidgelineError(
            f"{name} has no {MODEL_CONFIG} beside its weights. In Python, ridgeline.export takes any module."
        )
    checkpoint = Checkpoint(config=config, weights=tuple(_weight_files(source, name)))
    listing = source.find("modules.json")
    for module in read_json(listing) if listing else ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            settings = source.settings(f"{module['path']}/{MODEL_CONFIG}")
            checkpoint = replace(checkpoint, pooling=_pooling(settings, name))
        elif kind == "Normalize":
            checkpoint = replace(checkpoint, normalizes=True)
        elif kind != "Transformer":
            raise RidgelineError(f"{name} has a {kind} module, which Ridgeline does not export. Use ridgeline.export.")
    return checkpoint


def need_pytorch(name: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
        raise RidgelineError(f"Exporting {name} to ONNX needs PyTorch. Run: pip install 'ridgeline[torch]'")


def made_once(key: str, make: Callable[[Path], object]) -> Path:
    """The folder of that key, which `make` fills unless it is there. No reader ever sees it half written."""
    folder = home() / EXPORTS_FOLDER / key[:24]
    with machine_lock(f"export-{folder.name}"):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                make(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    os.utime(folder)  # so that `clean` leaves one that is about to be used
    return folder


def _found(source: Source, files: Sequence[str]) -> dict[str, Path]:
    return {file: path for file in files if (path := source.find(file))}


def _run(program: Sequence[str], files: Mapping[str, Path], folder: Path, failure: str, **variables: str) -> None:
    """Its last argument is a folder with only these files, since it might run a checkpoint's own code."""
    with tempfile.TemporaryDirectory(dir=folder) as shown:
        for file, path in files.items():
            try:
                Path(shown, file).symlink_to(path.resolve())
            except OSError:  # Windows lets few users make links
                shutil.copyfile(path, Path(shown, file))
        command = [sys.executable, *program, shown]
        ended = subprocess.run(command, env=os.environ | variables, capture_output=True, errors="replace", check=False)
    if ended.returncode:
        said = (ended.stdout if ended.returncode == REFUSED else ended.stderr).strip().rpartition("\n")[2]
        raise RidgelineError(f"{failure} {said or f'PyTorch ended with code {ended.returncode}.'}")


def _export(checkpoint: Checkpoint, paths: Mapping[str, Path], name: str, folder: Path) -> None:
    """In a process of its own, which takes PyTorch's memory and threads with it."""
    need_pytorch(name)
    log.warning("Exporting %s to ONNX. This is done once.", name)
    (folder / DESCRIPTION).write_text(codec.encode(checkpoint), "utf-8")
    program = ["-P", "-m", f"{__name__}.networks", str(folder)]
    _run(program, {DESCRIPTION: folder / DESCRIPTION, **paths}, folder, f"{name} cannot be exported.")


def _as_gguf(source: Source, weights: dict[str, Path], name: str, key: str, search_path: str) -> dict[str, Path]:
    """In fp32, as the export is."""
    converter = shutil.which(CONVERTER, os.F_OK, search_path)
    if not converter:
        raise RidgelineError(f"llama.cpp needs {name} as GGUF. Put its {CONVERTER} on PATH, or give a GGUF file.")

    def convert(folder: Path) -> None:
        log.warning("Converting %s to GGUF. This is done once.", name)
        program = [converter, "--outtype", "f32", "--outfile", str(folder / gguf.FILE)]
        files = weights | _found(source, CONVERTER_READS)
        _run(program, files, folder, f"{CONVERTER} cannot convert {name}.", HF_HUB_OFFLINE="1")

    return {gguf.FILE: made_once(digest([key, CONVERTER]), convert) / gguf.FILE}


class Safetensors(Format):
    title = "checkpoint"
    suffixes = (".safetensors",)
    runtimes = ("torch",)
    usual_files = (WEIGHTS, INDEX)
    is_exported = True

    def recognizes(self, path: PurePath) -> bool:
        return super().recognizes(path) or path.name == INDEX

    def models_among(self, paths: Sequence[str]) -> list[str]:
        return [path for path in self.usual_files if path in paths][:1]

    def open(self, source: Source, name: str) -> Model:
        try:
            checkpoint = _described(source, name)
        except (LookupError, TypeError, AttributeError):
            raise RidgelineError(f"{name} is not a whole checkpoint. Download or save it again.") from None
        weights = {file: source.beside(file) for file in checkpoint.weights}
        paths = weights | _found(source, SETTINGS_FILES)
        key = digest([EDITION, codec.to_data(checkpoint), list(map(source.mark, paths))])
        folder = made_once(key, lambda partial: _export(checkpoint, paths, name, partial))
        graph = folder / (GRAPH if (folder / GRAPH).exists() else DECODER)
        model = format_of(graph).open(Source(graph), name)
        others = {FORMAT: lambda _: {DESCRIPTION: folder / DESCRIPTION, **weights}}
        if model.main.is_decoder and graph.name == GRAPH:
            others["gguf"] = lambda search_path: _as_gguf(source, weights, name, key, search_path())
        workload = model.workload or ("generation" if model.main.is_decoder else None)
        return replace(model, other_formats=others, homes=[str(folder)], workload=workload)
