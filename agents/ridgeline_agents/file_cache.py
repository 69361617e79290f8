"""Files by hash. A file appears only once it is whole and verified, and what is made from it is kept beside it."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.files import ChunkHeader, HashedFile, MissingFile, ModelFiles
from ridgeline_agents.protocol.measurements import Product

AnyProduct = TypeVar("AnyProduct", bound=Product)

# Small beside the memory that Ray has for objects, and large enough to keep a link busy.
CHUNK_BYTES = 8 * 2**20

# Holds a product's record, in its folder.
PRODUCT_FILE = "_about.json"
# Has a line for each sweep that has used the product. A probe's line is blank, so its product outlasts every sweep.
USERS_FILE = "_users.txt"
OWN_FILES = (PRODUCT_FILE, USERS_FILE)


def read_chunks(path: Path) -> Iterator[bytes]:
    """An empty file gives one empty chunk."""
    with path.open("rb") as file:
        yield file.read(CHUNK_BYTES)
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def describe_file(path: Path, name: str) -> HashedFile:
    sha256 = hashlib.sha256()
    for chunk in read_chunks(path):
        sha256.update(chunk)
    return HashedFile(name, sha256.hexdigest(), path.stat().st_size)


class Arrival:
    """A file on its way in. It has a temporary name until `finish` has checked it, and `close` discards that."""

    def __init__(self, target: Path, expected: HashedFile) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, self._partial = tempfile.mkstemp(dir=target.parent, suffix=".partial")
        self._file = os.fdopen(descriptor, "wb")
        self._target = target
        self._expected = expected
        self._hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        if self._file.tell() + len(chunk) > self._expected.size:
            raise JobError(f"{self._expected.path} is longer than its stated {self._expected.size} bytes.")
        self._hash.update(chunk)
        self._file.write(chunk)

    @property
    def whole(self) -> bool:
        return self._file.tell() == self._expected.size

    def finish(self) -> None:
        is_right = self.whole and self._hash.hexdigest() == self._expected.sha256
        self._file.close()
        if not is_right:
            raise JobError(f"{self._expected.path} changed or was cut off on its way. Try again.")
        os.replace(self._partial, self._target)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        Path(self._partial).unlink(missing_ok=True)


def delete(path: Path) -> int:
    """Delete a file or a folder, if it is there. Returns the bytes freed, which a file with another link is not."""
    try:
        if path.is_dir() and not path.is_symlink():
            freed_bytes = sum(map(delete, list(path.iterdir())))
            path.rmdir()
            return freed_bytes
        stat = path.lstat()
        path.unlink()
    except FileNotFoundError:
        return 0
    return stat.st_size if stat.st_nlink == 1 else 0


class Store:
    """A folder with a subfolder for each model, named by its hash."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, files: ModelFiles, file: HashedFile | None = None) -> Path:
        """Where a file of the model lies; by default its main file."""
        return self.root / files.sha256 / (file or files.files[0]).path

    def missing(self, files: ModelFiles) -> list[HashedFile]:
        return [file for file in files.files if not self.path(files, file).is_file()]

    def put(self, files: ModelFiles, file: HashedFile, chunks: Iterable[bytes]) -> None:
        with contextlib.closing(Arrival(self.path(files, file), file)) as arrival:
            for chunk in chunks:
                arrival.write(chunk)
            arrival.finish()

    def drop_partials(self) -> int:
        """Remove what a killed process left half written. Returns the bytes freed."""
        return sum(map(delete, list(self.root.rglob("*.partial"))))


