"""What planning gives every workload, a sweep's opened files, and what it asks for: calls, their work and memory."""

from __future__ import annotations

import copy
import functools
import logging
import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ridgeline.core.axes import SWEPT_AXES
from ridgeline.core.errors import RidgelineError
from ridgeline.core.scratch import scratch_folder
from ridgeline.core.text import number
from ridgeline.core.workload import Workload, workload_asked
from ridgeline.formats import Model, format_named
from ridgeline.formats.gguf import converting
from ridgeline.formats.sources import TWIN_SUFFIX, open_model, user_path
from ridgeline.measure.planning.spec import (
    CHOOSING,
    HELD_OUT,
    OWN_LABELS,
    TOOLS,
    Samples,
    Submission,
    SweepSpec,
    own_name,
)
from ridgeline.real_data.tools import Destination
from ridgeline.stats.work import Work
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.file_cache import describe_file
from ridgeline_agents.protocol import checkpoints
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Feeding, Precision
from ridgeline_agents.protocol.files import HashedFile, ModelFiles, digest
from ridgeline_agents.protocol.tasks import Job

# The rest of `real_data` loads numpy, which reading results does not need, so it is imported where it is used.
if TYPE_CHECKING:
    from ridgeline.real_data.arrays import Array, Packed

log = logging.getLogger("ridgeline")

# A model in other formats, as `own_name` takes them: what it was exported from, and what that was converted to.
OTHER_FORMATS = ORIGINAL, AS_GGUF = "the checkpoint", "the GGUF file"


def existing(given: str, flag: str) -> Path:
    path = user_path(given)
    if not path.is_file() and not path.is_dir():
        raise RidgelineError(f"{given}, given with {flag}, does not exist.")
    return path


def jpeg_key(files: ModelFiles) -> str:
    """Among the times of preprocessing, that of these samples under `Feeding.JPEG`."""
    return digest([files.sha256, Feeding.JPEG])


