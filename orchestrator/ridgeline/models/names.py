"""What a model is called in results."""

from pathlib import Path

# File names that say nothing without their folder.
GENERIC_NAMES = ("model", "encoder", "decoder")


def model_name(reference: str) -> str:
    """It holds no home path."""
    if reference.startswith(("hf:", "builtin:")):
        return reference
    path = Path(reference).absolute()
    return f"{path.parent.name}/{path.name}" if path.stem.split("_")[0] in GENERIC_NAMES else path.name
