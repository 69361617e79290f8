"""The bundle that `export` writes and `import` reads: gzipped JSON with the rows of some sweeps, a row at a time."""

import codecs
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import ijson

from ridgeline.core.errors import RidgelineError
from ridgeline.core.files import GZIP_WINDOW

Row = dict[str, Any]
# Each table's name with its rows.
TableRows = Iterable[tuple[str, Iterable[Row]]]
# What the parser finds, such as `start_map` or `number`, with its value.
Events = Iterator[tuple[str, Any]]

FORMAT = "ridgeline-bundle"
VERSION = 1
# A row is held in memory, and a small file can unpack to any size. A million call times take 5 MB.
MAX_ROW_BYTES = 2**27
# The size of the pieces in which a bundle is written and read.
CHUNK_BYTES = 2**20
GZIP_START = b"\x1f\x8b"
# Nearly as small as level 9, and several times quicker.
GZIP_LEVEL = 6
# An unpacked bundle names its format within this many bytes.
HEAD_BYTES = 200
# Enough of a packed file to unpack those from, whatever name and code tables come first.
PACKED_HEAD_BYTES = 4096
# A tool that sorts or rewrites JSON may have put another of its keys first.
BUNDLE_KEYS = re.compile(rb'\W{0,4}\{\s*"(tables"\s*:\s*\{|version"\s*:\s*\d+\s*,\s*"tables")')
# What unpacking and reading something that is no whole bundle can raise.
DAMAGE = (ValueError, TypeError, gzip.BadGzipFile, LookupError, EOFError, zlib.error, ijson.JSONError)
# A row's values nest a few levels. Python cannot encode what nests a thousand.
MAX_DEPTH = 100
DEPTH_CHANGES = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


def _json_pieces(tables: TableRows) -> Iterator[str]:
    yield f'{{"format":"{FORMAT}","version":{VERSION},"tables":{{'
    for table_number, (name, rows) in enumerate(tables):
        yield f"{',' if table_number else ''}{json.dumps(name)}:["
        for row_number, row in enumerate(rows):
            yield ("," if row_number else "") + json.dumps(row, separators=(",", ":"))
        yield "]"
    yield "}}"


def write_bundle(tables: TableRows, compress: bool = True) -> Iterator[bytes]:
    """The bundle's bytes, in chunks."""
    packer = zlib.compressobj(GZIP_LEVEL, wbits=GZIP_WINDOW)
    chunk = bytearray()
    for piece in map(str.encode, _json_pieces(tables)):
        chunk += packer.compress(piece) if compress else piece
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk + packer.flush() if compress else chunk)


def is_bundle(head: bytes) -> bool:
    """Judges by a file's first bytes. Zeros are dropped, since Windows tools may have saved it as UTF-16."""
    if head.startswith(GZIP_START):
        try:
            head = zlib.decompressobj(GZIP_WINDOW).decompress(head[:PACKED_HEAD_BYTES], HEAD_BYTES)
        except zlib.error:
            return True  # whatever it is, it is damaged, and `BundleReader` says so
    names_format = FORMAT.encode() in head[:HEAD_BYTES].replace(b"\0", b"")
    return names_format or BUNDLE_KEYS.match(head.replace(b"\0", b"")) is not None


def _head(file: IO[bytes] | gzip.GzipFile) -> bytes:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


class BundleReader:
    """Reads a bundle's rows, with its keys in any order. `name` is what messages call the file."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name
        self._bytes_since_row = 0

    def rows(self) -> Iterator[tuple[str, Row]]:
        """Each row with its table's name. Only the end shows that the bundle is whole, so store nothing before it."""
        try:
            yield from self._rows()
        except DAMAGE:
            raise RidgelineError(f"{self._name} is not a whole Ridgeline bundle. Copy or export it again.") from None

    def _chunks(self) -> Iterator[bytes]:
        """The JSON as UTF-8."""
        plain = gzip.GzipFile(fileobj=self._file) if _head(self._file).startswith(GZIP_START) else self._file
        encoding = json.detect_encoding(_head(plain))
        for text in codecs.iterdecode(iter(lambda: plain.read(CHUNK_BYTES), b""), encoding):
            self._bytes_since_row += len(text)
            if self._bytes_since_row > MAX_ROW_BYTES:
                raise RidgelineError(f"{self._name} has a row of over {MAX_ROW_BYTES >> 20} MiB, which no export has.")
            yield text.encode()

    def _rows(self) -> Iterator[tuple[str, Row]]:
        events = ijson.basic_parse(ijson.from_iter(self._chunks()), use_float=True)
        keys = set()
        for _, key in _members(events, "map"):
            keys.add(key)
            if key == "tables":
                yield from self._tables(events)
                continue
            value = _value(next(events), events)
            if key == "version" and value > VERSION:
                raise RidgelineError(
                    f"{self._name} is a version {value} bundle, and this Ridgeline reads up to {VERSION}. Upgrade it."
                )
        # Reading to the end checks gzip's checksum.
        if next(events, None) or not keys >= {"format", "tables"}:
            raise ValueError("it is other JSON")

    def _tables(self, events: Events) -> Iterator[tuple[str, Row]]:
        for _, table in _members(events, "map"):
            for first in _members(events, "array"):
                if first[0] != "start_map":
                    raise TypeError("a row is no object")
                yield table, _value(first, events)
                self._bytes_since_row = 0


def _members(events: Events, kind: str) -> Events:
    """The first event of each member of the map or array that comes next. The caller takes the rest from `events`."""
    if next(events)[0] != f"start_{kind}":
        raise TypeError(f"there is no {kind}")
    return itertools.takewhile(lambda event: event[0] != f"end_{kind}", events)


def _value(first: tuple[str, Any], events: Events) -> Any:
    """Takes the rest of a value's events, and builds it."""
    builder = ijson.ObjectBuilder()
    depth = 0
    for kind, value in itertools.chain([first], events):
        builder.event(kind, value)
        depth += DEPTH_CHANGES.get(kind, 0)
        if depth == 0:
            break
        if depth > MAX_DEPTH:
            raise ValueError("it nests too deeply")
    return builder.value