class SweepFiles:
    """A sweep's files: from the user's computer, or from what a lab was sent.

    Each `add_` method takes files from this computer, and returns them under their names in the lab.
    """

    def __init__(self, is_upload: bool = False) -> None:
        """`is_upload` says that the files on this computer came through a form, from someone else's."""
        self._is_upload = is_upload
        # By a MODEL argument, what to call it in place of its file's name.
        self.given_names: Mapping[str, str] = {}
        # By their names in the lab, which hold no home path.
        self.named: dict[str, ModelFiles] = {}
        # Where those that the lab may lack lie on this computer.
        self.paths: dict[HashedFile, Path] = {}
        self.models: list[Model] = []
        self.parent: Model | None = None
        # By the NAME of --input NAME=FILE.
        self.arrays: dict[str, list[Array]] = {}
        self.labels: Array | None = None
        # What was left out of the samples.
        self.notes: list[str] = []
        # By the hash of packed samples, what making one request took.
        self.preprocess_ms: dict[str, float] = {}
        self.preprocess_machine: str | None = None
        # For a model that reads the samples in its own way, with another tokenizer or processor than the first.
        self._own: dict[str, SweepFiles] = {}
        self._packed: Packed | None = None
        # The samples that chose an optimization's builds. They calibrate its conversions, whichever samples are run.
        self.choosing: SweepFiles | None = None

    @classmethod
    def uploaded(cls, submission: Submission, store: ModelStore) -> SweepFiles:
        """Reads the files themselves, since what a client says of them is not to be trusted."""
        from ridgeline.real_data.arrays import read_arrays
        from ridgeline.real_data.labels import read_labels

        def assembled(name: str) -> Path:
            if name not in submission.files:
                raise RidgelineError(f"{name} was not uploaded with the sweep.")
            store.assemble(name, submission.files[name])
            return store.path(submission.files[name])

        def described(name: str) -> Model:
            path, sent = assembled(name), submission.files[name]
            model = format_named(sent.format).describe(path, name)
            lacking = {companion.path for companion in model.companions} - {file.path for file in sent.files}
            if lacking:
                raise RidgelineError(f"{name} keeps its weights in {min(lacking)}, which was not uploaded.")
            for other in {own_name(what, name) for what in OTHER_FORMATS} & submission.files.keys():
                assembled(other)
            return model

        def with_samples(inputs: Mapping[str, str], labels: str | None) -> SweepFiles:
            files = cls()
            files.arrays = {
                key: read_arrays(name, assembled(name), submission.files[name]) for key, name in inputs.items()
            }
            files.labels = read_labels(labels, assembled(labels), submission.files[labels]) if labels else None
            return files

        spec = submission.spec
        files = with_samples(spec.input, spec.labels)
        files.named, files.notes = dict(submission.files), list(submission.notes)
        files.preprocess_ms, files.preprocess_machine = submission.preprocess_ms, submission.preprocess_machine
        files.parent = described(spec.parent) if spec.parent else None
        files.models = [described(name) for name in spec.models]
        if (choosing := submission.on_share(CHOOSING)) is not submission:
            files.choosing = with_samples(choosing.spec.input, None)
        for model in spec.models:
            owner = model.removesuffix(TWIN_SUFFIX)
            inputs, labels = {key: own_name(f"--input {key}", owner) for key in spec.input}, own_name("--labels", owner)
            if inputs and all(name in files.named for name in inputs.values()):
                files._own[model] = with_samples(inputs, labels if labels in files.named else None)
                files._own[model].notes = submission.own_notes.get(model, [])
        return files

    def _new_folder(self) -> Path:
        """For files that are made here. It lasts as long as this object, since a lab keeps its own copy."""
        folder = Path(tempfile.mkdtemp(dir=scratch_folder()))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _add(self, name: str, paths: Mapping[str, Path]) -> str:
        """The name gains a hash if other files already have it."""
        files = ModelFiles(tuple(describe_file(path, own_name) for own_name, path in paths.items()))
        if self.named.get(name, files) != files:
            name = f"{name}@{files.sha256[:8]}"
        self.named[name] = files
        self.paths.update({file: paths[file.path] for file in files.files})
        return name

    def add_model(self, reference: str, runtimes: Collection[str] = (), any_runtime: bool = False) -> Model:
        """With what it was exported from, if a runtime that may be used takes that."""
        model = open_model(reference, runtimes)
        name = self._add(self.given_names.get(reference, model.name), model.paths)
        if model.original and (any_runtime or {*runtimes} & {*format_named(checkpoints.FORMAT).runtimes}):
            self._add(own_name(ORIGINAL, name), model.original)
        is_asked = {*runtimes} & {*format_named("gguf").runtimes}
        if model.as_gguf and (any_runtime or is_asked):
            from ridgeline.measure.machine_settings import search_path  # it loads the agent

            try:
                self._add(own_name(AS_GGUF, name), {converting.FILE: model.as_gguf(search_path())})
            except RidgelineError as error:
                if is_asked:
                    raise
                log.warning("llama.cpp is not tried. %s", error)
        return replace(model, name=name)

    def add_samples(self, asked: Samples, destination: Destination, has_labels: bool = False) -> dict[str, str]:
        from ridgeline.real_data.arrays import read_arrays
        from ridgeline.real_data.samples import Tools, as_arrays, check_tools_are_used

        sources = {key: existing(given, "--input") for key, given in asked.input.items()}
        columns = {str(role): name for role, name in asked.column.items()}
        tools = Tools(asked.tokenizer, asked.preprocess, columns, self._is_upload)
        check_tools_are_used(list(sources.values()), tools, has_labels)
        names = {}
        for key, source in sources.items():
            packed = as_arrays(source, tools, destination, self._new_folder(), self.notes)
            names[key] = self._add(Path(os.path.abspath(source)).name, packed.paths)
            files = self.named[names[key]]
            self.arrays[key] = read_arrays(asked.input[key], self.paths[files.files[0]], files)
            self._packed = self._packed if self._packed and self._packed.names else packed
            self._note_preprocessing(files, packed)
        return names

    def _note_preprocessing(self, files: ModelFiles, packed: Packed) -> None:
        for key, time_ms in ((files.sha256, packed.preprocess_ms), (jpeg_key(files), packed.jpeg_ms)):
            if time_ms:
                self.preprocess_ms[key], self.preprocess_machine = time_ms, socket.gethostname()

    def add_tools(self, model: str, asked: Samples, destination: Destination) -> None:
        """What a saved folder needs to take that model's raw requests, as far as it can be found."""
        from ridgeline.real_data.serving import write_tools

        if paths := write_tools(asked.tokenizer, asked.preprocess, destination, self._new_folder()):
            self._add(own_name(TOOLS, model), paths)

    def add_shares(self, inputs: Mapping[str, str], labels: str | None, count: int | None) -> None:
        """Divides the `count` samples that have these names, which then stand for those that choose.

        With no `count`, they are one text for a decoder.
        """
        from ridgeline.real_data import shares
        from ridgeline.real_data.arrays import Packed, read_arrays
        from ridgeline.real_data.labels import read_labels

        names = {f"--input {key}": name for key, name in inputs.items()} | ({"--labels": labels} if labels else {})
        wholes = {
            flag: {file.path: self.paths[file] for file in self.named[name].files} for flag, name in names.items()
        }
        numbers = shares.divide(count, next(iter(wholes.values()))) if count else ()
        for flag, whole in wholes.items():
            folders = [self._new_folder(), self._new_folder()]
            if count:
                both = [
                    shares.share_of(whole, own, count, folder) for own, folder in zip(numbers, folders, strict=True)
                ]
            else:
                both = shares.halves_of_text(whole, folders)
            for share, paths in zip((CHOOSING, HELD_OUT), both, strict=True):
                self._add(own_name(flag, share), paths)
            self.named[names[flag]] = self.named[own_name(flag, CHOOSING)]
        self.paths = {file: self.paths[file] for files in self.named.values() for file in files.files}

        def found(name: str) -> tuple[str, Path, ModelFiles]:
            return f"half of {name}", self.paths[self.named[name].files[0]], self.named[name]

        self.arrays = {key: read_arrays(*found(name)) for key, name in inputs.items()}
        self.labels = read_labels(*found(labels)) if labels else None
        self.choosing = copy.copy(self)
        for name in inputs.values() if self._packed else ():
            self._note_preprocessing(self.named[name], self._packed or Packed({}))

    def add_labels(self, given: str | None, destination: Destination, tokenizer: str | None) -> str | None:
        """After the samples that they belong to. With none `given`, those that came with the samples, if any did."""
        from ridgeline.real_data.arrays import Packed
        from ridgeline.real_data.labels import pack_labels, read_labels

        source, samples = existing(given, "--labels") if given else None, self._packed or Packed({})
        path = pack_labels(source, samples, destination, tokenizer, self._new_folder(), self.notes)
        if path is None:
            return None
        name = self._add(source.name if source else OWN_LABELS, {path.name: path})
        self.labels = read_labels(given or samples.labels_from, path, self.named[name])
        return name

    def add_own_samples(self, model: str, spec: SweepSpec, destination: Destination) -> None:
        self._own[model] = own = SweepFiles(self._is_upload)
        names = {f"--input {key}": name for key, name in own.add_samples(spec, destination, bool(spec.labels)).items()}
        if labels := own.add_labels(spec.labels, destination, spec.tokenizer):
            names["--labels"] = labels
        self.named |= {own_name(flag, model): own.named[name] for flag, name in names.items()}
        self.paths |= own.paths
        self.preprocess_ms |= own.preprocess_ms

    def for_model(self, model: Model) -> SweepFiles:
        """The same, with the samples and labels that are that model's."""
        own, files = self._own.get(model.name, self), copy.copy(self)
        files.arrays, files.labels, files.notes = own.arrays, own.labels, own.notes
        return files

    @property
    def own_notes(self) -> dict[str, list[str]]:
        return {model: own.notes for model, own in self._own.items()}

    def originals_of(self, model: Model) -> list[ModelFiles]:
        """The same model in other formats."""
        return [self.named[name] for what in OTHER_FORMATS if (name := own_name(what, model.name)) in self.named]

    def formats_of(self, model: Model) -> list[str]:
        """Those in which the lab has it, its own first."""
        return [model.format.name, *(files.format for files in self.originals_of(model))]

    def parent_of(self, model: Model) -> Model | None:
        parent = self.parent
        is_wider = (
            parent
            and parent.is_wide
            and (model.precision.is_narrower_than(parent.precision) or model.precision == Precision.FP64)
        )
        return parent if parent and is_wider and parent.format.has_tokenizer == model.format.has_tokenizer else None

    def check_parent_of(self, model: Model, any_type: Collection[str] = ()) -> None:
        """It must take the same inputs, though those named in `any_type` may differ in their type."""

        def inputs(of: Model) -> dict[str, str | None]:
            return {port.name: None if port.name in any_type else port.dtype for port in of.inputs}

        parent = self.parent_of(model)
        if parent and inputs(model) != inputs(parent):
            raise RidgelineError(f"{model.name} and its --parent {parent.name} take different inputs.")


