"""Real input data from `.npy` and `.npz` files. Only their headers are read here."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.models.graph import Graph, Port
from ridgeline.models.shapes import Shape, check_names
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import Samples


@dataclass(frozen=True)
class Array:
    """An array that lies in a file."""

    label: str
    file: ModelFiles
    member: str | None
    shape: Shape
    dtype: str


def _header(file: IO[bytes], size: int) -> tuple[Shape, str]:
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)
    if dtype.kind not in "biuf" or not 0 < np.prod(shape, dtype=float) * dtype.itemsize <= size - file.tell():
        raise ValueError
    return shape, dtype.name


def read_arrays(label: str, path: Path, bundle: ModelFiles) -> list[Array]:
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                file.seek(0)
                return [Array(label, bundle, None, *_header(file, path.stat().st_size))]
        with zipfile.ZipFile(path) as archive:
            return [
                Array(
                    label, bundle, entry.filename.removesuffix(".npy"), *_header(archive.open(entry), entry.file_size)
                )
                for entry in archive.infolist()
            ]
    except (ValueError, zipfile.BadZipFile):
        raise RidgelineError(f"{label} is not a whole .npy or .npz file of numbers. Save it with numpy.save.") from None


def assign(graph: Graph, given: Mapping[str, list[Array]]) -> dict[str, Array]:
    """The array for each input. A file given with no name feeds the inputs that its members name, or the only one."""
    names, assigned = [port.name for port in graph.inputs], dict[str, Array]()
    for name, arrays in given.items():
        members = {array.member or "": array for array in arrays}
        if not name and (len(names) > 1 or len(arrays) > 1):
            if "" in members:
                raise RidgelineError(f"Write --input NAME=FILE. The inputs of {graph.name} are: {', '.join(names)}.")
            check_names(arrays[0].label, list(members), names, "input")
            assigned |= members
        elif (wanted := name or names[0]) in names:
            if len(arrays) != 1 and wanted not in members:
                raise RidgelineError(f"The file for {wanted} holds no array of that name, but: {', '.join(members)}.")
            assigned[wanted] = members.get(wanted) or arrays[0]
    return assigned


def layout(array: Array, port: Port, batch_axis: int | None) -> tuple[Samples, Shape]:
    """How the array divides into samples, and the input's shape for one of them."""
    if not np.can_cast(array.dtype, port.dtype or array.dtype, "same_kind") and "int" not in array.dtype:
        raise RidgelineError(f"{array.label} holds {array.dtype}, but {port.name} takes {port.dtype}.")
    shape = array.shape
    extra = 0 if port.sizes is None else len(shape) - len(port.sizes)
    axis = 0 if extra == 1 else batch_axis if extra == 0 else None
    if extra == 1:  # a stack of whole calls
        single = shape[1:]
    elif batch_axis is not None and extra in (0, -1):
        single = (*shape[:batch_axis], 1, *shape[batch_axis + 1 + extra :])
    else:
        single = shape
    declared = single if port.sizes is None else port.sizes
    fits = len(declared) == len(single) and (batch_axis is None or single[batch_axis] == 1)
    if not fits or any(isinstance(size, int) and size != got for size, got in zip(declared, single, strict=True)):
        raise RidgelineError(
            f"{array.label} has the shape {list(shape)}, which does not fit {port.name} {list(declared)}."
        )
    return Samples(array.file, array.member, axis, 1 if axis is None else shape[axis]), single
