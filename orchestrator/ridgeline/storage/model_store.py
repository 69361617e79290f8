"""The lab's models. Files arrive one by one under their hashes, and are linked into bundles when a sweep names them."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ridgeline.errors import RidgelineError
from ridgeline_agents.cache.store import Arrival, Store, read_chunks
from ridgeline_agents.protocol.files import HashedFile, ModelFiles
from ridgeline_agents.protocol.settings import Input
from ridgeline_agents.protocol.tasks import Job

if TYPE_CHECKING:
    from ridgeline.analysis.work import Work
    from ridgeline.sweeps.binding import Model, SweepFiles
    from ridgeline.sweeps.submission import Submission


@functools.lru_cache(maxsize=64)
def _work(path: Path, inputs: tuple[Input, ...], rebatch: bool) -> Work:
    from ridgeline.models.foreign import read_graph
    from ridgeline.models.work import count_work

    return count_work(read_graph(path, path.name), inputs, rebatch)


class ModelStore(Store):
    def _blob(self, sha256: str) -> Path:
        return self.root / "blobs" / sha256

    def has(self, sha256: str) -> bool:
        return self._blob(sha256).is_file()

    def read(self, sha256: str, most_bytes: int) -> bytes:
        if not self.has(sha256) or self._blob(sha256).stat().st_size > most_bytes:
            raise RidgelineError(f"The lab has no such file of under {most_bytes:,} bytes.")
        return self._blob(sha256).read_bytes()

    def arrival(self, sha256: str, size: int) -> Arrival:
        return Arrival(self._blob(sha256), HashedFile("The file", sha256, size))

    def assemble(self, name: str, files: Mapping[str, ModelFiles]) -> ModelFiles:
        if (bundle := files.get(name)) is None:
            raise RidgelineError(f"{name} was not uploaded with the sweep.")
        for file in bundle.files:
            blob, target = self._blob(file.sha256), self.path(bundle, file)
            if not blob.is_file() or blob.stat().st_size != file.size:
                raise RidgelineError(f"The lab does not have {name}. Upload it first.")
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.link(blob, target)
            except OSError:  # some file systems have no links
                self.put(bundle, file, read_chunks(blob))
        return bundle

    def model(self, name: str, files: Mapping[str, ModelFiles]) -> Model:
        """Reads the graph again, since what a client says of its upload is not to be trusted."""
        from ridgeline.models.foreign import read_graph
        from ridgeline.sweeps.binding import Model

        bundle = self.assemble(name, files)
        graph = read_graph(self.path(bundle), name)
        if lacking := graph.external_files().keys() - {file.path for file in bundle.files}:
            raise RidgelineError(f"{name} keeps its weights in {min(lacking)}, which was not uploaded.")
        return Model(graph, bundle)

    def sweep_files(self, submission: Submission) -> SweepFiles:
        from ridgeline.models.samples import read_arrays
        from ridgeline.sweeps.binding import SweepFiles

        spec, files = submission.spec, submission.files
        bundles = {name: self.assemble(label, files) for name, label in spec.input.items()}
        arrays = {name: read_arrays(spec.input[name], self.path(bundle), bundle) for name, bundle in bundles.items()}
        parent = self.model(spec.parent, files) if spec.parent else None
        return SweepFiles([self.model(name, files) for name in spec.models], parent, arrays)

    def work(self, job: Job) -> Work | None:
        """The work in one of the job's calls. A graph that defeats the counting costs only these columns."""
        try:
            return _work(self.path(job.model), job.inputs, job.rebatch) if job.model.format == "onnx" else None
        except Exception:
            logging.getLogger("ridgeline").debug("Could not count the work.", exc_info=True)
            return None
