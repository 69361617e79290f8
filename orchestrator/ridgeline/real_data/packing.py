"""Packs requests into the few files that `ridgeline_agents.trial.requests` reads."""

import contextlib
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.files import scratch_folder
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.settings import REQUESTS_INDEX
from ridgeline_agents.trial.requests import Array, Index, PackedInput, shapes_file, values_file

MOST_REQUESTS = 100_000
MOST_BYTES = 8 * 10**9


@dataclass(frozen=True)
class Request:
    """`name` says where it came from. A lone array has the name ""."""

    name: str
    arrays: Mapping[str, Array]


@dataclass(frozen=True)
class Packed:
    """`paths` has each file by its name, the index first. `names` are those of the requests, in order."""

    paths: dict[str, Path]
    names: list[str]


def check_count(count: int, source: str) -> None:
    if count > MOST_REQUESTS:
        raise RidgelineError(f"{source} has {count:,} requests; the limit is {MOST_REQUESTS:,}. Give a part of it.")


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
    if not all(array.size for array in request.arrays.values()):
        raise RidgelineError(f"{request.name} is empty.")


def _stored_type(array: Array) -> str:
    """Wide enough for later requests too. Models take no wider floats, or lose nothing that matters here."""
    if array.dtype.kind == "f":
        return "float32"
    return array.dtype.name if array.dtype.itemsize == 1 else "int64"


def pack(requests: Iterable[Request], declared: Sequence[PackedInput] = (), notes: Sequence[str] = ()) -> Packed:
    """One request is in memory at a time. Without `declared`, the first says what the inputs are."""
    rest = iter(requests)
    first = next(rest)
    inputs = list(declared) or [
        PackedInput(name=name, dtype=_stored_type(array)) for name, array in first.arrays.items()
    ]
    folder = Path(tempfile.mkdtemp(dir=scratch_folder()))
    names: list[str] = []
    shapes: list[list[tuple[int, ...]]] = [[] for _ in inputs]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((folder / values_file(place)).open("wb")) for place in range(len(inputs))]
        for request in chain([first], rest):
            _check_alike(request, first)
            names.append(request.name)
            for packed, file, its_shapes in zip(inputs, files, shapes, strict=True):
                array = request.arrays[packed.name]
                file.write(array.astype(packed.dtype).tobytes())
                its_shapes.append(array.shape)
            if sum(file.tell() for file in files) > MOST_BYTES:
                raise RidgelineError(
                    f"The requests up to {request.name} come to over {MOST_BYTES / 1e9:g} GB. Give fewer."
                )
    for place, its_shapes in enumerate(shapes):
        np.save(folder / shapes_file(place), np.array(its_shapes, np.int64))
    (folder / REQUESTS_INDEX).write_text(codec.encode(Index(inputs, list(notes))))
    others = sorted(path.name for path in folder.iterdir() if path.name != REQUESTS_INDEX)
    return Packed({name: folder / name for name in [REQUESTS_INDEX, *others]}, names)
