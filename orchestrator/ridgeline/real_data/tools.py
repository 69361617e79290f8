"""What a tokenizer or a processor goes by: its own settings, and what the sweep's models ask of their samples."""

import contextlib
import importlib
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import NoSuchFile, Port, Source
from ridgeline.formats.sources import download_first, split_hub_name, user_path, with_scheme

# What models call each of a tokenizer's arrays. TensorFlow's exports add a number.
TOKEN_INPUTS = {
    "input_ids": re.compile(r"(input_(word_)?ids|token_ids|tokens|ids)(:0)?"),
    "attention_mask": re.compile(r"((attention|input|padding)_)?mask(:0)?"),
    "token_type_ids": re.compile(r"(token_type|segment|input_type)_ids(:0)?"),
}


@dataclass(frozen=True)
class Destination:
    """Each model's inputs, and the values of --dim."""

    models: Sequence[Sequence[Port]] = ()
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # Whether a text is one sequence, and not a request on each line.
    reads_whole_text: bool = False
    # Whether the models tokenize it themselves.
    takes_written_text: bool = False
    # The rest is of the model, where the samples are for one, or for several that lie together.
    homes: Sequence[str] = ()
    outputs: Sequence[Port] = ()
    # Whether it answers in tokens that it generates.
    generates: bool = False
    # As --audio gives it.
    sound_hz: float | None = None
    # Whether pictures are also to be packed as `Feeding` needs them.
    feeds_in_other_ways: bool = False

    @property
    def _inputs(self) -> list[Port]:
        return [port for inputs in self.models for port in inputs]

    @property
    def text_length(self) -> int | None:
        """In tokens, if a file or --dim fixes it: for the inputs named for tokens, or else each model's only one."""
        named = [port for port in self._inputs if TOKEN_INPUTS["input_ids"].fullmatch(port.name)]
        only = [inputs[0] for inputs in self.models if len(inputs) == 1]
        lengths = [port.sizes[-1] for port in named or only if port.sizes]
        fixed = [size for size in lengths if isinstance(size, int) and size > 1]
        given = [max(self.dims[size]) for size in lengths if isinstance(size, str) and size in self.dims]
        return min(fixed + given, default=None)

    @property
    def takes_no_mask(self) -> bool:
        return bool(self.models) and not any("mask" in port.name.lower() for port in self._inputs)

    @property
    def takes_only_text(self) -> bool:
        names = {port.name for port in self._inputs}
        return "input_ids" in names and names <= TOKEN_INPUTS.keys()

    @property
    def channels_last(self) -> bool:
        pictures = [port.sizes for port in self._inputs if port.sizes and len(port.sizes) == 4]
        return bool(pictures) and pictures[0][3] in (1, 3) and pictures[0][1] not in (1, 3)

    def takes(self, name: str, shape: Sequence[int]) -> bool:
        """Whether every model has such an input. `shape` has no batch axis."""
        named = [port for port in self._inputs if port.name == name and port.sizes is not None]
        fitting = [port for port in named if port.accepts((1, *shape), except_axis=0)]
        return bool(fitting) and len(fitting) == len(self.models)


def require(module: str, flag: str, extra: str) -> ModuleType:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it says that it lacks PyTorch
    try:
        return importlib.import_module(module)
    except ImportError:
        raise RidgelineError(
            f"{flag} needs Ridgeline's `{extra}` extra. Run: pip install 'ridgeline[{extra}]'"
        ) from None


def find_settings(reference: str, flag: str, usual_names: Sequence[str]) -> Source:
    """A file, on the hub or here. A folder or a repository gives the first of `usual_names` that it has."""
    reference = reference if reference.endswith((".json", ".txt")) else with_scheme(reference)
    if reference.startswith("hf:"):
        repository, within = split_hub_name(reference)
        usual = [posixpath.join(within, name) for name in usual_names]
        return download_first(repository, [within] if within.endswith((".json", ".txt")) else usual)
    given = user_path(reference)
    for path in (given, *(given / name for name in usual_names)):
        if path.is_file():
            return Source(path)
    problem = f"has no {usual_names[0]}" if given.is_dir() else "does not exist"
    raise NoSuchFile(f"{reference}, given with {flag}, {problem}. Give that file, its folder, or hf:OWNER/REPO.")


def find_beside(destination: Destination, usual_names: Sequence[str]) -> str | None:
    """The first of the model's homes that has one of these files."""
    for folder in destination.homes:
        with contextlib.suppress(NoSuchFile):
            find_settings(folder, "", usual_names)
            return folder
    return None
