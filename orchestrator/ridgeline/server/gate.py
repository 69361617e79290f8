"""Checks a request's token and size before anything reads its body."""

import asyncio
import hashlib
import secrets
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ridgeline.present.pages import page
from ridgeline.server.context import Tokens
from ridgeline_agents.protocol import guests

# These hold nothing about this lab.
PUBLIC_PATHS = {"/docs", "/openapi.json", "/login", "/agent.pyz"}
COOKIE = "ridgeline"
# Enough for the ids of the largest sweep.
MAX_BODY_BYTES = 2**20
WRONG_AGENT_TOKEN = "The lab refused the agent token. Set RIDGELINE_AGENT_TOKEN to the one that `serve` printed."
WRONG_GUEST_TOKEN = "The lab refused the guest token. Set RIDGELINE_GUEST_TOKEN to the one that `serve` printed."
WRONG_USER_TOKEN = "The lab refused the token. Run `ridgeline login URL`, or set RIDGELINE_TOKEN."


def matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


def bearer(headers: Headers) -> str:
    return headers.get("authorization", "").removeprefix("Bearer ")


def page_cookie(token: str) -> str:
    """It opens the pages and not the API, since browsers send a cookie to a host's other ports too."""
    return hashlib.sha256(f"pages/{token}".encode()).hexdigest()


def _refusal(status: HTTPStatus, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


class Gate:
    """Each check returns the refusal to send, or None to let the request through."""

    def __init__(self, app: ASGIApp, tokens: Tokens, upload_bytes: int) -> None:
        self._app = app
        self._tokens = tokens
        self._upload_bytes = upload_bytes

    def _check_token(self, scope: Scope) -> Response | None:
        path = scope["path"]
        given = bearer(Headers(scope=scope))
        if path.startswith(f"{guests.ROUTES}/"):
            may_work = matches(given, self._tokens.guest) or matches(given, self._tokens.agent)
            return None if may_work else _refusal(HTTPStatus.UNAUTHORIZED, WRONG_GUEST_TOKEN)
        if path.startswith("/v1/agent/"):
            return None if matches(given, self._tokens.agent) else _refusal(HTTPStatus.UNAUTHORIZED, WRONG_AGENT_TOKEN)
        if path in PUBLIC_PATHS or matches(given, self._tokens.user):
            return None
        if path.startswith("/v1/"):
            return _refusal(HTTPStatus.UNAUTHORIZED, WRONG_USER_TOKEN)
        cookie = HTTPConnection(scope).cookies.get(COOKIE, "")
        if matches(cookie, page_cookie(self._tokens.user)):
            return None
        return HTMLResponse(page("login.html"), HTTPStatus.UNAUTHORIZED)

    def _limit_bytes(self, scope: Scope) -> int:
        if scope["method"] == "PUT" and scope["path"].startswith("/v1/files/"):
            return self._upload_bytes
        return guests.MAX_REPLY_BYTES if scope["path"].startswith(f"{guests.ROUTES}/reply/") else MAX_BODY_BYTES

    def _check_size(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if "transfer-encoding" in headers:
            return _refusal(HTTPStatus.LENGTH_REQUIRED, "State the request's Content-Length.")
        limit = self._limit_bytes(scope)
        if int(headers.get("content-length", 0)) > limit:
            return _refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The request is over the lab's limit of {limit:,} bytes."
            )
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            refusal = self._check_token(scope) or self._check_size(scope)
        if refusal is None:
            await self._answer(scope, receive, send)
        else:
            await refusal(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A request that the lab's stopping cuts off is told to come back, where it would get a 500."""
        has_begun = False

        async def noting_start(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await self._app(scope, receive, noting_start)
        except asyncio.CancelledError:
            if scope["type"] != "http":
                raise
            if not has_begun:
                await _refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The lab is stopping.")(scope, receive, send)
