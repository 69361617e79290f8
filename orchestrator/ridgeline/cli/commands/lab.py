"""The commands that serve a lab, join one, and sign in to one. Each imports its own side, which is slow to load."""

from __future__ import annotations

import contextlib
import logging
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ridgeline.cli.terminal import say
from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import LOGIN_FILE, home
from ridgeline.lab.connect import AGENT_TOKEN, GUEST_TOKEN, Login, given_token, lab_url, save_login

if TYPE_CHECKING:
    from ridgeline.server.context import Tokens
    from ridgeline.server.serving import Reach
    from ridgeline_agents.agent import AgentConfig

log = logging.getLogger("ridgeline")


def _file_option(help: str) -> typer.models.OptionInfo:
    """A flag for a file that must exist. Its value is the absolute path."""
    option: typer.models.OptionInfo = typer.Option(
        exists=True, dir_okay=False, resolve_path=True, metavar="FILE", help=help
    )
    return option


Cert = Annotated[Path | None, _file_option("This machine's TLS certificate.")]
Key = Annotated[Path | None, _file_option("The certificate's private key.")]
Authority = Annotated[Path | None, _file_option("The certificate of the authority that signed the lab's.")]


def _path_text(path: Path | None) -> str | None:
    return str(path) if path else None


def _run_as_service() -> None:
    """Log with times, and end as cleanly on SIGTERM as on Ctrl-C."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _lines_to_paste(url: str, tokens: Tokens, *, has_tls: bool, ray_has_tls: bool) -> str:
    trust = " --tls-ca CA.pem" if has_tls else ""
    own = " --tls-cert CERT.pem --tls-key KEY.pem" if ray_has_tls else ""
    download = f"{'--cacert CA.pem ' if has_tls else ''}-O {url}/agent.pyz"
    # Windows refuses a certificate whose revocation it cannot check, and a private authority publishes no list.
    revocation = "--ssl-revoke-best-effort " if has_tls else ""
    for_powershell = tokens.guest.replace("'", "''")
    return (
        "On each Linux machine that has Ridgeline:\n"
        f"  RIDGELINE_AGENT_TOKEN={shlex.quote(tokens.agent)} ridgeline agent --lab {url}{trust}{own}\n"
        "On any other, with Python 3.10 or later:\n"
        "  pip install numpy psutil onnxruntime onnx onnx-ir onnx-shape-inference\n"
        f"  curl {download}\n"
        f"  RIDGELINE_GUEST_TOKEN={shlex.quote(tokens.guest)} python3 agent.pyz --lab {url}{trust}\n"
        "The same in PowerShell:\n"
        f"  curl.exe {revocation}{download}\n"
        f"  $env:RIDGELINE_GUEST_TOKEN = '{for_powershell}'; python agent.pyz --lab {url}{trust}\n"
        "To submit sweeps and read results:\n"
        f"  ridgeline login {url} --token {shlex.quote(tokens.user)}{trust}\n"
    )


def _exposure(reach: Reach, *, has_tls: bool, ray_has_tls: bool) -> Iterator[str]:
    if not reach.api_on_network:
        yield "Only this machine can reach it. For others, start it with --host 0.0.0.0."
    elif not has_tls:
        yield (
            "Warning: tokens, models, samples and results cross the network in clear text, and whoever reads the "
            "agent token can run code in the lab. To encrypt them, add --tls-cert, --tls-key and --tls-ca."
        )
        return
    if reach.ray_on_network and not ray_has_tls:
        yield (
            "Warning: Ray's token, models and samples cross the network to Ray agents in clear text. "
            "To encrypt them, give --tls-cert, --tls-key and --tls-ca here and to each agent."
        )


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Other machines need a LAN address.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The API's port.")] = 8470,
    ray_ip: Annotated[
        str | None, typer.Option(help="The address at which agents reach Ray. Default: as --host.")
    ] = None,
    ray_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Ray's main port. Default: a free one.")
    ] = None,
    max_upload_gb: Annotated[float, typer.Option(min=0, max=1e6, help="The largest file that the lab accepts.")] = 16,
    tls_cert: Cert = None,
    tls_key: Key = None,
    tls_ca: Annotated[Path | None, _file_option("With an authority, Ray uses mutual TLS too.")] = None,
) -> None:
    """Run a lab's coordinator and HTTP API."""
    from ridgeline.server import serving
    from ridgeline.server.context import Tokens

    if bool(tls_cert) != bool(tls_key) or (tls_ca and not tls_cert):
        raise RidgelineError("TLS needs both --tls-cert and --tls-key.")

    def announce(reach: Reach, tokens: Tokens) -> None:
        if not sys.stdout.isatty():  # logs are read by more people than hold the tokens
            tokens = Tokens(user="<user.token>", agent="<agent.token>", guest="<guest.token>")
        print(f"The lab is at {reach.url}, for browsers too. Its tokens are in {home()}.\n")
        print(_lines_to_paste(reach.url, tokens, has_tls=bool(tls_cert), ray_has_tls=bool(tls_ca)))
        for line in _exposure(reach, has_tls=bool(tls_cert), ray_has_tls=bool(tls_ca)):
            print(line)
        sys.stdout.flush()

    _run_as_service()
    tls = _path_text(tls_cert), _path_text(tls_key), _path_text(tls_ca)
    with contextlib.suppress(KeyboardInterrupt):
        serving.serve(serving.Options(host, port, ray_ip, ray_port, int(max_upload_gb * 1e9), *tls), announce)


