"""Builds agent.pyz: this lab's own agent, as one file that any Python from 3.10 can run. It holds nothing secret."""

import functools
import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution

from ridgeline_agents.protocol import guests

START = "ridgeline_agents/guest_start.py"
# The one library that the agent needs and a guest is not asked to install. It is pure Python.
BUNDLED = "archspec"


def _own_metadata() -> Iterator[tuple[str, str]]:
    """By which the agent finds its version and its adapters, as it does when it is installed."""
    ours = distribution("ridgeline")
    folder = f"ridgeline-{ours.version}.dist-info"
    adapters = [f"{entry.name} = {entry.value}\n" for entry in ours.entry_points.select(group="ridgeline.runtimes")]
    yield f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: ridgeline\nVersion: {ours.version}\n"
    yield f"{folder}/entry_points.txt", "[ridgeline.runtimes]\n" + "".join(adapters)


def _bundled_files() -> Iterator[tuple[str, bytes]]:
    """With its licence."""
    for file in distribution(BUNDLED).files or ():
        if file.parts[0].startswith(BUNDLED) and file.suffix != ".pyc":
            yield file.as_posix(), file.read_binary()


@functools.cache
def agent_archive() -> bytes:
    sources = guests.source_files()
    files: list[tuple[str, str | bytes]] = [("__main__.py", sources[START]), *sources.items()]
    files += [*_own_metadata(), *_bundled_files()]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # undated, so always the same
    return packed.getvalue()
