"""A lab on one computer, for the fault tests: a head with PostgreSQL, two agents and a laptop.

With `namespaces` each is a network namespace on a private bridge with no route out, which needs root and iproute2.
Without, they share loopback. `make test-faults` runs the first kind and `make test` the second.
"""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from ridgeline import RidgelineError
from ridgeline_agents.transports.ray import free_port

HOSTS = ("head", "a", "b", "laptop")
USER_TOKEN, AGENT_TOKEN = "test-user-token", "test-agent-token"


def postgres_folder():
    found = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    """A private server on a Unix socket, which every namespace can reach."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pg-", dir="/tmp"))
        self._user = "nobody" if os.geteuid() == 0 else None
        (self.folder / "password").write_text("secret")
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "admin", "-E", "UTF8", "--no-sync", "-A", "scram-sha-256", "--pwfile=password")
        self.start()

    def _run(self, program, *arguments):
        command = [postgres_folder() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL, env={})

    def start(self):
        self._run("pg_ctl", "-l", "log", "-o", f"-k {self.folder} -h ''", "start")

    def stop(self):
        self._run("pg_ctl", "-m", "immediate", "stop")

    def url(self, database="postgres", user="admin"):
        return f"postgresql://{user}:secret@/{database}?host={self.folder}"

    def new_database(self, powerful=True):
        import psycopg

        name = f"lab_{os.urandom(4).hex()}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret' {'SUPERUSER' if powerful else ''}")
            connection.execute(f"CREATE DATABASE {name} OWNER {name}")
        return self.url(name, name)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


class Relay:
    """Forwards a loopback port, and can be cut. It stands in for a cable where there are no namespaces."""

    def __init__(self, target):
        self._target, self._open, self.cut = target, [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near = self._listener.accept()[0]
            try:
                if self.cut:
                    raise OSError
                far = socket.create_connection(("127.0.0.1", self._target))
            except OSError:
                near.close()
                continue
            self._open += [near, far]
            for pair in ((near, far), (far, near)):
                threading.Thread(target=self._pump, args=pair, daemon=True).start()

    @staticmethod
    def _pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def set_cut(self, cut):
        self.cut = cut
        while cut and self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)


def _ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Lab:
    def __init__(self, folder, database_url, namespaces):
        self.folder, self.database_url, self.namespaces = folder, database_url, namespaces
        self.processes, self._name, self.port = {}, f"rl{os.getpid()}", free_port()
        self.head_ip = "10.77.0.1" if namespaces else "127.0.0.1"
        self.url = f"http://{self.head_ip}:{self.port}"
        self._relay = None if namespaces else Relay(self.port)
        if namespaces:
            self._wire()

    def _wire(self):
        switch = f"{self._name}-switch"
        _ip(f"netns add {switch}")
        _ip(f"-n {switch} link add switch up type bridge")
        for number, host in enumerate(HOSTS, 1):
            inside = f"-n {self._name}-{host}"
            _ip(f"netns add {self._name}-{host}")
            _ip(f"-n {switch} link add to-{host} up master switch type veth peer eth0 netns {self._name}-{host}")
            for step in (f"addr add 10.77.0.{number}/24 dev eth0", "link set eth0 up", "link set lo up"):
                _ip(f"{inside} {step}")

    def partition(self, cut):
        """Cut agent `a` off, or heal the cut. On the bridge, packets vanish without a word."""
        if self.namespaces:
            _ip(f"-n {self._name}-switch link set to-a {'nomaster' if cut else 'master switch'}")
        else:
            self._relay.set_cut(cut)

    def popen(self, host, *arguments, program=("-m", "ridgeline"), **options):
        home = self.folder / host
        home.mkdir(exist_ok=True)
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RIDGELINE_")}
        variables |= {"RIDGELINE_HOME": str(home), "RIDGELINE_LOCK_DIR": str(home), "TEST_MARK": str(home)}
        variables |= {"RIDGELINE_TOKEN": USER_TOKEN} if host in ("head", "laptop") else {}
        variables |= {"RIDGELINE_AGENT_TOKEN": AGENT_TOKEN} if host != "laptop" else {}
        variables |= {"RIDGELINE_DB": self.database_url} if host == "head" else {"RIDGELINE_LAB": self.url}
        enter = ["ip", "netns", "exec", f"{self._name}-{host}"] if self.namespaces else []
        command = [*enter, sys.executable, *program, *map(str, arguments)]
        return subprocess.Popen(command, env=variables, text=True, **options)

    def start(self, host):
        url = f"http://127.0.0.1:{self._relay.port}" if self._relay and host == "a" else self.url
        serve = ("serve", "--host", self.head_ip, "--port", self.port)
        arguments = serve if host == "head" else ("agent", "--lab", url, "--name", host, "--label", f"rack={host}")
        with (self.folder / f"{host}.log").open("a") as log:
            self.processes[host] = self.popen(host, *arguments, stdout=log, stderr=log)

    def wait_for(self, remote, count):
        """Until so many machines are online."""
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline:
            with contextlib.suppress(RidgelineError):
                if sum(machine.state == "online" for machine in remote.machines()) >= count:
                    return
            time.sleep(0.5)
        raise TimeoutError(f"fewer than {count} machines joined")

    def processes_of(self, host):
        """All that a host's command started, found by a variable that they inherit."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == str(self.folder / host):
                    found.append(process)
        return found

    def kill(self, host):
        process = self.processes.pop(host)
        process.kill()
        process.wait()

    def close(self):
        for host in list(self.processes):
            self.kill(host)
        for host in (*HOSTS, "switch") if self.namespaces else ():
            _ip(f"netns del {self._name}-{host}")
