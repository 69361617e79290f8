"""Takes what is private out of a bundle's rows."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ridgeline.home import home
from ridgeline_db.dump import Row

# A user's home folder on Linux, macOS or Windows.
HOME_FOLDERS = r"(?:/home|/Users)/[^/\s'\"]+|/root\b|[A-Za-z]:[\\/]+Users[\\/]+[^\\/]+"
# The columns that hold sentences, in which a machine may be named.
PROSE_COLUMNS = ("reason", "warnings", "notes", "examination")
# These are text that holds no words.
PACKED_COLUMNS = ("times_ms", "warmup_ms")


def _rewrite(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with every text changed. An infinite number, which JSON cannot hold, becomes unknown."""
    match value:
        case dict():
            return {name: item if name in PACKED_COLUMNS else _rewrite(item, change) for name, item in value.items()}
        case float() if not math.isfinite(value):
            return None
        case list():
            return [_rewrite(item, change) for item in value]
        case str():
            return change(value)
        case _:
            return value


def _with_aliases(value: Any, aliases: Mapping[str, str]) -> Any:
    if not aliases:
        return value
    names = "|".join(map(re.escape, aliases))
    whole_name = re.compile(rf"(?<![\w-])({names})(?![\w-])")

    def rename(text: str) -> str:
        return whole_name.sub(lambda match: aliases[match[1]], text)

    return _rewrite(value, rename)


class Privacy:
    """Cleans rows one at a time. `machines` are the rows of every machine in the bundle."""

    def __init__(self, machines: Iterable[Row], anonymous: bool) -> None:
        own_folders = [re.escape(str(path)) for path in (home(), Path.home()) if len(path.parts) > 1]
        self._folders = re.compile("|".join([*own_folders, HOME_FOLDERS]))
        self._aliases = {row["name"]: f"machine-{row['id'][4:10]}" for row in machines if row["name"]}
        self._anonymous = anonymous

    def clean(self, table: str, row: Row) -> Row:
        """A copy with no home paths, and nothing that could run."""
        kept = {column: value for column, value in row.items() if column != "job"}
        cleaned: Row = _rewrite(kept, lambda text: self._folders.sub("~", text))
        if self._anonymous:
            self._anonymize(table, cleaned)
        return cleaned

    def _anonymize(self, table: str, row: Row) -> None:
        """Gives machines aliases, and drops labels, serial numbers, owners, tags and files' locations."""
        match table:
            case "machines":
                row["name"] = self._aliases.get(row["name"], "")
                row["labels"] = {}
            case "devices":
                row["key"] = row["id"]
                row["details"] = {"key": row["id"], "name": row.get("name"), "kind": row.get("kind")}
            case "sweeps":
                row["name"] = _with_aliases(row["name"], self._aliases)
                row["owner"] = None
                row["tags"] = None
                row["spec"] = row["spec"] | {"machine": [], "label": {}, "name": None, "tag": {}}
            case "points":
                row["model_location"] = None
        for column in row.keys() & PROSE_COLUMNS:
            row[column] = _with_aliases(row[column], self._aliases)
