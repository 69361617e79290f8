"""An agent's files: those sent by the coordinator and those made from them, kept within a size budget."""

import contextlib
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ridgeline_agents.cache.store import Arrival, Store
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.files import ChunkHeader, MissingFile, ModelFiles

ABOUT = "_about.json"


class Files:
    """`shared` is the coordinator's own store, when that is on this machine. Nothing in it is copied or evicted."""

    def __init__(self, cache: Path, budget_bytes: int, shared: Path | None) -> None:
        self.cache, self.budget_bytes = Store(cache), budget_bytes
        self._shared = Store(shared) if shared else None
        self._arrival: Arrival | None = None

    def _store(self, bundle: ModelFiles) -> Store:
        return self._shared if self._shared and not self._shared.missing(bundle) else self.cache

    def path(self, bundle: ModelFiles) -> Path:
        self.cache.touch(bundle.sha256)
        return self._store(bundle).path(bundle)

    def missing(self, bundles: Sequence[ModelFiles]) -> tuple[MissingFile, ...]:
        return tuple(MissingFile(bundle, file) for bundle in bundles for file in self._store(bundle).missing(bundle))

    def make_room(self, bundles: Sequence[ModelFiles]) -> None:
        if (size := sum(bundle.size for bundle in bundles)) > self.budget_bytes:
            raise JobError(f"This needs {size / 1e9:.3g} GB, over the agent's --cache-gb {self.budget_bytes / 1e9:g}.")
        self.cache.drop_partials()
        needed = sum(missing.file.size for missing in self.missing(bundles))
        self.cache.make_room(needed, self.budget_bytes, [bundle.sha256 for bundle in bundles])

    def write(self, header: ChunkHeader, chunk: bytes) -> None:
        """Take a file chunk by chunk. It appears once the last has come and its hash is right."""
        if header.is_first or self._arrival is None:
            self._arrival = self.cache.receive(header.missing.part_of, header.missing.file)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._arrival.close)
            self._arrival.write(chunk)
            if self._arrival.whole:
                self._arrival.finish()
            else:
                cleanup.pop_all()

    def product(
        self, key: str, make: Callable[[Path], dict[str, Any]], keep: Sequence[str]
    ) -> tuple[Path, dict[str, Any]]:
        """The folder that `make` fills, and what it returned. It runs only if the cache has no entry `key`."""
        folder = self.cache.root / key
        if not (folder / ABOUT).exists():
            partial = self.cache.root / f"{key}.partial"
            for stale in (folder, partial):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                about = make(partial)
                (partial / ABOUT).unlink(missing_ok=True)  # it may be a link to another product's
                (partial / ABOUT).write_text(json.dumps(about))
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            self.cache.make_room(0, self.budget_bytes, [key, *keep])
        self.cache.touch(key)
        return folder, json.loads((folder / ABOUT).read_bytes())
