"""Text and pictures for the benchmarks, made from what every Python has."""

import json
import random
import re
from pathlib import Path
from pydoc_data.topics import topics

from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_images


def sentences(count):
    """From Python's own manual."""
    found = [" ".join(part.split()) for part in re.split(r"(?<=[.!?])\s+", " ".join(topics.values()))]
    prose = [line for line in dict.fromkeys(found) if len(line.split()) >= 5 and not re.search(r"[-=*]{3}", line)]
    return random.Random(0).sample(prose, count)


def write_sentences(path, count=500):
    Path(path).write_text("\n".join(sentences(count)) + "\n", "utf-8")
    return path


def write_signs(folder, count=32, side=384):
    """Lines of text on parts of photographs. Returns the folder, and PP-OCR's preprocessing."""
    draw, lines, photographs = random.Random(0), sentences(200), load_sample_images().images
    Path(folder).mkdir()
    for number in range(count):
        left, top = draw.randrange(640 - side), draw.randrange(427 - side)
        image = Image.fromarray(draw.choice(photographs)).crop((left, top, left + side, top + side))
        y = 10
        while y < side - 30:
            size, ink = draw.randint(11, 26), draw.choice(["white", "black", "yellow"])
            text = draw.choice(lines)[: draw.randint(8, 36)]
            ImageDraw.Draw(image).text((draw.randint(5, 90), y), text, ink, ImageFont.load_default(size))
            y += size + draw.randint(10, 50)
        image.save(f"{folder}/{number}.jpg", quality=85)
    settings = Path(f"{folder}.json")
    settings.write_text(json.dumps({"do_resize": False, "image_mean": 0.5, "image_std": 0.5}))
    return folder, settings
