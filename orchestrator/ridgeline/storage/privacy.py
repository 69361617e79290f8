"""Takes what is private out of a bundle's rows."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ridgeline.home import home
from ridgeline.records import Tables

# A user's home folder on Linux, macOS or Windows.
HOME_FOLDERS = r"(?:/home|/Users)/[^/\s'\"]+|/root\b|[A-Za-z]:[\\/]+Users[\\/]+[^\\/]+"
# The columns that hold sentences, in which a machine may be named.
PROSE_COLUMNS = ("reason", "warnings", "notes", "examination")


def _rewrite(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with every text changed. Times are left alone: packed, they are text too."""
    match value:
        case dict():
            return {name: item if name.endswith("_ms") else _rewrite(item, change) for name, item in value.items()}
        case list():
            return [_rewrite(item, change) for item in value]
        case str():
            return change(value)
        case _:
            return value


def shareable(tables: Tables) -> Tables:
    """A copy with no home paths, and nothing that could run."""
    own_folders = [re.escape(str(path)) for path in (home(), Path.home()) if len(path.parts) > 1]
    folders = re.compile("|".join([*own_folders, HOME_FOLDERS]))
    cleaned: Tables = _rewrite(tables, lambda text: folders.sub("~", text))
    for row in cleaned["points"]:
        row.pop("job", None)
    return cleaned


def _with_aliases(value: Any, aliases: Mapping[str, str]) -> Any:
    if not aliases:
        return value
    names = "|".join(map(re.escape, aliases))
    whole_name = re.compile(rf"(?<![\w-])({names})(?![\w-])")

    def rename(text: str) -> str:
        return whole_name.sub(lambda match: aliases[match[1]], text)

    return _rewrite(value, rename)


def anonymize(tables: Tables) -> None:
    """Replaces machines' names with aliases, and drops labels, serial numbers, owners, tags and files' locations."""
    aliases = {row["name"]: f"machine-{row['id'][4:10]}" for row in tables["machines"] if row["name"]}
    for row in tables["machines"]:
        row["name"] = aliases.get(row["name"], "")
        row["labels"] = {}
    for row in tables["devices"]:
        row["key"] = row["id"]
        row["details"] = {"key": row["id"], "name": row.get("name"), "kind": row.get("kind")}
    for row in tables["sweeps"]:
        row["name"] = _with_aliases(row["name"], aliases)
        row["owner"] = None
        row["tags"] = None
        row["spec"] = row["spec"] | {"machine": [], "label": {}, "name": None, "tag": {}}
    for row in tables["points"]:
        row["model_location"] = None
    for row in (*tables["points"], *tables["summaries"], *tables["trials"]):
        for column in row.keys() & PROSE_COLUMNS:
            row[column] = _with_aliases(row[column], aliases)
