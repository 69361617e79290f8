"""The one error that users see."""

import difflib
from collections.abc import Iterable


class RidgelineError(Exception):
    """Bad input, or a lab that cannot do what was asked. The message says what was found and what to do."""


class Unreachable(RidgelineError):
    """The lab or its database is away, and may come back."""


def choices(given: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(known)
    close = difflib.get_close_matches(given, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names) or 'none'}."
