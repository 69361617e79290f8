"""Turns a picture into arrays by a recipe in JSON. A saved folder has this code, so it imports none of ours."""

import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# Whatever a file is called, it is read as one of these. Pillow would hand some others to an outside program.
PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "TGA")
PIXELS = "pixel_values"
# Pillow's Image. That is imported where it is used, since a model may also be fed arrays.
Picture = Any


class UnknownWhite(ValueError):
    """Its arguments are the picture's least and greatest values."""


def _white(image: Picture) -> float | None:
    """The value of white in a grey picture of over 8 bits, which Pillow would clip. None for any other."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return 2**16 - 1
    if image.mode not in ("I", "F"):
        return None
    values = np.asarray(image)
    if image.mode == "F" and 0 <= values.min() <= values.max() <= 1:
        return 1
    raise UnknownWhite(values.min(), values.max())


def decoded(opened: Picture, mode: str | None, least_side: int = 0) -> Picture:
    """Upright, as its camera meant it, and with 8 bits. A JPEG is decoded no larger than it needs for `least_side`."""
    from PIL import Image, ImageOps

    if least_side:
        opened.draft(None, (least_side, least_side))
    image = ImageOps.exif_transpose(opened)
    if white := _white(opened):
        image = Image.fromarray(np.rint(np.asarray(image) * (255 / white)).astype(np.uint8))
    return image.convert(mode) if mode else image


def _cropped_as_timm_does(image: Picture, timm: Mapping[str, Any]) -> Picture:
    from PIL import Image

    width, height = timm["size"]
    scaled = across, down = [math.floor(side / timm["crop_pct"]) for side in (width, height)]
    if timm["crop_mode"] != "squash" and height == width:
        across, down = [scaled[0] * side // min(image.size) for side in image.size]
    elif timm["crop_mode"] != "squash":
        ratio = min(side / wanted for side, wanted in zip(image.size, scaled, strict=True))
        across, down = [round(side / ratio) for side in image.size]
    left, top = round((across - width) / 2), round((down - height) / 2)
    resized = image.resize((across, down), Image.Resampling[timm["interpolation"]])
    return resized.crop((left, top, left + width, top + height))


def picture_steps(recipe: Mapping[str, Any], **changes: Any) -> Callable[[Picture], dict[str, Any]]:
    """It gives arrays by name, with a batch axis. `changes` replace some settings of transformers' processor."""
    kind = getattr(importlib.import_module(f"transformers.{recipe['module']}"), recipe["class"])
    processor = kind.from_dict(recipe["settings"] | changes)

    def run(image: Picture) -> dict[str, Any]:
        image = _cropped_as_timm_does(image, recipe["timm"]) if "timm" in recipe else image
        made = {name: np.asarray(batch) for name, batch in processor(image, return_tensors="np").items()}
        return {PIXELS: made[PIXELS][:, ::-1]} if recipe.get("flips") else made

    return run
