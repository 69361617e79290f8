"""Offer this machine to a lab. It needs RIDGELINE_AGENT_TOKEN."""

import contextlib
import socket
from typing import Annotated

import typer

from ridgeline.cli.service import run_as_service
from ridgeline.cli.tls import Authority, Cert, Key, path_text
from ridgeline.errors import RidgelineError
from ridgeline.lab import login
from ridgeline.lab.client import Client
from ridgeline.machine import joining
from ridgeline.storage.machine_settings import agent_config
from ridgeline_agents.transports.ray import Access

PLACE = 190


def run(
    lab: Annotated[str, typer.Option(metavar="URL", envvar="RIDGELINE_LAB", help="The lab's address.")],
    name: Annotated[str | None, typer.Option(help="What the lab calls this machine. Default: its host name.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For selecting it. Repeatable.")] = None,
    python: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="Offer another environment's runtimes too.")
    ] = None,
    cache_gb: Annotated[float, typer.Option(min=0, max=1e6, help="The most disk that cached models may use.")] = 20,
    tls_cert: Cert = None,
    tls_key: Key = None,
    tls_ca: Authority = None,
) -> None:
    pairs = [text.partition("=") for text in label or []]
    if not all(key and value for key, _, value in pairs):
        raise RidgelineError("Write --label as KEY=VALUE.")
    name = name or socket.gethostname()
    if "," in name or not name.isprintable():
        raise RidgelineError("--name cannot hold a comma or a control character.")
    if not (token := login.given_token(login.AGENT_TOKEN)):
        raise RidgelineError("Set RIDGELINE_AGENT_TOKEN to the token that `ridgeline serve` printed.")
    labels = {key: value for key, _, value in pairs}
    config = agent_config(name, cache_gb=cache_gb, labels=labels, python_flags=python or [])
    client = Client(login.Login(login.lab_url(lab), token, path_text(tls_ca)))
    run_as_service()
    with contextlib.suppress(KeyboardInterrupt):
        joining.keep_joined(client, config, Access("", path_text(tls_cert), path_text(tls_key), path_text(tls_ca)))
