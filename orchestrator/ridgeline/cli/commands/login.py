"""Make every command on this computer use a lab."""

import sys
from typing import Annotated

import typer

from ridgeline.cli.terminal import say
from ridgeline.cli.tls import Authority, path_text
from ridgeline.lab.login import Login, lab_url, save_login
from ridgeline.lab.remote import RemoteLab

PLACE = 200


def run(
    url: Annotated[str, typer.Argument(metavar="URL", help="The lab's address.")],
    token: Annotated[
        str | None, typer.Option(envvar="RIDGELINE_TOKEN", help="The user token. Default: ask, or read standard input.")
    ] = None,
    tls_ca: Authority = None,
) -> None:
    if token is None:
        token = typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    given = Login(lab_url(url), token.strip(), path_text(tls_ca))
    with RemoteLab(given) as lab:
        names = [machine.name for machine in lab.machines() if machine.state == "online"]
    save_login(given)
    say(f"Logged in to {given.url}. Online: {', '.join(names) or 'no machine yet'}.")
