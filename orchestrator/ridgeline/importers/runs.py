"""What an importer finds, and the few ways in which all of them look for it."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from ridgeline_agents.protocol.measurements import Ceiling, Layer

# No tool's line is this long, and cutting it keeps every search linear in the file's size.
LONGEST_LINE = 2000
NUMBER = r"(\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d{1,2})?)(?![\d.,]?\d)"


@dataclass
class Run:
    """`columns` are those of the `results` view, and leave out what the log does not say."""

    columns: dict[str, Any] = field(default_factory=dict)
    model: str | None = None
    device: str | None = None
    device_kind: str | None = None
    times_ms: list[float] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    ceilings: list[Ceiling] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def checked(self) -> Self:
        self.columns = {name: value for name, value in self.columns.items() if value is not None}
        numbers = {name: value for name, value in self.columns.items() if isinstance(value, int | float)}
        listed = [*(("a time", ms) for ms in self.times_ms), *(("a ceiling", c.value) for c in self.ceilings)]
        for name, value in [*numbers.items(), *listed]:
            positive = name in ("latency_ms", "calls_per_s", "samples_per_s", "batch", "streams", "a time")
            most = 2**31 if name in ("batch", "streams", "threads", "calls") else 2**62
            if not (math.isfinite(value) and 0 <= value < most) or (positive and not value):
                raise ValueError(f"{name} is {value}")
        return self


class Block:
    """The lines of one run."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = list(lines)
        self.text = "\n".join(self.lines)

    def find(self, pattern: str) -> str | None:
        """The first match's one group."""
        found = re.search(pattern, self.text, re.MULTILINE)
        return found[1].strip() if found else None

    def number(self, label: str, scale: float = 1) -> float | None:
        """The number after a label, which is a pattern."""
        if (found := self.find(rf"(?:{label})[ \t]*{NUMBER}")) is None and (
            odd := self.find(rf"(?:{label})[ \t]*(\d+,\d[\d.,]*)")
        ):
            raise ValueError(f"{odd} has a comma, which could mean thousands or decimals")
        return None if found is None else float(found) * scale

    def count(self, label: str) -> int | None:
        return None if (found := self.number(label)) is None else int(found)


def blocks(text: str, starts: str | None = None, ends: str | None = None) -> Iterator[Block]:
    """Cut a log before each line that matches `starts`, and after each that matches `ends`."""
    lines: list[str] = []
    opening, closing = (re.compile(pattern or "(?!)") for pattern in (starts, ends))
    for whole in text.splitlines():
        line = " ".join(whole[:LONGEST_LINE].split())
        if lines and opening.search(line):
            yield Block(lines)
            lines = []
        lines.append(line)
        if closing.search(line):
            yield Block(lines)
            lines = []
    yield Block(lines)


def embedded_json(text: str, opening: str) -> Iterator[Any]:
    """Each JSON value that begins as the pattern does, whatever prose lies around it."""
    pattern, decoder, at = re.compile(opening), json.JSONDecoder(strict=False), 0
    while found := pattern.search(text, at):
        value, at = decoder.raw_decode(text, found.start())
        yield value


def file_name(path: str | None) -> str | None:
    """Without the folders, which are someone's home."""
    return re.split(r"[\\/]", path.strip("\"'"))[-1] if path else None
