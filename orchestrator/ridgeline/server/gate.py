"""Checks a request's token and size before anything reads its body."""

import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# These hold nothing about this lab.
PUBLIC = {"/docs", "/openapi.json"}
# Enough for the ids of the largest sweep.
MAX_BODY_BYTES = 2**20


def matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


class Gate:
    def __init__(self, app: ASGIApp, user_token: str, agent_token: str, upload_bytes: int) -> None:
        self._app, self._user_token, self._agent_token, self._upload_bytes = app, user_token, agent_token, upload_bytes

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = Headers(scope=scope), scope["path"]
        given = headers.get("authorization", "").removeprefix("Bearer ")
        if path.startswith("/v1/agent/"):
            if not matches(given, self._agent_token):
                return (
                    401,
                    "The lab refused the agent token. Set RIDGELINE_AGENT_TOKEN to the one that `serve` printed.",
                )
        elif path not in PUBLIC and not matches(given, self._user_token):
            return 401, "The lab refused the token. Run `ridgeline login URL`, or set RIDGELINE_TOKEN."
        if "transfer-encoding" in headers:
            return 411, "State the request's Content-Length."
        limit = self._upload_bytes if scope["method"] == "PUT" and path.startswith("/v1/files/") else MAX_BODY_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return 413, f"The request is over the lab's limit of {limit:,} bytes."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)
        else:
            await self._app(scope, receive, send)
