"""Which lab this computer uses, and the tokens that open it. Every file here is readable by its owner alone."""

import json
import os
import secrets
from dataclasses import asdict, dataclass, replace

from ridgeline.core.errors import RidgelineError
from ridgeline.core.files import write_whole
from ridgeline.core.home import LOGIN_FILE, home
from ridgeline.lab.interface import Lab
from ridgeline.measure.base_lab import OnNotice, ignore
from ridgeline_agents.options import checked_url

# The environment variables that hold the tokens.
USER_TOKEN = "RIDGELINE_TOKEN"
AGENT_TOKEN = "RIDGELINE_AGENT_TOKEN"
GUEST_TOKEN = "RIDGELINE_GUEST_TOKEN"
# In the order of the server's `Tokens`.
TOKEN_FILES = {USER_TOKEN: "user.token", AGENT_TOKEN: "agent.token", GUEST_TOKEN: "guest.token"}
# Written by `serve`, and believed only while that process holds the lock beside it.
SERVED_FILE = "served.json"
SERVED_LOCK = "locks/serve.lock"


@dataclass(frozen=True)
class Login:
    url: str
    token: str
    tls_ca: str | None = None


def lab_url(given: str) -> str:
    """A lab's address as a user wrote it, with its scheme and no final slash."""
    try:
        return checked_url(given)
    except ValueError as error:
        raise RidgelineError(str(error)) from None


def _environment_token(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def given_token(variable: str) -> str | None:
    """From the environment, else from this home."""
    if token := _environment_token(variable):
        return token
    path = home() / TOKEN_FILES[variable]
    return path.read_text().strip() if path.exists() else None


def lab_token(variable: str) -> str:
    """The token that a lab served from here accepts. It is generated on first use."""
    token = given_token(variable)
    if not token:
        token = secrets.token_hex(24)
        write_whole(home() / TOKEN_FILES[variable], token.encode(), mode=0o600)
    return token


def save_login(login: Login, file: str = LOGIN_FILE) -> None:
    write_whole(home() / file, json.dumps(asdict(login)).encode(), mode=0o600)


def _saved(file: str) -> Login | None:
    path = home() / file
    if not path.exists():
        return None
    try:
        return Login(**json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise RidgelineError(f"{path} is damaged. Delete it, and log in again.") from None


def _served_here() -> Login | None:
    """The lab that a running `serve` has started from this home."""
    login = _saved(SERVED_FILE)
    if login is None:
        return None
    from filelock import FileLock  # slow to load, and most homes have never served

    try:
        with FileLock(home() / SERVED_LOCK, blocking=False):
            return None
    except TimeoutError:
        return login
    except OSError:  # a home that cannot be written to is read as it lies
        return None


def find_login() -> Login | None:
    """None means the local lab. A saved token goes only to the lab that it was saved for."""
    login = _saved(LOGIN_FILE) or _served_here()
    if named := os.environ.get("RIDGELINE_LAB"):
        url = lab_url(named)
        if login is None or login.url != url:
            login = Login(url, token="")
    if login is None:
        return None
    return replace(login, token=_environment_token(USER_TOKEN) or login.token)


def connect(on_notice: OnNotice = ignore) -> Lab:
    """The lab that the environment or a login names, else the local one. `on_notice` hears why it is waiting."""
    # Only one kind is imported: a local lab loads SQLAlchemy, a remote one loads httpx, and both are slow to load.
    if login := find_login():
        from ridgeline.lab.remote import RemoteLab

        return RemoteLab(login, on_notice)
    from ridgeline.lab.local import LocalLab

    return LocalLab(on_notice)
