"""Arrays in files: `.npy`, `.npz`, and the packed requests that a trial reads. Only headers are read here."""

import contextlib
import math
import re
import statistics
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import counted, printable
from ridgeline.formats.ports import Shape
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.settings import REQUESTS_INDEX
from ridgeline_agents.trial.requests import Index, PackedInput, shapes_file, values_file

ZIP_SIGNATURE = b"PK"
# Numpy's letters for booleans, signed and unsigned integers, and floats.
NUMBER_KINDS = "biuf"
MOST_REQUESTS = 100_000
MOST_BYTES = 8 * 10**9
# Of what is left out, so many are named.
NAMED, NAME_CHARS = 5, 100

Item = TypeVar("Item")


@dataclass(frozen=True)
class Array:
    """An array that lies in a file. `label` is what the user called the file, and `member` its name in a `.npz`."""

    label: str
    file: ModelFiles
    member: str | None
    shape: Shape
    dtype: str
    # The rest is for packed requests: a row with the shape of each, whose largest sizes are `shape`.
    shapes: NDArray[Any] | None = None
    optional: bool = False
    notes: Sequence[str] = ()


def _read_header(file: IO[bytes], file_bytes: int) -> NDArray[Any]:
    """Raises ValueError unless it is of numbers, and the file is long enough for them."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.kind not in NUMBER_KINDS or not 0 <= math.prod(shape) * dtype.itemsize <= file_bytes - file.tell():
        raise ValueError("not a whole array of numbers")
    return np.broadcast_to(np.zeros((), dtype), shape)


def not_arrays(label: object) -> RidgelineError:
    return RidgelineError(f"{label} is not a whole .npy or .npz file of numbers. Save it with numpy.save.")


def read_headers(label: str, path: Path) -> dict[str | None, NDArray[Any]]:
    """As arrays of zeros that take no memory, by the names of a `.npz`'s members. That of a `.npy` has None."""
    headers: dict[str | None, NDArray[Any]] = {}
    with path.open("rb") as file:
        is_npz = file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
        file.seek(0)
        try:
            if not is_npz:
                headers[None] = _read_header(file, path.stat().st_size)
            else:
                archive = zipfile.ZipFile(file)
                for entry in archive.infolist():
                    headers[entry.filename.removesuffix(".npy")] = _read_header(archive.open(entry), entry.file_size)
        except (ValueError, zipfile.BadZipFile, zlib.error):
            raise not_arrays(label) from None
    if not headers or not all(header.size for header in headers.values()):
        raise RidgelineError(f"{label} is empty.")
    return headers


def _read_requests(label: str, path: Path, files: ModelFiles) -> list[Array]:
    index = codec.decode(Index, path.read_bytes())
    arrays = []
    for place, packed in enumerate(index.inputs):
        shapes = np.load(path.with_name(shapes_file(place)), allow_pickle=False)
        dtype = np.dtype(packed.dtype)
        if shapes.ndim != 2 or shapes.dtype.kind != "i" or not len(shapes) or (shapes < 1).any():
            raise ValueError("not a shape for each request")
        needed_bytes = shapes.prod(axis=1, dtype=float).sum() * dtype.itemsize
        if dtype.kind not in NUMBER_KINDS or needed_bytes != path.with_name(values_file(place)).stat().st_size:
            raise ValueError("not the values of those shapes")
        largest = tuple(shapes.max(axis=0).tolist())
        array = Array(label=label, file=files, member=packed.name, shape=largest, dtype=dtype.name)
        arrays.append(replace(array, shapes=shapes, optional=packed.optional, notes=index.notes))
    if not arrays:
        raise ValueError("no input")
    return arrays


def read_arrays(label: str, path: Path, files: ModelFiles) -> list[Array]:
    """The arrays in the file at `path`, which the lab knows as `files`."""
    if any(file.path == REQUESTS_INDEX for file in files.files):
        try:
            return _read_requests(label, path, files)
        except (ValueError, TypeError, OSError, EOFError, MemoryError):
            raise RidgelineError(f"The requests of {label} are damaged. Submit the sweep again.") from None
    headers = read_headers(label, path)
    return [Array(label, files, member, header.shape, header.dtype.name) for member, header in headers.items()]


@dataclass(frozen=True)
class Request:
    """`name` says where it came from. A lone array has the name ""."""

    name: str
    arrays: Mapping[str, NDArray[Any]]
    # What is known of it besides, by the file that is to hold that for all.
    facts: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Packed:
    """`paths` has each file by its name, the index first. `names` are those of the requests, in order."""

    paths: dict[str, Path]
    names: list[str] = field(default_factory=list)
    # The labels that came with them, as they were written, and what to call those in a message.
    labels: list[str] = field(default_factory=list)
    labels_from: str = ""
    # The median time to make one request's arrays.
    preprocess_ms: float | None = None
    # The same under `Feeding.JPEG`.
    jpeg_ms: float | None = None