def _be_a_guest(lab: Login, config: AgentConfig) -> None:
    """With the agent token, the machine keeps the id that it has as a Ray node."""
    from ridgeline_agents.agent import Agent
    from ridgeline_agents.machine import host
    from ridgeline_agents.protocol import guests
    from ridgeline_agents.transports.guest import Guest, LabAddress, Refused, own_key

    as_itself = guests.Joining(
        build=guests.build(), name=config.name, key=own_key(home()), machine_id=host.machine_id(config.name)
    )
    try:
        Guest(LabAddress(lab.url, lab.token, lab.tls_ca), as_itself, Agent(config)).run()
    except Refused as refusal:
        raise RidgelineError(str(refusal)) from None


def agent(
    lab: Annotated[str, typer.Option(metavar="URL", envvar="RIDGELINE_LAB", help="The lab's address.")],
    name: Annotated[str | None, typer.Option(help="What the lab calls this machine. Default: its host name.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For selecting it. Repeatable.")] = None,
    python: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="Offer another environment's runtimes too.")
    ] = None,
    cache_gb: Annotated[float, typer.Option(min=0, max=1e6, help="The most disk that cached models may use.")] = 20,
    transport: Annotated[
        Literal["ray", "http"] | None, typer.Option(help="Use only this link. Default: Ray, or HTTP if that fails.")
    ] = None,
    tls_cert: Cert = None,
    tls_key: Key = None,
    tls_ca: Authority = None,
) -> None:
    """Offer this machine to a lab. It needs RIDGELINE_AGENT_TOKEN, or RIDGELINE_GUEST_TOKEN."""
    from ridgeline.lab import joining
    from ridgeline.lab.remote import Client
    from ridgeline.measure.machine_settings import agent_config
    from ridgeline_agents import options
    from ridgeline_agents.transports.ray import Access

    try:
        name, labels = options.machine_name(name), options.labels(label or [])
    except ValueError as error:
        raise RidgelineError(str(error)) from None
    agent_token = given_token(AGENT_TOKEN)
    token = agent_token or (transport != "ray" and given_token(GUEST_TOKEN))
    if not token:
        raise RidgelineError("Set RIDGELINE_AGENT_TOKEN to the token that `ridgeline serve` printed.")
    config = agent_config(name, cache_gb=cache_gb, labels=labels, python_flags=python or [])
    address = Login(lab_url(lab), token, _path_text(tls_ca))
    client = Client(address)
    access = Access("", _path_text(tls_cert), _path_text(tls_key), _path_text(tls_ca))
    _run_as_service()
    with contextlib.suppress(KeyboardInterrupt):
        try:
            if agent_token and transport != "http":
                joining.keep_joined(client, config, access, may_give_up=transport is None)
        except joining.NoRay as why:
            if transport == "ray":
                raise
            log.warning("Joining as a guest over HTTP, since Ray cannot be used. %s", why)
        _be_a_guest(address, config)


def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="The lab's address.")],
    token: Annotated[
        str | None, typer.Option(envvar="RIDGELINE_TOKEN", help="The user token. Default: ask, or read standard input.")
    ] = None,
    tls_ca: Authority = None,
) -> None:
    """Make every command on this computer use a lab."""
    from ridgeline.lab.remote import RemoteLab

    if token is None:
        token = typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    given = Login(lab_url(url), token.strip(), _path_text(tls_ca))
    with RemoteLab(given) as lab:
        names = [machine.name for machine in lab.machines() if machine.state == "online"]
    save_login(given)
    say(f"Logged in to {given.url}. Online: {', '.join(names) or 'no machine yet'}.")


def logout() -> None:
    """Go back to measuring on this computer."""
    (home() / LOGIN_FILE).unlink(missing_ok=True)
    print("Logged out.")
