"""Builds the HTTP application, and serves it beside a Ray head."""

import contextlib
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import psutil
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from filelock import FileLock
from starlette.requests import ClientDisconnect

from ridgeline.coordinator import ray_link as cluster
from ridgeline.errors import RidgelineError
from ridgeline.home import home
from ridgeline.lab import login as credentials
from ridgeline.lab.served import ServedLab
from ridgeline.machine import joining
from ridgeline.server import agents, pages, users
from ridgeline.server.gate import Gate
from ridgeline.text import printable
from ridgeline_agents.errors import JobError
from ridgeline_agents.transports.ray import LOOPBACK, Access, free_port
from ridgeline_db.database import OUTAGES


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


def _explain(_: Request, error: Exception) -> JSONResponse:
    status, detail = 400, str(error)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        status, detail = 422, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."
    elif isinstance(error, OUTAGES):
        status, detail = 503, "The lab's database is away."
    elif isinstance(error, OSError):
        status, detail = 507, f"The lab could not store that: {error.strerror}."
    return JSONResponse({"detail": printable(detail)}, status)


def build(lab: ServedLab, invitation: joining.Invitation, tokens: tuple[str, str], upload_bytes: int) -> FastAPI:
    """`tokens` are the users' and the agents'."""
    app = FastAPI(title="Ridgeline", version=version("ridgeline"), docs_url=None, redoc_url=None)
    app.state.lab, app.state.invitation, app.state.upload_bytes = lab, invitation, upload_bytes
    app.state.user_token = tokens[0]
    for routes in (users, agents, pages):
        app.include_router(routes.router)
    app.add_middleware(Gate, *tokens, upload_bytes)
    for kind in (RidgelineError, JobError, RequestValidationError, ClientDisconnect, OSError, *OUTAGES):
        app.add_exception_handler(kind, _explain)
    return app


def _reachable_ip(host: str) -> str:
    """The address that other machines are told. For 0.0.0.0 it is the first interface's that is up."""
    address = ipaddress.ip_address(socket.gethostbyname(host))
    if not address.is_unspecified:
        return str(address)
    up = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    found = [a.address for name in up for a in psutil.net_if_addrs().get(name, []) if a.family == socket.AF_INET]
    return next((ip for ip in found if not ip.startswith("127.")), LOOPBACK)


def serve(options: Options, on_ready: Callable[[str, str, str], None]) -> None:
    """`on_ready` gets the lab's URL, the user token and the agent token."""
    tokens = credentials.lab_token(credentials.USER_TOKEN), credentials.lab_token(credentials.AGENT_TOKEN)
    if tokens[0] == tokens[1]:
        raise RidgelineError("The user token and the agent token must differ: an agent's can run code in the lab.")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home() / credentials.SERVED_LOCK, timeout=1))
        except TimeoutError:
            raise RidgelineError(f"A lab is already served from {home()}.") from None
        try:
            listener = stack.enter_context(socket.create_server((options.host, options.port)))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ip = _reachable_ip(options.ray_ip or options.host)
        except OSError as error:
            raise RidgelineError(f"Cannot listen on {options.host}:{options.port}: {error.strerror}.") from None
        lab = stack.enter_context(ServedLab(cluster.RayLink))
        access = Access(cluster.RAY_TOKEN, options.tls_cert, options.tls_key, options.tls_ca)
        ray_port = options.ray_port or free_port()
        invitation = joining.Invitation(
            f"{ip}:{ray_port}", access.token, bool(access.tls_variables()), joining.versions()
        )
        config = uvicorn.Config(
            build(lab, invitation, tokens, options.upload_bytes),
            log_level=logging.WARNING,
            timeout_graceful_shutdown=1,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
        )
        config.load()  # a bad certificate shows before Ray starts
        head = stack.enter_context(cluster.head(ip, ray_port, access, None))
        name = ip if options.host == "0.0.0.0" else options.host
        url = f"{'https' if options.tls_cert else 'http'}://{name}:{listener.getsockname()[1]}"
        credentials.save_login(credentials.Login(url, tokens[0], options.tls_ca), credentials.SERVED_FILE)
        on_ready(url, *tokens)
        server = uvicorn.Server(config)

        def stop_with_ray() -> None:
            head.process.wait()
            server.should_exit = True

        threading.Thread(target=stop_with_ray, daemon=True).start()
        server.run([listener])
        if head.process.poll() is not None:
            raise RidgelineError("The Ray head stopped. Start the lab again; its sweeps will go on.")