def at_most(requests: Iterable[Item], source: Path) -> list[Item]:
    """It takes no more of them than are needed to refuse them."""
    taken = list(islice(requests, MOST_REQUESTS + 1))
    if len(taken) > MOST_REQUESTS:
        raise RidgelineError(f"{source} has over {MOST_REQUESTS:,} requests, which is the limit. Give a part of it.")
    return taken


def left_out(names: Sequence[str], noun: str, why: str, *, are_paths: bool = True) -> list[str]:
    """A note that counts them, and names the first. Paths are quoted so that an anonymous bundle hides them."""
    if not names:
        return []
    shown = ["./" + re.sub("['\"]", "?", name) if are_paths else name for name in names[:NAMED]]
    listed = ", ".join(f"'{printable(name[:NAME_CHARS])}'" for name in shown) + (", ..." if names[NAMED:] else "")
    return [f"Left out {counted(len(names), noun)} {why}: {listed}."]


def _over_the_limit(source: Path | str, fitting: int) -> RidgelineError:
    advice = f"Give at most {counted(fitting, 'request')}" if fitting else "Give a part of it"
    return RidgelineError(f"As arrays, {source} is over the limit of {MOST_BYTES / 1e9:g} GB. {advice}.")


def check_bytes(sizes: Iterable[int], source: Path) -> None:
    """`sizes` are those of its requests as arrays."""
    for fitting, total in enumerate(accumulate(sizes)):
        if total > MOST_BYTES:
            raise _over_the_limit(source, fitting)


def _describe(request: Request) -> str:
    arrays = [f"{name} {array.dtype} {list(array.shape)}".strip() for name, array in request.arrays.items()]
    return f"{request.name} holds {', '.join(arrays)}"


def _kinds(request: Request) -> dict[str, tuple[int, bool]]:
    return {name: (array.ndim, array.dtype.kind == "f") for name, array in request.arrays.items()}


def _check_alike(request: Request, first: Request) -> None:
    if _kinds(request) != _kinds(first):
        raise RidgelineError(
            f"Requests may differ only in their sizes, but {_describe(first)}, and {_describe(request)}."
        )
    if not all(array.size for array in request.arrays.values()):  # a line may have no token
        raise RidgelineError(f"{request.name} is empty.")


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Wide enough for later requests too. Models take no wider floats, or lose nothing that matters here."""
    if dtype.kind == "f":
        return np.dtype("float32")
    return dtype if dtype.itemsize == 1 else np.dtype("int64")


def stored_bytes(arrays: Iterable[NDArray[Any]]) -> int:
    return sum(array.size * _stored_type(array.dtype).itemsize for array in arrays)


def median_ms(times_s: Sequence[float]) -> float:
    """Of making requests. The first loads libraries, so it counts only if there is no other."""
    return 1e3 * statistics.median(times_s[1:] or times_s)


def pack(
    requests: Iterator[Request],
    folder: Path,
    declared: Sequence[PackedInput] = (),
    notes: Callable[[], list[str]] = list,
) -> Packed:
    """One request is in memory at a time. Without `declared`, the first says what the inputs are.

    `notes` is called after the last.
    """
    began = time.perf_counter()
    first = next(requests)
    inputs = list(declared) or [
        PackedInput(name=name, dtype=_stored_type(array.dtype).name) for name, array in first.arrays.items()
    ]
    names, making_s = [], []
    # By the file that is to hold it: each input's shape in every request, and each of the facts.
    listed: dict[str, list[Any]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((folder / values_file(place)).open("wb")) for place in range(len(inputs))]
        for request in chain([first], requests):
            making_s.append(time.perf_counter() - began)
            _check_alike(request, first)
            names.append(request.name)
            for fact, value in request.facts.items():
                listed[fact].append(value)
            for place, packed in enumerate(inputs):
                array = request.arrays[packed.name]
                files[place].write(array.astype(packed.dtype, order="C", copy=False).reshape(-1).data)
                listed[shapes_file(place)].append(np.array(array.shape, np.int64))
            if sum(file.tell() for file in files) > MOST_BYTES:
                raise _over_the_limit("--input", len(names) - 1)
            began = time.perf_counter()
    for name, values in listed.items():
        np.save(folder / name, np.array(values))
    (folder / REQUESTS_INDEX).write_text(codec.encode(Index(inputs, notes())))
    others = sorted(path.name for path in folder.iterdir() if path.name != REQUESTS_INDEX)
    return Packed({name: folder / name for name in [REQUESTS_INDEX, *others]}, names, preprocess_ms=median_ms(making_s))
