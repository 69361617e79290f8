"""A folder with a file for each request."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.models.samples import NUMBER_KINDS
from ridgeline.real_data.packing import Request, check_count

ARRAY_SUFFIXES = (".npy", ".npz")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")


def _natural_order(name: str) -> list[str | int]:
    """So that 2.npy comes before 10.npy."""
    parts = re.split(r"([0-9]{1,20})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def files_in(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Their paths from the folder, in order. Its own folders are searched too, and what is hidden is left out."""
    paths = [
        path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in suffixes and path.is_file()
    ]
    names = [path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)]
    check_count(len(names), str(folder))
    return sorted(names, key=lambda name: (_natural_order(name), name))


def read_request(folder: Path, name: str) -> Request:
    try:
        with (folder / name).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(sorted(loaded.items()))
        if not arrays or any(np.asarray(array).dtype.kind not in NUMBER_KINDS for array in arrays.values()):
            raise ValueError
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile):
        raise RidgelineError(
            f"{folder / name} is not a whole .npy or .npz file of numbers. Save it with numpy.save."
        ) from None
    return Request(name, arrays)
