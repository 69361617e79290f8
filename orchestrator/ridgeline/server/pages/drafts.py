"""The files of a form that is being filled in. They are uploaded once, and kept through mistakes and estimates."""

import re
import secrets
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from filelock import FileLock

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import printable
from ridgeline.formats import model_suffixes
from ridgeline.real_data.samples import IMAGE_SUFFIXES
from ridgeline.storage.removing import DRAFTS_FOLDER

DRAFT_ID = re.compile("[0-9a-f]{32}")
# Of a file's name, on most file systems.
MOST_NAME_BYTES = 255


@dataclass(frozen=True)
class FileField:
    """`name` is that of the spec's field. A file with a generic name is called after `folder`."""

    name: str
    folder: str
    title: str
    help: str


MODELS = FileField(
    "models", "upload", "Model", "ONNX, GGUF, OpenVINO, TFLite or Darknet files, with any weights beside them."
)
PARENT = FileField("parent", "parent", "Parent", "The fp32 model to check a quantized or fp16 file against.")
INPUT = FileField(
    "input",
    "samples",
    "Samples",
    "One table, text, .npy or .npz file; or a picture, recording or array for each request.",
)
SINGLE_FILES = (
    FileField("tokenizer", "tokenizer", "Tokenizer", "For text: the model's tokenizer.json."),
    FileField(
        "preprocess", "preprocess", "Preprocessor", "For pictures or sound: the model's preprocessor_config.json."
    ),
    FileField("labels", "labels", "Labels", "The class or the transcript of each sample."),
)
DATA_FIELDS = (INPUT, *SINGLE_FILES, PARENT)
FILE_FIELDS = (MODELS, *DATA_FIELDS)


class Draft:
    """Nothing that a form sends can name a file outside its own folder."""

    def __init__(self, home: Path, draft_id: str = "") -> None:
        self.id = draft_id if DRAFT_ID.fullmatch(draft_id) else secrets.token_hex(16)
        self._folder = home / DRAFTS_FOLDER / self.id
        # A form may be sent again before its first sending has been answered.
        self.lock = FileLock(self._folder / "lock")

    def files(self, field: FileField) -> list[Path]:
        return sorted((self._folder / field.folder).glob("*"))

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for field in FILE_FIELDS for path in self.files(field))

    def keep_only(self, fields: Collection[str], models: Collection[str]) -> None:
        """Drops the files of the other fields. Those of the models are kept one by one, by name."""
        for field in FILE_FIELDS:
            for path in self.files(field):
                is_kept = path.name in models if field == MODELS else field.name in fields
                if not is_kept:
                    path.unlink()

    def add(self, field: FileField, name: str, content: IO[bytes]) -> None:
        base = PureWindowsPath(name).name  # it knows both kinds of slash
        if base in ("", "..") or printable(base) != base or len(base.encode()) > MOST_NAME_BYTES:
            raise RidgelineError(f"A file cannot be called {printable(name)}. Rename it.")
        if field in SINGLE_FILES:
            shutil.rmtree(self._folder / field.folder, ignore_errors=True)
        path = self._folder / field.folder / base
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)

    def _models_in(self, field: FileField) -> list[Path]:
        files, suffixes = self.files(field), model_suffixes()
        models = [path for path in files if path.suffix.lower() in suffixes]
        if files and not models:
            raise RidgelineError(f"{files[0].name} is not a model. Its name must end in {', '.join(suffixes)}.")
        return models

    def spec_values(self) -> dict[str, Any]:
        """The fields of a spec that name these files."""
        values: dict[str, Any] = {"models": self._models_in(MODELS)}
        if parents := self._models_in(PARENT):
            values["parent"] = parents
        if samples := self.files(INPUT):
            is_folder = len(samples) > 1 or samples[0].suffix.lower() in IMAGE_SUFFIXES
            values["input"] = {"": str(samples[0].parent if is_folder else samples[0])}
        return values | {field.name: self.files(field)[0] for field in SINGLE_FILES if self.files(field)}

    def without_paths(self, message: str) -> str:
        """The user knows these files only by their names."""
        for field in FILE_FIELDS:
            message = message.replace(f"{self._folder / field.folder}/", "")
        return message.replace(f"{self._folder}/", "")

    @property
    def started(self) -> str | None:
        """The id of the sweep that it became."""
        return next((path.name for path in self._folder.glob("swp_*")), None)

    def close(self, sweep_id: str) -> None:
        (self._folder / sweep_id).touch()
        self.keep_only(fields=(), models=())
