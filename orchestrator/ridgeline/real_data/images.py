"""A folder of pictures, prepared as its model's configuration says: by transformers' processor, or by timm's steps."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import math
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import first_line
from ridgeline.core.values import as_list
from ridgeline.formats import MODEL_CONFIG, Source, read_settings
from ridgeline.real_data import tools
from ridgeline.real_data.arrays import Packed, Request, check_bytes, stored_bytes
from ridgeline.real_data.picture_steps import PICTURE_FORMATS, PIXELS, UnknownWhite, decoded, picture_steps
from ridgeline.real_data.tools import Destination
from ridgeline.stats.statistics import paired_ratio
from ridgeline_agents.protocol.settings import JPEG_FILE, PIXELS_FILE, REQUESTS_INDEX
from ridgeline_agents.trial.requests import shapes_file, spread_order
from ridgeline_agents.trial.timing import time_once

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow's own limit. A long strip can pass it only once its short edge is enlarged.
MOST_PIXELS = 178_956_970
# So many pictures are prepared first, to judge the size of all.
SIZED_PICTURES = 8
# So many are decoded in both ways, by turns. The quicker way changes their values, so it must gain this much.
TIMED_PICTURES, LEAST_JPEG_GAIN = 12, 1.2
FLAG = "--preprocess"
USUAL_NAME = "preprocessor_config.json"
USUAL_NAMES = (USUAL_NAME, "processor_config.json", MODEL_CONFIG)
MOST_EDGE, LEAST_CROP_SHARE = 2**14, 0.1
# Older files have these, and transformers would pass over them.
RENAMED = {"do_flip_channels": "do_flip_channel_order"}
# Hand-written files have these names, which stand for no steps of their own.
NO_CLASS = ("ImageFeatureExtractor", "ImageProcessor", "BaseImageProcessor")
# What is followed in a configuration that names no class, and what needs no following.
PLAIN_STEPS = (
    *("do_resize", "size", "resample", "do_center_crop", "crop_size", "do_rescale", "rescale_factor"),
    *("do_normalize", "image_mean", "image_std", "do_convert_rgb", "do_flip_channel_order", "default_to_square"),
    *("processor_class", "data_format"),
)
PLAIN_DEFAULTS: dict[str, Any] = {
    "resample": 2,  # bilinear
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "image_std": 1.0,
    "default_to_square": True,
}
TIMM_STEPS = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
# These describe the model, or a second size at which it was tested.
TIMM_NO_STEPS = (
    *("tag", "architecture", "custom_load", "fixed_input_size", "min_input_size", "test_input_size", "test_crop_pct"),
    *("num_classes", "label_offset", "label_names", "label_descriptions", "pool_size", "first_conv", "classifier"),
    *("license", "description", "origin_url", "paper_name", "paper_ids", "notes"),
    *("url", "file", "source", "hf_hub_id", "hf_hub_filename"),
)


@dataclass(frozen=True)
class Preprocessor:
    """`recipe` is for `picture_steps`. A picture's shorter side may be enlarged to `edge`."""

    name: str
    recipe: dict[str, Any]
    edge: int
    # The mode to which Pillow converts a picture first. None leaves that to the processor.
    mode: str | None
    # Those of its settings that most processors lack.
    own_keys: Collection[str] = ()

    @functools.cached_property
    def run(self) -> Callable[[Image], Mapping[str, NDArray[Any]]]:
        return picture_steps(self.recipe)

    @functools.cached_property
    def least_side(self) -> int:
        """The shortest side from which a picture is still only made smaller. 0 if pictures keep their own size."""
        from PIL import Image

        small, large = (self.run(Image.new(self.mode or "RGB", (side, side)))[PIXELS].shape for side in (64, 96))
        crop_share = self.recipe["settings"].get("crop_pct") or 1
        resizes = "timm" in self.recipe or self.recipe["settings"].get("do_resize", True)
        return max(self.edge, math.ceil(max(small[-2:]) / crop_share)) if small == large and resizes else 0


class _NotFollowed(Exception):
    """Its argument is the key."""


