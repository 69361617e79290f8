"""What a model and its files are called."""

from pathlib import Path, PureWindowsPath

# File names that say nothing without their folder.
GENERIC_NAMES = ("model", "encoder", "decoder")


def model_name(reference: str) -> str:
    """It holds no home path."""
    if reference.startswith(("hf:", "builtin:")):
        return reference
    path = Path(reference).absolute()
    return f"{path.parent.name}/{path.name}" if path.stem.split("_")[0] in GENERIC_NAMES else path.name


def stays_inside(relative: str) -> bool:
    """Whether a path stays within its folder on every system."""
    path = PureWindowsPath(relative)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in relative
