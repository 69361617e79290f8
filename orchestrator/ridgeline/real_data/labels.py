"""Each sample's class, from a .npy file, from a number on each line, or from rows of a file's name and a number."""

import csv
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.files import scratch_folder
from ridgeline.real_data.text import numbered_lines

LABELS_FILE = "labels.npy"
CLASS_NUMBER = re.compile(r"(-?[0-9]{1,15})(\.0*)?")


def _cells(line: str) -> list[str]:
    """Without a comma, a semicolon or a tab, the last space parts a name from its number."""
    for delimiter in "\t;,":
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if len(cells) > 1:
            return [cell.strip() for cell in cells]
    return [cell.strip('"') for cell in line.strip().rsplit(maxsplit=1)]


def _rows(path: Path) -> list[tuple[str, int]]:
    """Each row's name, which may be empty, and its class. The first line may be a heading."""
    rows = []
    for place, (number, line) in enumerate(numbered_lines(path)):
        *names, label = _cells(line[: csv.field_size_limit()].replace("\0", ""))
        found = CLASS_NUMBER.fullmatch(label)
        if found and len(names) <= 1:
            rows.append(("".join(names), int(found[1])))
        elif place > 0:
            raise RidgelineError(
                f"{path}, line {number}: write the class's number, counted from 0, alone or after a file's name."
            )
    return rows


def _by_name(path: Path, rows: Sequence[tuple[str, int]], names: Sequence[str]) -> list[int]:
    """A row may leave out its file's suffix."""
    classes: dict[str, int] = {}
    for written, label in rows:
        name = PurePosixPath(written.replace("\\", "/")).as_posix()
        if classes.setdefault(name, label) != label:
            raise RidgelineError(f"{path} gives {written} two labels.")
    labels = []
    for name in names:
        found = classes.get(name, classes.get(name.rpartition(".")[0]))
        if found is None:
            raise RidgelineError(f"{path} has no label for {name}.")
        labels.append(found)
    return labels


def _from_array(path: Path) -> list[int]:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        labels = array.astype(np.int64)
        if array.squeeze().ndim > 1 or not np.array_equal(array, labels):
            raise ValueError
    except (ValueError, EOFError, AttributeError):
        raise RidgelineError(f"{path} is not an array with one whole number for each sample.") from None
    return [int(label) for label in labels.ravel()]


def pack_labels(path: Path, file_names: Sequence[str]) -> Path:
    """Returns a .npy file, in the order of the samples. `file_names` are theirs, if they came from a folder."""
    if path.suffix.lower() == ".npy":
        labels = _from_array(path)
    else:
        rows = _rows(path)
        has_names = bool(file_names) and any(name for name, _ in rows)
        labels = _by_name(path, rows, file_names) if has_names else [label for _, label in rows]
    if not labels:
        raise RidgelineError(f"{path} holds no label.")
    packed = Path(tempfile.mkdtemp(dir=scratch_folder())) / LABELS_FILE
    np.save(packed, np.array(labels, np.int64))
    return packed
