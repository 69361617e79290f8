"""What a model's format provides: it recognizes a file, and describes it without loading its weights.

A format is a subclass of `Format`, registered under the entry point group `ridgeline.formats`. The entry's name is the
one that a runtime lists among its `formats`.
"""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.formats.ports import Port
from ridgeline.stats.work import NodeWork, Work
from ridgeline_agents.file_cache import describe_file
from ridgeline_agents.protocol.decoders import BLOCK_SIZE, Decoder, Lengths
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import GGUF_TYPES, Precision
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import Input, Settings

# What a package that adds a format may import from here.
__all__ = [
    "MAIN", "Companion", "Decoder", "Format", "Model", "NodeWork", "Part", "Port", "Precision", "Source", "Traits",
    "Uses", "Work", "format_of",
]  # fmt: skip

log = logging.getLogger("ridgeline")

# The part that every model has. For generation it is the decoder.
MAIN = "main"
# The part that reads a request, where the main one is a decoder that answers it.
ENCODER = "encoder"
# Every model's main file has this name in the lab, so that renaming a file does not make a new model.
MAIN_STEM = "_main"
# A file that no format recognizes is taken for this one, and a folder's models in it come before any other.
DEFAULT_FORMAT = "onnx"
# Those in which a lab may have a model besides its own, by what a sweep's files call them.
OTHER_FORMATS = {"the checkpoint": "checkpoint", "the GGUF file": "gguf"}
# In a model's metadata: that its weights are made up; and, before a size's name, that size's default.
SYNTHETIC_KEY, DEFAULT_DIM_KEY = "ridgeline.synthetic", "ridgeline.dim."
MOST_SETTINGS_BYTES = 2**24
MODEL_CONFIG = "config.json"
# What is left of fp32 weights once they are packed, with an fp32 scale for each block.
PACKED_SHARE = {Precision.INT8: 8 / 32 + 1 / BLOCK_SIZE, Precision.INT4: 4 / 32 + 1 / BLOCK_SIZE}
# A reader may assume that a file is whole. These are what it raises when it is not; XML's parser raises the first.
SIGNS_OF_DAMAGE = (SyntaxError, LookupError, ValueError, TypeError, AttributeError, struct.error)