@dataclass(frozen=True, kw_only=True)
class Call:
    """A model with every size bound. Its points differ only in their devices and in how their runtimes are set."""

    model: Model
    # It has no device yet. Its settings have the file's precision, and the axes that size the call.
    job: Job
    dims: dict[str, int] = field(default_factory=dict)
    # Sentences for the user: what was left out of the samples, and what was guessed where the file is not plain.
    notes: list[str] = field(default_factory=list)
    # Why it can run nowhere, if it cannot.
    refusal: str | None = None
    # The same model in other formats.
    originals: Sequence[ModelFiles] = ()

    @functools.cached_property
    def work(self) -> Work | None:
        """In the file as it is. None if its format counts none. It is slow to count, so a plan never asks."""
        return _binder_of_job(self.job).count_work(self.model, self.job)


def size_text(size_bytes: float) -> str:
    return f"{number(size_bytes / 1e9)} GB" if size_bytes >= 1e9 else f"{number(size_bytes / 1e6)} MB"


@dataclass(frozen=True)
class MemoryNeed:
    """The least that a job takes. `parts` says what for."""

    bytes: float
    parts: str

    def __str__(self) -> str:
        return f"It needs at least {size_text(self.bytes)}: {self.parts}."

    def beyond(self, memory_mb: float | None) -> str | None:
        """Why it cannot fit in so much, if it cannot."""
        if not memory_mb or self.bytes <= memory_mb * 1e6:
            return None
        return f"{self} The device has {size_text(memory_mb * 1e6)}."


