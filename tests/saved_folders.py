"""What a folder is made from, and a process that serves it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import graphs
from graphs import node, noise, port

NARROW = {"runtime": "onnxruntime", "threads": 1, "streams": 1, "device": "cpu"}
# It has neither Ridgeline nor PyTorch.
SERVE = """
import json, sys
sys.modules.update(dict.fromkeys(["ridgeline", "ridgeline_agents", "torch"]))
sys.path.insert(0, sys.argv[1])
import run
outputs = run.predict(json.loads(sys.argv[2]))
print(json.dumps(outputs | {"labels": run.LABELS}, default=lambda array: array.tolist()))
"""


def served_by(folder, requests):
    return json.loads(subprocess.check_output([sys.executable, "-c", SERVE, folder, json.dumps(requests)]))


def photos(count=12):
    Path("photos").mkdir()
    for number in range(count):
        small = np.random.default_rng(number).integers(0, 256, (3, 4, 3), np.uint8)
        Image.fromarray(small).resize((1600, 1200), Image.Resampling.BICUBIC).save(f"photos/{number}.jpg")
    settings = {"size": {"height": 16, "width": 16}, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    nodes = [node("Conv", ["x", "w"], ["features"]), node("Flatten", ["features"], ["embedding"])]
    graphs.save(
        "cnn/model.onnx",
        nodes,
        [port("x", ["N", 3, 16, 16])],
        [port("embedding", ["N", 32])],
        {"w": noise(32, 3, 16, 16)},
    )
    Path("cnn/preprocessor_config.json").write_text(json.dumps(settings))
    return [f"photos/{number}.jpg" for number in range(count)]
