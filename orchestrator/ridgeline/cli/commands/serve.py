"""Run a lab's coordinator and HTTP API."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from ridgeline.cli.service import run_as_service
from ridgeline.cli.tls import Cert, Key, file_option, path_text
from ridgeline.errors import RidgelineError
from ridgeline.home import home
from ridgeline.server import serving

PLACE = 180


def run(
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
    tls_ca: Annotated[Path | None, file_option("With an authority, Ray uses mutual TLS too.")] = None,
) -> None:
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

    run_as_service()
    tls = path_text(tls_cert), path_text(tls_key), path_text(tls_ca)
    with contextlib.suppress(KeyboardInterrupt):
        serving.serve(serving.Options(host, port, ray_ip, ray_port, int(max_upload_gb * 1e9), *tls), announce)
