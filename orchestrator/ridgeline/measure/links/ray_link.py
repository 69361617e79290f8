"""The coordinator's use of Ray: a head node, and an agent actor on each machine."""

import contextlib
import importlib.util
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, cast

from ridgeline.core.errors import RidgelineError
from ridgeline.measure.links.link import GONE, AgentLost
from ridgeline_agents.protocol.devices import Host
from ridgeline_agents.protocol.files import ChunkHeader
from ridgeline_agents.protocol.tasks import Reply
from ridgeline_agents.transports import ray as node
from ridgeline_agents.transports.ray_start import pin_address

# Ray reads its token once a process.
RAY_TOKEN = secrets.token_hex(32)
# How often a waiting call asks whether its node is still there. Ray would wait for a dead one for ever.
PATIENCE_S = 2
# A node ends within about a second of its raylet. Any call to a head that has ended would hang for a minute.
DYING_S, DYING_POLL_S = 3, 0.1


def why_no_ray() -> str | None:
    """Why this machine cannot be a Ray node, if it cannot."""
    if sys.platform != "linux":
        return "Ray's clusters need Linux."
    return None if importlib.util.find_spec("ray") else "Ray is not installed here."


def ray_version() -> str:
    if why := why_no_ray():
        raise RidgelineError(f"{why} This machine can run local sweeps, use a lab or join one, but not serve one.")
    return version("ray")


class RayLink:
    """An agent actor on one node. It is made on first use, and anew after it dies."""

    def __init__(self, label: str, alive: Callable[[], bool]) -> None:
        self._label, self._alive = label, alive
        self._actor: Any = None

    def _call(self, method: str, *arguments: object) -> Any:
        import ray

        if not self._alive():
            raise AgentLost(GONE)
        if self._actor is None:
            # No restarts or retries: a trial that Ray ran twice would be measured in secret.
            options = {"num_cpus": 0, "max_restarts": 0, "max_task_retries": 0, "max_concurrency": 2}
            placed = ray.remote(node.NodeAgent).options(
                label_selector={node.NODE_LABEL: self._label}, resources={node.AGENT_RESOURCE: 1}, **options
            )
            self._actor = placed.remote()
        try:
            answer = getattr(self._actor, method).remote(*arguments)
            while not ray.wait([answer], timeout=PATIENCE_S)[0]:
                if not self._alive():
                    raise AgentLost(GONE)
            return ray.get(answer)
        except (ray.exceptions.RayError, OSError) as error:  # the second is from the pipe to our own raylet
            self._wait_in_case_node_is_ending()
            self.close()
            raise AgentLost(str(error).strip().splitlines()[-1]) from None

    def _wait_in_case_node_is_ending(self) -> None:
        deadline = time.monotonic() + DYING_S
        while self._alive() and time.monotonic() < deadline:
            time.sleep(DYING_POLL_S)

    def describe(self) -> Host:
        return cast(Host, self._call("describe"))

    def answer(self, message: str) -> str:
        return cast(str, self._call("answer", message))

    def store(self, header: ChunkHeader, chunk: bytes) -> Reply:
        return cast(Reply, self._call("store", header, chunk))

    def abort(self) -> None:
        import ray

        actor = self._actor
        if actor and ray.is_initialized():  # an abort or a close may come after the end
            actor.abort.remote()

    def close(self) -> None:
        import ray

        actor, self._actor = self._actor, None
        if actor and ray.is_initialized():
            ray.kill(actor)


@contextlib.contextmanager
def head(ip: str, port: int, access: node.Access) -> Iterator[node.Node]:
    """Start a Ray head, and connect this process to it. Ray's settings stay in the process's environment."""
    arguments = ["--head", f"--port={port}", "--include-dashboard=false", "--no-monitor"]
    with contextlib.closing(node.Node(ip, access, arguments, agent=None)) as started:
        os.environ.update(node.RAY_SETTINGS | access.tls_variables(), RAY_AUTH_TOKEN=access.token)
        import ray

        pin_address(ip)
        if not started.wait_until_up():
            raise RidgelineError(f"Ray did not start: {started.last_words()}")
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(
                address=f"{ip}:{port}",
                log_to_driver=False,
                logging_level="ERROR",
                _node_ip_address=ip,
                _temp_dir=str(started.folder / "ray"),
            )
            signal.signal(signal.SIGTERM, on_terminate)  # ray.init replaces the handler
            yield started
        finally:
            ray.shutdown()
