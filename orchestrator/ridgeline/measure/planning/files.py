"""A sweep's files, opened: its models, samples and labels, from the user's computer or from what a lab was sent."""

from __future__ import annotations

import copy
import logging
import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline.core.errors import RidgelineError
from ridgeline.core.scratch import scratch_folder
from ridgeline.formats import OTHER_FORMATS, Model, format_named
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
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.file_cache import describe_file
from ridgeline_agents.protocol.enums import Feeding
from ridgeline_agents.protocol.files import HashedFile, ModelFiles, digest

# The rest of `real_data` loads numpy, which reading results does not need, so it is imported where it is used.
if TYPE_CHECKING:
    from ridgeline.real_data.arrays import Array, Packed

log = logging.getLogger("ridgeline")


def existing(given: str, flag: str) -> Path:
    path = user_path(given)
    if not path.is_file() and not path.is_dir():
        raise RidgelineError(f"{given}, given with {flag}, does not exist.")
    return path


def jpeg_key(files: ModelFiles) -> str:
    """Among the times of preprocessing, that of these samples under `Feeding.JPEG`."""
    return digest([files.sha256, Feeding.JPEG])


def destination_of(spec: SweepSpec, models: Sequence[Model]) -> Destination:
    """The first of the models says where tools are looked for."""
    return Destination(
        [model.fed.inputs for model in models],
        spec.dim,
        spec.kind.part("binding").READS_WHOLE_TEXT,
        homes=[folder for model in models[:1] for folder in model.homes],
        takes_written_text=all(model.format.has_tokenizer for model in models) and not spec.tokenizer,
        outputs=[port for model in models[:1] for port in model.outputs],
        generates=any(model.fed is not model.main for model in models),
        sound_hz=next(iter(spec.audio.values()), None),
        feeds_in_other_ways=bool(spec.optimize or any(spec.requests)),
    )


def _by_flag(inputs: Mapping[str, str], labels: str | None) -> dict[str, str]:
    return {f"--input {key}": name for key, name in inputs.items()} | ({"--labels": labels} if labels else {})