def _only(settings: Mapping[str, Any], known: Collection[str]) -> None:
    for key, value in settings.items():
        if key not in known and value is not False:
            raise _NotFollowed(key)


def _check_sizes(settings: Mapping[str, Any]) -> None:
    """So that no picture outgrows the memory."""
    for key, value in settings.items():
        numbers = list(value.values()) if isinstance(value, dict) else as_list(value)
        sizes = [number for number in numbers if isinstance(number, int | float)]
        if "size" in key and not all(0 <= size <= MOST_EDGE for size in sizes):
            raise _NotFollowed(key)
    if not settings.get("crop_pct", 1) >= LEAST_CROP_SHARE:
        raise _NotFollowed("crop_pct")


def _processor_class(name: str | None, model_type: object = None) -> Any:
    """From its own module, since the usual way asks some for PyTorch, which only their post-processing needs."""
    from transformers.models.auto import configuration_auto, image_processing_auto

    known = image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES
    wanted = known.get(str(model_type), {}).get("pil")
    if name:
        wanted = name.removesuffix("Fast").removesuffix("Pil").replace("FeatureExtractor", "ImageProcessor") + "Pil"
    for family in (family for family, classes in known.items() if wanted and classes.get("pil") == wanted):
        module = configuration_auto.model_type_to_module_name(family)
        with contextlib.suppress(ImportError):  # a family may borrow another's
            processors = importlib.import_module(f"transformers.models.{module}.image_processing_pil_{module}")
            return getattr(processors, wanted)
    return None


def _of_class(kind: Any, settings: dict[str, Any]) -> Preprocessor:
    """A step that is switched on, and that the class lacks, is refused."""
    steps = kind.valid_kwargs.__annotations__
    _only({key: value for key, value in settings.items() if key.startswith("do_")}, steps)
    processor = kind.from_dict(dict(settings))
    is_grey = isinstance(settings.get("image_mean"), list) and len(settings["image_mean"]) == 1
    mode = "L" if is_grey else "RGB"
    size = processor.size
    enlarges = size and processor.do_resize and not size.longest_edge
    own_keys = [key for key in steps if key not in _plain_class().valid_kwargs.__annotations__]
    return Preprocessor(
        name=kind.__name__.removesuffix("Pil"),
        recipe={"module": kind.__module__.partition(".")[2], "class": kind.__name__, "settings": settings},
        edge=(size.shortest_edge or 0) if enlarges else 0,
        mode=None if processor.do_convert_rgb else mode,
        own_keys=own_keys,
    )


def _plain_class() -> Any:
    return importlib.import_module("transformers.image_processing_backends").PilBackend


def _plain(settings: dict[str, Any]) -> Preprocessor:
    """A step is taken if the file has its settings, unless it is switched off. A lone `size` is a square's side."""
    size = settings.get("size")
    crops_by_share = "crop_pct" in settings and isinstance(size, dict) and "crop_size" not in settings
    _only(settings, [*PLAIN_STEPS, *["crop_pct"] * crops_by_share])
    taken = PLAIN_DEFAULTS | settings
    for step, setting in {"do_resize": "size", "do_center_crop": "crop_size", "do_normalize": "image_mean"}.items():
        taken[step] = setting in settings and settings.get(step, True)
    if isinstance(size, dict) and size.keys() == {"longest_edge"}:
        taken["size"] = dict.fromkeys(("max_height", "max_width"), size["longest_edge"])
    flips = taken.pop("do_flip_channel_order", False)
    plain = _of_class(_processor_class("ConvNextImageProcessor") if crops_by_share else _plain_class(), taken)
    return replace(plain, recipe=plain.recipe | {"flips": flips})


