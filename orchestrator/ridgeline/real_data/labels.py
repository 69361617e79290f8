"""Each sample's class, by its number or its name, or its transcript. They are listed in order, or by file."""

import contextlib
import csv
import itertools
import math
import re
import reprlib
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import counted, printable
from ridgeline.formats import MODEL_CONFIG, NoSuchFile, read_settings
from ridgeline.real_data import tables
from ridgeline.real_data.arrays import Array, Packed, left_out, read_arrays, read_headers
from ridgeline.real_data.text import MOST_LINES, USUAL_NAMES, numbered_lines, token_pieces
from ridgeline.real_data.tools import Destination, find_beside, find_settings
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import SECONDS_FILE
from ridgeline_agents.protocol.texts import Transcripts, words_of

LABELS_FILE, TRANSCRIPTS_FILE = "labels.npy", "transcripts.json"
# What labels are called that come from the names of the samples' folders.
FOLDERS = "the folders' names"
TRANSCRIPT_HEADINGS = ("text", "transcript", "transcription", "sentence", "label")
NO_CLASSES = re.compile(r"embed|hidden|feature|pool", re.IGNORECASE)
LABEL_HEADING = re.compile(r"(label|class|target|y)(s|es)?([ _]?(id|index|idx|number))?", re.IGNORECASE)
NAME_HEADING = re.compile(r".*(file|path|name|image|img|audio|wav).*", re.IGNORECASE)
# No class has a larger number, and a float holds every smaller one exactly.
LARGEST_CLASS = 10**15


@dataclass(frozen=True, slots=True)
class _Row:
    """`name` is a file's, and may be empty."""

    name: str
    label: str


def _plain_name(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


class Classes:
    """A model's classes, by the names in the configuration beside it. ImageNet's have synonyms, parted by commas."""

    def __init__(self, destination: Destination) -> None:
        self.names: dict[int, str] = {}
        for folder in destination.homes:
            with contextlib.suppress(NoSuchFile):
                self.names = self.names or self._listed(read_settings(find_settings(folder, "", [MODEL_CONFIG]).path))
        by_name, by_synonym = defaultdict(set), defaultdict(set)
        for number, name in self.names.items():
            by_name[_plain_name(name)].add(number)
            for synonym in name.split(","):
                by_synonym[_plain_name(synonym)].add(number)
        self._numbers = {**by_synonym, **by_name}

    @staticmethod
    def _listed(config: dict[str, Any]) -> dict[int, str]:
        names = config.get("id2label") or config.get("label_names")
        pairs = names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else ())
        return {int(number): str(name) for number, name in pairs if str(number).isdecimal()}

    def knows(self, cell: str) -> bool:
        return _plain_name(cell) in self._numbers or _class_number(cell) is not None

    def numbered(self, labels: Sequence[str], where: object) -> list[int]:
        """They are all names, or else all numbers."""
        named = {label: self._numbers.get(_plain_name(label), set()) for label in dict.fromkeys(labels)}
        numbers = {label: _class_number(label) for label in named}
        if all(len(found) == 1 for found in named.values()):
            numbers = {label: min(found) for label, found in named.items()}
        for label in sorted(named, key=lambda label: len(named[label]) == 1):
            if numbers[label] is None:
                shown = f"./{label}" if where == FOLDERS else label  # as a path, which an anonymous bundle hides
                raise RidgelineError(f"{where}: {reprlib.repr(shown)} {self._fault(named[label])}")
        return [numbers[label] or 0 for label in labels]

    def _fault(self, found: Collection[int]) -> str:
        if len(found) > 1:
            return f"is the name of the classes {' and '.join(map(str, sorted(found)))}. Give their numbers."
        if found:
            return "is a name, and other labels are numbers. Give one sort."
        names = [printable(name.partition(",")[0]) for name in self.names.values()]
        listed = f" The model's are: {', '.join(names[:8])}{', ...' * (len(names) > 8)}." if names else ""
        return f"is not a class's {'name or ' * bool(names)}number. Count classes from 0.{listed}"


