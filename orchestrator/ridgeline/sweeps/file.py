"""Reads a sweep from YAML."""

from pathlib import Path
from typing import Any

import yaml

from ridgeline.errors import RidgelineError

MAX_FILE_BYTES = 256 * 1024


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, since YAML would read `no` as false and `010` as 8. Refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def is_sweep_file(argument: str) -> bool:
    return argument.lower().endswith((".yaml", ".yml"))


def _beside(folder: Path, model: Any) -> Any:
    if not isinstance(model, str) or model.startswith(("hf:", "builtin:", "~")):
        return model
    return str(folder / model)


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RidgelineError(f"{path} is over the limit of {MAX_FILE_BYTES // 1024} KiB.")
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RidgelineError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise RidgelineError(f"{path} is not YAML text. Save it as UTF-8.") from None


def read_sweep_file(path: Path) -> dict[str, Any]:
    """Its settings, not yet validated. Paths in it are relative to the file."""
    if not isinstance(document := read_yaml(path), dict):
        raise RidgelineError(f"{path} should hold settings, such as `models: [model.onnx]` and `batch: [1, 4]`.")
    values = {key.replace("-", "_"): value for key, value in document.items() if value not in ("", "null", "~")}
    if "models" in values:
        models = values["models"]
        values["models"] = [_beside(path.parent, model) for model in (models if isinstance(models, list) else [models])]
    if "parent" in values:
        values["parent"] = _beside(path.parent, values["parent"])
    if isinstance(files := values.get("input"), dict):
        values["input"] = {name: _beside(path.parent, file) for name, file in files.items()}
    elif isinstance(files, str):
        name, sign, file = files.rpartition("=")
        values["input"] = name + sign + _beside(path.parent, file)
    return values
