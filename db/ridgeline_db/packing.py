"""Raw call times as stored: little-endian float32 milliseconds, compressed with zlib."""

import struct
import zlib
from collections.abc import Sequence


def pack(times_ms: Sequence[float]) -> bytes:
    return zlib.compress(struct.pack(f"<{len(times_ms)}f", *times_ms), 1)


def unpack(packed: bytes | None) -> tuple[float, ...]:
    raw = zlib.decompress(packed) if packed else b""
    return struct.unpack(f"<{len(raw) // 4}f", raw)
