"""Divides packed samples in two: some choose a build, and the others judge it in the end."""

import random
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline.real_data.labels import TRANSCRIPTS_FILE
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.settings import JPEG_FILE, QUERIES_FILE, REQUESTS_INDEX, SECONDS_FILE
from ridgeline_agents.protocol.texts import Transcripts
from ridgeline_agents.trial.requests import Index, Requests, shapes_file, values_file

# Every lossy step runs all that choose, and the last measurement all that are held out.
MOST_CHOOSING, MOST_HELD_OUT = 250, 1000
# Fewer would leave one share too few to show anything.
FEWEST_SAMPLES = 8


def divide(count: int, paths: Mapping[str, Path]) -> tuple[list[int], list[int]]:
    """The numbers of each share, drawn by a seed. A query's passages stay together, so that they can be ranked."""
    queries = np.load(paths[QUERIES_FILE]).tolist() if QUERIES_FILE in paths else []
    groups = defaultdict(list)
    for number, query in enumerate(queries if len(set(queries)) > 1 else range(count)):
        groups[query].append(number)
    choosing, held_out = list[int](), list[int]()
    for numbers in random.Random(0).sample(list(groups.values()), len(groups)):
        is_due = len(choosing) < min(len(held_out), MOST_CHOOSING)
        (choosing if is_due else held_out).extend(numbers)
    return sorted(choosing[:MOST_CHOOSING]), sorted(held_out[:MOST_HELD_OUT])


def _of_requests(paths: Mapping[str, Path], numbers: Sequence[int], folder: Path) -> None:
    index = paths[REQUESTS_INDEX]
    for place, packed in enumerate(codec.decode(Index, index.read_bytes()).inputs):
        for name in [values_file(place), *([JPEG_FILE] if JPEG_FILE in paths and not place else [])]:
            requests = Requests(index, packed.name, values=name)
            with (folder / name).open("wb") as file:
                file.writelines(requests[number].tobytes() for number in numbers)
        np.save(folder / shapes_file(place), requests.shapes[numbers])
    for name, path in paths.items():
        if name in (SECONDS_FILE, QUERIES_FILE):
            np.save(folder / name, np.load(path)[numbers])
        elif not (folder / name).exists():
            shutil.copyfile(path, folder / name)


def write_share(paths: Mapping[str, Path], numbers: Sequence[int], count: int, folder: Path) -> None:
    """Those of `count` requests, arrays or labels, in files of the same names. An array's first axis counts."""
    name, path = next(iter(paths.items()))
    if name == REQUESTS_INDEX:
        _of_requests(paths, numbers, folder)
    elif name == TRANSCRIPTS_FILE:
        whole = codec.decode(Transcripts, path.read_bytes())
        (folder / name).write_text(codec.encode(replace(whole, texts=[whole.texts[at] for at in numbers])), "utf-8")
    else:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays: Any = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
        taken = {key: each[numbers] if each.shape[:1] == (count,) else each for key, each in arrays.items()}
        with (folder / name).open("wb") as file:
            if isinstance(loaded, np.ndarray):
                np.save(file, taken[""])
            else:
                np.savez(file, **taken)


def write_half_of_text(paths: Mapping[str, Path], half: int, folder: Path) -> None:
    """A decoder's tokens stay in their order."""
    ((name, path),) = paths.items()
    with (folder / name).open("wb") as file:
        np.save(file, np.array_split(np.load(path, allow_pickle=False).ravel(), 2)[half])
