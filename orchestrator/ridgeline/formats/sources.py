"""Turns a MODEL argument into a model: a file, a folder, `[hf:]OWNER/REPO[/FILE]` or `builtin:NAME`."""

import contextlib
import os
import posixpath
import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath, PureWindowsPath

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import (
    DEFAULT_FORMAT,
    Format,
    Model,
    NoSuchFile,
    Source,
    format_named,
    format_of,
    installed_formats,
)
from ridgeline_agents.protocol.files import digest

# What begins a MODEL that is no path.
SCHEMES = ("hf:", "builtin:")
# File names that say nothing without their folder, alone or before an underscore.
GENERIC_NAMES = ("model", "encoder", "decoder")
LOCATION_DIGITS = 16
# Ends the name of a baseline's model, where it runs beside its replay.
TWIN_SUFFIX = " (baseline)"
# How far below a folder a model is looked for. onnxruntime-genai's lie two folders down.
MOST_DEPTH = 3
# As long as the hub's client waits by default.
HUB_ANSWER_S = 10
PICKLES = ("pytorch_model.bin", ".pt", ".pth", ".ckpt")
# In the name of one of a model's files.
PIECE = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def user_path(written: str) -> Path:
    """With `~` expanded. The home of a user who does not exist stays as it is written, as in a shell."""
    return Path(os.path.expanduser(written))


def with_scheme(reference: str, folder: Path = Path()) -> str:
    """OWNER/REPO is on the hub, unless it could be a mistaken path: its folder exists, or it names a model's file."""
    if not HUB_NAME.fullmatch(reference) or (folder / reference).parent.exists():
        return reference
    names_a_file = any(each.recognizes(Path(reference)) for each in installed_formats().values())
    return reference if names_a_file else f"hf:{reference}"


def model_name(reference: str) -> str:
    """The name under which a MODEL argument's results are stored. It leaves out the path of the user's home."""
    reference = with_scheme(reference)
    if reference.startswith(SCHEMES):
        return reference
    path = Path(os.path.abspath(reference))
    path = path.with_name(PIECE.sub("", path.name))
    return f"{path.parent.name}/{path.name}" if path.stem.split("_")[0] in GENERIC_NAMES else path.name


def stays_inside(relative: str) -> bool:
    """Whether a path stays within its folder on every system."""
    path = PureWindowsPath(relative)  # it knows both kinds of slash, and drives
    if not path.parts or path.anchor:
        return False
    return ".." not in path.parts and "\0" not in relative


def model_location(reference: str) -> str:
    """A hash of where a model lies, which stays the same when a new export replaces the file.

    Within a Git checkout, the path counts from the checkout's own folder, so that every clone gives the same.
    """
    place = reference = with_scheme(reference)
    if not reference.startswith(SCHEMES):
        path = Path(os.path.abspath(user_path(reference)))
        checkout = next((folder for folder in path.parents if (folder / ".git").exists()), None)
        place = (path.relative_to(checkout.parent) if checkout else path).as_posix()
    return digest(place)[:LOCATION_DIGITS]


@dataclass(frozen=True)
class HubFile(Source):
    """`path` is the downloaded copy of the repository's `file`."""

    repository: str
    file: str
    # The repository's files, if the hub has listed them. That saves asking it for each that it lacks.
    listed: Collection[str] = ()

    @property
    def _commit(self) -> str:
        """The hub's cache keeps a file in a folder named for it."""
        return self.path.parents[len(PurePosixPath(self.file).parts) - 1].name

    def beside(self, name: str) -> Path:
        """Weights from a later commit might not fit."""
        return download(self.repository, self._file_beside(name), self._commit)

    def find(self, name: str) -> Path | None:
        return None if self.listed and self._file_beside(name) not in self.listed else super().find(name)

    def mark(self, name: str) -> str:
        return f"{self.repository}/{self._commit}/{self._file_beside(name)}"

    def _file_beside(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.file), name))

    def sibling(self, name: str) -> Source:
        return HubFile(self.beside(name), self.repository, self._file_beside(name))

    @property
    def folder(self) -> str:
        return posixpath.dirname(f"hf:{self.repository}/{self.file}")


@lru_cache(1)
def _answers(endpoint: str, _minute: float) -> bool:
    """It is asked once a minute at most."""
    import huggingface_hub

    try:
        huggingface_hub.get_session().head(endpoint, timeout=HUB_ANSWER_S, follow_redirects=False)
    except Exception:  # whatever its transport raises
        return False
    return True


