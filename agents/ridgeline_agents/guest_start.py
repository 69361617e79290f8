"""The `__main__.py` of agent.pyz. It checks this Python, unpacks the archive, and runs the guest from there.

Trials start from files on disk, and so cannot run inside an archive. An old Python must be able to read this file.
"""

import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

LEAST_PYTHON = (3, 10)
NEEDED = ("numpy", "psutil")
RUNTIMES = ("onnxruntime", "openvino", "MNN", "tensorrt", "tensorrt_rtx", "pyarmnn")


def _what_is_lacking() -> "str | None":
    if sys.version_info[:2] < LEAST_PYTHON:
        return f"The agent needs Python 3.10 or later, and this is {sys.version.split()[0]}."
    lacking = [name for name in NEEDED if importlib.util.find_spec(name) is None]
    has_other_environments = any(flag.startswith("--python") for flag in sys.argv)
    if not has_other_environments and not any(map(importlib.util.find_spec, RUNTIMES)):
        lacking.append(RUNTIMES[0])
    return f"This Python lacks some packages. Run: python -m pip install {' '.join(lacking)}" if lacking else None


def _unpacked(archive: Path, home: Path) -> Path:
    folder = home / "code" / hashlib.sha256(archive.read_bytes()).hexdigest()[:16]
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = tempfile.mkdtemp(dir=folder.parent)
    try:
        with zipfile.ZipFile(archive) as files:
            files.extractall(partial)
        os.rename(partial, folder)
    except OSError:
        if not folder.exists():  # or else another guest has just unpacked it
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return folder


def start(archive: Path) -> int:
    home = Path(os.environ.get("RIDGELINE_HOME") or "~/.ridgeline-guest").expanduser().absolute()
    problem = _what_is_lacking()
    if problem is None:
        try:
            sys.path[0] = str(_unpacked(archive, home))
        except (OSError, zipfile.BadZipFile) as error:
            problem = f"Cannot unpack {archive.name} into {home}: {error}. RIDGELINE_HOME names another folder."
    if problem:
        print(f"Error: {problem}", file=sys.stderr)
        return 2
    from ridgeline_agents.guest_command import main

    return main(home)


if __name__ == "__main__":
    sys.exit(start(Path(__file__).parent))
