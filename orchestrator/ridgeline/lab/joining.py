"""Keeps this machine in a lab as a Ray node, through restarts of either side and partitions between them."""

import contextlib
import logging
import socket
import sys
import time
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from types import NoneType
from typing import NoReturn
from urllib.parse import urlsplit

from ridgeline.core.errors import RidgelineError, Unreachable
from ridgeline.lab.remote import CONNECT_S, Client
from ridgeline.measure.links.ray_link import ray_version, why_no_ray
from ridgeline_agents.agent import AgentConfig
from ridgeline_agents.machine import host
from ridgeline_agents.protocol.guests import PATIENCE_S, RETRY_S, build
from ridgeline_agents.transports.ray import Access, Node

# A restart of the lab can spoil one try.
RAY_TRIES = 2
log = logging.getLogger("ridgeline")


class NoRay(RidgelineError):
    """This machine cannot be a node of the lab's Ray. It could still be a guest."""


# What another version of each leads to, and its fix. Ridgeline's is first, since it rules out being a guest too.
MISMATCHES = {
    "Ridgeline": (RidgelineError, "Install Ridgeline {} here, or upgrade the whole lab."),
    "Python": (NoRay, "Install Ridgeline in an environment made with python{}."),
    "Ray": (NoRay, "Run: pip install ray=={}"),
}


class _RayFailed(Unreachable):
    """The lab is there, but this try did not get through to its Ray."""


@dataclass(frozen=True)
class Invitation:
    """How to join a lab's Ray cluster, and the versions that must match."""

    ray_address: str
    ray_token: str
    ray_tls: bool
    versions: dict[str, str]


@dataclass(frozen=True)
class JoinRequest:
    """An agent whose Ray node is up. The token shows which start of the lab it joined, and `build` what code it has."""

    machine_id: str
    name: str
    label: str
    ray_token: str
    build: str | None = None


def versions() -> dict[str, str]:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"Python": python, "Ray": ray_version(), "Ridgeline": version("ridgeline")}


def check_invitation(invitation: Invitation, access: Access) -> None:
    """Raises if this machine could not join, with what to do about it."""
    own = versions()
    for name, (error_type, fix) in MISMATCHES.items():
        mine, theirs = own[name], invitation.versions.get(name)
        if theirs != mine:
            raise error_type(f"The lab runs {name} {theirs} and this machine {name} {mine}. {fix.format(theirs)}")
    if invitation.ray_tls and not access.tls_variables():
        raise NoRay("This lab's Ray uses TLS. Add --tls-cert, --tls-key and --tls-ca.")


def _own_address(ray_address: str) -> str:
    """The address from which this machine reaches the head."""
    head = urlsplit(f"//{ray_address}")
    try:
        with socket.create_connection((head.hostname, head.port or 0), timeout=CONNECT_S) as probe:
            return str(probe.getsockname()[0])
    except OSError as error:
        raise _RayFailed(f"The lab answers, but not its Ray at {ray_address}: {error}. Check the firewall.") from None


def _was_never_reached(client: Client, node: Node) -> bool:
    """False too if the lab cannot say."""
    try:
        return client.get(f"/agent/unreached/{node.label}", bool, timeout_s=CONNECT_S)
    except RidgelineError:
        return False


def _report(client: Client, node: Node) -> NoReturn:
    try:
        while node.process.poll() is None:
            client.post(f"/agent/report/{node.label}", NoneType, timeout_s=PATIENCE_S)
        raise Unreachable(f"Ray stopped: {node.last_words()}")
    except Unreachable:
        if _was_never_reached(client, node):
            raise _RayFailed("The lab's Ray could not reach this machine. It needs open ports both ways.") from None
        raise


def _join_and_report(client: Client, config: AgentConfig, access: Access) -> NoReturn:
    """Join the lab, and keep saying so. Raises Unreachable when the lab or this machine's Ray node goes away."""
    invitation = client.get("/agent/invitation", Invitation, timeout_s=PATIENCE_S)
    check_invitation(invitation, access)
    address, token = invitation.ray_address, invitation.ray_token
    access = replace(access, token=token) if invitation.ray_tls else Access(token)
    with contextlib.closing(Node(_own_address(address), access, [f"--address={address}"], config)) as node:
        if not node.wait_until_up():
            raise _RayFailed(f"Ray did not start: {node.last_words()}")
        request = JoinRequest(host.machine_id(config.name), config.name, node.label, token, build())
        client.post("/agent/join", NoneType, body=asdict(request), timeout_s=PATIENCE_S)
        log.info("Joined %s as %s.", client.url, config.name)
        _report(client, node)


def keep_joined(client: Client, config: AgentConfig, access: Access, may_give_up: bool) -> None:
    """Runs until interrupted, or until something is wrong that only a person can fix. That may be NoRay."""
    if why := why_no_ray():
        raise NoRay(why)
    build()  # now, so that it is of the code that is running, whatever is installed later
    last_trouble, ray_failures = None, 0
    while True:
        start = time.monotonic()
        try:
            _join_and_report(client, config, access)
        except Unreachable as error:
            ray_failures = ray_failures + 1 if isinstance(error, _RayFailed) else 0
            if may_give_up and ray_failures == RAY_TRIES:
                raise NoRay(str(error)) from None
            # A lab that stays away is mentioned once, and not at every try.
            lasted_a_while = time.monotonic() - start > PATIENCE_S
            gist, _, _ = str(error).partition(": ")
            if lasted_a_while or gist != last_trouble:
                log.warning("%s Trying again.", error)
            last_trouble = gist
        time.sleep(RETRY_S)
