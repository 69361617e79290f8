"""The flags that name TLS files."""

from pathlib import Path
from typing import Annotated

import typer


def file_option(help: str) -> typer.models.OptionInfo:
    """A flag for a file that must exist. Its value is the absolute path."""
    option: typer.models.OptionInfo = typer.Option(
        exists=True, dir_okay=False, resolve_path=True, metavar="FILE", help=help
    )
    return option


Cert = Annotated[Path | None, file_option("This machine's TLS certificate.")]
Key = Annotated[Path | None, file_option("The certificate's private key.")]
Authority = Annotated[Path | None, file_option("The certificate of the authority that signed the lab's.")]


def path_text(path: Path | None) -> str | None:
    return str(path) if path else None
