"""Reads a lab's address."""

import contextlib
from urllib.parse import urlsplit


def checked_url(given: str) -> str:
    """A lab's address as a user wrote it, with its scheme and no final slash. Raises ValueError."""
    url = given.strip().rstrip("/")
    if "://" not in url:
        url = f"http://{url}"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    raise ValueError(f"{given} is not a lab's address. Write it like http://lab-1:8470.")
