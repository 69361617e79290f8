"""Finds a sweep's files on the user's computer, and refuses what could not run anywhere."""

from dataclasses import dataclass
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.models.samples import read_arrays
from ridgeline.models.sources import open_model
from ridgeline.sweeps.plan import BoundSweep, Model, SweepFiles, bind, check_size
from ridgeline.sweeps.spec import SweepSpec
from ridgeline.sweeps.submission import Submission
from ridgeline_agents.cache.store import describe_file
from ridgeline_agents.protocol.files import HashedFile, ModelFiles

SAMPLES_FILE = "samples"


@dataclass(frozen=True)
class Gathered:
    submission: Submission
    bound: BoundSweep
    paths: dict[HashedFile, Path]


def gather(spec: SweepSpec) -> Gathered:
    check_size(spec)
    files: dict[str, ModelFiles] = {}
    paths: dict[HashedFile, Path] = {}

    def add(name: str, bundle: ModelFiles, where: dict[str, Path]) -> str:
        """Returns the name under which the lab will know it, which holds no home path."""
        unique = name if files.get(name, bundle) == bundle else f"{name}@{bundle.sha256[:8]}"
        files[unique] = bundle
        paths.update({file: where[file.path] for file in bundle.files})
        return unique

    def model(reference: str) -> Model:
        source = open_model(reference)
        source.graph.name = add(source.name, source.files, source.paths)
        return Model(source.graph, source.files)

    models, parent = [model(reference) for reference in spec.models], model(spec.parent) if spec.parent else None
    arrays, inputs = {}, {}
    for name, given in spec.input.items():
        if not (path := Path(given).expanduser()).is_file():
            raise RidgelineError(f"{given}, given with --input, does not exist.")
        bundle = ModelFiles((describe_file(path, SAMPLES_FILE),))
        inputs[name], arrays[name] = add(path.name, bundle, {SAMPLES_FILE: path}), read_arrays(given, path, bundle)
    bound = bind(spec, SweepFiles(models, parent, arrays))
    names = {"models": list(dict.fromkeys(m.graph.name for m in models)), "parent": parent and parent.graph.name}
    return Gathered(Submission(spec=spec.model_copy(update=names | {"input": inputs}), files=files), bound, paths)
