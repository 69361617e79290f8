"""The `ridgeline` command, and the one place where errors become messages and exit codes."""

import ast
import gc
import importlib
import io
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from ridgeline.cli.commands import GROUPS, MODULES
from ridgeline.core import scratch
from ridgeline.core.errors import RidgelineError, Unreachable
from ridgeline.core.home import LOGIN_FILE, home
from ridgeline.core.text import printable
from ridgeline_agents.errors import JobError

COMMANDS_FOLDER = Path(__file__).parent / "commands"


def _placeholders() -> dict[str, Any]:
    """Commands with a name and help but no code. The sources are parsed, since their imports take seconds."""
    sources = {module: ast.parse((COMMANDS_FOLDER / f"{module}.py").read_bytes()) for module in set(MODULES.values())}
    commands = {}
    for name, module in MODULES.items():
        functions = {node.name: node for node in sources[module].body if isinstance(node, ast.FunctionDef)}
        commands[name] = TyperCommand(name, help=ast.get_docstring(functions.get(name, sources[module])))
    return commands


def _load(name: str) -> Any:
    module = importlib.import_module(f"ridgeline.cli.commands.{MODULES[name]}")
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    if hasattr(module, "run"):
        alone.command(name, help=module.__doc__)(module.run)
    else:
        alone.command(name)(getattr(module, name))
    return typer.main.get_command(alone)


class LazyCommands(TyperGroup):
    """Imports only the command that is used. Click's types are `Any` here, because Typer keeps its copy private."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in MODULES:
            return _load(cmd_name)
        self.commands = _placeholders()  # Typer's "Did you mean" chooses among these
        return None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands, width = _placeholders(), max(map(len, MODULES))
        for heading, names in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), commands[name].help.partition("\n")[0]) for name in names])


app = typer.Typer(
    name="ridgeline",
    cls=LazyCommands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ridgeline {version('ridgeline')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find the fastest build of a model that is still right, on each of your machines."""


def _end_tidily(number: int, _frame: object) -> None:
    """End as the signal would have, but leave no packed samples."""
    scratch.remove_own()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def main() -> None:
    gc.set_threshold(50_000)  # most of a short command is imports, and collecting during them finds nothing
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name that the terminal's encoding lacks is spelt out
            stream.reconfigure(errors="backslashreplace")
    scratch.remove_abandoned()
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _end_tidily)
    try:
        app()
    except (RidgelineError, JobError, OSError) as error:
        message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        if isinstance(error, Unreachable) and (home() / LOGIN_FILE).exists():
            message = f"{message} To work on this computer alone, run `ridgeline logout`."
        print(f"Error: {printable(str(message))}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python would spend a tenth of a second at exit collecting what the system is about to free
