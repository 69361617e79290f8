"""The lab's web pages. They only read, and they are the report's own templates."""

from http import HTTPStatus
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ridgeline.answers.report import build_report, report_on
from ridgeline.errors import RidgelineError
from ridgeline.present import charts
from ridgeline.present.pages import page, plotly_script
from ridgeline.server.context import GivenContext, GivenLab
from ridgeline.server.gate import COOKIE, matches, page_cookie

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
SWEEPS_SHOWN = 30


@router.get("/")
def overview(lab: GivenLab) -> str:
    return page("lab.html", served=True, machines=lab.machines(), sweeps=lab.sweeps(SWEEPS_SHOWN))


@router.get("/report")
def report(lab: GivenLab, sweep: str) -> str:
    return page("report.html", served=True, report=build_report(lab, [sweep]))


@router.get("/model")
def model(lab: GivenLab, name: str) -> str:
    results = lab.model_results(name)
    if not results:
        raise RidgelineError(f"No model is called {name}.")
    return page(
        "report.html",
        served=True,
        report=report_on(lab, name, results),
        history=charts.history(lab.model_history(name)),
    )


@router.get("/plotly.js")
def plotly() -> Response:
    return Response(plotly_script(), media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"})


@router.get("/docs")
def docs(request: Request) -> str:
    """FastAPI's own page loads its scripts from an outside host."""
    return page("openapi.html", served=True, api=request.app.openapi())


@router.post("/login")
async def log_in(context: GivenContext, request: Request) -> Response:
    body = await request.body()
    form = parse_qs(body.decode(errors="replace"))
    given = form.get("token", [""])[0].strip()
    if not matches(given, context.tokens.user):
        return HTMLResponse(page("login.html", refused=True), HTTPStatus.UNAUTHORIZED)
    response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
    response.set_cookie(COOKIE, page_cookie(given), httponly=True, samesite="lax", secure=request.url.scheme == "https")
    return response