def _must_do_with_cache(repository: str) -> bool:
    """Left to itself, the hub's client tries for half a minute for each name that the cache lacks."""
    from huggingface_hub import constants

    is_cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")])).is_dir()
    return constants.HF_HUB_OFFLINE or (is_cached and not _answers(constants.ENDPOINT, time.monotonic() // 60))


def download(repository: str, file: str, revision: str | None = None) -> Path:
    import huggingface_hub  # slow to load, and only hf: models need it
    from huggingface_hub import errors

    failure = f"Cannot download {file} from {repository}"
    only_cached = _must_do_with_cache(repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision, local_files_only=only_cached))
    except errors.GatedRepoError:
        why = "it is gated. Accept its terms on its page, then set HF_TOKEN or run `hf auth login`."
    except errors.RepositoryNotFoundError:
        why = "there is no such repository, or it is private. Check its spelling; for a private one, set HF_TOKEN."
    except errors.EntryNotFoundError as error:
        if only_cached:
            why = "the hub is out of reach or HF_HUB_OFFLINE is set, and the cache has no such file."
            raise NoSuchFile(f"{failure}: {why}") from None
        answer = getattr(error.__cause__, "response", None)  # a mirror's 404 comes as a cause
        if isinstance(error, errors.RemoteEntryNotFoundError) or getattr(answer, "status_code", None) == 404:
            why = "the repository has no such file. Give its whole path, such as onnx/model.onnx."
            raise NoSuchFile(f"{failure}: {why}") from None
        why = str(error).partition("\n")[0]
    except Exception as error:  # the hub's client lets its transport's errors through
        why = str(error).partition("\n")[0]
    raise RidgelineError(f"{failure}: {why}")


def download_first(repository: str, files: Sequence[str]) -> HubFile:
    """The first of the files that the repository has, or out of the hub's reach, that the cache has."""
    missing = []
    for file in files:
        try:
            return HubFile(download(repository, file), repository, file)
        except NoSuchFile as error:
            missing.append(error)
    also_tried = f" Also tried: {', '.join(files[1:])}." if files[1:] else ""
    raise NoSuchFile(f"{missing[0]}{also_tried}")


def split_hub_name(reference: str) -> tuple[str, str]:
    """The repository, and the path within it, which may be empty."""
    parts = reference.removeprefix("hf:").rstrip("/").split("/", 2)
    if len(parts) < 2 or not all(parts):
        raise RidgelineError(f"{reference} names no repository. Write hf:OWNER/REPO, or hf:OWNER/REPO/FILE.")
    return "/".join(parts[:2]), "".join(parts[2:])


def _choose_file(paths: Collection[str], reference: str, what: str, first: Sequence[Format]) -> str:
    """The only model in one of the `first` formats; or else in the default one, in any other, or to be exported."""
    shown = sorted(path for path in paths if not any(part.startswith(".") for part in path.split("/")))

    def among(formats: Iterable[Format]) -> list[str]:
        return sorted(path for each in formats for path in each.models_among(shown))

    default, all_formats = format_named(DEFAULT_FORMAT), installed_formats().values()
    preferred = among([default])
    found = preferred or among(each for each in all_formats if not each.is_exported)
    for tier in (among(first), found, among(each for each in all_formats if each.is_exported)):
        if len(tier) == 1:
            return tier[0]
    if not found and any(path.endswith(PICKLES) for path in shown):
        raise RidgelineError(
            f"{reference} has its weights only in a pickle, which can run code. Save them as safetensors, "
            "or load the model in Python and give it to ridgeline.export."
        )
    if not found:
        raise RidgelineError(
            f"{reference} is a {what} with no {default.title} file and no checkpoint. "
            f"Export the model to {default.title}, or name its file."
        )
    several = f"several {default.title} files" if preferred else "several models"
    examples = f"such as {found[0]} and {found[1]}"
    raise RidgelineError(f"{reference} is a {what} with {several}, {examples}. Name the model's file.")


def _files_on_hub(repository: str) -> list[str]:
    """Empty if the hub does not say."""
    import huggingface_hub

    with contextlib.suppress(Exception):  # whatever its transport raises
        return [] if _must_do_with_cache(repository) else huggingface_hub.list_repo_files(repository)
    return []


def _fetch_from_hub(reference: str, first: Sequence[Format]) -> HubFile:
    repository, within = split_hub_name(reference)
    if PurePosixPath(within).suffix[1:].isalpha():  # a folder's name may end in a version
        return download_first(repository, [within])
    listed, prefix = _files_on_hub(repository), posixpath.join(within, "")
    if in_folder := [path.removeprefix(prefix) for path in listed if path.startswith(prefix)]:
        names = [_choose_file(in_folder, reference, "folder" if within else "repository", first)]
    else:
        formats = [*first, format_named(DEFAULT_FORMAT), *installed_formats().values()]
        names = list(dict.fromkeys(name for each in formats for name in each.usual_files))
    return replace(download_first(repository, [prefix + name for name in names]), listed=listed)


def _locate(reference: str, first: Sequence[Format]) -> Source:
    if reference.startswith("hf:"):
        return _fetch_from_hub(reference, first)
    if reference.startswith("builtin:"):
        from ridgeline.formats.builtin import builtin_path  # it loads onnx, which reading results does not need

        return Source(builtin_path(reference.removeprefix("builtin:")))
    path = user_path(reference)
    if path.is_dir():
        below = [each for depth in range(MOST_DEPTH + 1) for each in path.glob("*/" * depth + "*.*")]
        files = [each.relative_to(path).as_posix() for each in below if os.path.isfile(each)]
        return Source(path / _choose_file(files, reference, "folder", first))
    if not path.is_file():
        raise RidgelineError(f"{reference} does not exist. MODEL is a file, a folder, hf:OWNER/REPO or builtin:NAME.")
    return Source(path)


def open_model(reference: str, runtimes: Collection[str] = ()) -> Model:
    """Find, download or make the model's files, describe it, and check that its weights are there.

    A checkpoint is taken before the ONNX beside it if one of the `runtimes` needs that.
    """
    reference = with_scheme(reference)
    needed = [each for each in installed_formats().values() if each.is_exported and {*each.runtimes} & {*runtimes}]
    source = _locate(reference, needed)
    model = format_of(source.path).open(source, model_name(reference))
    above = [source.folder.removesuffix("onnx")[:-1]] if source.path.parent.name == "onnx" else []
    return replace(model, homes=[source.folder, *above, *model.homes])
