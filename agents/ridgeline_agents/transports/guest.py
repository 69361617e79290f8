"""Keeps a machine in a lab as a guest: it asks for orders over HTTP, and so needs neither Ray nor an open port."""

import contextlib
import logging
import os
import secrets
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import NoReturn

from ridgeline_agents.agent import Agent
from ridgeline_agents.protocol import codec, guests
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import ChunkHeader
from ridgeline_agents.protocol.guests import Joining, Order, OrderKind, Welcome
from ridgeline_agents.protocol.tasks import Reply
from ridgeline_agents.transports.lab_connection import LabAddress, LabAway, LabConnection, Refused, Untrusted
from ridgeline_agents.transports.waiting import in_thread, result_of

KEY_FILE = "guest.key"
# An abort that comes just before its task starts is missed, so it is repeated this often.
ABORT_AGAIN_S = 0.2
log = logging.getLogger("ridgeline")


def own_key(home: Path) -> str:
    """The secret by which a lab knows this machine again. It is made on first use."""
    path = home / KEY_FILE
    home.mkdir(parents=True, exist_ok=True)
    if not path.exists() or not path.read_bytes().strip():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_hex(32))
    return path.read_bytes().strip().hex()


class _Session:
    """From one joining to the first failure. This thread asks for orders, and another carries each out."""

    def __init__(self, lab: LabAddress, welcome: Welcome, agent: Agent) -> None:
        self._lab = lab
        self._id = welcome.session
        self._agent = agent
        self._work: Future[None] | None = None
        self._ended = threading.Event()

    def follow_orders(self, connection: LabConnection) -> NoReturn:
        try:
            while True:
                self._take(codec.decode(Order, connection.post("order")))
        finally:
            self._end()

    def _take(self, order: Order) -> None:
        if order.kind == OrderKind.ABORT:
            self._agent.abort()
        elif order.kind != OrderKind.WAIT:
            self._work = in_thread(lambda: self._carry_out(order))
        elif self._work and self._work.done():
            self._work.result()  # a reply that did not arrive ends the session, or the lab would wait for ever

    def _end(self) -> None:
        self._ended.set()
        while self._work and not self._work.done():
            self._agent.abort()
            time.sleep(ABORT_AGAIN_S)

    def _post(self, route: str, body: str = "") -> bytes:
        with contextlib.closing(LabConnection(self._lab, self._id)) as connection:
            return connection.post(route, body)

    def _reply_to(self, order: Order) -> str:
        if order.kind == OrderKind.DESCRIBE:
            described = self._agent.describe()
            log.info("Ready for sweeps, on: %s.", ", ".join(device.name for device in described.devices))
            return codec.encode(described)
        if order.kind == OrderKind.STORE:
            header = codec.decode(ChunkHeader, order.message)
            return codec.encode(self._agent.store(header, self._post(f"chunk/{order.number}")))
        return self._agent.answer(order.message)

    def _carry_out(self, order: Order) -> None:
        reply = self._reply_to(order)
        if len(reply) > guests.MAX_REPLY_BYTES:
            reply = codec.encode(Reply(Status.FAILED, "Its results are too large for a guest to send."))
        if not self._ended.is_set():
            self._post(f"reply/{order.number}", reply)


class Guest:
    def __init__(self, lab: LabAddress, joining: Joining, agent: Agent) -> None:
        self._lab = lab
        self._joining = joining
        self._agent = agent
        self._has_joined = False
        self._last_trouble = ""

    def _join_and_work(self) -> NoReturn:
        with contextlib.closing(LabConnection(self._lab)) as connection:
            welcome = codec.decode(Welcome, connection.post("join", codec.encode(self._joining)))
        log.info("Joined %s as %s, a guest. Looking for devices.", self._lab.url, self._joining.name)
        self._has_joined, self._last_trouble = True, ""
        with contextlib.closing(LabConnection(self._lab, welcome.session)) as connection:
            _Session(self._lab, welcome, self._agent).follow_orders(connection)

    def _note(self, trouble: str) -> None:
        """A lab that stays away is mentioned once, though the system's words for it vary from try to try."""
        gist, _, _ = trouble.partition(": ")
        if gist != self._last_trouble:
            log.warning("%s Trying again.", trouble)
        self._last_trouble = gist

    def _keep_joined(self) -> NoReturn:
        while True:
            try:
                self._join_and_work()
            except Refused:
                raise
            except LabAway as error:
                if isinstance(error, Untrusted) and not self._has_joined:
                    raise Refused(str(error)) from None
                self._note(str(error))
            except codec.CodecError:
                self._note(f"{self._lab.url} does not answer as a Ridgeline lab does.")
            except Exception:
                log.exception("The agent failed, and will join again.")
            time.sleep(guests.RETRY_S)

    def run(self) -> None:
        """Until interrupted, or until it raises Refused. Its trials die with the process."""
        result_of(in_thread(self._keep_joined))