class SweepFiles:
    """Each `add_` method takes files from this computer, and returns them under their names in the lab."""

    def __init__(self, is_upload: bool = False, store: ModelStore | None = None) -> None:
        """`is_upload` says that the files on this computer came through a form. A `store` has those of a lab."""
        self._is_upload, self._store = is_upload, store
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
        self.own: dict[str, SweepFiles] = {}
        self._packed: Packed | None = None
        # The samples that chose an optimization's builds. They calibrate its conversions, whichever samples are run.
        self.choosing: SweepFiles | None = None

    @classmethod
    def uploaded(cls, submission: Submission, store: ModelStore) -> SweepFiles:
        """Reads the files themselves, since what a client says of them is not to be trusted."""
        spec, files = submission.spec, cls(store=store)
        files.named, files.notes = dict(submission.files), list(submission.notes)
        files.preprocess_ms, files.preprocess_machine = submission.preprocess_ms, submission.preprocess_machine
        files._read(spec.input, spec.labels)
        files.parent = files._described(spec.parent) if spec.parent else None
        files.models = list(map(files._described, spec.models))
        if (choosing := submission.on_share(CHOOSING)) is not submission:
            files.choosing = copy.copy(files)
            files.choosing._read(choosing.spec.input, None)
        for model in spec.models:
            owner = model.removesuffix(TWIN_SUFFIX)
            inputs, labels = {key: own_name(f"--input {key}", owner) for key in spec.input}, own_name("--labels", owner)
            if inputs and all(name in files.named for name in inputs.values()):
                files.own[model] = own = copy.copy(files)
                own._read(inputs, labels if labels in files.named else None)
                own.notes = submission.own_notes.get(model, [])
        return files

    def _path(self, name: str) -> Path:
        """Of the first of the files that have this name."""
        if name not in self.named:
            raise RidgelineError(f"{name} was not uploaded with the sweep.")
        if not self._store:
            return self.paths[self.named[name].files[0]]
        self._store.assemble(name, self.named[name])
        return self._store.path(self.named[name])

    def _described(self, name: str) -> Model:
        path, sent = self._path(name), self.named[name]
        model = format_named(sent.format).describe(path, name)
        lacking = {companion.path for companion in model.companions} - {file.path for file in sent.files}
        if lacking:
            raise RidgelineError(f"{name} keeps its weights in {min(lacking)}, which was not uploaded.")
        for other in {own_name(what, name) for what in OTHER_FORMATS} & self.named.keys():
            self._path(other)  # which lays it out in the store
        return model

    def _read(self, inputs: Mapping[str, str], labels: str | None, part: str = "") -> None:
        """Takes the files of these names for its samples and labels. In a message, `part` goes before a name."""
        from ridgeline.real_data.arrays import read_arrays
        from ridgeline.real_data.labels import read_labels

        self.arrays = {
            key: read_arrays(part + name, self._path(name), self.named[name]) for key, name in inputs.items()
        }
        self.labels = read_labels(part + labels, self._path(labels), self.named[labels]) if labels else None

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

    def add_model(
        self, reference: str, runtimes: Collection[str] = (), any_runtime: bool = False, name: str | None = None
    ) -> Model:
        """Also in each other format that a runtime which may be used takes. `name` is in place of its file's."""
        model = open_model(reference, runtimes)
        name = self._add(name or model.name, model.paths)
        for what, other in OTHER_FORMATS.items():
            is_asked = other in model.other_formats and {*runtimes} & {*format_named(other).runtimes}
            if is_asked or (any_runtime and other in model.other_formats):
                from ridgeline.measure.machine_settings import search_path  # it loads the agent

                try:
                    self._add(own_name(what, name), model.other_formats[other](search_path))
                except RidgelineError as error:
                    if is_asked:
                        raise
                    log.warning("%s is not tried. %s", format_named(other).title, error)
        return replace(model, name=name)

    def add_samples(self, asked: Samples, destination: Destination, has_labels: bool = False) -> dict[str, str]:
        from ridgeline.real_data.arrays import read_arrays
        from ridgeline.real_data.samples import Packer

        sources = {key: existing(given, "--input") for key, given in asked.input.items()}
        columns = {str(role): name for role, name in asked.column.items()}
        packer = Packer(destination, asked.tokenizer, asked.preprocess, columns, self._is_upload, self.notes)
        packer.check_tools_are_used(list(sources.values()), has_labels)
        names = {}
        for key, source in sources.items():
            packed = packer.pack(source, self._new_folder())
            names[key] = name = self._add(Path(os.path.abspath(source)).name, packed.paths)
            self.arrays[key] = read_arrays(asked.input[key], self._path(name), self.named[name])
            self._packed = self._packed if self._packed and self._packed.names else packed
            self._note_preprocessing(self.named[name], packed)
        return names

    def _note_preprocessing(self, files: ModelFiles, packed: Packed) -> None:
        for key, time_ms in ((files.sha256, packed.preprocess_ms), (jpeg_key(files), packed.jpeg_ms)):
            if time_ms:
                self.preprocess_ms[key], self.preprocess_machine = time_ms, socket.gethostname()

    def add_shares(self, inputs: Mapping[str, str], labels: str | None, count: int | None) -> None:
        """Divides the `count` samples that have these names, which then stand for those that choose.

        With no `count`, they are one text for a decoder.
        """
        from ridgeline.real_data import shares

        names = _by_flag(inputs, labels)
        wholes = [{file.path: self.paths[file] for file in self.named[name].files} for name in names.values()]
        numbers = shares.divide(count or 0, wholes[0])
        for (flag, name), whole in zip(names.items(), wholes, strict=True):
            for place, share in enumerate((CHOOSING, HELD_OUT)):
                folder = self._new_folder()
                if count:
                    shares.write_share(whole, numbers[place], count, folder)
                else:
                    shares.write_half_of_text(whole, place, folder)
                self._add(own_name(flag, share), {file: folder / file for file in whole})
            self.named[name] = self.named[own_name(flag, CHOOSING)]
            if self._packed and flag != "--labels":
                self._note_preprocessing(self.named[name], self._packed)
        self.paths = {file: self.paths[file] for files in self.named.values() for file in files.files}
        self._read(inputs, labels, "half of ")
        self.choosing = copy.copy(self)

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

    def add_all_samples(self, spec: SweepSpec) -> tuple[dict[str, str], str | None]:
        """Their names, and that of the labels. A model that lies apart from the first reads them with its own tools."""
        from ridgeline.real_data.serving import write_tools

        first, are_arrays = self.models[0], all(path.endswith((".npy", ".npz")) for path in spec.input.values())
        apart = [each for each in self.models if each.homes != first.homes or each.format.family != first.format.family]
        if spec.tokenizer or spec.preprocess or are_arrays:
            apart = []
        names = self._add_with_labels(spec, [model for model in self.models if model not in apart])
        for model in apart:
            self.own[model.name] = own = SweepFiles(self._is_upload)
            for flag, name in _by_flag(*own._add_with_labels(spec, [model])).items():
                self.named[own_name(flag, model.name)] = own.named[name]
            self.paths |= own.paths
            self.preprocess_ms |= own.preprocess_ms
        for model in self.models:  # a saved folder needs its tools to take raw requests
            if (spec.optimize or not are_arrays) and not model.format.has_tokenizer:
                destination = destination_of(spec, [model if model in apart else first])
                if paths := write_tools(spec.tokenizer, spec.preprocess, destination, self._new_folder()):
                    self._add(own_name(TOOLS, model.name), paths)
        return names

    def _add_with_labels(self, spec: SweepSpec, models: Sequence[Model]) -> tuple[dict[str, str], str | None]:
        destination = destination_of(spec, models)
        inputs = self.add_samples(spec, destination, bool(spec.labels))
        return inputs, self.add_labels(spec.labels, destination, spec.tokenizer)

    def for_model(self, model: Model) -> SweepFiles:
        """The same, with the samples and labels that are that model's."""
        own, files = self.own.get(model.name, self), copy.copy(self)
        files.arrays, files.labels, files.notes = own.arrays, own.labels, own.notes
        return files

    def originals_of(self, model: Model) -> list[ModelFiles]:
        """The same model in other formats."""
        return [self.named[name] for what in OTHER_FORMATS if (name := own_name(what, model.name)) in self.named]

    def formats_of(self, model: Model) -> list[str]:
        """Those in which the lab has it, its own first."""
        return [model.format.name, *(files.format for files in self.originals_of(model))]

    def parent_of(self, model: Model) -> Model | None:
        return self.parent if self.parent and model.may_come_from(self.parent) else None

    def check_parent_of(self, model: Model, any_type: Collection[str] = ()) -> None:
        """It must take the same inputs, though those named in `any_type` may differ in their type."""

        def inputs(of: Model) -> dict[str, str | None]:
            return {port.name: None if port.name in any_type else port.dtype for port in of.inputs}

        parent = self.parent_of(model)
        if parent and inputs(model) != inputs(parent):
            raise RidgelineError(f"{model.name} and its --parent {parent.name} take different inputs.")
