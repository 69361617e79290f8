"""Writes the samples and labels that a program gives as values into files, so that a spec names only files."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ridgeline.core.scratch import scratch_folder
from ridgeline.core.values import as_optionally_named, as_text, as_texts
from ridgeline.formats.sources import user_path

HASH_DIGITS = 12
# A name with no space, and a suffix such as those of samples.
FILE_LIKE = re.compile(r"\S*\.(np[yz]|txt|[ct]sv|jsonl|jpe?g|png|webp|wav|flac|mp3|ogg)", re.IGNORECASE)


def _holds_a_number(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, int | float)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or (isinstance(value, list) and _holds_a_number(value))


def _in_scratch(content: bytes | memoryview, name: str) -> Path:
    """A program may give values for files. Saving now means that a later change to one does not count."""
    path = scratch_folder() / name.replace(".", f"-{hashlib.sha256(content).hexdigest()[:HASH_DIGITS]}.")
    path.write_bytes(content)
    return path


def _saved(array: Any) -> Path:
    import numpy as np  # slow to load, and a program that has an array has loaded it

    numbers = np.asarray(array)
    if numbers.dtype.kind not in "biuf" or not numbers.size:
        raise ValueError("an array of samples must hold numbers, and at least one")
    content = io.BytesIO()
    np.save(content, numbers, allow_pickle=False)
    return _in_scratch(content.getbuffer(), "array.npy")


def _as_table(given: Iterable[Mapping[str, str]], name: str) -> Path:
    rows = list(given)
    for place, row in enumerate(rows, 1):
        if name != "labels" and not all(map(str.strip, row.values())):
            raise ValueError(f"its item {place} is empty")
        if "file" in row and not os.path.isfile(row["file"]):
            raise ValueError(f"{row['file']} does not exist")
    return _in_scratch("".join(f"{json.dumps(row)}\n" for row in rows).encode(), f"{name}.jsonl")


def _listed_requests(items: Sequence[Any]) -> Sequence[Any]:
    """A program's list of texts, pairs or files becomes a table. One of `[NAME=]FILE`, as in a command, stays."""
    if all(isinstance(item, tuple | list) and [*map(type, item)] == [str, str] for item in items):
        return [_as_table(({"text": text, "text_pair": pair} for text, pair in items), "pairs")]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return items
    texts = as_texts(items)
    are_files = [
        FILE_LIKE.fullmatch(text) or os.path.exists(user_path(text.rpartition("=")[2] or "\0")) for text in texts
    ]
    if not all(are_files):
        return [_as_table(({"text": text} for text in texts), "texts")]
    if len(texts) > 1 and all("=" not in text or os.path.isfile(text) for text in texts):
        return [_as_table(({"file": os.path.abspath(user_path(text))} for text in texts), "files")]
    return items


def _as_plain(value: Any) -> Any:
    """A column of texts from NumPy or pandas is a list."""
    may_be_texts = getattr(getattr(value, "dtype", None), "kind", "") in ("O", "U", "T")
    return value.tolist() if may_be_texts and all(isinstance(item, str) for item in value) else value


def as_sample_files(value: Any) -> dict[Any, Any]:
    """Files by their input's name, from `[NAME=]FILE` texts, requests, an array, or a mapping to files or arrays."""
    value = _as_plain(value)
    if _is_array(value):
        value = {"": value}
    elif isinstance(value, list | tuple) and value:
        value = _listed_requests(value)
    if isinstance(value, Mapping):
        value = {name: _saved(samples) if _is_array(samples) else samples for name, samples in value.items()}
    return as_optionally_named(value)


def as_label_file(value: Any) -> Any:
    """From a file, an array, or a list of numbers, names or transcripts."""
    value = _as_plain(value)
    if isinstance(value, list | tuple) and len(value) > 1 and all(isinstance(label, str) for label in value):
        value = _as_table(({"label": label} for label in value), "labels")
    return as_text(_saved(value) if _is_array(value) or _holds_a_number(value) else value)
