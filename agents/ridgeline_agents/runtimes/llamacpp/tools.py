"""Runs llama.cpp's programs, and says which flags a point's settings come to."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline_agents.errors import Unsupported
from ridgeline_agents.protocol.decoders import CACHE_TYPE, GPU_LAYERS
from ridgeline_agents.protocol.enums import Precision
from ridgeline_agents.protocol.settings import Settings

SERVER = "llama-server"
# The name by which llama.cpp is told to use no GPU.
NO_GPU = "none"


@dataclass(frozen=True)
class Option:
    flags: Sequence[str]
    # As a pattern, and in words.
    values: str
    hint: str


OPTIONS = {
    GPU_LAYERS: Option(["--gpu-layers"], "[0-9]{1,5}|all|auto", "a count, all or auto"),
    "flash_attn": Option(["--flash-attn"], "on|off|auto|0|1", "on, off or auto"),
    CACHE_TYPE: Option(
        ["--cache-type-k", "--cache-type-v"],
        "f32|b?f16|q8_0|q[45]_[01]|iq4_nl",
        "f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0 or iq4_nl",
    ),
    "ubatch_size": Option(["--ubatch-size"], "[1-9][0-9]{0,5}", "a count of tokens"),
}
# The lines of a log that say why a program failed.
ERROR_LINES, ERROR_WORDS = 3, ("error", "failed", "requires", "assert")
LOG_PREFIX = re.compile(r"^[\d.]+ [A-Z] ")


def find(program: str) -> str:
    """The others lie beside the server, so that all are of one build."""
    server = shutil.which(SERVER)
    found = server and shutil.which(program, path=os.path.dirname(server))
    if not found:
        where = f"beside {server}" if server else "on PATH"
        raise Unsupported(f"{program} is not {where}. Install llama.cpp, or name its folder in settings.yaml.")
    return found


def variables() -> dict[str, str]:
    """Without those, or the user's own configuration, that would change a setting unseen or reach another host."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    return kept | {"XDG_CONFIG_HOME": os.getcwd(), "APPDATA": os.getcwd(), "LLAMA_CACHE": os.getcwd()}


def failure(program: str, log: str) -> RuntimeError:
    lines = log.strip().splitlines()
    errors = [
        LOG_PREFIX.sub("", line) for line in dict.fromkeys(lines) if any(word in line.lower() for word in ERROR_WORDS)
    ]
    return RuntimeError(f"{program} said: {' '.join(errors[:ERROR_LINES] or lines[-1:])}")


def run(program: str, *arguments: str) -> str:
    """All that it printed."""
    command = [find(program), *arguments]
    ended = subprocess.run(command, env=variables(), capture_output=True, stdin=subprocess.DEVNULL, check=False)
    log = (ended.stdout + ended.stderr).decode(errors="replace")
    if ended.returncode:
        raise failure(program, log)
    return log


def refusal(settings: Settings) -> str | None:
    if settings.precision in (Precision.INT8, Precision.INT4):
        return f"llama.cpp has no {settings.precision}. Its types are such as q8_0 and q4_k_m."
    for name, value in settings.options.items():
        if not re.fullmatch(OPTIONS[name].values, value):
            return f"{name} cannot be {value}: write {OPTIONS[name].hint}."
    if settings.options.get("flash_attn") in ("off", "0") and "q" in settings.options.get(CACHE_TYPE, ""):
        return "A quantized cache needs flash attention."
    return None


def flags(settings: Settings) -> Sequence[str]:
    """Those that the server and the other programs share."""
    if reason := refusal(settings):
        raise Unsupported(reason)
    given = ["--threads", str(settings.threads)] if settings.threads else []
    return given + [
        word for name, value in settings.options.items() for flag in OPTIONS[name].flags for word in (flag, value)
    ]
