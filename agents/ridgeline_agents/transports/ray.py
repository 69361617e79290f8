"""Starts a Ray node that calls no outside host, distorts no trial, and dies with its owner."""

import json
import os
import secrets
import shutil
import site
import socket
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ridgeline_agents.agent import Agent, AgentConfig, public_variables
from ridgeline_agents.machine.slot import lock_folder
from ridgeline_agents.processes.runner import log_tail
from ridgeline_agents.protocol import codec
from ridgeline_agents.systems import control
from ridgeline_agents.transports import ray_start

LOOPBACK = "127.0.0.1"
# Its value is new with every start, so that a node which Ray has not yet found dead gets no more work.
NODE_LABEL = "ridgeline-node"
# Ray routes an actor that needs no resource through a random node, which may be a dead one.
AGENT_RESOURCE = "agent"
# Files travel in small chunks, and Ray never gives this memory back. 75 MiB is its minimum.
OBJECT_STORE_BYTES = 100 * 2**20
# A node that cannot reach its head, or lacks its TLS settings, would retry for minutes.
START_TIMEOUT_S = 60
# How often the log is read meanwhile.
START_POLL_S = 0.02
# In a node's folder.
TOKEN_FILE = "token"
AGENT_FILE = "agent.json"
LOG_FILE = "log"

RAY_SETTINGS = {
    # No outside traffic. The third keeps Ray from finding its address by way of a public DNS server.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Or a call after the end would start another Ray, with none of these settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    # What a trial would inherit from a worker.
    "RAY_worker_niceness": "0",
    "RAY_worker_oom_score_adjustment": "0",
    "RAY_NUM_THREADS_ENV_VARS": "",
    "RAY_memory_monitor_refresh_ms": "0",
    # Timers that would wake beside a measurement.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "5000",
    "RAY_kill_idle_workers_interval_ms": "5000",
    "RAY_local_fs_monitor_interval_ms": "10000",
    "RAY_object_manager_timer_freq_ms": "1000",
    "RAY_debug_dump_period_milliseconds": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "-1",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
NODE_ARGUMENTS = (
    f"--object-store-memory={OBJECT_STORE_BYTES}",
    "--include-log-monitor=false",
    "--num-cpus=0",
    "--num-gpus=0",
    "--min-worker-port=0",
    "--max-worker-port=0",
)
# On a node with an agent, the agent's worker starts with the node, and not only when the first task comes.
EARLY_WORKER = {"RAY_enable_worker_prestart": "1", "RAY_preload_python_modules": __name__}


@dataclass(frozen=True)
class Access:
    """Ray's token, which lets its holder run code on every node, and the files for mutual TLS."""

    token: str
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None

    def tls_variables(self) -> dict[str, str]:
        if not (self.tls_cert and self.tls_key and self.tls_ca):
            return {}
        files = {
            "RAY_TLS_SERVER_CERT": self.tls_cert,
            "RAY_TLS_SERVER_KEY": self.tls_key,
            "RAY_TLS_CA_CERT": self.tls_ca,
        }
        return {name: os.path.abspath(path) for name, path in files.items()} | {"RAY_USE_TLS": "1"}


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class NodeAgent(Agent):
    """The agent as a Ray actor. Its settings come from the node that it lands on."""

    def __init__(self) -> None:
        super().__init__(codec.decode(AgentConfig, Path(os.environ["RIDGELINE_AGENT_CONFIG"]).read_bytes()))


def _node_variables(folder: Path, access: Access) -> dict[str, str]:
    """The environment of a node whose home is `folder`."""
    locations = {
        "RIDGELINE_LOCK_DIR": str(lock_folder()),
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_TOKEN_PATH": str(folder / TOKEN_FILE),
        "RIDGELINE_AGENT_CONFIG": str(folder / AGENT_FILE),
    }
    return public_variables() | RAY_SETTINGS | access.tls_variables() | locations


class Node:
    """A running `ray start`. With `agent`, the node offers this machine for trials."""

    def __init__(self, ip: str, access: Access, arguments: list[str], agent: AgentConfig | None) -> None:
        self.label = secrets.token_hex(16)
        # Ray's socket paths must fit in 107 bytes, which rules out RIDGELINE_HOME and long TMPDIRs.
        self.folder = Path(tempfile.mkdtemp(prefix="rl-", dir="/tmp"))
        # With this file in its home, Ray skips its requests to the clouds' metadata addresses.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        (self.folder / TOKEN_FILE).write_text(access.token)
        arguments = [*arguments, *NODE_ARGUMENTS, f"--node-ip-address={ip}", f"--temp-dir={self.folder / 'ray'}"]
        variables = _node_variables(self.folder, access)
        if agent:
            variables |= EARLY_WORKER
            (self.folder / AGENT_FILE).write_text(codec.encode(agent))
            arguments.append(f"--labels={NODE_LABEL}={self.label}")
            arguments.append(f"--resources={json.dumps({AGENT_RESOURCE: 100})}")
        with (self.folder / LOG_FILE).open("wb") as log:
            command = [sys.executable, "-m", ray_start.__name__, str(self.folder), ip, *arguments]
            self._family = control.start(command, folder=self.folder, log=log, variables=variables)
        self.process = self._family.process

    def wait_until_up(self) -> bool:
        """False if Ray gave up, or took too long."""
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            if b"Ray runtime started" in (self.folder / LOG_FILE).read_bytes():
                return True
            time.sleep(START_POLL_S)
        return False

    def last_words(self) -> str:
        return log_tail(self.folder / LOG_FILE)

    def close(self) -> None:
        self._family.close()
        shutil.rmtree(self.folder, ignore_errors=True)
