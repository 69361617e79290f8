"""A text file through a Hugging Face tokenizer: as a request on each line, or as one text for a decoder."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.files import scratch_folder
from ridgeline.real_data import sources
from ridgeline.real_data.packing import Packed, Request, check_count, pack
from ridgeline.text import decoded
from ridgeline_agents.trial.requests import PackedInput

FLAG = "--tokenizer"
MOST_TEXT_BYTES = 2**27
# Their lines hold more than the text, which would be timed with it.
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
# A tokenizer with no limit states a huge one.
LONGEST_REAL_LIMIT = 10**7
# A decoder reads no more of a text than this, which is about a million tokens.
MOST_WHOLE_CHARS = 2**22


def _read_text(path: Path) -> str:
    """With every line ended as on Linux."""
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise RidgelineError(f"{path} is over the limit of {MOST_TEXT_BYTES // 2**20} MiB. Give a part of it.")
    try:
        text = decoded(path.read_bytes())
    except UnicodeDecodeError:
        raise RidgelineError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    if not text.strip():
        raise RidgelineError(f"{path} is empty.")
    return re.sub(r"\r\n?", "\n", text)


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Without the blank ones."""
    return [(number, line) for number, line in enumerate(_read_text(path).split("\n"), 1) if line.strip()]


def _settings_beside(reference: str) -> dict[str, Any]:
    try:
        return sources.read_settings(sources.locate(sources.beside(reference, "tokenizer_config.json"), FLAG, [""]))
    except RidgelineError:
        return {}


class Tokenizer:
    """It cuts a text at the tokenizer's own limit, or at `longest` if that is less, and pads nothing."""

    def __init__(self, reference: str, longest: int | None = None) -> None:
        tokenizers = sources.require("tokenizers", FLAG, "text")
        path = sources.locate(reference, FLAG, ["tokenizer.json"])
        try:
            loaded = tokenizers.Tokenizer.from_str(decoded(path.read_bytes()))
            self._compiled = loaded.compile()
        except (ValueError, OSError) as error:
            raise RidgelineError(f"{reference} is not a tokenizer.json: {error}") from None
        settings = _settings_beside(reference)
        own_limit = loaded.truncation.max_length if loaded.truncation else settings.get("model_max_length")
        limits = [limit for limit in (own_limit, longest) if isinstance(limit, int) and 0 < limit < LONGEST_REAL_LIMIT]
        self.limit = min(limits, default=None)
        direction = loaded.truncation.direction if loaded.truncation else "right"
        self._truncation = tokenizers.Truncation(self.limit, direction=direction) if self.limit else None
        named_pad = self._compiled.token_to_id(str(settings.get("pad_token")))
        self.pad_id: int = loaded.padding.pad_id if loaded.padding else named_pad or 0

    def encode(self, texts: list[str], cut: bool = True) -> list[Any]:
        encodings: list[Any] = self._compiled.encode_batch(
            texts, padding=None, truncation=self._truncation if cut else None
        )
        return encodings


def _requests(lines: list[tuple[int, str]], encodings: list[Any], file_name: str) -> Iterator[Request]:
    for (number, _), encoding in zip(lines, encodings, strict=True):
        arrays = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        yield Request(
            f"Line {number} of {file_name}", {name: np.array(values, np.int32) for name, values in arrays.items()}
        )


def pack_text(path: Path, reference: str, longest: int | None) -> Packed:
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise RidgelineError(f"{path} is a table. Give its text alone, as a .txt file with a request on each line.")
    lines = numbered_lines(path)
    check_count(len(lines), str(path))
    tokenizer = Tokenizer(reference, longest)
    texts = [line for _, line in lines]
    encodings = tokenizer.encode(texts)
    at_the_limit = [
        text for text, encoding in zip(texts, encodings, strict=True) if len(encoding.ids) == tokenizer.limit
    ]
    cut = sum(len(whole.ids) != tokenizer.limit for whole in tokenizer.encode(at_the_limit, cut=False))
    notes = [f"Texts were cut at {tokenizer.limit} tokens: {cut:,} of {len(texts):,}."] if cut else []
    inputs = [
        PackedInput(name="input_ids", dtype="int32", pad=tokenizer.pad_id),
        PackedInput(name="attention_mask", dtype="int8", optional=True),
        PackedInput(name="token_type_ids", dtype="int8", optional=True),
    ]
    return pack(_requests(lines, encodings, path.name), inputs, notes)


def tokenize_whole(path: Path, reference: str) -> Path:
    """A .npy file with the text's tokens."""
    text = _read_text(path).strip()[:MOST_WHOLE_CHARS]
    (encoding,) = Tokenizer(reference).encode([text], cut=False)
    tokens = Path(tempfile.mkdtemp(dir=scratch_folder()), "tokens.npy")
    np.save(tokens, np.array(encoding.ids, np.int32))
    return tokens
