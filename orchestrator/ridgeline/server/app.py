"""Builds the HTTP application."""

from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from ridgeline.coordinator.members import NotNow
from ridgeline.errors import RidgelineError
from ridgeline.server import agents, guests, pages, users
from ridgeline.server.context import Context
from ridgeline.server.gate import Gate
from ridgeline.text import printable
from ridgeline_agents.errors import JobError
from ridgeline_db.database import OUTAGES

# The errors that a client is told of in a sentence. Any other is a bug, and is logged.
EXPECTED_ERRORS = (RidgelineError, JobError, RequestValidationError, ClientDisconnect, OSError, *OUTAGES)


def _error_reply(status: HTTPStatus, detail: str) -> JSONResponse:
    return JSONResponse({"detail": printable(detail)}, status)


def _explain(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        return _error_reply(HTTPStatus.UNPROCESSABLE_ENTITY, f"{where}: {fault['msg']}.")
    if isinstance(error, NotNow):  # an agent that gets this answer starts over
        return _error_reply(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    if isinstance(error, OUTAGES):
        return _error_reply(HTTPStatus.SERVICE_UNAVAILABLE, "The lab's database is away.")
    if isinstance(error, OSError):
        return _error_reply(HTTPStatus.INSUFFICIENT_STORAGE, f"The lab could not store that: {error.strerror}.")
    return _error_reply(HTTPStatus.BAD_REQUEST, str(error))


def build(context: Context) -> FastAPI:
    app = FastAPI(title="Ridgeline", version=version("ridgeline"), docs_url=None, redoc_url=None)
    app.state.context = context
    for routes in (users, agents, guests, pages):
        app.include_router(routes.router)
    app.add_middleware(Gate, context.tokens, context.upload_bytes)
    for error_type in EXPECTED_ERRORS:
        app.add_exception_handler(error_type, _explain)
    return app
