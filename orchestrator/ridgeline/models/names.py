"""What a model and its files are called."""

from pathlib import Path, PureWindowsPath

# File names that say nothing without their folder, alone or before an underscore.
GENERIC_NAMES = ("model", "encoder", "decoder")


def model_name(reference: str) -> str:
    """The name under which a MODEL argument's results are stored. It leaves out the path of the user's home."""
    if reference.startswith(("hf:", "builtin:")):
        return reference
    path = Path(reference).absolute()
    first_word = path.stem.split("_")[0]
    if first_word in GENERIC_NAMES:
        return f"{path.parent.name}/{path.name}"
    return path.name


def stays_inside(relative: str) -> bool:
    """Whether a path stays within its folder on every system."""
    path = PureWindowsPath(relative)  # it knows both kinds of slash, and drives
    if not path.parts or path.anchor:
        return False
    return ".." not in path.parts and "\0" not in relative
