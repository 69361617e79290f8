"""The coordinator's use of Ray: a head node, and an agent actor on each machine."""

import contextlib
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.lab.worker import AgentLost
from ridgeline_agents import node
from ridgeline_agents.agent import AgentConfig
from ridgeline_agents.protocol import Job, Outcome, Route

# Ray reads its token once a process, so every private cluster of this process shares one.
_PRIVATE_TOKEN = secrets.token_hex(32)


class RayLink:
    """An agent actor on one machine. It is made on first use, and anew after it dies."""

    def __init__(self, machine_id: str) -> None:
        self._machine_id = machine_id
        self._actor: Any = None

    def _call(self, method: str, *arguments: object) -> Any:
        import ray

        if self._actor is None:
            # No restarts or retries: a trial that Ray ran twice would be measured in secret.
            options = {"num_cpus": 0, "max_restarts": 0, "max_task_retries": 0, "max_concurrency": 2}
            placed = ray.remote(node.NodeAgent).options(
                label_selector={node.MACHINE_LABEL: self._machine_id}, **options
            )
            self._actor = placed.remote()
        try:
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except ray.exceptions.RayError as error:
            self._actor = None
            raise AgentLost(str(error).strip().splitlines()[-1]) from None

    def run(self, job: Job, route: Route) -> Outcome:
        outcome: Outcome = self._call("run", job, route)
        return outcome


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def head(ip: str, port: int, token: str, agent: AgentConfig | None) -> Iterator[node.Node]:
    """Start a Ray head, and connect this process to it."""
    with contextlib.ExitStack() as stack:
        started = node.Node.head(ip, port, token, agent)
        stack.callback(started.stop)
        stack.enter_context(_variables(node.RAY_SETTINGS | {"RAY_AUTH_TOKEN": token}))
        import ray

        if ray.is_initialized():
            raise RidgelineError("This process already uses Ray. Call ray.shutdown() first, or use a served lab.")
        node.pin_address(ip)
        if not started.wait_until_up():
            raise RidgelineError(f"Ray did not start: {started.last_words()}")
        if threading.current_thread() is threading.main_thread():  # ray.init replaces the handler
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(ray.shutdown)
        ray.init(
            address=f"{ip}:{port}",
            log_to_driver=False,
            logging_level="ERROR",
            _node_ip_address=ip,
            _temp_dir=str(started.folder / "ray"),
        )
        yield started


@contextlib.contextmanager
def private_agent(machine_id: str, config: AgentConfig) -> Iterator[RayLink]:
    """A one-node cluster on loopback, with this machine's agent."""
    with head(node.LOOPBACK, node.free_port(), _PRIVATE_TOKEN, config):
        yield RayLink(machine_id)
