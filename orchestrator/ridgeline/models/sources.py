"""Turns a MODEL argument into files: a path, `hf:OWNER/REPO/FILE` or `builtin:NAME`."""

import posixpath
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ridgeline.errors import RidgelineError
from ridgeline.models import darknet
from ridgeline.models.builtin import builtin_path
from ridgeline.models.foreign import read_graph
from ridgeline.models.graph import Graph
from ridgeline.models.names import model_name, user_path
from ridgeline_agents.cache.store import describe_file
from ridgeline_agents.protocol.files import ModelFiles

# Every graph's file has this name in the lab, so that renaming a file does not make a new model.
MAIN_STEM = "_main"


@dataclass(frozen=True)
class OpenedModel:
    """A model on this computer. `paths` gives each of its files by its name in the lab, the graph first."""

    name: str
    graph: Graph
    paths: dict[str, Path]

    @cached_property
    def files(self) -> ModelFiles:
        """Hashes every file, and so reads all the weights."""
        return ModelFiles(tuple(describe_file(path, name) for name, path in self.paths.items()))


@dataclass(frozen=True)
class _LocalFile:
    path: Path

    def beside(self, name: str) -> Path:
        """Weights lie beside a link in the hub's cache, and beside its target when someone links to a model."""
        beside_link = self.path.parent / name
        if beside_link.exists():
            return beside_link
        return self.path.resolve().parent / name


@dataclass(frozen=True)
class _HubFile:
    """`folder` is the file's within its repository, and `path` is the downloaded copy of it at `revision`."""

    repository: str
    revision: str
    folder: str
    path: Path

    def beside(self, name: str) -> Path:
        return download(self.repository, posixpath.join(self.folder, name), self.revision)


_MainFile = _LocalFile | _HubFile


def download(repository: str, file: str, revision: str | None = None) -> Path:
    import huggingface_hub  # slow to load, and only hf: models need it
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except errors.GatedRepoError:
        why = "it is gated. Accept its terms on its page, then set HF_TOKEN or run `hf auth login`."
    except errors.RepositoryNotFoundError:
        why = "there is no such repository, or it is private. Check its spelling; for a private one, set HF_TOKEN."
    except errors.RemoteEntryNotFoundError:
        why = "the repository has no such file. Give its whole path, such as onnx/model.onnx."
    except Exception as error:  # the hub's client lets its transport's errors through
        why = str(error).partition("\n")[0]
    raise RidgelineError(f"Cannot download {file} from {repository}: {why}")


def _fetch_from_hub(reference: str) -> _HubFile:
    parts = reference.removeprefix("hf:").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise RidgelineError(f"{reference} names no file. Write hf:OWNER/REPO/FILE.")
    owner, name, file = parts
    repository = f"{owner}/{name}"
    path = download(repository, file)
    # The hub's cache keeps a file in a folder named for its commit. Weights from a later one might not fit the graph.
    revision = path.parents[len(PurePosixPath(file).parts) - 1].name
    return _HubFile(repository, revision, folder=posixpath.dirname(file), path=path)


def _locate(reference: str) -> _MainFile:
    if reference.startswith("hf:"):
        return _fetch_from_hub(reference)
    if reference.startswith("builtin:"):
        return _LocalFile(builtin_path(reference.removeprefix("builtin:")))
    path = user_path(reference)
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise RidgelineError(f"{reference} {problem}. MODEL is a file, hf:OWNER/REPO/FILE or builtin:NAME.")
    return _LocalFile(path)


def _weights_file(main: _MainFile, relative: str, *, model: str, least_bytes: int = 0) -> Path:
    path = main.beside(relative)
    if not path.is_file():
        raise RidgelineError(f"{model} keeps its weights in {relative}, which is missing. Put it beside the model.")
    if path.stat().st_size < least_bytes:
        raise RidgelineError(f"{relative}, the weights of {model}, is cut short. Download or export it again.")
    return path


def _darknet_file(main: _MainFile, suffix: str) -> Path:
    """Its suffix may be in capitals, as files from Windows often have it."""
    if main.path.suffix.lower() == suffix:
        return main.path
    in_capitals = main.path.with_suffix(suffix.upper())
    return in_capitals if in_capitals.is_file() else main.beside(main.path.stem + suffix)


def _open_darknet(main: _MainFile, name: str) -> OpenedModel:
    """Either of its two files names the model, which is always called after the .cfg."""
    name = name.removesuffix(main.path.suffix) + ".cfg"
    path = darknet.converted_path(*(_darknet_file(main, suffix) for suffix in darknet.SUFFIXES))
    return OpenedModel(name, read_graph(path, name), {f"{MAIN_STEM}.onnx": path})


def open_model(reference: str) -> OpenedModel:
    """Find, download or make the model's files, read its graph, and check that its weights are there."""
    name = model_name(reference)
    main = _locate(reference)
    if main.path.suffix.lower() in darknet.SUFFIXES:
        return _open_darknet(main, name)
    graph = read_graph(main.path, name)
    paths = {f"{MAIN_STEM}.{graph.format}": main.path}
    if graph.format == "xml":
        paths[f"{MAIN_STEM}.bin"] = _weights_file(main, f"{main.path.stem}.bin", model=name)
    for relative, size in graph.external_files().items():
        paths[relative] = _weights_file(main, relative, model=name, least_bytes=size)
    return OpenedModel(name, graph, paths)
