"""The bundle that `export` writes and `import` reads: gzipped JSON with the rows of some sweeps."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.home import home

FORMAT, VERSION = "ridgeline-bundle", 1
MAX_BYTES = 2**30
GZIP = b"\x1f\x8b"
HOMES = r"(?:/home|/Users)/[^/\s'\"]+|/root\b|[A-Za-z]:[\\/]+Users[\\/]+[^\\/]+"
# The columns that hold sentences, in which a machine may be named.
PROSE = ("reason", "warnings", "notes", "examination")
Tables = dict[str, list[dict[str, Any]]]


def _rewrite(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: item if name.endswith("_ms") else _rewrite(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_rewrite(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _anonymize(tables: Tables) -> None:
    aliases = {row["name"]: f"machine-{row['id'][4:10]}" for row in tables["machines"] if row["name"]}
    names = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, aliases))})(?![\w-])" if aliases else "(?!)")

    def hide(value: Any) -> Any:
        return _rewrite(value, lambda text: names.sub(lambda found: aliases[found[1]], text))

    for row in tables["machines"]:
        row |= {"name": aliases.get(row["name"], ""), "labels": {}}
    for row in tables["devices"]:
        row |= {"key": row["id"], "details": {"key": row["id"], "name": row.get("name"), "kind": row.get("kind")}}
    for row in tables["sweeps"]:
        row |= {
            "name": hide(row["name"]),
            "owner": None,
            "spec": row["spec"] | {"machine": [], "label": {}, "name": None},
        }
    for row in (*tables["points"], *tables["summaries"], *tables["trials"]):
        row |= {name: hide(row[name]) for name in PROSE if name in row}


def shareable(tables: Tables, anonymize: bool) -> Tables:
    """With no home paths, and nothing that could run."""
    own = [re.escape(str(path)) for path in (home(), Path.home()) if len(path.parts) > 1]
    homes = re.compile("|".join([*own, HOMES]))
    cleaned: Tables = _rewrite(tables, lambda text: homes.sub("~", text))
    for row in cleaned["points"]:
        row.pop("job", None)
    if anonymize:
        _anonymize(cleaned)
    return cleaned


def write_bundle(tables: Tables, compress: bool = True) -> bytes:
    text = json.dumps({"format": FORMAT, "version": VERSION, "tables": tables}, separators=(",", ":")).encode()
    return gzip.compress(text, 6, mtime=0) if compress else text


def is_bundle(head: bytes) -> bool:
    return head.startswith(GZIP) or FORMAT.encode() in head[:200].replace(b"\0", b"")


def _no_constant(name: str) -> None:
    raise ValueError(name)


def read_bundle(data: bytes, name: str) -> Tables:
    try:
        if data.startswith(GZIP):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise RidgelineError(f"{name} unpacks to over {MAX_BYTES >> 30} GiB. Export fewer sweeps at a time.")
        document = json.loads(data, parse_constant=_no_constant)
        if document["format"] == FORMAT and document["version"] > VERSION:
            raise RidgelineError(
                f"{name} is a version {document['version']} bundle, and this Ridgeline reads up to "
                f"{VERSION}. Upgrade it."
            )
        tables: Tables = document["tables"]
        if all(isinstance(row, dict) for rows in tables.values() for row in rows):
            return tables
    except (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, RecursionError, zlib.error):
        pass
    raise RidgelineError(f"{name} is not a whole Ridgeline bundle. Copy or export it again.")
