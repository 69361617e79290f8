"""Jobs that make one model from another. Each reads request["model"] and writes MAIN_FILE into request["folder"]."""

MAIN_FILE = "_main.onnx"
# Part of every product's cache key. Raise it when a recipe changes.
EDITION = 1