def _timm(settings: dict[str, Any]) -> Preprocessor:
    """transformers reads this only through timm and PyTorch. The defaults and the rounding are timm's."""
    from PIL.Image import Resampling

    _only(settings, TIMM_STEPS + TIMM_NO_STEPS)
    _check_sizes(settings)
    if settings.get("crop_mode", "center") not in ("center", "squash"):
        raise _NotFollowed("crop_mode")
    _, height, width = settings["input_size"]
    steps = {
        "size": [width, height],
        "crop_pct": settings.get("crop_pct", 0.875),
        "crop_mode": settings.get("crop_mode"),
        "interpolation": Resampling[settings.get("interpolation", "bicubic").upper()].name,
    }
    normalizing = _plain({"image_mean": settings["mean"], "image_std": settings["std"]})
    edge = math.floor(max(width, height) / steps["crop_pct"])
    return Preprocessor("timm", normalizing.recipe | {"timm": steps}, edge, normalizing.mode)


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {RENAMED.get(key, key): value for key, value in settings.items() if value is not None}


def _from_source(source: Source, reference: str) -> Preprocessor:
    settings = _given(read_settings(source.path))
    settings = _given(settings.get("image_processor", settings))  # as a processor_config.json nests it
    if "pretrained_cfg" in settings:
        return _timm(_given(settings["pretrained_cfg"]))
    _check_sizes(settings)
    names = [settings.pop(key, None) for key in ("image_processor_type", "feature_extractor_type")]
    name = next((name for name in names if name and name not in NO_CLASS), None)
    has_a_model = not name and source.path.name == USUAL_NAME
    model_type = source.settings(MODEL_CONFIG).get("model_type") if has_a_model else None
    if kind := _processor_class(name, model_type):
        return _of_class(kind, settings)
    if name:
        raise RidgelineError(
            f"{reference} names {name}, which transformers cannot run without PyTorch or remote code. "
            "If its steps are only the usual ones, take that name out. Otherwise give a folder of .npy files."
        )
    if not settings.keys() & {"size", "do_resize", "image_mean", "do_normalize", "crop_size"}:
        raise RidgelineError(f"{reference} does not say how to prepare pictures. Give a {USUAL_NAME}.")
    return _plain(settings)


def read_preprocessor(reference: str) -> Preprocessor:
    for module in ("PIL.Image", "transformers"):
        tools.require(module, FLAG, "images")
    source = tools.find_settings(reference, FLAG, USUAL_NAMES)
    try:
        return _from_source(source, reference)
    except _NotFollowed as key:
        raise RidgelineError(
            f"{reference}: Ridgeline cannot follow its `{key}`. Give a folder of .npy files."
        ) from None
    except RidgelineError:
        raise
    except Exception as error:  # each processor checks its settings in its own way
        raise RidgelineError(f"{reference} has a setting that cannot be used: {first_line(error)}") from None


def _too_large(path: Path) -> RidgelineError:
    return RidgelineError(f"{path} has over {MOST_PIXELS:,} pixels, as it is or once it is resized. Leave it out.")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image]:
    from PIL import Image  # an extra, which `read_preprocessor` has asked for

    try:
        with Image.open(path, formats=PICTURE_FORMATS) as opened:
            yield opened
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnknownWhite as unknown:
        raise RidgelineError(
            f"{path} has values from {unknown.args[0]:g} to {unknown.args[1]:g}, and does not say which is white. "
            "Save it with 8 or 16 bits, or with floats from 0 to 1."
        ) from None
    except (OSError, ValueError, SyntaxError):
        raise RidgelineError(f"{path} is not a whole picture that Pillow can read.") from None


def _request(folder: Path, name: str, preprocessor: Preprocessor, destination: Destination, side: int = 0) -> Request:
    """Its other arrays, such as a mask, go with it where the model has inputs of their names."""
    with _opened(folder / name) as opened:
        image = decoded(opened, preprocessor.mode, side)
    try:
        with np.errstate(divide="raise", invalid="raise"):
            made = preprocessor.run(image)
        (pixels,) = made[PIXELS]
    except Exception as error:  # each processor fails in its own way
        raise RidgelineError(f"{preprocessor.name} cannot prepare {folder / name}: {first_line(error)}") from None
    if destination.takes(PIXELS, pixels.shape):
        taken = {key: batch[0] for key, batch in made.items() if destination.takes(key, batch.shape[1:])}
        if len(taken) > 1:
            masks = {key: array.astype(np.int8) for key, array in taken.items() if "mask" in key}
            return Request(name, taken | masks)
    elif pixels.ndim != 3:
        keys = ", ".join(f"`{key}`" for key in preprocessor.own_keys)
        raise RidgelineError(
            f"By its {keys or 'class'}, {preprocessor.name} cuts a picture into {list(pixels.shape)}, "
            f"and the model has no such input `{PIXELS}`."
        )
    return Request(name, {"": pixels.transpose(1, 2, 0) if destination.channels_last else pixels})


