"""Writes down how a model's raw requests become arrays, for a saved folder to do the same."""

import contextlib
import json
from pathlib import Path
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.real_data import images, sound, text
from ridgeline.real_data.labels import Classes
from ridgeline.real_data.tools import Destination, find_beside

TOOLS_FILE, TOKENIZER_FILE = "tools.json", "tokenizer.json"
MOST_CLASSES = 10**6


def _pictures(reference: str, destination: Destination) -> dict[str, Any]:
    found = images.read_preprocessor(reference)
    steps = {"mode": found.mode, "least_side": found.least_side, "channels_last": destination.channels_last}
    return found.recipe | steps


def _sound(reference: str | None, destination: Destination) -> dict[str, Any]:
    if not reference:
        return {"hz": int(destination.sound_hz or 0)}
    extractor = sound.read_extractor(reference)
    return {
        "hz": extractor.sampling_rate,
        "class": type(extractor).__name__,
        "settings": json.loads(extractor.to_json_string()),
    }


def write_tools(
    tokenizer: str | None, preprocess: str | None, destination: Destination, folder: Path
) -> dict[str, Path]:
    """The files by their names. A tool that cannot be found or read is left out, since the samples did not need it."""
    tools: dict[str, Any] = {}
    with contextlib.suppress(RidgelineError):
        if tokenizer := tokenizer or find_beside(destination, text.USUAL_NAMES):
            tools["text"] = text.Tokenizer(tokenizer, destination).save(folder / TOKENIZER_FILE)
    with contextlib.suppress(RidgelineError):
        if not destination.takes_only_text and (
            reference := preprocess or find_beside(destination, images.USUAL_NAMES)
        ):
            tools["pictures"] = _pictures(reference, destination)
    with contextlib.suppress(RidgelineError):
        if not destination.takes_only_text and "pictures" not in tools:
            reference = preprocess or find_beside(destination, sound.USUAL_NAMES)
            tools |= {"sound": _sound(reference, destination)} if reference or destination.sound_hz else {}
    if names := Classes(destination).names:
        tools["labels"] = [names.get(number) for number in range(min(max(names) + 1, MOST_CLASSES))]
    (folder / TOOLS_FILE).write_text(json.dumps(tools), "utf-8")
    return {name: folder / name for name in (TOOLS_FILE, TOKENIZER_FILE) if tools and (folder / name).exists()}
