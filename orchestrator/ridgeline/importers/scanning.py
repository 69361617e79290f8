"""The ways in which importers search a log. Patterns bound their repeats, so that no input makes a search slow."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ridgeline.importers.runs import LeftOut, Why

# No tool's line is this long, and cutting it keeps every search linear in the file's size.
LONGEST_LINE = 2000
# One group: a whole number or a decimal. It never matches only the start of a longer figure, such as the 1 of 1,5.
NUMBER = r"(\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d{1,2})?)(?![\d.,]?\d)"
NUMBER_WITH_COMMA = r"(\d+,\d[\d.,]*)"
MS_PER_S = 1e3
MS_PER_US = 1e-3
MS_PER_NS = 1e-6
MS_IN = {"ns": MS_PER_NS, "us": MS_PER_US, "µs": MS_PER_US, "μs": MS_PER_US, "ms": 1, "s": MS_PER_S, "sec": MS_PER_S}
# One group: a key of MS_IN.
TIME_UNIT = r" ?(ns|[uµμ]s|ms|sec|s)(?:onds?)?\b"
# What a shell or a runtime prints when a tool dies. The lines before it belong to no later summary.
CRASH = r"Segmentation fault|core dumped|^Aborted|^Killed|terminate called|Traceback \(most recent call last\)"
_NO_LINE = "(?!)"


class Block:
    """Some lines of a log, usually those of one run. Every `pattern` and `label` is a regular expression."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = list(lines)
        self.text = "\n".join(self.lines)

    def find(self, pattern: str) -> str | None:
        """The one group of the pattern's first match."""
        match = re.search(pattern, self.text, re.MULTILINE)
        return match[1].strip() if match else None

    def line(self, pattern: str) -> str | None:
        return next(filter(re.compile(pattern).search, self.lines), None)

    def find_all(self, pattern: str) -> list[Any]:
        return re.findall(pattern, self.text, re.MULTILINE)

    def part(self, pattern: str) -> "Block":
        """What `find` gives, to be searched further. It is empty if nothing matches."""
        return Block([self.find(pattern) or ""])

    def number(self, label: str, scale: float = 1) -> float | None:
        """The number after a label, times `scale`."""
        after_label = rf"(?:{label})[ \t]*"
        digits = self.find(after_label + NUMBER)
        if digits is not None:
            return float(digits) * scale
        if ambiguous := self.find(after_label + NUMBER_WITH_COMMA):
            raise ValueError(f"{ambiguous} has a comma, which could mean thousands or decimals")
        return None

    def time_ms(self, label: str) -> float | None:
        """The time after a label, in whatever unit follows it. Without one, the line was cut, perhaps in the figure."""
        has_figure = self.number(label) is not None
        match = has_figure and re.search(rf"(?:{label})[ \t]*{NUMBER}{TIME_UNIT}", self.text, re.MULTILINE)
        return float(match[1]) * MS_IN[match[2]] if match else None

    def count(self, label: str) -> int | None:
        value = self.number(label)
        return None if value is None else int(value)

    def without_result(self, signs: str, errors: str = CRASH, name: str = _NO_LINE) -> Iterator[LeftOut]:
        """For a block that gave no result: the run that it was, if a line has any of a tool's `signs`.

        It is named by its first error, or else by its line that has `name`, or else by that sign.
        """
        if sign := self.line(signs):
            error = self.line(errors) or self.line(CRASH)
            yield LeftOut("run", Why.FAILED if error else Why.UNFINISHED, error or self.line(name) or sign)

    def unread_rows(self, sign: str, row: str) -> list[LeftOut]:
        """The lines that have the `sign` of a row, but not its pattern."""
        unread = [line for line in self.lines if sign in line and not re.search(row, line)]
        return [LeftOut("row", Why.NOT_UNDERSTOOD, line) for line in unread]


def blocks(
    text: str, *, starts: str = _NO_LINE, ends: str = _NO_LINE, once: Sequence[str] = (), result: str = _NO_LINE
) -> Iterator[Block]:
    """Cut a log before each line that matches `starts`, and after each that matches `ends`.

    A run prints each of `once` at most once, and before its `result`, so a line that breaks this begins another run.
    Lines are trimmed, and each run of spaces in them becomes one space.
    """
    first_line, last_line, result_line = re.compile(starts), re.compile(ends), re.compile(result)
    any_once = re.compile("|".join(once) or _NO_LINE)
    lines: list[str] = []
    seen: set[str] = set()
    for raw in text.splitlines():
        line = " ".join(raw[:LONGEST_LINE].split())
        matched = {pattern for pattern in once if re.search(pattern, line)} if any_once.search(line) else set()
        if lines and (matched & seen or first_line.search(line)):
            yield Block(lines)
            lines, seen = [], set()
        lines.append(line)
        seen.update(once if result_line.search(line) else matched)
        if last_line.search(line):
            yield Block(lines)
            lines, seen = [], set()
    yield Block(lines)


def embedded_json(text: str, opening: str) -> Iterator[Any]:
    """Each JSON value whose start matches `opening`, whatever prose lies around it."""
    pattern = re.compile(opening)
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while match := pattern.search(text, position):
        value, position = decoder.raw_decode(text, match.start())
        yield value


def file_name(path: str | None) -> str | None:
    """A path from any system without its folders, which would give away someone's home."""
    return re.split(r"[\\/]", path.strip("\"'"))[-1] if path else None
