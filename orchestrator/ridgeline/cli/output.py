"""Writing what `--output` names."""

import sys
from pathlib import Path

from ridgeline.files import write_whole
from ridgeline.text import printable


def write_output(path: Path | None, data: bytes) -> None:
    if path is None or str(path) == "-":
        sys.stdout.buffer.write(data)
    else:
        write_whole(path, data)
        print(f"Wrote {printable(str(path))} ({len(data) / 1e3:,.0f} kB).", file=sys.stderr)