def read_pictures(
    folder: Path, names: Sequence[str], preprocessor: Preprocessor, destination: Destination
) -> Iterator[Request]:
    """What is over a limit is refused before the first is given."""
    for name in names:
        with _opened(folder / name) as image:  # only its header is read
            if preprocessor.edge**2 * max(image.size) > MOST_PIXELS * min(image.size):
                raise _too_large(folder / name)
    if len(names) > SIZED_PICTURES:
        some = [names[place] for place in spread_order(len(names))[:SIZED_PICTURES]]
        requests = (_request(folder, name, preprocessor, destination) for name in some)
        mean = statistics.mean(stored_bytes(request.arrays.values()) for request in requests)
        check_bytes(itertools.repeat(math.ceil(mean), len(names)), folder)
    return (_request(folder, name, preprocessor, destination) for name in names)


def scale_and_offset(preprocessor: Preprocessor, destination: Destination) -> NDArray[Any] | None:
    """Of each channel, if a picture's values are its bytes scaled so, and the processor can leave that step out."""
    from PIL import Image

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
    noise = noise.convert(preprocessor.mode or "RGB")
    values = preprocessor.run(noise)[PIXELS]
    plain = picture_steps(preprocessor.recipe, do_rescale=False, do_normalize=False)(noise)[PIXELS]
    if plain.dtype != np.uint8 or plain.ndim != 4:
        return None
    fitted = [np.polyfit(x.ravel(), y.ravel(), 1) for x, y in zip(plain[0], values[0], strict=True)]
    lines = np.array(fitted, np.float32)
    by_channel = lines.T[:, :, np.newaxis, np.newaxis]
    if not np.allclose(plain * by_channel[0] + by_channel[1], values, atol=1e-4):
        return None
    return lines.T if destination.channels_last else by_channel


def in_other_ways(folder: Path, packed: Packed, preprocessor: Preprocessor, destination: Destination) -> Packed:
    """With the files that `Feeding.UINT8` and `Feeding.JPEG` need, where each can help."""
    paths, into = dict(packed.paths), packed.paths[REQUESTS_INDEX].parent
    if (pixels := scale_and_offset(preprocessor, destination)) is not None:
        np.save(paths.setdefault(PIXELS_FILE, into / PIXELS_FILE), pixels)
    some = [packed.names[place] for place in spread_order(len(packed.names))[:TIMED_PICTURES]]
    side = preprocessor.least_side

    def seconds(least_side: int, name: str) -> float:
        return time_once(lambda: _request(folder, name, preprocessor, destination, least_side))

    pairs = [(seconds(0, name), seconds(side, name)) for name in some if side]
    gain = paired_ratio(*zip(*pairs, strict=True)) if pairs else None
    if not gain or not packed.preprocess_ms or (gain.low or 0) < LEAST_JPEG_GAIN:
        return replace(packed, paths=paths)
    with (into / JPEG_FILE).open("wb") as file:
        for name, shape in zip(packed.names, np.load(into / shapes_file(0)).tolist(), strict=True):
            values, *_ = _request(folder, name, preprocessor, destination, side).arrays.values()
            if list(values.shape) != shape:  # a side that follows the other may round another way
                return replace(packed, paths=paths)
            file.write(values.astype(np.float32).tobytes())
    return replace(packed, paths=paths | {JPEG_FILE: into / JPEG_FILE}, jpeg_ms=packed.preprocess_ms / gain.value)
