"""A folder of safetensors, as transformers, sentence-transformers and timm save one. It is exported to ONNX once."""

import importlib.util
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import EXPORTS_FOLDER, home
from ridgeline.formats import MAIN_STEM, MODEL_CONFIG, Format, Model, Source, format_of, read_json, read_settings
from ridgeline.formats.gguf.converting import CONVERTER, FILE, convert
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
INSTALL = "pip install 'ridgeline[torch]'"
REFUSED = 2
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
            checkpoint = replace(
                checkpoint, pooling=_pooling(source.settings(f"{module['path']}/{MODEL_CONFIG}"), name)
            )
        elif kind == "Normalize":
            checkpoint = replace(checkpoint, normalizes=True)
        elif kind != "Transformer":
            raise RidgelineError(f"{name} has a {kind} module, which Ridgeline does not export. Use ridgeline.export.")
    return checkpoint


def need_pytorch(name: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
        raise RidgelineError(f"Exporting {name} to ONNX needs PyTorch. Run: {INSTALL}")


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


def _export(checkpoint: Checkpoint, paths: Mapping[str, Path], name: str, folder: Path) -> None:
    """In a process of its own, which takes PyTorch's memory and threads with it."""
    need_pytorch(name)
    log.warning("Exporting %s to ONNX. This is done once.", name)
    (folder / DESCRIPTION).write_text(codec.encode(checkpoint), "utf-8")
    command = [sys.executable, "-P", "-m", f"{__name__}.networks", str(folder), *map(str, paths.values())]
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        said = (ended.stdout if ended.returncode == REFUSED else ended.stderr).strip().rpartition("\n")[2]
        raise RidgelineError(f"{name} cannot be exported. {said or f'PyTorch ended with code {ended.returncode}.'}")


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
        paths = weights | {file: path for file in SETTINGS_FILES if (path := source.find(file))}
        key = digest([EDITION, codec.to_data(checkpoint), list(map(source.mark, paths))])
        folder = made_once(key, lambda partial: _export(checkpoint, paths, name, partial))
        graph = folder / (GRAPH if (folder / GRAPH).exists() else DECODER)
        model = format_of(graph).open(Source(graph), name)

        def as_gguf(search_path: str) -> Path:
            converter = shutil.which(CONVERTER, os.F_OK, search_path)
            if not converter:
                raise RidgelineError(
                    f"llama.cpp needs {name} as GGUF. Put its {CONVERTER} on PATH, or give a GGUF file."
                )
            made = made_once(
                digest([key, CONVERTER]), lambda partial: convert(converter, source, weights, name, partial)
            )
            return made / FILE

        return replace(
            model,
            as_gguf=as_gguf if model.main.is_decoder and graph.name == GRAPH else None,
            original={DESCRIPTION: folder / DESCRIPTION, **weights},
            homes=[str(folder)],
            workload=model.workload or ("generation" if model.main.is_decoder else None),
        )
