"""The bundle that `export` writes and `import` reads: gzipped JSON with the rows of some sweeps."""

import gzip
import io
import json
import re
import zlib

from ridgeline.errors import RidgelineError
from ridgeline.records import Tables

FORMAT = "ridgeline-bundle"
VERSION = 1
# A bundle is unpacked in memory, and a small file can unpack to any size.
MAX_BYTES = 2**30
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
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, RecursionError, zlib.error)


def write_bundle(tables: Tables, compress: bool = True) -> bytes:
    text = json.dumps({"format": FORMAT, "version": VERSION, "tables": tables}, separators=(",", ":")).encode()
    return gzip.compress(text, GZIP_LEVEL, mtime=0) if compress else text


def is_bundle(head: bytes) -> bool:
    """Judges by a file's first bytes. Zeros are dropped, since Windows tools may have saved it as UTF-16."""
    if head.startswith(GZIP_START):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head[:PACKED_HEAD_BYTES], HEAD_BYTES)
        except zlib.error:
            return True  # whatever it is, it is damaged, and `read_bundle` says so
    return BUNDLE_KEYS.match(head.replace(b"\0", b"")) is not None or FORMAT.encode() in head[:HEAD_BYTES].replace(
        b"\0", b""
    )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _read_tables(data: bytes, name: str) -> Tables:
    if data.startswith(GZIP_START):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise RidgelineError(f"{name} unpacks to over {MAX_BYTES >> 30} GiB. Export fewer sweeps at a time.")
    document = json.loads(data, parse_constant=_refuse_constant)
    if document["format"] == FORMAT and document["version"] > VERSION:
        raise RidgelineError(
            f"{name} is a version {document['version']} bundle, and this Ridgeline reads up to {VERSION}. Upgrade it."
        )
    tables: Tables = document["tables"]
    for rows in tables.values():
        if not all(isinstance(row, dict) for row in rows):
            raise TypeError("a row is not an object")
    return tables


def read_bundle(data: bytes, name: str) -> Tables:
    """`name` is what messages call the file."""
    try:
        return _read_tables(data, name)
    except DAMAGE:
        raise RidgelineError(f"{name} is not a whole Ridgeline bundle. Copy or export it again.") from None
