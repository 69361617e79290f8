"""What --input names, as arrays in files: a file of them, a text, a table, or a folder with a file for each request."""

import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import printable
from ridgeline.real_data import arrays, images, sound, tables, text
from ridgeline.real_data.arrays import Packed, Request
from ridgeline.real_data.labels import FOLDERS
from ridgeline.real_data.tools import Destination, find_beside
from ridgeline_agents.protocol.settings import TEXT_FILE

SAMPLES_FILE = "samples"
NPY_SIGNATURE, NPZ_SIGNATURE = b"\x93NUMPY", b"PK\x03\x04"
TEXT_SUFFIXES = (".txt", ".text", ".md", *tables.SUFFIXES)
# A label or a note may lie beside each request.
MOST_FILES = 3 * arrays.MOST_REQUESTS
ARRAY_SUFFIXES = (".npy", ".npz")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".tga"),
)


def _natural_order(name: str) -> list[str | int]:
    """So that 2.npy comes before 10.npy."""
    parts = re.split(r"([0-9]{1,20})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _walk(folder: Path, within: str, above: Collection[str]) -> Iterator[str]:
    """Links are followed, unless they lead back to a folder that they lie in."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError as error:
        raise RidgelineError(f"{folder} cannot be read: {error.strerror}.") from None
    for entry in entries:
        if os.path.isdir(entry):
            yield from _walk(Path(entry), f"{within}{entry.name}/", {*above, real})
        elif os.path.isfile(entry):
            yield within + entry.name
        else:
            raise RidgelineError(f"{entry.path} is a broken link, or not a file. Mend or remove it.")


def _files_in(folder: Path) -> list[str]:
    """Their paths from the folder, in order. Its own folders are searched too, and what is hidden is left out."""
    names = list(itertools.islice(_walk(folder, "", ()), MOST_FILES + 1))
    if len(names) > MOST_FILES:
        raise RidgelineError(f"{folder} has over {MOST_FILES:,} files, which is the limit. Give a part of it.")
    return sorted(names, key=lambda name: (_natural_order(name), name))


def _with_suffix(names: Iterable[str], suffixes: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def _read_request(folder: Path, name: str) -> Request:
    """Of a file whose headers have been read."""
    try:
        with (folder / name).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return Request(name, {"": loaded} if isinstance(loaded, np.ndarray) else dict(sorted(loaded.items())))
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise arrays.not_arrays(folder / name) from None


def _is_text(path: Path) -> bool:
    """Arrays are known by their first bytes, whatever their file is called."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not file.read(len(NPY_SIGNATURE)).startswith((NPY_SIGNATURE, NPZ_SIGNATURE))


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in tables.SUFFIXES and _is_text(path)


@dataclass(frozen=True)
class Packer:
    """With what --tokenizer, --preprocess and --column give. A tool that is None is looked for beside the model."""

    destination: Destination
    tokenizer: str | None
    preprocess: str | None
    columns: Mapping[str, str]
    # A table that someone uploaded may name none of this computer's files.
    is_upload: bool
    # It adds to these what it leaves out.
    notes: list[str]

    def check_tools_are_used(self, sources: Sequence[Path], has_labels: bool) -> None:
        """A tokenizer may be for transcripts."""
        if self.tokenizer and not has_labels and not any(map(_is_text, sources)):
            raise RidgelineError("--tokenizer needs text. Add --input FILE.txt, with a request on each line.")
        has_table = any(map(_is_table, sources))
        if self.columns and not has_table:
            raise RidgelineError("--column is for a table. Add --input with a .csv, .tsv or .jsonl file.")
        files = (name for path in sources for name in (_files_in(path) if path.is_dir() else [path.name]))
        if self.preprocess and not has_table and not _with_suffix(files, (*IMAGE_SUFFIXES, *sound.SUFFIXES)):
            raise RidgelineError("--preprocess needs pictures or recordings. Add --input FOLDER.")

    def pack(self, source: Path, into: Path) -> Packed:
        """What is made goes `into` a folder, and a file of arrays stays as it is."""
        if source.is_dir():
            packed = self._pack_files(source, _files_in(source), into)
            if not all("/" in name for name in packed.names):
                return packed
            return replace(packed, labels=[name.split("/")[-2] for name in packed.names], labels_from=FOLDERS)
        if _is_table(source):
            return self._pack_table(source, into)
        if source.suffix.lower() in (*IMAGE_SUFFIXES, *sound.SUFFIXES):
            return self._pack_files(source.parent, [source.name], into)
        if (self.tokenizer or source.suffix.lower() in TEXT_SUFFIXES) and _is_text(source):
            if self.destination.reads_whole_text:
                return self._pack_whole(text.whole_text(source), source, into)
            return text.pack_text(source, self._tokenizer_for(source), self.destination, into)
        arrays.check_bytes([sum(header.nbytes for header in arrays.read_headers(str(source), source).values())], source)
        return Packed({SAMPLES_FILE: source})

    def _taken(self, names: Sequence[str], folder: Path, files: Sequence[str], kind: str) -> list[str]:
        self.notes.extend(arrays.left_out(sorted({*files} - {*names}), "file", f"of --input, for not being {kind}"))
        return arrays.at_most(names, folder)

    def _pack_files(self, folder: Path, files: Sequence[str], into: Path) -> Packed:
        """Those of one kind. Arrays come first, unless a processor was named."""
        pictures, sounds = _with_suffix(files, IMAGE_SUFFIXES), _with_suffix(files, sound.SUFFIXES)
        of_arrays, destination = _with_suffix(files, ARRAY_SUFFIXES), self.destination
        if of_arrays and not (self.preprocess and (pictures or sounds)):
            taken = self._taken(of_arrays, folder, files, "a .npy or .npz file")
            headers = (arrays.read_headers(str(folder / name), folder / name).values() for name in taken)
            arrays.check_bytes(map(arrays.stored_bytes, headers), folder)
            return replace(arrays.pack((_read_request(folder, name) for name in taken), into), preprocess_ms=None)
        if not pictures and not sounds:
            raise RidgelineError(
                f"{folder}, given with --input, holds no .npy or .npz file, no picture and no recording."
            )
        if destination.takes_only_text:
            raise RidgelineError(f"{folder} holds pictures or recordings, and the model takes text.")
        if len(sounds) >= len(pictures):  # an album has a cover
            taken = self._taken(sounds, folder, files, "a recording of a known kind")
            extractor = self.preprocess or find_beside(destination, sound.USUAL_NAMES)
            return arrays.pack(sound.read_sounds(folder, taken, extractor, destination), into)
        if not (reference := self.preprocess or find_beside(destination, images.USUAL_NAMES)):
            raise RidgelineError(
                f"{folder} holds pictures. Add --preprocess, with the model's preprocessor_config.json."
            )
        taken = self._taken(pictures, folder, files, "a picture of a known kind")
        preprocessor = images.read_preprocessor(reference)
        packed = arrays.pack(images.read_pictures(folder, taken, preprocessor, destination), into)
        return (
            images.in_other_ways(folder, packed, preprocessor, destination)
            if destination.feeds_in_other_ways
            else packed
        )

    def _tokenizer_for(self, source: Path) -> str:
        if found := self.tokenizer or find_beside(self.destination, text.USUAL_NAMES):
            return found
        raise RidgelineError(f"{source} is text. Add --tokenizer, with the model's tokenizer.json or hf:OWNER/REPO.")

    def _pack_whole(self, whole: str, source: Path, into: Path) -> Packed:
        if self.destination.takes_written_text:
            np.save(into / TEXT_FILE, np.frombuffer(whole[: text.MOST_CHARS].encode(), np.uint8))
            return Packed({TEXT_FILE: into / TEXT_FILE})
        tokenizer = text.Tokenizer(self._tokenizer_for(source), Destination())
        (ids,) = tokenizer.encode([whole[: text.MOST_CHARS]], cut=False)["input_ids"]
        np.save(into / "tokens.npy", np.array(ids, np.int32))
        return Packed({SAMPLES_FILE: into / "tokens.npy"})

    def _pack_table(self, path: Path, into: Path) -> Packed:
        table = tables.read_table(path, self.columns, self.notes)
        if files := table.columns.get(tables.FILE):
            if self.is_upload:
                raise RidgelineError(f"{path} lists files. Upload those as the samples, and the table as their labels.")
            for line, name in zip(table.lines, files, strict=True):
                if not os.path.isfile(path.parent / name):
                    where = f"{path}, line {line}"
                    raise RidgelineError(f"{where}: {printable(name)} does not exist. Paths start from the table.")
            packed = self._pack_files(path.parent, files, into)
            if packed.names != files:
                raise RidgelineError(f"The files that {path} lists must be all pictures, all recordings or all arrays.")
        elif self.destination.reads_whole_text:
            return self._pack_whole("\n".join(table.columns[tables.TEXT]), path, into)
        else:
            texts, pairs = table.columns[tables.TEXT], table.columns.get(tables.PAIR)
            tokenizer = text.Tokenizer(self._tokenizer_for(path), self.destination)
            names = [f"Line {line} of {path.name}" for line in table.lines]
            packed = text.pack_texts(list(zip(texts, pairs, strict=True)) if pairs else texts, names, tokenizer, into)
        return replace(packed, labels=table.columns.get(tables.LABEL, []), labels_from=path.name)
