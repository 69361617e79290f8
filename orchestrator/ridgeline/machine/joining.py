"""`ridgeline agent`: keeps this machine in a lab, through restarts of either side and partitions between them."""

import logging
import socket
import sys
import time
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from urllib.parse import urlsplit

from ridgeline.coordinator.ray_link import ray_version
from ridgeline.errors import RidgelineError
from ridgeline.lab.client import Client, Unreachable
from ridgeline_agents.agent import AgentConfig
from ridgeline_agents.machine import host
from ridgeline_agents.transports.ray import Access, Node

# The lab holds each report open this long, so that either side notices at once when the other's process ends.
HOLD_S = 10
# An agent stops its trial before the lab gives it up for silence.
PATIENCE_S = 25
RETRY_S = 2
log = logging.getLogger("ridgeline")


@dataclass(frozen=True)
class Invitation:
    """How to join a lab's Ray cluster, and the versions that must match."""

    ray_address: str
    ray_token: str
    ray_tls: bool
    versions: dict[str, str]


@dataclass(frozen=True)
class Arrival:
    """An agent whose Ray node is up. The token shows which start of the lab it joined."""

    machine_id: str
    name: str
    label: str
    ray_token: str


def versions() -> dict[str, str]:
    return {"Python": "{}.{}".format(*sys.version_info), "Ray": ray_version(), "Ridgeline": version("ridgeline")}


def check_invitation(invitation: Invitation, access: Access) -> None:
    for name, mine in versions().items():
        if (theirs := invitation.versions.get(name)) != mine:
            fixes = {
                "Python": f"Install Ridgeline in an environment made with python{theirs}.",
                "Ray": f"Run: pip install ray=={theirs}",
                "Ridgeline": f"Install Ridgeline {theirs} here, or upgrade the whole lab.",
            }
            raise RidgelineError(f"The lab runs {name} {theirs} and this machine {name} {mine}. {fixes[name]}")
    if invitation.ray_tls and not access.tls_variables():
        raise RidgelineError("This lab's Ray uses TLS. Add --tls-cert, --tls-key and --tls-ca.")


def _own_address(ray_address: str) -> str:
    """The address from which this machine reaches the head."""
    head = urlsplit(f"//{ray_address}")
    try:
        with socket.create_connection((head.hostname, head.port or 0), timeout=5) as probe:
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Unreachable(f"The lab answers, but not its Ray at {ray_address}: {error}. Check the firewall.") from None


def _one_stay(client: Client, config: AgentConfig, access: Access) -> None:
    offered = client.send("GET", "/agent/invitation", PATIENCE_S).json()
    invitation = Invitation(**{name: offered[name] for name in Invitation.__dataclass_fields__})
    check_invitation(invitation, access)
    access = replace(access, token=invitation.ray_token) if invitation.ray_tls else Access(invitation.ray_token)
    node = Node(_own_address(invitation.ray_address), access, [f"--address={invitation.ray_address}"], config)
    try:
        if not node.wait_until_up():
            raise Unreachable(f"Ray did not start: {node.last_words()}")
        identity = Arrival(host.machine_id(config.name), config.name, node.label, invitation.ray_token)
        client.send("POST", "/agent/join", PATIENCE_S, json=asdict(identity))
        log.info("Joined %s as %s.", client.url, config.name)
        while node.process.poll() is None:
            client.send("POST", f"/agent/report/{node.label}", PATIENCE_S)
        raise Unreachable(f"Ray stopped: {node.last_words()}")
    finally:
        node.stop()


def keep_joined(client: Client, config: AgentConfig, access: Access) -> None:
    """Runs until interrupted, or until something is wrong that only a person can fix."""
    said = None
    while True:
        start = time.monotonic()
        try:
            _one_stay(client, config, access)
        except Unreachable as error:
            if str(error) != said or time.monotonic() - start > PATIENCE_S:
                log.warning("%s Trying again.", said := str(error))
        time.sleep(RETRY_S)
