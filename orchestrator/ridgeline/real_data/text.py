"""A text file through transformers' tokenizer: as a request on each line, or as one text for a decoder."""

import contextlib
import io
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import counted, decoded, first_line
from ridgeline.formats import MODEL_CONFIG, Source
from ridgeline.real_data import tools
from ridgeline.real_data.arrays import Packed, Request, at_most, median_ms, pack
from ridgeline.real_data.tools import Destination
from ridgeline_agents.protocol.settings import QUERIES_FILE
from ridgeline_agents.trial.requests import PackedInput, spread_order
from ridgeline_agents.trial.timing import time_once

FLAG = "--tokenizer"
MOST_TEXT_BYTES = 2**27
# Blank ones too. A table of labels may be for a whole data set, such as ImageNet's 1.3 million pictures.
MOST_LINES = 2_000_000
# Tables that are not read. Their lines hold more than the text, which would be timed with it.
TABLE_SUFFIXES = (".json", ".parquet", ".xlsx")
# So many texts are tokenized alone, to time that.
TIMED_TEXTS = 64
# A tokenizer with no limit states a huge one.
LONGEST_REAL_LIMIT = 10**7
# About a million tokens. A decoder reads no more of a text, and no line may be longer.
MOST_CHARS = 2**22
# A tokenizer needs about 100 bytes for each character that it is given at once.
CHARS_AT_ONCE = 2**18
# They lie beside a tokenizer.json, and say how it is used.
SETTINGS_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# Older repositories have only one of these, from which the tokenizer's class builds it.
VOCABULARIES = ("vocab.txt", "vocab.json")
USUAL_NAMES = ("tokenizer.json", *VOCABULARIES)
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
TABS = re.compile(r"\t+")
NUMBER = re.compile(r"-?[\d.,]+")

# One text, or a pair.
Text = str | tuple[str, str]


