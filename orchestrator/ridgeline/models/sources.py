"""Turns a MODEL argument into files: a path, `hf:OWNER/REPO/FILE` or `builtin:NAME`."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.models.builtin import builtin_path
from ridgeline.models.foreign import read_graph
from ridgeline.models.graph import Graph
from ridgeline.models.names import model_name
from ridgeline_agents.cache.store import describe_file
from ridgeline_agents.protocol.files import ModelFiles


@dataclass(frozen=True)
class Source:
    """A model on this computer. `paths` maps each name in its bundle to the file, the graph first."""

    name: str
    graph: Graph
    paths: dict[str, Path]

    @cached_property
    def files(self) -> ModelFiles:
        return ModelFiles(tuple(describe_file(path, name) for name, path in self.paths.items()))


def _download(repository: str, file: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub's client lets its transport's errors through
        raise RidgelineError(f"Cannot download {file} from {repository}: {str(error).splitlines()[0]}") from None


def _locate(reference: str) -> tuple[Path, Callable[[str], Path]]:
    """The main file, and how to get one that lies beside it."""
    if reference.startswith("hf:"):
        parts = reference.removeprefix("hf:").split("/", 2)
        if len(parts) < 3 or not all(parts):
            raise RidgelineError(f"{reference} names no file. Write hf:OWNER/REPO/FILE.")
        repository, file = "/".join(parts[:2]), parts[2]
        folder = posixpath.dirname(file)
        return _download(repository, file), lambda name: _download(repository, posixpath.join(folder, name))
    if reference.startswith("builtin:"):
        path = builtin_path(reference.removeprefix("builtin:"))
    else:
        path = Path(reference).expanduser()
    if not path.is_file():
        found = "is a folder" if path.is_dir() else "does not exist"
        raise RidgelineError(f"{reference} {found}. MODEL is a file, hf:OWNER/REPO/FILE or builtin:NAME.")
    # Weights lie beside a link in the hub's cache, and beside its target when someone links to a model.
    return path, lambda name: path.parent / name if (path.parent / name).exists() else path.resolve().parent / name


def open_model(reference: str) -> Source:
    name = model_name(reference)
    main, beside = _locate(reference)
    if main.suffix in (".cfg", ".weights"):
        from ridgeline.models.darknet import converted

        name = name.removesuffix(main.suffix) + ".cfg"
        main = converted(beside(f"{main.stem}.cfg"), beside(f"{main.stem}.weights"))
    graph = read_graph(main, name)
    # One name for every graph, so that renaming a file does not make a new model.
    paths = {f"_main.{graph.format}": main}
    for relative, size in ({f"{main.stem}.bin": 0} if graph.format == "xml" else graph.external_files()).items():
        paths["_main.bin" if graph.format == "xml" else relative] = path = beside(relative)
        if not path.is_file():
            raise RidgelineError(f"{name} keeps its weights in {relative}, which is missing. Put it beside the model.")
        if path.stat().st_size < size:
            raise RidgelineError(f"{relative}, the weights of {name}, is cut short. Download or export it again.")
    return Source(name, graph, paths)
