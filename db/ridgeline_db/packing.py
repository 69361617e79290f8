"""Raw call times as stored: little-endian float32 milliseconds, compressed with zlib."""

import struct
import zlib
from collections.abc import Sequence

# Far more than a trial or an imported log can hold.
MAX_BYTES = 2**26


def pack(times_ms: Sequence[float]) -> bytes:
    return zlib.compress(struct.pack(f"<{len(times_ms)}f", *times_ms), 1)


def unpack(packed: bytes | None) -> tuple[float, ...]:
    try:
        raw = zlib.decompressobj().decompress(packed or b"", MAX_BYTES)
    except zlib.error as error:
        raise ValueError(f"damaged call times ({error})") from None
    return struct.unpack(f"<{len(raw) // 4}f", raw[: len(raw) // 4 * 4])