class Binder(Protocol):
    """A workload's `binding.py`."""

    # Whether a text given with --input is one sequence, and not a request on each line.
    READS_WHOLE_TEXT: bool

    def unasked_axes(self, spec: SweepSpec) -> dict[str, int]:
        """What selects it for a model that is made for it. Empty if the sweep has asked for something else."""

    def check_flags(self, spec: SweepSpec) -> None:
        """Refuses what has no meaning for it, before any file is opened."""

    def bind(self, start: Call, spec: SweepSpec, files: SweepFiles) -> list[Call]:
        """A model's call at each batch and size. `start` has the model, and a job with no inputs yet."""

    def refusal(self, job: Job, binding: RuntimeBinding) -> str | None:
        """Why that runtime cannot do it, if it cannot."""

    def tolerance(self, spec: SweepSpec, precision: Precision) -> float:
        """Past which outputs are wrong, in the measure of its own check."""

    def distance_tolerance(self, spec: SweepSpec, precision: Precision) -> float:
        """The same as a relative L2 error, by which sketches of outputs are compared."""

    def count_work(self, model: Model, job: Job) -> Work | None: ...

    def least_memory(self, job: Job, binding: RuntimeBinding | None) -> MemoryNeed | None: ...


def binder_of(kind: Workload) -> Binder:
    binder: Binder = kind.part("binding")
    return binder


def _binder_of_job(job: Job) -> Binder:
    return binder_of(workload_asked(vars(job.settings)))


def least_memory(job: Job, binding: RuntimeBinding | None = None) -> MemoryNeed | None:
    """None if its workload cannot tell. A `binding` may make it less."""
    return _binder_of_job(job).least_memory(job, binding)


@dataclass(frozen=True)
class _StoredCall:
    """Equal for the jobs of one call, in whichever sweep and on whichever device."""

    path: Path
    sizes: Hashable
    job: Job = field(compare=False)


@functools.lru_cache(maxsize=8)
def _stored_model(path: Path, format_name: str) -> Model:
    return format_named(format_name).describe(path, path.name)


def _counted(job: Job) -> ModelFiles:
    """A checkpoint does the work of its export."""
    return job.original if job.original and not format_named(job.original.format).is_exported else job.model


@functools.lru_cache(maxsize=128)
def _stored_work(call: _StoredCall) -> Work | None:
    return Call(model=_stored_model(call.path, _counted(call.job).format), job=call.job).work


def work_of(store: ModelStore, job: Job, weight_types: Mapping[str, str] | None = None) -> Work | None:
    """The work in one of a queued job's calls, in the file that runs. Without it, a result lacks only those columns.

    The queue does not hold it, since counting it for every point of a search would make planning slow.
    """
    axes = [getattr(job.settings, axis.name) for axis in SWEPT_AXES if axis.sizes_the_call]
    try:
        work = _stored_work(_StoredCall(store.path(_counted(job)), (job.inputs, job.rebatch, job.decoder, *axes), job))
        if work and (job.packs_weights or weight_types):
            return format_named(_counted(job).format).narrowed(work, job.settings.precision, weight_types or {})
        return work
    except Exception:
        log.debug("Could not count the work.", exc_info=True)
        return None
