"""What --input names, as arrays in files: a file of them, a text, a table, or a folder with a file for each request."""

import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import printable
from ridgeline.real_data import arrays, images, sound, tables, text
from ridgeline.real_data.arrays import Packed, Request, Stopwatch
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


@dataclass(frozen=True)
class Tools:
    """As --tokenizer, --preprocess and --column give them. One that is None is looked for beside the model."""

    tokenizer: str | None = None
    preprocess: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    # A table that someone uploaded may name none of this computer's files.
    is_upload: bool = False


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


def _packed_bytes(path: Path) -> int:
    headers = arrays.read_headers(str(path), path).values()
    return sum(header.size * arrays.stored_type(header.dtype).itemsize for header in headers)


def _read_request(folder: Path, name: str) -> Request:
    """Of a file whose headers have been read."""
    try:
        with (folder / name).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return Request(name, {"": loaded} if isinstance(loaded, np.ndarray) else dict(sorted(loaded.items())))
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise arrays.not_arrays(folder / name) from None


def _pack_files(
    folder: Path, files: Sequence[str], tools: Tools, destination: Destination, into: Path, notes: list[str]
) -> Packed:
    """Those of one kind. Arrays come first, unless a processor was named."""
    of_arrays, pictures, sounds = (
        _with_suffix(files, each) for each in (ARRAY_SUFFIXES, IMAGE_SUFFIXES, sound.SUFFIXES)
    )
    stopwatch = None if of_arrays and not (tools.preprocess and (pictures or sounds)) else Stopwatch()
    if stopwatch and (pictures or sounds) and destination.takes_only_text:
        raise RidgelineError(f"{folder} holds pictures or recordings, and the model takes text.")
    preprocessor = None
    if not stopwatch:
        taken, kind = arrays.at_most(of_arrays, folder), "a .npy or .npz file"
        arrays.check_bytes((_packed_bytes(folder / name) for name in taken), folder)
        requests: Iterator[Request] = (_read_request(folder, name) for name in taken)
    elif sounds and len(sounds) >= len(pictures):  # an album has a cover
        taken, kind = arrays.at_most(sounds, folder), "a recording of a known kind"
        requests = sound.read_sounds(
            folder, taken, tools.preprocess or find_beside(destination, sound.USUAL_NAMES), destination
        )
    elif not pictures:
        raise RidgelineError(f"{folder}, given with --input, holds no .npy or .npz file, no picture and no recording.")
    elif preprocess := tools.preprocess or find_beside(destination, images.USUAL_NAMES):
        taken, kind = arrays.at_most(pictures, folder), "a picture of a known kind"
        preprocessor = images.read_preprocessor(preprocess)
        requests = images.read_pictures(folder, taken, preprocessor, destination)
    else:
        raise RidgelineError(f"{folder} holds pictures. Add --preprocess, with the model's preprocessor_config.json.")
    notes += arrays.left_out(sorted(set(files) - set(taken)), "file", f"of --input, for not being {kind}")
    packed = arrays.pack(stopwatch.timing(requests) if stopwatch else requests, into)
    packed = replace(packed, preprocess_ms=stopwatch.median_ms) if stopwatch else packed
    if preprocessor and destination.feeds_in_other_ways:
        return images.in_other_ways(folder, packed, preprocessor, destination)
    return packed


def _pack_folder(folder: Path, tools: Tools, destination: Destination, into: Path, notes: list[str]) -> Packed:
    packed = _pack_files(folder, _files_in(folder), tools, destination, into, notes)
    if not all("/" in name for name in packed.names):
        return packed
    return replace(packed, labels=[name.split("/")[-2] for name in packed.names], labels_from=FOLDERS)


def tokenizer_for(source: Path, tools: Tools, destination: Destination) -> str:
    if found := tools.tokenizer or find_beside(destination, text.USUAL_NAMES):
        return found
    raise RidgelineError(f"{source} is text. Add --tokenizer, with the model's tokenizer.json or hf:OWNER/REPO.")