def _cells(line: str) -> list[str]:
    """Without a comma, a semicolon or a tab, the last space parts a name from its number."""
    line = line[: csv.field_size_limit()].replace("\0", "")
    for delimiter in "\t;,":
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(cells) > 1:
            return [cell.strip() for cell in cells]
    return [cell.strip('"') for cell in line.strip().rsplit(maxsplit=1)]


def _class_number(cell: str) -> int | None:
    """`numpy.savetxt` writes 2 as 2.000e+00."""
    try:
        value = float(cell)
    except ValueError:
        return None
    return int(value) if value.is_integer() and abs(value) < LARGEST_CLASS else None


def _place_of(heading: re.Pattern[str], cells: Sequence[str]) -> int | None:
    return next((place for place, cell in enumerate(cells) if heading.fullmatch(cell)), None)


def _name_and_label(cells: Sequence[str], headings: Sequence[str]) -> list[str]:
    """By their headings, where those name the labels. Otherwise the row's cells that are not empty."""
    label_place, name_place = _place_of(LABEL_HEADING, headings), _place_of(NAME_HEADING, headings)
    if label_place is None or len(cells) < len(headings) or (name_place is None and len(headings) == 2):
        filled = [cell for cell in cells if cell]
        return filled[::-1] if label_place == 0 else filled
    return ["" if name_place is None else cells[name_place], cells[label_place]]


def _top(first: Sequence[list[str]], classes: Classes) -> tuple[int, list[str]]:
    """From the cells of the first lines: how many of those hold no labels, and the headings among them."""
    wordy = [place for place, cells in enumerate(first) if all(_class_number(cell) is None for cell in cells)]
    headed = [place for place in wordy if _place_of(LABEL_HEADING, first[place]) is not None]
    if headed:
        return headed[-1] + 1, first[headed[-1]]
    filled = [[cell for cell in cells if cell] for cells in first]
    width = len(filled[-1])
    rows = (place for place, cells in enumerate(filled) if classes.knows(cells[-1]) and len(cells) <= width)
    return next(rows, 1), []


def _rows(path: Path, classes: Classes, notes: list[str]) -> Iterator[_Row]:
    split = ((number, [line.strip()] if classes.knows(line) else _cells(line)) for number, line in numbered_lines(path))
    rest = ((number, cells) for number, cells in split if any(cells))
    first = list(itertools.islice(rest, tables.MOST_TOP_LINES))
    top, headings = _top([cells for _, cells in first], classes) if first else (0, [])
    if titles := top - bool(headings):
        notes.append(f"Left out {counted(titles, 'line')} at the top of the labels, with no class's number.")
    read = {_place_of(LABEL_HEADING, headings), _place_of(NAME_HEADING, headings)}
    if len(headings) > 2:
        unread = [heading or str(place + 1) for place, heading in enumerate(headings) if place not in read]
        notes += left_out(unread, "column", "of the labels", are_paths=False)
    for number, cells in itertools.chain(first[top:], rest):
        *names, written = _name_and_label(cells, headings)
        if len(names) > 1:
            raise RidgelineError(f"{path}, line {number}, has several columns. Head them `file` and `label`.")
        if not classes.knows(written):
            classes.numbered([written], f"{path}, line {number}")  # which says why
        yield _Row("".join(names), written)


def _json_rows(path: Path) -> list[_Row]:
    headings, rows = tables.read_rows(path, ())
    label, name = _place_of(LABEL_HEADING, headings), _place_of(NAME_HEADING, headings)
    if label is None:
        raise RidgelineError(f"The objects of {path} have no `label`.")
    return [_Row("" if name is None else cells[name], cells[label]) for _, cells in rows]


