"""Puts into words how a result stands against limits."""

from ridgeline.analysis.choice import Assessment, CloseToLimit, Miss, Note, Requirement, TooFewCalls
from ridgeline.records import Result
from ridgeline.text import number

UNITS = {Requirement.LATENCY: " ms", Requirement.MEMORY: " MB"}


def _miss(miss: Miss, result: Result) -> str:
    if miss.requirement == Requirement.STATUS:
        return f"it is {result.status}"
    if miss.requirement == Requirement.RATE:
        return f"it serves {number(miss.value)} samples/s, too few for {miss.limit:g}"
    if miss.value is None:
        return f"its {miss.requirement} is unknown"
    return f"its {miss.requirement} is {number(miss.value)}{UNITS.get(miss.requirement, '')}, over {miss.limit:g}"


def _note(note: Note) -> str:
    match note:
        case TooFewCalls():
            return f"{note.calls} calls are too few for p{note.percentile:g}, so the slowest stands in for it."
        case CloseToLimit():
            return "Its interval reaches past the latency limit. --confirm measures it afresh."


def word_misses(assessment: Assessment) -> list[str]:
    """A clause for each limit that it misses, such as `its latency is 12.0 ms, over 10`."""
    return [_miss(miss, assessment.result) for miss in assessment.misses]


def word_notes(assessment: Assessment) -> list[str]:
    """A sentence for each note."""
    return [_note(note) for note in assessment.notes]
