"""Keeps a machine in a lab as a guest: it asks for orders over HTTP, and so needs neither Ray nor an open port."""

import contextlib
import http.client
import json
import logging
import os
import secrets
import ssl
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, partial
from http import HTTPStatus
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from ridgeline_agents.agent import Agent
from ridgeline_agents.protocol import codec, guests
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import ChunkHeader
from ridgeline_agents.protocol.guests import Joining, Order, OrderKind, Welcome
from ridgeline_agents.protocol.tasks import Reply
from ridgeline_agents.transports import in_thread, result_of

# What only a person can mend. After any other failure, a guest tries again.
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)

KEY_FILE = "guest.key"
# An abort that comes just before its task starts is missed, so it is repeated this often.
ABORT_AGAIN_S = 0.2
log = logging.getLogger("ridgeline")


class Refused(Exception):
    """The lab will not have this guest. The message says what to do."""


class LabAway(Exception):
    """The lab cannot be reached, or has ended the session."""


class Untrusted(LabAway):
    """The certificate is not one that this guest trusts. On a strange network, it may be a sign-in page's."""


@dataclass(frozen=True)
class LabAddress:
    url: str
    token: str = field(repr=False)
    tls_ca: str | None = None

    @cached_property
    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.tls_ca)


class LabConnection:
    """For one thread. It stays open between requests, uses no proxy, and follows no redirect."""

    def __init__(self, lab: LabAddress, session: str) -> None:
        self._url = lab.url
        self._headers = {"Authorization": f"Bearer {lab.token}", guests.SESSION_HEADER: session}
        parts = urlsplit(lab.url)
        self._prefix = parts.path + guests.ROUTES
        self._http = http.client.HTTPConnection(parts.netloc, timeout=guests.PATIENCE_S)
        if parts.scheme == "https":
            self._http = http.client.HTTPSConnection(parts.netloc, timeout=guests.PATIENCE_S, context=lab.trust)

    def close(self) -> None:
        self._http.close()

    def post(self, route: str, body: str = "") -> bytes:
        try:
            self._http.request("POST", f"{self._prefix}/{route}", body.encode(), self._headers)
            response = self._http.getresponse()
            content = response.read()
        except ssl.SSLCertVerificationError as error:
            untrusted = f"The certificate of {self._url} is not trusted: {error.verify_message}. See --tls-ca."
            raise Untrusted(untrusted) from None
        except (OSError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or str(error) or "it does not answer"
            raise LabAway(f"Cannot reach the lab at {self._url}: {why.rstrip('.')}.") from None
        if response.status != HTTPStatus.OK:
            raise self._failure(response.status, content)
        return content

    def _failure(self, status: int, content: bytes) -> Exception:
        try:
            detail = str(json.loads(content)["detail"])
        except (ValueError, LookupError, TypeError):  # a proxy's page, or a strange network's
            return LabAway(f"{self._url} does not answer as a Ridgeline lab does (HTTP {status}).")
        if status == HTTPStatus.NOT_FOUND:
            detail = f"The lab at {self._url} is too old for guests, or is no Ridgeline lab."
        return Refused(detail) if status in REFUSALS else LabAway(detail)


def own_key(home: Path) -> str:
    """The secret by which a lab knows this machine again. It is made on first use."""
    path = home / KEY_FILE
    home.mkdir(parents=True, exist_ok=True)
    if not path.exists() or not path.read_bytes().strip():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_hex(32))
    return path.read_bytes().strip().hex()


class Guest:
    """A session lasts from a joining to the first failure. One thread asks for orders, and another carries each out."""

    def __init__(self, lab: LabAddress, joining: Joining, agent: Agent) -> None:
        self._lab = lab
        self._joining = joining
        self._agent = agent
        # Empty between sessions.
        self._session = ""
        self._has_joined = False
        self._last_trouble = ""

    def _post(self, route: str, body: str = "") -> bytes:
        with contextlib.closing(LabConnection(self._lab, self._session)) as connection:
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
        if self._session:
            self._post(f"reply/{order.number}", reply)

    def _join_and_work(self) -> NoReturn:
        self._session = codec.decode(Welcome, self._post("join", codec.encode(self._joining))).session
        log.info("Joined %s as %s, a guest. Looking for devices.", self._lab.url, self._joining.name)
        self._has_joined, self._last_trouble = True, ""
        connection = LabConnection(self._lab, self._session)
        work: Future[None] | None = None
        try:
            while True:
                order = codec.decode(Order, connection.post("order"))
                if order.kind == OrderKind.ABORT:
                    self._agent.abort()
                elif order.kind != OrderKind.WAIT:
                    work = in_thread(partial(self._carry_out, order))
                elif work and work.done():
                    work.result()  # a reply that did not arrive ends the session, or the lab would wait for ever
        finally:
            self._session = ""
            while work and not work.done():
                self._agent.abort()
                time.sleep(ABORT_AGAIN_S)
            connection.close()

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