@dataclass(frozen=True, kw_only=True)
class Uses:
    """What a part does with an input's values, which shows the values that it may be fed."""

    # Every table that it indexes can take `low` to `high`. `high` is None if it indexes none.
    low: int = 0
    high: int | None = None
    compared_with: Sequence[int] = ()
    is_length: bool = False
    sets_a_size: bool = False


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a part does with its inputs that their declared shapes do not show."""

    # An operator whose work depends on the inputs' values.
    data_dependent_op: str | None = None
    # The outputs that list rows in the order of their scores.
    ranked_outputs: tuple[str, ...] = ()
    # A reshape spells out its whole shape, whatever batch the inputs declare.
    reshape_fixes_batch: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Part:
    """One network of a model. A format that can see inside it overrides the methods, whose answer here is "unknown"."""

    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    # Whether it seems to be a language model. `find_decoder` says whether it can generate.
    is_decoder: bool = False

    def uses(self, port: Port) -> Uses:
        return Uses()

    def traits(self, varying_inputs: Collection[str]) -> Traits:
        """`varying_inputs` are the names of those that are not filled with a constant."""
        return Traits()

    def find_decoder(self, dims: Mapping[str, int]) -> Decoder | None:
        """None if its format has no decoders. It may raise a RidgelineError that says why this one cannot generate."""
        return None

    def count_call(self, inputs: Sequence[Input], rebatch: bool) -> Work | None:
        """With `rebatch`, the file takes only batch 1, and will be rewritten for the batch of these inputs."""
        return None

    def count_generation(self, decoder: Decoder, batch: int, lengths: Lengths) -> Work | None:
        """The work of the middle step of decoding, with that of reading the prompt as its `prefill`."""
        return None


@dataclass(frozen=True)
class Companion:
    """A file of weights that a model needs. `path` starts from the main file's folder."""

    path: str
    least_bytes: int = 0
    # A runtime finds it by the main file's name, so it is renamed with that file.
    follows_name: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """The description of a model. `name` is the one that its results are stored under. None means unknown."""

    name: str
    format: Format
    parts: Mapping[str, Part]
    # That of most of its weights.
    precision: Precision
    companions: Sequence[Companion] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    parameters: int | None = None
    nodes: int | None = None
    # Of its parameters, those that a call may replace.
    listed_weight_share: float = 0
    # That of most of its products with packed weights, if it has any.
    accuracy_level: int | None = None
    # Where its files lie on this computer, by their names in the lab, the main one first. `Format.open` adds them.
    paths: Mapping[str, Path] = field(default_factory=dict)
    # By one of `OTHER_FORMATS`: what gives its `paths` in that format, given what says where converters lie.
    other_formats: Mapping[str, Callable[[Callable[[], str]], Mapping[str, Path]]] = field(default_factory=dict)
    # Where its tokenizer, its processor and the names of its classes may lie: folders, or `hf:OWNER/REPO`.
    homes: Sequence[str] = ()
    # The workload that a sweep of it has, unless it asks for another.
    workload: str | None = None

    @property
    def main(self) -> Part:
        return self.parts[MAIN]

    @property
    def inputs(self) -> list[Port]:
        return [port for part in self.parts.values() for port in part.inputs]

    @property
    def fed(self) -> Part:
        """The part that takes a request."""
        return self.parts.get(ENCODER, self.main)

    @property
    def outputs(self) -> list[Port]:
        return [port for part in self.parts.values() for port in part.outputs]

    @property
    def port_names(self) -> list[str]:
        return [port.name for port in (*self.inputs, *self.outputs)]

    @property
    def is_wide(self) -> bool:
        return self.precision in self.format.wide

    def may_come_from(self, parent: Model) -> bool:
        is_wider = self.precision.is_narrower_than(parent.precision) or self.precision == Precision.FP64
        return is_wider and parent.is_wide and parent.format.family == self.format.family

    def cannot_derive(self, precision: Precision) -> str | None:
        """Why its file cannot be the source of that precision, if it cannot."""
        if precision == self.precision or (self.is_wide and precision.is_narrower_than(self.precision)):
            return None
        if self.is_wide:
            return f"The file is {self.precision}, and only narrower precisions are derived."
        sources = " or ".join(self.format.wide)
        return f"The file is {self.precision}. Other precisions are derived only from an {sources} file."

    @functools.cached_property
    def files(self) -> ModelFiles:
        """Hashes every file, and so reads all the weights."""
        return ModelFiles(tuple(describe_file(path, name) for name, path in self.paths.items()))


class NoSuchFile(RidgelineError):
    """The repository lacks this file, or the hub is out of reach and the cache lacks it."""


def read_json(path: Path) -> Any:
    """None if it is not JSON, or too large to be settings."""
    try:
        return json.loads(path.read_bytes()) if path.stat().st_size <= MOST_SETTINGS_BYTES else None
    except (ValueError, RecursionError):
        return None


def read_settings(path: Path) -> dict[str, Any]:
    if not isinstance(settings := read_json(path), dict):
        raise RidgelineError(f"{path} is not a JSON file of settings.")
    return settings


@dataclass(frozen=True)
class Source:
    """The file that a user named, and the way to those beside it."""

    path: Path

    def beside(self, name: str) -> Path:
        """Weights lie beside a link in the hub's cache, and beside its target when someone links to a model."""
        beside_link = self.path.parent / name
        if beside_link.exists():
            return beside_link
        return self.path.resolve().parent / name

    def find(self, name: str) -> Path | None:
        """A file beside it that need not be there."""
        with contextlib.suppress(NoSuchFile):
            if (path := self.beside(name)).is_file():
                return path
        return None

    def settings(self, name: str) -> dict[str, Any]:
        """Those of a JSON file beside it. Empty if there is none."""
        return read_settings(path) if (path := self.find(name)) else {}

    def mark(self, name: str) -> str:
        """It changes whenever the content of that file beside it does."""
        return describe_file(self.beside(name), name).sha256

    def sibling(self, name: str) -> Source:
        return Source(self.beside(name))

    @property
    def folder(self) -> str:
        """As a user would name it."""
        return str(self.path.absolute().parent)


