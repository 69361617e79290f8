"""`ridgeline serve`: builds the HTTP application, and runs it beside a Ray head."""

import contextlib
import gc
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from importlib.metadata import version
from ipaddress import ip_address

import psutil
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from filelock import FileLock
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import home
from ridgeline.lab.connect import SERVED_FILE, SERVED_LOCK, TOKEN_FILES, Login, lab_token, save_login
from ridgeline.lab.joining import Invitation, versions
from ridgeline.lab.served import ServedLab
from ridgeline.measure.links import ray_link
from ridgeline.measure.links.members import NotNow
from ridgeline.server import agents, users
from ridgeline.server.context import FOR_PROGRAMS, Context, Tokens, refusal
from ridgeline.server.gate import Gate
from ridgeline.server.pages import api, overview, reports, submitting
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol import guests
from ridgeline_agents.transports.ray import LOOPBACK, Access, Node, free_port
from ridgeline_db.database import OUTAGES

# The errors that a client is told of in a sentence. Any other is a bug, and is logged.
EXPECTED_ERRORS = (RidgelineError, JobError, HTTPException, RequestValidationError, ClientDisconnect, OSError, *OUTAGES)
# A command that only looks for a served lab holds its lock for a moment too.
LOCK_S = 1
# Held requests never end by themselves, so stopping waits for them only briefly.
SHUTDOWN_S = 1
# Ray's own shutdown can hang. The process ends after this long regardless, and its Ray dies with it.
EXIT_S = 10
# At Python's default of 700, the records of tasks under way are searched for cycles many times over.
OBJECTS_BETWEEN_COLLECTIONS = 50_000
RAY_STOPPED = "The Ray head stopped. Start the lab again; its sweeps will go on."


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        if request.scope["path"].startswith(FOR_PROGRAMS):
            said = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."
        else:
            wrong = "no" if fault["type"] == "missing" else "a wrong"
            said = f"This address has {wrong} “{fault['loc'][1]}”. Check that it was copied whole."
        return refusal(request, HTTPStatus.UNPROCESSABLE_ENTITY, said)
    if isinstance(error, NotNow):  # an agent that gets this answer starts over
        return refusal(request, HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    if isinstance(error, OUTAGES):
        return refusal(request, HTTPStatus.SERVICE_UNAVAILABLE, "The lab's database is away.")
    if isinstance(error, OSError):
        return refusal(request, HTTPStatus.INSUFFICIENT_STORAGE, f"The lab could not store that: {error.strerror}.")
    if isinstance(error, HTTPException):
        reply = refusal(request, HTTPStatus(error.status_code), error.detail)
        reply.headers.update(error.headers or {})
        return reply
    return refusal(request, HTTPStatus.BAD_REQUEST, str(error))


def build(context: Context) -> FastAPI:
    app = FastAPI(title="Ridgeline", version=version("ridgeline"), docs_url=None, redoc_url=None)
    app.state.context = context
    for path, endpoint in agents.FOR_WORKING_GUESTS.items():
        app.add_route(guests.ROUTES + path, endpoint, ["POST"], include_in_schema=False)
    for router in (users.router, agents.for_ray_nodes, agents.for_guests):
        app.include_router(router)
    for pages in (api, overview, reports, submitting):
        app.include_router(pages.router, include_in_schema=False)
    app.add_middleware(Gate, context)
    for error_type in EXPECTED_ERRORS:
        app.add_exception_handler(error_type, _explain)
    return app


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    ray_ip: str | None
    ray_port: int | None
    upload_bytes: int
    tls_cert: str | None
    tls_key: str | None
    tls_ca: str | None


@dataclass(frozen=True)
class Reach:
    """Where the lab is, and whether other machines can get to its API and to its Ray."""

    url: str
    api_on_network: bool
    ray_on_network: bool


def _tokens() -> Tokens:
    tokens = [lab_token(variable) for variable in TOKEN_FILES]
    if len(set(tokens)) < len(tokens):
        raise RidgelineError("The user, agent and guest tokens must differ: an agent's can run code in the lab.")
    return Tokens(*tokens)


def _allow_many_connections() -> None:
    """Each guest keeps one open, and the usual limit is 1,024 files."""
    assert sys.platform == "linux"
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _first_outside_ip() -> str:
    addresses = psutil.net_if_addrs()
    for interface, stats in psutil.net_if_stats().items():
        if not stats.isup:
            continue
        for address in addresses.get(interface, []):
            if address.family == socket.AF_INET and not address.address.startswith("127."):
                return address.address
    return LOOPBACK


def _reachable_ip(host: str) -> str:
    """The address that other machines are told. For 0.0.0.0 it is the first interface's that is up."""
    address = ip_address(socket.gethostbyname(host))
    return _first_outside_ip() if address.is_unspecified else str(address)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, lab: ServedLab) -> None:
        super().__init__(config)
        self._lab = lab

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._lab.members.dismiss()  # which answers their held requests
        await super().shutdown(sockets)


def _run_while_ray_does(server: uvicorn.Server, listener: socket.socket, head: Node) -> None:
    def stop_with_ray() -> None:
        head.process.wait()
        server.should_exit = True

    threading.Thread(target=stop_with_ray, daemon=True).start()
    try:
        server.run([listener])
    finally:
        ray_stopped = head.process.poll() is not None
        deadline = threading.Timer(EXIT_S, os._exit, [2 if ray_stopped else 0])
        deadline.daemon = True
        deadline.start()
    if ray_stopped:
        raise RidgelineError(RAY_STOPPED)


def serve(options: Options, on_ready: Callable[[Reach, Tokens], None]) -> None:
    """Runs until interrupted. `on_ready` gets the lab's address and its tokens."""
    ray_link.ray_version()  # first, since it says if this machine cannot serve
    _allow_many_connections()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    agents.agent_archive()  # now, so that it is of the code that is running, whatever is installed later
    guests.build()
    tokens = _tokens()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home() / SERVED_LOCK, timeout=LOCK_S))
        except TimeoutError:
            raise RidgelineError(f"A lab is already served from {home()}.") from None
        try:
            listener = stack.enter_context(socket.create_server((options.host, options.port)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ip = _reachable_ip(options.ray_ip or options.host)
        except OSError as error:
            raise RidgelineError(f"Cannot listen on {options.host}:{options.port}: {error.strerror}.") from None
        lab = stack.enter_context(ServedLab())

        access = Access(ray_link.RAY_TOKEN, options.tls_cert, options.tls_key, options.tls_ca)
        ray_port = options.ray_port or free_port()
        invitation = Invitation(
            f"{ip}:{ray_port}", access.token, ray_tls=bool(access.tls_variables()), versions=versions()
        )
        config = uvicorn.Config(
            build(Context(lab, invitation, tokens, options.upload_bytes)),
            log_level=logging.WARNING,
            timeout_graceful_shutdown=SHUTDOWN_S,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        config.load()  # a bad certificate shows now, before Ray starts
        head = stack.enter_context(ray_link.head(ip, ray_port, access))
        stack.callback(lab.members.close)  # before Ray goes

        api_ip, port = listener.getsockname()
        host = ip if options.host == "0.0.0.0" else options.host
        url = f"{'https' if options.tls_cert else 'http'}://{host}:{port}"
        save_login(Login(url, tokens.user, options.tls_ca), SERVED_FILE)
        on_ready(Reach(url, not ip_address(api_ip).is_loopback, not ip_address(ip).is_loopback), tokens)
        _run_while_ray_does(_Server(config, lab), listener, head)
