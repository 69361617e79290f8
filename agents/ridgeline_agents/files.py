"""An agent's files: those sent by the coordinator, kept within a size budget."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ridgeline_agents.protocol import Bundle, BundleFile, JobError
from ridgeline_agents.store import Arrival, Store


class Files:
    """`shared` is the coordinator's own store, when that is on this machine. Nothing in it is copied or evicted."""

    def __init__(self, cache: Path, budget_bytes: int, shared: Path | None) -> None:
        self.cache, self.budget_bytes = Store(cache), budget_bytes
        self._shared = Store(shared) if shared else None
        self._arrival: Arrival | None = None

    def _store(self, bundle: Bundle) -> Store:
        return self._shared if self._shared and not self._shared.missing(bundle) else self.cache

    def path(self, bundle: Bundle) -> Path:
        self.cache.touch(bundle.sha256)
        return self._store(bundle).path(bundle)

    def missing(self, bundles: Sequence[Bundle]) -> list[tuple[Bundle, BundleFile]]:
        return [(bundle, file) for bundle in bundles for file in self._store(bundle).missing(bundle)]

    def make_room(self, bundles: Sequence[Bundle]) -> None:
        if (size := sum(bundle.size for bundle in bundles)) > self.budget_bytes:
            raise JobError(f"This needs {size / 1e9:.3g} GB, over the agent's --cache-gb {self.budget_bytes / 1e9:g}.")
        self.cache.drop_partials()
        needed = sum(file.size for _, file in self.missing(bundles))
        self.cache.make_room(needed, self.budget_bytes, [bundle.sha256 for bundle in bundles])

    def write(self, bundle: Bundle, file: BundleFile, chunk: bytes, first: bool) -> None:
        """Take a file chunk by chunk. It appears once the last has come and its hash is right."""
        if first or self._arrival is None:
            self._arrival = self.cache.receive(bundle, file)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._arrival.close)
            self._arrival.write(chunk)
            if self._arrival.whole:
                self._arrival.finish()
            else:
                cleanup.pop_all()