def _check_size(path: Path) -> None:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise RidgelineError(f"{path} is over the limit of {MOST_TEXT_BYTES // 2**20} MiB for text.")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    """In whichever form of Unicode it was saved, with every line ended as on Linux."""
    _check_size(path)
    with path.open("rb") as file:
        try:
            yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))
        except UnicodeError:
            raise RidgelineError(f"{path} is not Unicode text. Save it as UTF-8.") from None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without the blank ones. The file is read only as far as they are taken."""
    with opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_CHARS + 1), ""), 1):
            if len(line) > MOST_CHARS:
                raise RidgelineError(f"{path}, line {number}, is over the limit of {MOST_CHARS:,} characters.")
            if number > MOST_LINES:
                raise RidgelineError(f"{path} is over the limit of {MOST_LINES:,} lines. Give a part of it.")
            if not line.isspace():
                yield number, line.removesuffix("\n")


def _loaded(source: Source) -> Any:
    """transformers is given a copy of the files that hold settings, and so finds no code beside them."""
    transformers = tools.require("transformers", FLAG, "text")
    beside = {name: settings for name in SETTINGS_FILES if (settings := source.settings(name))}
    is_whole = source.path.name not in VOCABULARIES
    # A class rebuilds the tokenizer with its own defaults, so a tokenizer.json with no settings is left as it is.
    uses_class = not is_whole or "tokenizer_config.json" in beside
    model_type = source.settings(MODEL_CONFIG).get("model_type") if uses_class else None
    texts = {"tokenizer.json": source.path}
    if not is_whole:
        texts = {name: path for name in (source.path.name, "merges.txt") if (path := source.find(name))}
    if model_type in transformers.CONFIG_MAPPING:
        beside[MODEL_CONFIG] = {"model_type": model_type}
    with tempfile.TemporaryDirectory() as folder:
        for name, path in texts.items():
            _check_size(path)
            Path(folder, name).write_bytes(decoded(path.read_bytes()).encode())
        for name, settings in beside.items():
            own = {key: value for key, value in settings.items() if not key.endswith(("_file", "_files", "auto_map"))}
            Path(folder, name).write_text(json.dumps(own))
        if MODEL_CONFIG in beside or "tokenizer_class" in beside.get("tokenizer_config.json", ()):
            with contextlib.suppress(ImportError):  # the class reads a sentencepiece file, and tokenizer.json will do
                return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not is_whole:
            raise RidgelineError(f"{source.path} needs the tokenizer_config.json or config.json that names its class.")
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def _real_limit(length: object) -> int | None:
    return int(length) if isinstance(length, int | float) and 0 < length < LONGEST_REAL_LIMIT else None


class Tokenizer:
    """It cuts a text at `limit` tokens. It pads only to a `length` that batching could not give."""

    def __init__(self, reference: str, destination: Destination) -> None:
        source = tools.find_settings(reference, FLAG, USUAL_NAMES)
        try:
            self._tokenizer = tokenizer = _loaded(source)
            padding, truncation = (getattr(tokenizer.backend_tokenizer, key) or {} for key in ("padding", "truncation"))
        except RidgelineError:
            raise
        except Exception as error:  # tokenizers raises no kind of its own
            raise RidgelineError(f"{reference} is not a tokenizer.json: {first_line(error)}") from None
        self.destination = destination
        self._strategy = truncation.get("strategy", "longest_first")
        own_limit = _real_limit(tokenizer.model_max_length) or _real_limit(truncation.get("max_length"))
        own_limit = _real_limit(source.settings("sentence_bert_config.json").get("max_seq_length")) or own_limit
        gives_no_mask = "attention_mask" not in tokenizer.model_input_names
        own_length = _real_limit(padding.get("length")) or (own_limit if gives_no_mask else None)
        self.pads_left = tokenizer.padding_side == "left"
        self.length = destination.text_length if self.pads_left else None
        if destination.takes_no_mask and own_length:
            self.length = destination.text_length or own_length
        self.limit = min(filter(None, (own_limit, destination.text_length, self.length)), default=None)
        self._multiple = (padding.get("pad_to_multiple_of") or 1) if destination.takes_no_mask else 1
        # A tokenizer.json may name a token that it lacks, which transformers would then add.
        pad_id = padding["pad_id"] if padding.get("pad_token") == tokenizer.pad_token and padding else None
        self.pads = {
            "input_ids": (tokenizer.pad_token_id or 0) if pad_id is None else pad_id,
            "attention_mask": 0,
            "token_type_ids": padding.get("pad_type_id", 0),
        }

    def encode(self, texts: Sequence[Text], cut: bool = True) -> Any:
        """Lists of the three arrays, by name."""
        cutting = {"truncation": self._strategy, "max_length": self.limit} if cut and self.limit else {}
        wanted = {"return_attention_mask": True, "return_token_type_ids": True}
        try:
            return self._tokenizer(texts, verbose=False, **wanted, **cutting)
        except Exception as error:
            raise RidgelineError(f"The tokenizer failed: {first_line(error)}") from None

    def save(self, path: Path) -> dict[str, Any]:
        """As a tokenizer.json that cuts and does not pad. Returns how texts are padded."""
        backend = self._tokenizer.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()
        if self.limit:
            backend.enable_truncation(self.limit, strategy=self._strategy, direction=self._tokenizer.truncation_side)
        backend.save(str(path), pretty=False)
        return {
            "pads": self.pads,
            "length": self.length or self.destination.text_length,
            "pads_left": self.pads_left and bool(self.length),
            "multiple": self._multiple,
            "end": self._tokenizer.eos_token_id,
        }

    def padded(self, name: str, values: Sequence[int]) -> NDArray[Any]:
        lacking = self.length - len(values) if self.length else -len(values) % self._multiple
        sides = (max(lacking, 0), 0) if self.pads_left else (0, max(lacking, 0))
        array = np.array(values, np.int32)
        return np.pad(array, sides, constant_values=self.pads[name]) if lacking and values else array


def token_pieces(reference: str) -> list[str]:
    """What each token spells: its UTF-8 bytes, as Latin-1. A special token spells nothing."""
    source = tools.find_settings(reference, FLAG, USUAL_NAMES)
    try:
        tokenizer = _loaded(source)
    except Exception as error:  # tokenizers raises no kind of its own
        raise RidgelineError(f"The tokenizer of {reference} cannot be read: {first_line(error)}") from None
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    kind = type(getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)).__name__
    byte_of = {letter: chr(byte) for byte, letter in bytes_to_unicode().items()}
    space = getattr(tokenizer, "word_delimiter_token", None) or "\u2581"
    special = {*tokenizer.all_special_tokens} - {space}

    def piece(token: str | None) -> str:
        if token is None or token in special or (token.startswith("<|") and token.endswith("|>")):
            return ""
        if kind == "ByteLevel":
            return "".join(byte_of.get(letter, "") for letter in token)
        if byte := BYTE_TOKEN.fullmatch(token):
            return chr(int(byte[1], 16))
        if kind == "WordPiece":
            token = token.removeprefix("##") if token.startswith("##") else f" {token}"
        return token.replace(space, " ").encode().decode("latin-1")

    return list(map(piece, tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))))


def _as_texts(lines: Sequence[tuple[int, str]], path: Path) -> tuple[list[Text], list[str]]:
    """If most lines hold a tab, each is a pair. Returns a note too, where tabs are read as they stand."""
    cells = [TABS.split(line.strip()) for _, line in lines]
    with_tabs = [number for (number, _), row in zip(lines, cells, strict=True) if len(row) > 1]
    if len(with_tabs) <= len(lines) / 2:
        note = f"A tab was taken for a space, not as parting a pair, in {counted(len(with_tabs), 'line')}, from line"
        return [line for _, line in lines], [f"{note} {with_tabs[0]}."] if with_tabs else []
    for (number, _), row in zip(lines, cells, strict=True):
        if len(row) != 2:
            found = counted(len(row), "part")
            raise RidgelineError(f"{path}, line {number}, has {found}. A tab parts a pair of texts, so each needs two.")
    for column in zip(*cells, strict=True):
        if all(NUMBER.fullmatch(cell.strip()) for cell in column[1:] or column):
            raise RidgelineError(
                f"{path} has a column of numbers, which would be read as half of a pair of texts. "
                "Give the text alone, and any labels with --labels."
            )
    pairs: list[Text] = [(first.strip(), second.strip()) for first, second in cells]
    return pairs, ["Each line is a pair of texts, parted by its tab."]


def _in_portions(texts: Sequence[Text]) -> Iterator[list[int]]:
    """Of their places."""
    ends = list(itertools.accumulate(len(text) if isinstance(text, str) else sum(map(len, text)) for text in texts))
    for _, portion in itertools.groupby(range(len(texts)), lambda place: ends[place] // CHARS_AT_ONCE):
        yield list(portion)


def _about_padding(tokenizer: Tokenizer) -> list[str]:
    destination = tokenizer.destination
    if tokenizer.length:
        return [f"Texts were padded to {tokenizer.length} tokens{', on the left' if tokenizer.pads_left else ''}."]
    if destination.takes_no_mask and not destination.text_length:
        return ["The model takes no mask, and its tokenizer fixes no length. If it was trained on one, give --dim."]
    return ["The tokenizer pads on the left, and a batch on the right. With --dim, it pads."] * tokenizer.pads_left


def pack_text(path: Path, reference: str, destination: Destination, folder: Path) -> Packed:
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise RidgelineError(f"{path} is a table. Save it as CSV, TSV or JSON Lines.")
    lines = at_most(numbered_lines(path), path)
    if not lines:
        raise RidgelineError(f"{path} is empty.")
    texts, about_tabs = _as_texts(lines, path)
    names = [f"Line {number} of {path.name}" for number, _ in lines]
    return pack_texts(texts, names, Tokenizer(reference, destination), folder, about_tabs)


def pack_texts(
    texts: Sequence[Text], names: Sequence[str], tokenizer: Tokenizer, folder: Path, said: Sequence[str] = ()
) -> Packed:
    """`names` say where each came from. What was `said` of them is the first of their notes."""
    cut, queries = 0, dict[str, int]()

    def requests() -> Iterator[Request]:
        nonlocal cut
        for places in _in_portions(texts):
            encoded, at_the_limit = tokenizer.encode([texts[place] for place in places]), []
            for row, place in enumerate(places):
                arrays = {name: tokenizer.padded(name, encoded[name][row]) for name in tokenizer.pads}
                text = texts[place]
                facts = {} if isinstance(text, str) else {QUERIES_FILE: queries.setdefault(text[0], len(queries))}
                yield Request(names[place], arrays, facts)
                if len(encoded["input_ids"][row]) == tokenizer.limit:
                    at_the_limit.append(texts[place])
            if at_the_limit:
                uncut = tokenizer.encode(at_the_limit, cut=False)["input_ids"]
                cut += sum(len(ids) != tokenizer.limit for ids in uncut)

    def notes() -> list[str]:
        about_cuts = [f"Texts were cut at {tokenizer.limit} tokens: {cut:,} of {len(texts):,}."] if cut else []
        return [*said, *about_cuts, *_about_padding(tokenizer)]

    inputs = [
        PackedInput(name="input_ids", dtype="int32", pad=tokenizer.pads["input_ids"]),
        PackedInput(name="attention_mask", dtype="int8", optional=True),
        PackedInput(name="token_type_ids", dtype="int8", optional=True, pad=tokenizer.pads["token_type_ids"]),
    ]
    paths = pack(requests(), folder, inputs, notes).paths
    alone = [partial(tokenizer.encode, [texts[place]]) for place in spread_order(len(texts))[:TIMED_TEXTS]]
    return Packed(paths, preprocess_ms=median_ms(list(map(time_once, alone))))


def whole_text(path: Path) -> str:
    with opened(path) as file:
        text = file.read(MOST_CHARS).strip()
    if not text:
        raise RidgelineError(f"{path} is empty.")
    return text