class Format:
    """A subclass gives the first three attributes and `read`. One that is converted to another gives `open` instead."""

    title: str
    # In lower case, with their dots.
    suffixes: tuple[str, ...]
    # Where a sweep names no runtime, it uses the first of these that a device offers.
    runtimes: tuple[str, ...] = ()
    # Where exporters put a model in a folder or a repository, in the order in which they are tried.
    usual_files: tuple[str, ...] = ()
    # Whether an agent can rewrite its files, for another precision or batch.
    is_rewritable = False
    # Opening it takes an export, so a folder's model in any other format comes first.
    is_exported = False
    # A file in one of these is a reference for quality, and narrower ones are derived from it.
    wide: tuple[Precision, ...] = (Precision.FP32,)
    # Whether its runtime takes a text as it is written.
    has_tokenizer = False
    # A file's parent may be in any format of its family.
    family = DEFAULT_FORMAT
    # Whether its runtimes measure a device's ceilings too.
    runs_probes = True

    def __init__(self, name: str) -> None:
        self.name = name

    def recognizes(self, path: PurePath) -> bool:
        return path.suffix.lower() in self.suffixes

    def models_among(self, paths: Sequence[str]) -> list[str]:
        """Of the files in a folder and below it, those that the folder's name may stand for."""
        usual = [path for path in self.usual_files if path in paths]
        return usual[:1] or [path for path in paths if self.recognizes(PurePath(path))]

    def read(self, path: Path, name: str) -> Model:
        """It runs on the user's computer, and again in a served lab, where the file may be anything."""
        raise RidgelineError(f"{name} is a {self.title} model, which is converted before it is sent to a lab.")

    def has_type(self, quantized: Precision) -> bool:
        return quantized not in GGUF_TYPES

    def refusal(self, asked: Settings, file_precision: Precision, binding: RuntimeBinding) -> str | None:
        """Why its runtime cannot generate with these settings, if it cannot."""
        return None

    def cache_bits(self, asked: Settings) -> int | None:
        """Of each value, if its runtime keeps a cache of its own type, which grows in place."""
        return None

    def narrowed(self, work: Work, precision: Precision, weight_types: Mapping[str, str]) -> Work:
        """Its work with weights that are packed in that precision. `weight_types` are known once that is done."""
        nodes = [replace(node, weight_bytes=self.packed_bytes(node, precision, weight_types)) for node in work.nodes]
        return replace(work, nodes=nodes, prefill=work.prefill and self.narrowed(work.prefill, precision, weight_types))

    def packed_bytes(self, node: NodeWork, precision: Precision, weight_types: Mapping[str, str]) -> int:
        return int(node.weight_bytes * (PACKED_SHARE.get(precision, 1) if node.op in ("MatMul", "Gemm") else 1))

    def describe(self, path: Path, name: str) -> Model:
        """As `read`, with one message for any damage."""
        try:
            return self.read(path, name)
        except SIGNS_OF_DAMAGE as error:
            raise RidgelineError(f"{name} is not a whole {self.title} model. Download or export it again.") from error

    def open(self, source: Source, name: str) -> Model:
        """Describes it on the user's computer, and finds or downloads its companions."""
        model = self.describe(source.path, name)
        paths = {f"{MAIN_STEM}.{self.name}": source.path}
        for companion in model.companions:
            path = source.beside(companion.path)
            if not path.is_file():
                raise RidgelineError(
                    f"{name} keeps its weights in {companion.path}, which is missing. Put it beside the model."
                )
            if path.stat().st_size < companion.least_bytes:
                raise RidgelineError(
                    f"{companion.path}, the weights of {name}, is cut short. Download or export it again."
                )
            paths[MAIN_STEM + PurePath(companion.path).suffix if companion.follows_name else companion.path] = path
        return replace(model, paths=paths)


@functools.cache
def installed_formats() -> dict[str, Format]:
    """By name. A package that is broken costs only its own format."""
    from importlib.metadata import entry_points  # slow to load, and reading results does without it

    formats = {}
    for entry in entry_points(group="ridgeline.formats"):
        try:
            formats[entry.name] = entry.load()(entry.name)
        except Exception as error:
            log.warning("The format %s cannot be loaded: %s", entry.name, error)
    return formats


def format_named(name: str) -> Format:
    if name not in installed_formats():
        raise RidgelineError(f"The format {name} is not installed where the lab runs. Install its package there.")
    return installed_formats()[name]


def format_of(path: PurePath) -> Format:
    recognizing = (each for each in installed_formats().values() if each.recognizes(path))
    return next(recognizing, None) or format_named(DEFAULT_FORMAT)


def format_run_by(runtime: str) -> Format:
    taken = (each for each in installed_formats().values() if runtime in each.runtimes)
    return next(taken, None) or format_named(DEFAULT_FORMAT)


def model_suffixes() -> list[str]:
    """Of the models that a lab takes as they are."""
    return [suffix for each in installed_formats().values() if not each.is_exported for suffix in each.suffixes]
