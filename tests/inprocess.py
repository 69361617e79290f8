"""A served lab inside the test's process."""

import contextlib
import math
import socket
import threading
from types import SimpleNamespace

import uvicorn

from processes import until
from ridgeline.lab.served import ServedLab
from ridgeline.machine.joining import Invitation, versions
from ridgeline.server.app import build
from ridgeline_agents.agent import Agent, AgentConfig
from ridgeline_agents.machine import host

UPLOAD_LIMIT = 10**6


@contextlib.contextmanager
def served():
    agents = {}
    with ServedLab(lambda label, alive: agents[label]) as lab, socket.create_server(("127.0.0.1", 0)) as listener:

        def join(name, kind=Agent, **config):
            agents[name] = kind(AgentConfig(name, str(lab.home.parent / name), **config))
            lab.join(host.machine_id(name), name, name)
            until(lambda: any(machine.name == name and machine.state == "online" for machine in lab.machines()))
            lab.member(name).heard = math.inf
            return agents[name]

        app = build(lab, Invitation("127.0.0.1:1", "ray-secret", False, versions()), ("user", "agent"), UPLOAD_LIMIT)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=0.1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield SimpleNamespace(lab=lab, join=join, url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()
