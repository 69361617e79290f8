"""Reads a form that changes something, and sends its reader on."""

import re
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData

from ridgeline.server.gate import matches
from ridgeline.server.rendering import session_of

# A path in this lab. Browsers take `//host` and `/\host` for another site, and skip white space on the way.
WITHIN_LAB = re.compile(r"/(?![/\\])[^\s\x00-\x1f]*")
STALE_FORM = "That form is not from your current sign-in, so nothing was done. Load its page again."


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


def go_to(address: str) -> RedirectResponse:
    """To the overview, if the address is not one of the lab's own."""
    return RedirectResponse(address if WITHIN_LAB.fullmatch(address) else "/", HTTPStatus.SEE_OTHER)
