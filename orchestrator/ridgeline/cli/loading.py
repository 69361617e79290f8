"""Finding the modules of `commands/`, and importing only the one that is used."""

import ast
import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

COMMANDS_FOLDER = Path(__file__).parent / "commands"


@dataclass(frozen=True)
class Listing:
    """What `ridgeline --help` needs to know of a command."""

    name: str
    help: str | None
    place: int


def command_files() -> dict[str, Path]:
    """Each command's source file, by the command's name."""
    return {path.stem.removesuffix("_"): path for path in COMMANDS_FOLDER.glob("[a-z]*.py")}


def _place(module: ast.Module, path: Path) -> int:
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name("PLACE")], value=ast.Constant(int(place))):
                return place
    raise ValueError(f"{path} must set PLACE to a whole number.")


def read_listings() -> list[Listing]:
    """Every command, in order. The sources are parsed, not imported, since their imports take seconds."""
    listings = []
    for name, path in command_files().items():
        module = ast.parse(path.read_bytes())
        listings.append(Listing(name, ast.get_docstring(module), _place(module, path)))
    return sorted(listings, key=lambda listing: (listing.place, listing.name))


def _load_command(name: str, path: Path) -> Any:
    module = importlib.import_module(f"ridgeline.cli.commands.{path.stem}")
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, help=module.__doc__)(module.run)
    return typer.main.get_command(app)


def _placeholders() -> dict[str, Any]:
    """Commands with a name and help but no code, which is enough to list them or to suggest one."""
    return {listing.name: TyperCommand(listing.name, help=listing.help) for listing in read_listings()}


class LazyCommands(TyperGroup):
    """The group of all commands. Click's types are `Any` here, because Typer keeps its copy of them private."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [listing.name for listing in read_listings()]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        path = command_files().get(cmd_name)
        if path is None:
            self.commands = _placeholders()  # Typer's "Did you mean" chooses among these
            return None
        return _load_command(cmd_name, path)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        TyperGroup(commands=_placeholders()).format_commands(ctx, formatter)
