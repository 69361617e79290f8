"""The lab's models. Files arrive one by one under their hashes, and get a model's folder when a sweep names them."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from ridgeline.core.errors import RidgelineError
from ridgeline_agents.file_cache import Arrival, Store, delete, read_chunks
from ridgeline_agents.protocol.files import HashedFile, ModelFiles

# A copy that has not grown for this long was killed. A younger one may be another process's, still under way.
ABANDONED_AFTER_S = 3600
# An upload that stalls for half of this is dropped, and a sweep is queued sooner than this after its last file came.
SETTLED_AFTER_S = 60


def is_older(path: Path, age_s: float) -> bool:
    try:
        return time.time() - path.stat().st_mtime > age_s
    except FileNotFoundError:  # it was finished meanwhile
        return False


class ModelStore(Store):
    def _blob(self, sha256: str) -> Path:
        return self.root / "blobs" / sha256

    def has(self, sha256: str) -> bool:
        return self._blob(sha256).is_file()

    def open(self, sha256: str) -> IO[bytes]:
        if not self.has(sha256):
            raise RidgelineError("The lab has no such file.")
        return self._blob(sha256).open("rb")

    def chunks(self, sha256: str) -> Iterator[bytes]:
        if not self.has(sha256):
            raise RidgelineError("The lab no longer has that file. Sweep again.")
        return read_chunks(self._blob(sha256))

    def discard(self, sha256: str) -> None:
        """Drop an upload. A model's folder keeps its own copy."""
        self._blob(sha256).unlink(missing_ok=True)

    def arrival(self, sha256: str, size: int) -> Arrival:
        """Takes a file in chunks, and keeps it only if it has this hash and size."""
        self._drop_abandoned()
        return Arrival(self._blob(sha256), HashedFile("The file", sha256, size))

    def _drop_abandoned(self, after_s: float = ABANDONED_AFTER_S) -> int:
        return sum(delete(partial) for partial in self.root.glob("*/*.partial") if is_older(partial, after_s))

    def drop_leftovers(self, named: Collection[ModelFiles]) -> int:
        """Delete all but these. Returns the bytes freed. While files arrive, their sweep is yet to name any of them."""
        freed_bytes = self._drop_abandoned(SETTLED_AFTER_S)
        entries = [*self.root.glob("blobs/*"), *(path for path in self.root.glob("*") if path.name != "blobs")]
        hashes = {file.sha256 for model_files in named for file in model_files.files}
        hashes |= {model_files.sha256 for model_files in named}
        unnamed = [entry for entry in entries if entry.name not in hashes]
        if all(is_older(entry, SETTLED_AFTER_S) for entry in unnamed):
            freed_bytes += sum(map(delete, unnamed))
        return freed_bytes

    def holds(self, model_files: ModelFiles) -> bool:
        return (self.root / model_files.sha256).is_dir()

    def remove(self, models: Collection[ModelFiles], keep: Collection[ModelFiles]) -> None:
        """A file that one of `keep` shares, such as its weights, stays."""
        shared = {file.sha256 for model_files in keep for file in model_files.files}
        kept_folders = {model_files.sha256 for model_files in keep}
        for model_files in models:
            if model_files.sha256 not in kept_folders:
                delete(self.root / model_files.sha256)
            for file in model_files.files:
                if file.sha256 not in shared:
                    self.discard(file.sha256)
        self._drop_abandoned()

    def add(self, file: HashedFile, path: Path) -> None:
        """Copy in a file from this computer, unless one with its hash is here."""
        if self.has(file.sha256):
            return
        with contextlib.closing(self.arrival(file.sha256, file.size)) as arrival:
            for chunk in read_chunks(path):
                arrival.write(chunk)
            arrival.finish()

    def assemble(self, name: str, model_files: ModelFiles) -> None:
        """Lay files that have arrived out in one folder, where `path` finds them. `name` is for messages."""
        for file in model_files.files:
            blob = self._blob(file.sha256)
            if not blob.is_file() or blob.stat().st_size != file.size:
                raise RidgelineError(f"The lab does not have {name}. Send it with the sweep.")
            target = self.path(model_files, file)
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    os.link(blob, target)
            except OSError:  # some file systems have no links
                self.put(model_files, file, read_chunks(blob))
