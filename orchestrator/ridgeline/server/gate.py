"""Checks a request's token and size before anything reads its body."""

import hashlib
import secrets

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ridgeline.present.pages import page

# These hold nothing about this lab.
PUBLIC = {"/docs", "/openapi.json", "/login"}
COOKIE = "ridgeline"
# Enough for the ids of the largest sweep.
MAX_BODY_BYTES = 2**20


def matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


def page_pass(token: str) -> str:
    """A browser's cookie. It opens the pages and not the API, since browsers send it to a host's other ports too."""
    return hashlib.sha256(f"pages/{token}".encode()).hexdigest()


class Gate:
    def __init__(self, app: ASGIApp, user_token: str, agent_token: str, upload_bytes: int) -> None:
        self._app, self._user_token, self._agent_token, self._upload_bytes = app, user_token, agent_token, upload_bytes

    def _is_browsing(self, scope: Scope) -> bool:
        cookie = HTTPConnection(scope).cookies.get(COOKIE, "")
        return not scope["path"].startswith("/v1/") and matches(cookie, page_pass(self._user_token))

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = Headers(scope=scope), scope["path"]
        given = headers.get("authorization", "").removeprefix("Bearer ")
        if path.startswith("/v1/agent/"):
            if not matches(given, self._agent_token):
                return (
                    401,
                    "The lab refused the agent token. Set RIDGELINE_AGENT_TOKEN to the one that `serve` printed.",
                )
        elif path not in PUBLIC and not matches(given, self._user_token) and not self._is_browsing(scope):
            return 401, "The lab refused the token. Run `ridgeline login URL`, or set RIDGELINE_TOKEN."
        if "transfer-encoding" in headers:
            return 411, "State the request's Content-Length."
        limit = self._upload_bytes if scope["method"] == "PUT" and path.startswith("/v1/files/") else MAX_BODY_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return 413, f"The request is over the lab's limit of {limit:,} bytes."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            asks_login = refusal[0] == 401 and not scope["path"].startswith("/v1/")
            answer = (
                HTMLResponse(page("login.html"), 401)
                if asks_login
                else JSONResponse({"detail": refusal[1]}, refusal[0])
            )
            await answer(scope, receive, send)
        else:
            await self._app(scope, receive, send)