def _pack_whole(whole: str, source: Path, tools: Tools, destination: Destination, into: Path) -> Packed:
    if not destination.takes_written_text:
        return Packed({SAMPLES_FILE: text.tokenize_whole(whole, tokenizer_for(source, tools, destination), into)})
    np.save(into / TEXT_FILE, np.frombuffer(whole[: text.MOST_CHARS].encode(), np.uint8))
    return Packed({TEXT_FILE: into / TEXT_FILE})


def _pack_table(path: Path, tools: Tools, destination: Destination, into: Path, notes: list[str]) -> Packed:
    table = tables.read_table(path, tools.columns, notes)
    if files := table.columns.get(tables.FILE):
        if tools.is_upload:
            raise RidgelineError(f"{path} lists files. Upload those as the samples, and the table as their labels.")
        for line, name in zip(table.lines, files, strict=True):
            if not os.path.isfile(path.parent / name):
                raise RidgelineError(
                    f"{path}, line {line}: {printable(name)} does not exist. Paths start from the table."
                )
        packed = _pack_files(path.parent, files, tools, destination, into, [])
        if packed.names != files:
            raise RidgelineError(f"The files that {path} lists must be all pictures, all recordings or all arrays.")
    elif destination.reads_whole_text:
        return _pack_whole("\n".join(table.columns[tables.TEXT]), path, tools, destination, into)
    else:
        texts, pairs = table.columns[tables.TEXT], table.columns.get(tables.PAIR)
        tokenizer = text.Tokenizer(tokenizer_for(path, tools, destination), destination)
        names = [f"Line {line} of {path.name}" for line in table.lines]
        packed = text.pack_texts(list(zip(texts, pairs, strict=True)) if pairs else texts, names, tokenizer, into, [])
    return replace(packed, labels=table.columns.get(tables.LABEL, []), labels_from=path.name)


def _is_text(path: Path) -> bool:
    """Arrays are known by their first bytes, whatever their file is called."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not file.read(len(NPY_SIGNATURE)).startswith((NPY_SIGNATURE, NPZ_SIGNATURE))


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in tables.SUFFIXES and _is_text(path)


def check_tools_are_used(sources: Sequence[Path], tools: Tools, has_labels: bool) -> None:
    """A tokenizer may be for transcripts."""
    if tools.tokenizer and not has_labels and not any(map(_is_text, sources)):
        raise RidgelineError("--tokenizer needs text. Add --input FILE.txt, with a request on each line.")
    has_table = any(map(_is_table, sources))
    if tools.columns and not has_table:
        raise RidgelineError("--column is for a table. Add --input with a .csv, .tsv or .jsonl file.")
    files = (name for path in sources for name in (_files_in(path) if path.is_dir() else [path.name]))
    if tools.preprocess and not has_table and not _with_suffix(files, (*IMAGE_SUFFIXES, *sound.SUFFIXES)):
        raise RidgelineError("--preprocess needs pictures or recordings. Add --input FOLDER.")


def as_arrays(source: Path, tools: Tools, destination: Destination, into: Path, notes: list[str]) -> Packed:
    """What is made goes `into` a folder, and a file of arrays stays as it is. It adds to `notes` what it leaves out."""
    if source.is_dir():
        return _pack_folder(source, tools, destination, into, notes)
    if _is_table(source):
        return _pack_table(source, tools, destination, into, notes)
    if source.suffix.lower() in (*IMAGE_SUFFIXES, *sound.SUFFIXES):
        return _pack_files(source.parent, [source.name], tools, destination, into, notes)
    if (tools.tokenizer or source.suffix.lower() in TEXT_SUFFIXES) and _is_text(source):
        if destination.reads_whole_text:
            return _pack_whole(text.whole_text(source), source, tools, destination, into)
        return text.pack_text(source, tokenizer_for(source, tools, destination), destination, into)
    headers = arrays.read_headers(str(source), source).values()
    arrays.check_bytes([sum(header.size * header.dtype.itemsize for header in headers)], source)
    return Packed({SAMPLES_FILE: source})
