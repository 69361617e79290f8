"""Tokens, and which lab this computer uses. Every file here is readable by its owner alone."""

import json
import os
import secrets
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from ridgeline.errors import RidgelineError
from ridgeline.home import home

USER_TOKEN, AGENT_TOKEN = "RIDGELINE_TOKEN", "RIDGELINE_AGENT_TOKEN"
TOKEN_FILES = {USER_TOKEN: "user.token", AGENT_TOKEN: "agent.token"}
LOGIN_FILE = "login.json"
# Written by `serve`, and believed only while that process holds the lock beside it.
SERVED_FILE, SERVED_LOCK = "served.json", "locks/serve.lock"


@dataclass(frozen=True)
class Login:
    url: str
    token: str
    tls_ca: str | None = None


def lab_url(given: str) -> str:
    url = given.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise RidgelineError(f"{given} is not a lab's address. Write it like http://lab-1:8470.")
    return url


def _write_private(path: Path, text: str) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "w") as file:
        file.write(text)
    os.replace(partial, path)


def given_token(variable: str) -> str | None:
    """From the environment, else from this home."""
    path = home() / TOKEN_FILES[variable]
    return os.environ.get(variable, "").strip() or (path.read_text().strip() if path.exists() else None)


def lab_token(variable: str) -> str:
    """The token that a lab served from here accepts. It is generated on first use."""
    if not given_token(variable):
        _write_private(home() / TOKEN_FILES[variable], secrets.token_hex(24))
    return given_token(variable) or ""


def save_login(login: Login, file: str = LOGIN_FILE) -> None:
    _write_private(home() / file, json.dumps(asdict(login)))


def _saved(file: str) -> Login | None:
    path = home() / file
    try:
        return Login(**json.loads(path.read_bytes())) if path.exists() else None
    except (ValueError, TypeError):
        raise RidgelineError(f"{path} is damaged. Delete it, and log in again.") from None


def _served_here() -> Login | None:
    if not (login := _saved(SERVED_FILE)):
        return None
    from filelock import FileLock

    try:
        with FileLock(home() / SERVED_LOCK, blocking=False):
            return None
    except TimeoutError:
        return login


def find_login() -> Login | None:
    """None means the local lab. A saved token goes only to the lab that it was saved for."""
    login = _saved(LOGIN_FILE) or _served_here()
    if named := os.environ.get("RIDGELINE_LAB"):
        login = login if login and login.url == lab_url(named) else Login(lab_url(named), "")
    return login and replace(login, token=os.environ.get(USER_TOKEN, "").strip() or login.token)
