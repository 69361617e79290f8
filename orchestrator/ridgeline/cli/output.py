"""Writing what `--output` names."""

import sys
from collections.abc import Iterable
from pathlib import Path

from ridgeline.files import write_chunks
from ridgeline.text import printable


def write_output(path: Path | None, chunks: Iterable[bytes]) -> None:
    if path is None or str(path) == "-":
        sys.stdout.buffer.writelines(chunks)
    else:
        size = write_chunks(path, chunks)
        print(f"Wrote {printable(str(path))} ({size / 1e3:,.0f} kB).", file=sys.stderr)
