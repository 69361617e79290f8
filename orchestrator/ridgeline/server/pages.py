"""The lab's web pages. They only read, and they are the report's own templates."""

from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ridgeline.errors import RidgelineError
from ridgeline.present import charts
from ridgeline.present import pages as render
from ridgeline.present import report as content
from ridgeline.server.gate import COOKIE, matches, page_pass
from ridgeline.server.users import Lab

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
SWEEPS_SHOWN = 30


@router.get("/")
def overview(lab: Lab) -> str:
    return render.page("lab.html", True, machines=lab.machines(), sweeps=lab.sweeps(SWEEPS_SHOWN))


@router.get("/report")
def report(lab: Lab, sweep: str) -> str:
    return render.page("report.html", True, report=content.build_report(lab, [sweep]))


@router.get("/model")
def model(lab: Lab, name: str) -> str:
    if not (results := lab.model_results(name)):
        raise RidgelineError(f"No model is called {name}.")
    return render.page(
        "report.html",
        True,
        report=content.report_on(lab, name, results),
        history=charts.history(lab.model_history(name)),
    )


@router.get("/plotly.js")
def plotly() -> Response:
    return Response(
        render.plotly_script(), media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"}
    )


@router.get("/docs")
def docs(request: Request) -> str:
    """FastAPI's own page loads its scripts from an outside host."""
    return render.page("openapi.html", True, api=request.app.openapi())


@router.post("/login")
async def log_in(request: Request) -> Response:
    given = parse_qs((await request.body()).decode(errors="replace")).get("token", [""])[0].strip()
    if not matches(given, request.app.state.user_token):
        return HTMLResponse(render.page("login.html", refused=True), 401)
    response = RedirectResponse("/", 303)
    response.set_cookie(COOKIE, page_pass(given), httponly=True, samesite="lax", secure=request.url.scheme == "https")
    return response
