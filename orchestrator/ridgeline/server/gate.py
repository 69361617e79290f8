"""What a request must pass: its token, origin and size before anything reads its body, and then a form's key."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData, Headers
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ridgeline.core.errors import RidgelineError
from ridgeline.core.owners import Asker, asked_by
from ridgeline.core.text import printable
from ridgeline.lab.remote import USER_HEADER
from ridgeline.server.context import COOKIE, Context, address_of, refusal, render, session_of
from ridgeline_agents.machine.slot import slot_for_transfer
from ridgeline_agents.protocol import guests

# These hold nothing about this lab.
PUBLIC_PATHS = {"/docs", "/openapi.json", "/login", "/agent.pyz"}
READING = ("GET", "HEAD")
# Enough for the ids of the largest sweep.
MAX_BODY_BYTES = 2**20
WRONG_AGENT_TOKEN = "The lab refused the agent token. Set RIDGELINE_AGENT_TOKEN to the one that `serve` printed."
WRONG_GUEST_TOKEN = "The lab refused the guest token. Set RIDGELINE_GUEST_TOKEN to the one that `serve` printed."
WRONG_USER_TOKEN = "The lab refused the token. Run `ridgeline login URL`, or set RIDGELINE_TOKEN."
FROM_ELSEWHERE = "That form was sent from another site, so nothing was done."
STALE_FORM = "That form is not from your current sign-in, so nothing was done. Load its page again."
# An upload keeps the machine's slot, so one that stalls is dropped.
STALL_S = 30
# Copying and hashing less than this disturbs no trial.
HEAVY_BYTES = 2**23
# Most groups of trials end within this. A person who waits longer takes the lab for stuck.
SLOT_WAIT_S = 5


def matches(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())


def bearer(headers: Headers) -> str:
    return headers.get("authorization", "").removeprefix("Bearer ")


def _is_from_another_site(headers: Headers) -> bool:
    """Another port of this host is another site too. Browsers send the first header only to secure addresses."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _asker(request: HTTPConnection) -> Asker | None:
    session = session_of(request)
    name = session.name if session else printable(unquote(request.headers.get(USER_HEADER, "")))
    return Asker(name) if name else None


class Gate:
    """Each check returns the refusal to send, or None to let the request through."""

    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app = app
        self._context = context

    def _check_token(self, request: HTTPConnection) -> Response | None:
        """A cookie opens the pages and not the API, since browsers send it to a host's other ports too."""
        path, tokens = request.scope["path"], self._context.tokens
        given = bearer(request.headers)
        for prefix, accepted, wrong_token in (
            (f"{guests.ROUTES}/", [tokens.guest, tokens.agent], WRONG_GUEST_TOKEN),
            ("/v1/agent/", [tokens.agent], WRONG_AGENT_TOKEN),
            ("/v1/", [tokens.user], WRONG_USER_TOKEN),
        ):
            if path.startswith(prefix):
                is_accepted = any(matches(given, token) for token in accepted)
                return None if is_accepted else refusal(request, HTTPStatus.UNAUTHORIZED, wrong_token)
        request.state.session = self._context.sessions.find(request.cookies.get(COOKIE, ""))
        if request.state.session or path in PUBLIC_PATHS or matches(given, tokens.user):
            return None
        was_reading = request.scope["method"] in READING
        then = address_of(request) if was_reading or path == "/new" else "/"
        return render(request, "lab/login.html", HTTPStatus.UNAUTHORIZED, then=then, was_writing=not was_reading)

    def _check_origin(self, request: HTTPConnection) -> Response | None:
        writes_from_page = request.scope["method"] not in READING and not request.scope["path"].startswith("/v1/")
        if writes_from_page and _is_from_another_site(request.headers):
            return refusal(request, HTTPStatus.FORBIDDEN, FROM_ELSEWHERE)
        return None

    def _limit_bytes(self, scope: Scope) -> int:
        if scope["method"] == "PUT" and scope["path"].startswith("/v1/files/"):
            return self._context.upload_bytes
        if scope["path"] == "/new":  # its files, and the rest of the form
            return self._context.upload_bytes + MAX_BODY_BYTES
        return guests.MAX_REPLY_BYTES if scope["path"].startswith(f"{guests.ROUTES}/reply/") else MAX_BODY_BYTES

    def _check_size(self, request: HTTPConnection) -> Response | None:
        if "transfer-encoding" in request.headers:
            return refusal(request, HTTPStatus.LENGTH_REQUIRED, "State the request's Content-Length.")
        limit = self._limit_bytes(request.scope)
        if int(request.headers.get("content-length", 0)) > limit:
            too_large = f"The request is over the lab's limit of {limit:,} bytes."
            return refusal(request, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if refused := self._check_token(request) or self._check_origin(request) or self._check_size(request):
            return await refused(scope, receive, send)
        with asked_by(_asker(request)):
            return await self._answer(scope, receive, send)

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
            if not has_begun:
                stopping = refusal(HTTPConnection(scope), HTTPStatus.SERVICE_UNAVAILABLE, "The lab is stopping.")
                await stopping(scope, receive, send)


def text_in(form: FormData, name: str) -> str:
    """Empty if the field is missing, or is a file."""
    value = form.get(name)
    return value.strip() if isinstance(value, str) else ""


def check_key(request: Request, form: FormData) -> None:
    """A request that has the token itself needs no key, since no other site can make a browser send that."""
    session = session_of(request)
    if session and not matches(text_in(form, "form_key"), session.form_key):
        raise HTTPException(HTTPStatus.FORBIDDEN, STALE_FORM)


async def _checked_form(request: Request) -> AsyncIterator[FormData]:
    async with request.form() as form:
        check_key(request, form)
        yield form


CheckedForm = Annotated[FormData, Depends(_checked_form)]


def unless_stalled(request: Request) -> Request:
    """The same request, whose reading gives up when nothing arrives for a while."""

    async def receive() -> Message:
        try:
            return await asyncio.wait_for(request.receive(), STALL_S)
        except TimeoutError:
            raise RidgelineError(f"The upload stalled for {STALL_S} s. Try again.") from None

    return Request(request.scope, receive)


@contextlib.asynccontextmanager
async def between_trials(size_bytes: int) -> AsyncIterator[None]:
    """For work on so many bytes, since an agent may be measuring on this machine.

    A long task is not waited out. The work then runs beside it, and keeps the next one back.
    """
    may_begin, is_done = threading.Event(), threading.Event()

    def hold_slot() -> None:
        with slot_for_transfer():
            may_begin.set()
            is_done.wait()

    try:
        if size_bytes > HEAVY_BYTES:
            threading.Thread(target=hold_slot, daemon=True).start()
            await run_in_threadpool(may_begin.wait, SLOT_WAIT_S)
        yield
    finally:
        is_done.set()
