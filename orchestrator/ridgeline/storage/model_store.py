"""The lab's models. Files arrive one by one under their hashes, and get a model's folder when a sweep names them."""

import contextlib
import os
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline_agents.cache.store import Arrival, Store, read_chunks
from ridgeline_agents.protocol.files import HashedFile, ModelFiles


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
        """Takes a file in chunks, and keeps it only if it has this hash and size."""
        return Arrival(self._blob(sha256), HashedFile("The file", sha256, size))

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
