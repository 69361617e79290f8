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


def write_tools(
    tokenizer: str | None, preprocess: str | None, destination: Destination, folder: Path
) -> dict[str, Path]:
    """The files by their names. A tool that cannot be found or read is left out, since the samples did not need it."""
    tools: dict[str, Any] = {}
    with contextlib.suppress(RidgelineError):
        if tokenizer := tokenizer or find_beside(destination, text.USUAL_NAMES):
            tools["text"] = text.Tokenizer(tokenizer, destination).save(folder / TOKENIZER_FILE)
    with contextlib.suppress(RidgelineError):
        if not destination.takes_only_text and (found := preprocess or find_beside(destination, images.USUAL_NAMES)):
            steps = images.read_preprocessor(found)
            layout = {"mode": steps.mode, "least_side": steps.least_side, "channels_last": destination.channels_last}
            tools["pictures"] = steps.recipe | layout
    with contextlib.suppress(RidgelineError):
        may_take_sound = not destination.takes_only_text and "pictures" not in tools
        if may_take_sound and (found := preprocess or find_beside(destination, sound.USUAL_NAMES)):
            extractor = sound.read_extractor(found)
            settings = json.loads(extractor.to_json_string())
            tools["sound"] = {"hz": extractor.sampling_rate, "class": type(extractor).__name__, "settings": settings}
        elif may_take_sound and destination.sound_hz:
            tools["sound"] = {"hz": int(destination.sound_hz)}
    if names := Classes(destination).names:
        tools["labels"] = [names.get(number) for number in range(min(max(names) + 1, MOST_CLASSES))]
    (folder / TOOLS_FILE).write_text(json.dumps(tools), "utf-8")
    return {name: folder / name for name in (TOOLS_FILE, TOKENIZER_FILE) if tools and (folder / name).exists()}
