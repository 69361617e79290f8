"""Runs llama.cpp's programs, and says which flags a point's settings come to."""

import os
import shutil
import subprocess
from collections.abc import Sequence

from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.protocol.decoders import CACHE_TYPE, GPU_LAYERS
from ridgeline_agents.protocol.settings import Settings

SERVER = "llama-server"
# The name by which llama.cpp is told to use no GPU.
NO_GPU = "none"
# Each option's flags.
OPTIONS = {
    GPU_LAYERS: ["--gpu-layers"],
    "flash_attn": ["--flash-attn"],
    CACHE_TYPE: ["--cache-type-k", "--cache-type-v"],
    "ubatch_size": ["--ubatch-size"],
}
# The lines of a log that say why a program failed.
ERROR_LINES, ERROR_WORDS = 3, ("error", "failed", "requires", "assert")


def find(program: str) -> str:
    """The others lie beside the server, so that all are of one build."""
    server = shutil.which(SERVER)
    found = server and shutil.which(program, path=os.path.dirname(server))
    if not found:
        raise Unsupported(f"{program} is not on PATH. Install llama.cpp, or name its folder in settings.yaml.")
    return found


def variables() -> dict[str, str]:
    """Without those, or the user's own configuration, that would change a setting unseen or reach another host."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    return kept | {"XDG_CONFIG_HOME": os.getcwd(), "APPDATA": os.getcwd(), "LLAMA_CACHE": os.getcwd()}


def failure(program: str, log: str) -> RuntimeError:
    lines = log.strip().splitlines()
    errors = [line for line in lines if any(word in line.lower() for word in ERROR_WORDS)]
    return RuntimeError(f"{program} said: {' '.join(errors[:ERROR_LINES] or lines[-1:])}")


def run(program: str, *arguments: str) -> str:
    """All that it printed."""
    command = [find(program), *arguments]
    ended = subprocess.run(command, env=variables(), capture_output=True, stdin=subprocess.DEVNULL, check=False)
    log = (ended.stdout + ended.stderr).decode(errors="replace")
    if ended.returncode:
        raise failure(program, log)
    return log


def flags(settings: Settings) -> Sequence[str]:
    """Those that the server and the other programs share."""
    given = ["--threads", str(settings.threads)] if settings.threads else []
    for name, value in settings.options.items():
        if not value.replace("_", "").isalnum():
            raise JobError(f"{name} cannot be {value}.")
        given += [word for flag in OPTIONS[name] for word in (flag, value)]
    return given
