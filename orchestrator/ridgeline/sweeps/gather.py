"""Finds a sweep's files on the user's computer, and refuses what could not run anywhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.models.names import model_location, user_path
from ridgeline.models.samples import Array, read_arrays
from ridgeline.models.sources import open_model
from ridgeline.sweeps.binding import BoundSweep, Model, SweepFiles, bind, check_size
from ridgeline.sweeps.spec import SweepSpec
from ridgeline.sweeps.submission import Submission
from ridgeline_agents.cache.store import describe_file
from ridgeline_agents.protocol.files import HashedFile, ModelFiles

SAMPLES_FILE = "samples"


@dataclass(frozen=True)
class Gathered:
    """`paths` says where each file of the submission lies on this computer."""

    submission: Submission
    bound: BoundSweep
    paths: dict[HashedFile, Path]


class _Collection:
    """The files found so far, under the names by which the lab will know them. Those names hold no home path."""

    def __init__(self) -> None:
        self.named: dict[str, ModelFiles] = {}
        self.paths: dict[HashedFile, Path] = {}

    def add(self, name: str, files: ModelFiles, paths: Mapping[str, Path]) -> str:
        """Returns their name, which gains a hash if other files already have it."""
        if name in self.named and self.named[name] != files:
            name = f"{name}@{files.sha256[:8]}"
        self.named[name] = files
        self.paths.update({file: paths[file.path] for file in files.files})
        return name

    def add_model(self, reference: str) -> Model:
        source = open_model(reference)
        source.graph.name = self.add(source.name, source.files, source.paths)
        return Model(source.graph, source.files)


@dataclass(frozen=True)
class GatheredSamples:
    """`names` and `arrays` are by the name of the input. `files` are by those names, and `paths` say where they lie."""

    names: dict[str, str]
    arrays: dict[str, list[Array]]
    files: dict[str, ModelFiles]
    paths: dict[HashedFile, Path]


def gather_samples(inputs: Mapping[str, str], collection: _Collection | None = None) -> GatheredSamples:
    """`inputs` is a spec's `input`."""
    collection = collection or _Collection()
    arrays, names = {}, {}
    for input_name, given in inputs.items():
        path = user_path(given)
        if not path.is_file():
            raise RidgelineError(f"{given}, given with --input, does not exist.")
        files = ModelFiles((describe_file(path, SAMPLES_FILE),))
        names[input_name] = collection.add(path.name, files, {SAMPLES_FILE: path})
        arrays[input_name] = read_arrays(given, path, files)
    return GatheredSamples(names, arrays, collection.named, collection.paths)


def gather(spec: SweepSpec) -> Gathered:
    check_size(spec)
    collection = _Collection()
    opened = [collection.add_model(reference) for reference in spec.models]
    models = list({model.graph.name: model for model in opened}.values())  # a file named twice is measured once
    parent = collection.add_model(spec.parent) if spec.parent else None
    samples = gather_samples(spec.input, collection)
    lab_names = {
        "models": [model.graph.name for model in models],
        "parent": parent.graph.name if parent else None,
        "input": samples.names,
    }
    locations = {model.graph.name: model_location(given) for model, given in zip(opened, spec.models, strict=True)}
    submission = Submission(spec=spec.model_copy(update=lab_names), files=collection.named, locations=locations)
    return Gathered(submission, bind(spec, SweepFiles(models, parent, samples.arrays)), collection.paths)
