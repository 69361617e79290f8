"""Commands that run a lab, join one, and use one."""

import contextlib
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.errors import RidgelineError


def _file(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        exists=True, dir_okay=False, resolve_path=True, metavar="FILE", help=help
    )
    return option


Cert = Annotated[Path | None, _file("This machine's TLS certificate.")]
Key = Annotated[Path | None, _file("The certificate's private key.")]
Authority = Annotated[Path | None, _file("The certificate of the authority that signed the lab's.")]


def _text(path: Path | None) -> str | None:
    return str(path) if path else None


def _run_as_service() -> None:
    """Log with times, and end as cleanly on SIGTERM as on Ctrl-C."""
    import logging

    if sys.platform != "linux":
        raise RidgelineError("Ray's clusters need Linux. This computer can run local sweeps and use `ridgeline login`.")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("ridgeline").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)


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
    tls_ca: Annotated[Path | None, _file("With an authority, Ray uses mutual TLS too.")] = None,
) -> None:
    """Run a lab's coordinator and HTTP API."""
    from ridgeline.home import home
    from ridgeline.server import app

    if bool(tls_cert) != bool(tls_key) or (tls_ca and not tls_cert):
        raise RidgelineError("TLS needs both --tls-cert and --tls-key.")

    def announce(url: str, user_token: str, agent_token: str) -> None:
        trust = " --tls-ca CA.pem" if tls_cert else ""
        own = " --tls-cert CERT.pem --tls-key KEY.pem" if tls_ca else ""
        if not sys.stdout.isatty():  # logs are read by more people than hold the tokens
            user_token, agent_token = "<user.token>", "<agent.token>"
        print(f"The lab is at {url}, for browsers too. Its tokens are in {home()}.\n")
        print(f"On each lab machine:\n  RIDGELINE_AGENT_TOKEN={agent_token} ridgeline agent --lab {url}{trust}{own}")
        print(f"On each laptop:\n  ridgeline login {url} --token {user_token}{trust}\n")
        if "//127." in url or "//localhost" in url:
            print("Only this machine can reach it. For others, start it with --host 0.0.0.0.")
        sys.stdout.flush()

    _run_as_service()
    tls = _text(tls_cert), _text(tls_key), _text(tls_ca)
    with contextlib.suppress(KeyboardInterrupt):
        app.serve(app.Options(host, port, ray_ip, ray_port, int(max_upload_gb * 1e9), *tls), announce)


def agent(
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
    """Offer this machine to a lab. It needs RIDGELINE_AGENT_TOKEN."""
    import socket

    from ridgeline.home import home
    from ridgeline.lab import login as credentials
    from ridgeline.lab.client import Client
    from ridgeline.machine import joining
    from ridgeline.machine.settings import agent_settings
    from ridgeline_agents.agent import AgentConfig
    from ridgeline_agents.transports.ray import Access

    pairs = [text.partition("=") for text in label or []]
    if not all(key and value for key, _, value in pairs):
        raise RidgelineError("Write --label as KEY=VALUE.")
    name = name or socket.gethostname()
    if "," in name or not name.isprintable():
        raise RidgelineError("--name cannot hold a comma or a control character.")
    if not (token := credentials.given_token(credentials.AGENT_TOKEN)):
        raise RidgelineError("Set RIDGELINE_AGENT_TOKEN to the token that `ridgeline serve` printed.")
    labels = {key: value for key, _, value in pairs}
    config = AgentConfig(
        name, str(home() / "cache"), str(home() / "models"), cache_gb, labels, **agent_settings(python or [])
    )
    client = Client(credentials.Login(credentials.lab_url(lab), token, _text(tls_ca)))
    _run_as_service()
    with contextlib.suppress(KeyboardInterrupt):
        joining.keep_joined(client, config, Access("", _text(tls_cert), _text(tls_key), _text(tls_ca)))


def login(
    url: Annotated[str, typer.Argument(metavar="URL", help="The lab's address.")],
    token: Annotated[
        str | None, typer.Option(envvar="RIDGELINE_TOKEN", help="The user token. Default: ask, or read standard input.")
    ] = None,
    tls_ca: Authority = None,
) -> None:
    """Make every command on this computer use a lab."""
    from ridgeline.cli.terminal import say
    from ridgeline.lab.login import Login, lab_url, save_login
    from ridgeline.lab.remote import RemoteLab

    if token is None:
        token = typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    given = Login(lab_url(url), token.strip(), _text(tls_ca))
    with RemoteLab(given) as lab:
        names = [machine.name for machine in lab.machines() if machine.state == "online"]
    save_login(given)
    say(f"Logged in to {given.url}. Online: {', '.join(names) or 'no machine yet'}.")


def logout() -> None:
    """Go back to measuring on this computer."""
    from ridgeline.home import home
    from ridgeline.lab.login import LOGIN_FILE

    (home() / LOGIN_FILE).unlink(missing_ok=True)
    print("Logged out.")
