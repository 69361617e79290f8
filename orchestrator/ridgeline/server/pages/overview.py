"""The list of sweeps and machines, signing in and out, and the buttons that cancel, resume and pause."""

import contextlib
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ridgeline.core.errors import RidgelineError
from ridgeline.core.text import printable
from ridgeline.measure.base_lab import MOST_SEARCHED
from ridgeline.server.context import COOKIE, LIFETIME_S, GivenContext, GivenLab, go_to, render, session_of
from ridgeline.server.gate import CheckedForm, matches, text_in

router = APIRouter()
SWEEPS_ON_A_PAGE = 20
# So that the count of sweeps to skip fits the database's integers.
LAST_PAGE = 10**6
# The owner of what a person who gave no name submits.
UNNAMED = "browser"
LONGEST_NAME = 64


@router.get("/")
def overview(
    lab: GivenLab,
    request: Request,
    find: Annotated[str, Query(max_length=MOST_SEARCHED)] = "",
    page: Annotated[int, Query(ge=1, le=LAST_PAGE)] = 1,
    sweep: Annotated[list[str] | None, Query()] = None,
) -> Response:
    """`sweep` has those that are ticked, on this page of the list or another."""
    ticked = {}
    for reference in sweep or ():
        with contextlib.suppress(RidgelineError):  # it has been removed
            status = lab.status(reference)
            ticked[status.id] = status
    sweeps = lab.find_sweeps(find, skip=(page - 1) * SWEEPS_ON_A_PAGE, limit=SWEEPS_ON_A_PAGE + 1)
    return render(
        request,
        "lab/overview.html",
        machines=lab.machines(),
        priced=[device for device in lab.known_devices() if device.price],
        sweeps=sweeps[:SWEEPS_ON_A_PAGE],
        ticked=ticked,
        find=find,
        page=page,
        has_older=len(sweeps) > SWEEPS_ON_A_PAGE,
    )


@router.get("/login")
def sign_in_form(request: Request, then: str = "/") -> Response:
    return go_to(then) if session_of(request) else render(request, "lab/login.html", then=then)


@router.post("/login")
async def sign_in(context: GivenContext, request: Request, then: str = "/") -> Response:
    async with request.form() as form:
        token, name = text_in(form, "token"), printable(text_in(form, "name"))[:LONGEST_NAME]
    if not matches(token, context.tokens.user):
        return render(request, "lab/login.html", HTTPStatus.UNAUTHORIZED, then=then, name=name, refused=True)
    response = go_to(then)
    cookie = context.sessions.begin(name or UNNAMED)
    is_secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, cookie, max_age=LIFETIME_S, httponly=True, samesite="lax", secure=is_secure)
    return response


@router.post("/logout")
def sign_out(context: GivenContext, request: Request, _form: CheckedForm) -> Response:
    context.sessions.end(request.cookies.get(COOKIE, ""))
    response = go_to("/login")
    response.delete_cookie(COOKIE)
    return response


@router.post("/cancel")
def cancel(lab: GivenLab, form: CheckedForm) -> Response:
    """The page may be some seconds old, and a sweep that has ended since is to stay as it is."""
    sweep = text_in(form, "sweep")
    if not lab.status(sweep).ended:
        lab.cancel(sweep)
    return go_to(text_in(form, "then"))


@router.post("/resume")
def resume(lab: GivenLab, form: CheckedForm) -> Response:
    lab.resume(text_in(form, "sweep"))
    return go_to(text_in(form, "then"))


@router.post("/pause")
@router.post("/unpause")
def pause(lab: GivenLab, request: Request, form: CheckedForm) -> Response:
    lab.pause(text_in(form, "machine"), paused=request.scope["path"] == "/pause")
    return go_to(text_in(form, "then"))