def _table_of_transcripts(path: Path, notes: list[str]) -> list[_Row]:
    headings, rows = tables.read_rows(path, TRANSCRIPT_HEADINGS)
    said = next((headings.index(name) for name in TRANSCRIPT_HEADINGS if name in headings), 1)
    named = _place_of(NAME_HEADING, ["file" if name == "id" else name for name in headings] or ["file"])
    unread = [heading for place, heading in enumerate(headings) if heading and place not in (said, named)]
    notes += left_out(unread, "column", "of the labels", are_paths=False)
    for line, cells in rows:
        if any(cells[len(headings) or 2 :]) or len(cells) <= max(said, named or 0):
            raise RidgelineError(
                f"{path}, line {line}, has {counted(len(cells), 'cell')}. "
                "Give the columns `file` and `text`, with quotes around a text that holds the separator."
            )
    return [_Row("" if named is None else cells[named], cells[said]) for _, cells in rows]


def _transcript_rows(path: Path, file_names: Sequence[str], notes: list[str]) -> list[_Row]:
    """In a plain text, each line may begin with its file's name, as LibriSpeech's do."""
    if path.suffix.lower() in tables.SUFFIXES:
        return _table_of_transcripts(path, notes)
    lines = [line for _, line in numbered_lines(path)]
    named = [_Row(*[*line.split(maxsplit=1), ""][:2]) for line in lines]
    spellings = {spelling for name in file_names for spelling in (name, name.rpartition(".")[0])}
    return named if any(row.name in spellings for row in named) else [_Row("", line) for line in lines]


def _plain_path(written: str) -> str:
    return unicodedata.normalize("NFC", PurePosixPath(written.replace("\\", "/")).as_posix())


def _by_name(path: Path, rows: Sequence[_Row], names: Sequence[str], notes: list[str]) -> list[str]:
    """A row may leave out its file's suffix. All may begin with the way to the folder."""
    written, first = [_plain_path(row.name) for row in rows], _plain_path(names[0])
    ways = {name.removesuffix(first) for name in written if f"/{name}".endswith(f"/{first}")}
    way = ways.pop() if len(ways) == 1 else ""
    classes: dict[str, str] = {}
    for name, row in zip(written, rows, strict=True):
        if classes.setdefault(name.removeprefix(way), row.label) != row.label:
            raise RidgelineError(f"{path} gives {row.name} two labels.")
    labels = []
    for name in map(_plain_path, names):
        found = classes.get(name, classes.get(name.rpartition(".")[0]))
        if found is None:
            raise RidgelineError(
                f"{path} has no label for {name}; its first row is for {reprlib.repr(rows[0].name)}. "
                "Name each file by its path within the folder, or give the labels alone, in the files' order."
            )
        labels.append(found)
    used = {spelling for name in map(_plain_path, names) for spelling in (name, name.rpartition(".")[0])}
    unused = [name for name in classes if name not in used]
    notes += left_out(unused, "label", "of files that are not among the samples")
    return labels


def _from_array(path: Path) -> list[int]:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.squeeze().ndim > 1 or not np.array_equal(array, array.astype(np.int64)):
            raise ValueError
    except (ValueError, EOFError, AttributeError):
        raise RidgelineError(f"{path} is not an array with one whole number for each sample.") from None
    return [int(label) for label in array.ravel()]


def check_limits(path: Path) -> None:
    """It is quick, since it reads no label."""
    if path.suffix.lower() != ".npy":
        deque(numbered_lines(path), maxlen=0)
    elif sum(header.size for header in read_headers(str(path), path).values()) > MOST_LINES:
        raise RidgelineError(f"{path} is over the limit of {MOST_LINES:,} labels. Give a number for each sample.")


def _in_order(path: Path, rows: Sequence[_Row], file_names: Sequence[str], notes: list[str]) -> list[str]:
    if not rows:
        raise RidgelineError(f"{path} holds no label. Write one on each line.")
    has_names = any(row.name for row in rows)
    if has_names and not file_names:
        notes.append("Left out the names beside the labels: those are taken in the order of the samples.")
    return _by_name(path, rows, file_names, notes) if has_names and file_names else [row.label for row in rows]


def _saved(classes: Sequence[int], folder: Path) -> Path:
    np.save(folder / LABELS_FILE, np.array(classes, np.int64))
    return folder / LABELS_FILE


