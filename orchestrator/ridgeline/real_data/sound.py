"""Recordings, at the rate that their model takes, through its feature extractor if it has one."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import first_line, number
from ridgeline.formats import MODEL_CONFIG, read_settings
from ridgeline.real_data import tools
from ridgeline.real_data.arrays import Request
from ridgeline.real_data.images import FLAG
from ridgeline.real_data.tools import Destination
from ridgeline_agents.protocol.settings import SECONDS_FILE

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf")
USUAL_NAMES = ("preprocessor_config.json", "processor_config.json")
LONGEST_S = 3600


def read_extractor(reference: str) -> Any:
    transformers = tools.require("transformers", FLAG, "sound")
    source = tools.find_settings(reference, FLAG, USUAL_NAMES)
    settings = read_settings(source.path)
    settings = settings.get("feature_extractor", settings)  # as a processor_config.json nests it
    try:
        by_model = transformers.models.auto.feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING_NAMES
        name = settings.get("feature_extractor_type") or by_model[source.settings(MODEL_CONFIG)["model_type"]]
        kind: Any = getattr(transformers, name)
        if transformers.SequenceFeatureExtractor in kind.mro():
            return kind.from_dict(settings)
        raise TypeError(f"{kind.__name__} is not for sound")
    except Exception as error:  # each extractor checks its settings in its own way
        raise RidgelineError(f"{reference} does not say how to prepare sound: {first_line(error)}") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    soundfile = tools.require("soundfile", "Sound", "sound")
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            yield sound
    except soundfile.SoundFileError:
        raise RidgelineError(f"{path} is not a whole recording that libsndfile can read.") from None


def _waveform(path: Path, hz: int) -> NDArray[Any]:
    """Its channels are averaged."""
    from scipy.signal import resample_poly  # slow to load

    with _opened(path) as sound:
        values, own_hz = sound.read(dtype="float32", always_2d=True).mean(axis=1), sound.samplerate
    if not values.size or not np.isfinite(values).all():
        raise RidgelineError(f"{path} holds no sound, or values that are not numbers.")
    return np.asarray(resample_poly(values, hz, own_hz), np.float32)


def read_sounds(
    folder: Path, names: Sequence[str], reference: str | None, destination: Destination
) -> Iterator[Request]:
    """With no `reference`, a request is the waveform at the rate of --audio. What is too long is refused first."""
    extractor = read_extractor(reference) if reference else None
    hz = int(extractor.sampling_rate if extractor else destination.sound_hz or 0)
    if not hz:
        raise RidgelineError(
            f"{folder} holds recordings. Add --preprocess, with the model's preprocessor_config.json; "
            "or for a model that takes the waveform, --audio NAME=HZ."
        )
    most_s = min(getattr(extractor, "n_samples", math.inf) / hz, LONGEST_S)  # it would drop the rest
    for name in names:
        with _opened(folder / name) as sound:
            if (seconds := sound.frames / sound.samplerate) > most_s:
                limit = f"a request is at most {number(most_s)} s"
                raise RidgelineError(f"{folder / name} lasts {seconds:.1f} s, and {limit}. Cut it up.")

    def request(name: str) -> Request:
        values = _waveform(folder / name, hz)
        arrays = {"": values}
        if extractor:
            made = {key: batch[0] for key, batch in extractor(values, sampling_rate=hz, return_tensors="np").items()}
            taken = {key: array for key, array in made.items() if destination.takes(key, array.shape)}
            arrays = taken or {"": made[extractor.model_input_names[0]]}
        return Request(name, arrays, {SECONDS_FILE: len(values) / hz})

    return map(request, names)