class Files:
    """An agent's files: those sent by the coordinator and those made from them, kept within a size budget.

    `shared` is the coordinator's own store, when that is on this machine. Nothing in it is copied or evicted.
    """

    def __init__(self, root: Path, budget_bytes: int, shared: Path | None) -> None:
        self.root = root
        self._cache = Store(root)
        self._budget_bytes = budget_bytes
        self._shared = Store(shared) if shared else None
        self._arrival: Arrival | None = None
        # The entries that the present task has used, which are not evicted.
        self._in_use: set[str] = set()

    def _store_of(self, files: ModelFiles) -> Store:
        if self._shared and not self._shared.missing(files):
            return self._shared
        return self._cache

    def _touch(self, key: str) -> None:
        """Note a use, which puts the entry last in line for eviction."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.root / key)

    def _make_room(self, needed_bytes: int) -> None:
        """Drop the least recently used entries until so many more bytes fit both the budget and the disk."""
        self.root.mkdir(parents=True, exist_ok=True)
        entries = sorted(self.root.iterdir(), key=lambda entry: entry.stat().st_mtime)
        sizes = {entry: sum(path.stat().st_size for path in entry.rglob("*") if path.is_file()) for entry in entries}
        for entry in entries:
            if needed_bytes <= min(self._budget_bytes - sum(sizes.values()), shutil.disk_usage(self.root).free):
                return
            if entry.name not in self._in_use:
                shutil.rmtree(entry, ignore_errors=True)
                del sizes[entry]

    def path(self, files: ModelFiles) -> Path:
        """Where the main file is. Asking counts as a use."""
        self._touch(files.sha256)
        return self._store_of(files).path(files)

    def begin_task(self, needed: Sequence[ModelFiles]) -> tuple[MissingFile, ...]:
        """Returns the files that it lacks, and makes room for them. Raises JobError if they could never fit."""
        self._in_use = {files.sha256 for files in needed}
        missing = tuple(MissingFile(files, file) for files in needed for file in self._store_of(files).missing(files))
        if not missing:
            return ()
        size = sum(files.size for files in needed)
        if size > self._budget_bytes:
            raise JobError(f"This needs {size / 1e9:.3g} GB, over the agent's --cache-gb {self._budget_bytes / 1e9:g}.")
        self._cache.drop_partials()
        self._make_room(sum(each.file.size for each in missing))
        return missing

    def write(self, header: ChunkHeader, chunk: bytes) -> None:
        """Take a file chunk by chunk. It appears once the last has come and its hash is right."""
        if header.is_first or self._arrival is None:
            self._arrival = Arrival(self._cache.path(header.missing.part_of, header.missing.file), header.missing.file)
        try:
            self._arrival.write(chunk)
            if self._arrival.whole:
                self._arrival.finish()
        except BaseException:
            self._arrival.close()
            raise

    def product(
        self, key: str, make: Callable[[Path], AnyProduct], kind: type[AnyProduct], sweep_id: str = ""
    ) -> tuple[Path, AnyProduct]:
        """The folder that `make` fills, and what it returned. It runs only if the cache has no entry `key`."""
        folder = self.root / key
        self._in_use.add(key)
        if not (folder / PRODUCT_FILE).exists():
            _make_whole_or_not_at_all(folder, make)
            self._make_room(0)
        if sweep_id not in _users(folder):
            with (folder / USERS_FILE).open("a") as users:
                print(sweep_id, file=users)
        self._touch(key)
        return folder, codec.decode(kind, (folder / PRODUCT_FILE).read_bytes())

    def drop(self, is_unwanted: Callable[[set[str]], bool]) -> int:
        """Delete the entries whose users are unwanted, and all that is half written. Returns the bytes freed."""
        if self._arrival:
            self._arrival.close()
            self._arrival = None
        freed_bytes = self._cache.drop_partials()
        for entry in [entry for entry in self.root.glob("*") if is_unwanted(_users(entry))]:
            freed_bytes += delete(entry / PRODUCT_FILE)  # first, so that half a product is never taken for whole
            freed_bytes += delete(entry)
        return freed_bytes


def _users(entry: Path) -> set[str]:
    """The ids of a product's sweeps, as far as they are known. For files that were sent, their own hash."""
    if (entry / USERS_FILE).exists():
        return set((entry / USERS_FILE).read_text().splitlines())
    return set() if (entry / PRODUCT_FILE).exists() else {entry.name}


def files_of_product(folder: Path, main: str) -> ModelFiles:
    """Hashes them all."""
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    others = sorted(path for path in paths if path not in (main, *OWN_FILES))
    return ModelFiles(tuple(describe_file(folder / path, path) for path in [main, *others]))


def _make_whole_or_not_at_all(folder: Path, make: Callable[[Path], Product]) -> None:
    partial = folder.with_suffix(".partial")
    for stale in (folder, partial):
        shutil.rmtree(stale, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        product = make(partial)
        for name in OWN_FILES:
            (partial / name).unlink(missing_ok=True)  # it may be a link to another product's
        (partial / PRODUCT_FILE).write_text(codec.encode(product))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