def _pack_transcripts(texts: list[str], where: object, tokenizer: str | None, folder: Path) -> Path:
    if not tokenizer:
        raise RidgelineError("Transcripts need the model's tokenizer, to spell its answers. Add --tokenizer.")
    if not any(map(words_of, texts)):
        raise RidgelineError(f"{where} holds no word.")
    (folder / TRANSCRIPTS_FILE).write_text(codec.encode(Transcripts(texts, token_pieces(tokenizer))), "utf-8")
    return folder / TRANSCRIPTS_FILE


def _of_samples(samples: Packed, destination: Destination, folder: Path, notes: list[str]) -> Path | None:
    """Nobody asked for these labels, so a model that has no use for them does without."""
    rows = [port.sizes for port in destination.outputs if not NO_CLASSES.search(port.name)]
    counts = [sizes[-1] if sizes and sizes[1:] else None for sizes in rows if not sizes or len(sizes) <= 2]
    is_of_folders = samples.labels_from == FOLDERS
    if destination.outputs and not counts:
        notes += [] if is_of_folders else [f"Left out the labels of {samples.labels_from}: the model gives no classes."]
        return None
    classes, where = Classes(destination), samples.labels_from
    if "" in samples.labels:
        raise RidgelineError(f"{where} has no label for its request {samples.labels.index('') + 1}.")
    try:
        numbers = classes.numbered(samples.labels, where)
    except RidgelineError as unknown:
        if not is_of_folders and any(map(classes.knows, samples.labels)):  # then the others are mistakes
            raise
        notes.append(f"No accuracy from {unknown}")
        return None
    most = max((max(count, 2) for count in counts if isinstance(count, int)), default=0 if is_of_folders else math.inf)
    if min(numbers) >= 0 and max(numbers) < most:
        return _saved(numbers, folder)
    if not is_of_folders:
        spans = f"its labels run from {min(numbers)} to {max(numbers)}, and the model's classes from 0 to {most - 1}"
        notes.append(f"No accuracy from {where}: {spans}.")
    return None


def pack_labels(
    path: Path | None, samples: Packed, destination: Destination, tokenizer: str | None, folder: Path, notes: list[str]
) -> Path | None:
    """A file of them, in the order of the samples. With no `path`, they are those that came with the samples, if any.

    It adds to `notes` what it leaves out.
    """
    has_frames = SECONDS_FILE in samples.paths and [len(port.sizes or ()) for port in destination.outputs[:1]] == [3]
    are_words = destination.generates or has_frames
    tokenizer = tokenizer or (find_beside(destination, USUAL_NAMES) if are_words else None)
    if path is None:
        if not any(samples.labels) or (are_words and samples.labels_from == FOLDERS):
            return None
        if are_words:
            return _pack_transcripts(samples.labels, samples.labels_from, tokenizer, folder)
        return _of_samples(samples, destination, folder, notes)
    check_limits(path)
    if path.suffix.lower() == ".npy":
        return _saved(_from_array(path), folder)
    if are_words:
        texts = _in_order(path, _transcript_rows(path, samples.names, notes), samples.names, notes)
        return _pack_transcripts(texts, path, tokenizer, folder)
    classes = Classes(destination)
    rows = _json_rows(path) if path.suffix.lower() in tables.JSON_SUFFIXES else list(_rows(path, classes, notes))
    return _saved(classes.numbered(_in_order(path, rows, samples.names, notes), path), folder)


def read_labels(label: str, path: Path, files: ModelFiles) -> Array:
    """Of a file that `pack_labels` made."""
    if path.name != TRANSCRIPTS_FILE:
        return read_arrays(label, path, files)[0]
    try:
        count = len(codec.decode(Transcripts, path.read_bytes()).texts)
    except ValueError:
        raise RidgelineError(f"The transcripts of {label} are damaged. Submit the sweep again.") from None
    return Array(label=label, file=files, member=None, shape=(count,), dtype="text")
