"""Admits guests, and reaches them: each call leaves an order for the guest to fetch, and waits for its reply.

They all share one token, so each is told apart by a key of its own, which keeps its name for it.
"""

import math
import re
import secrets
import threading
import time
from dataclasses import dataclass, replace

from ridgeline.core.errors import RidgelineError
from ridgeline.measure.links.link import GONE, AgentLost, read_reply
from ridgeline.measure.links.members import Member, Members
from ridgeline_agents.protocol import codec, guests
from ridgeline_agents.protocol.devices import Host
from ridgeline_agents.protocol.enums import DeviceKind, Transport
from ridgeline_agents.protocol.files import ChunkHeader, digest
from ridgeline_agents.protocol.guests import Order, OrderKind
from ridgeline_agents.protocol.tasks import Reply

# How often a waiting call asks whether the guest has fallen silent.
PATIENCE_S = 2
# A chunk in transit keeps trials off the head's machine, so a guest cannot take for ever over one.
CHUNK_LIMIT_S = 600
# Far more than a real machine has to say.
MAX_DESCRIPTION_BYTES = 2**18
MOST_DEVICES = 64
MOST_CORES = 4096
MAX_TEXT_CHARS = 200
# Each has a thread in the lab.
MOST_GUESTS = 2000
LEAST_KEY_CHARS = 32
REPLACED = "Another agent has joined with this one's name and key. If it is another machine, give it a --name."


@dataclass
class Call:
    order: Order
    chunk: bytes
    fetched: bool = False
    reply: bytes | None = None


def _check_description(host: Host) -> None:
    """Raises CodecError for what no machine has, since sweeps are planned from it and everyone is shown it."""
    devices = host.devices
    if not 0 < len(devices) <= MOST_DEVICES or devices[0].kind != DeviceKind.CPU:
        raise codec.CodecError(f"a machine has a CPU, and at most {MOST_DEVICES} devices")
    if len({device.key for device in devices}) < len(devices):
        raise codec.CodecError("two devices have one key")
    if not all(device.cores is None or 0 < device.cores <= MOST_CORES for device in devices):
        raise codec.CodecError(f"a device has 1 to {MOST_CORES} cores")
    texts = [host.system, host.architecture or "", *host.labels, *host.labels.values()]
    texts += [text for device in devices for text in (device.key, device.name)]
    if not all(text.isprintable() and len(text) <= MAX_TEXT_CHARS for text in texts):
        raise codec.CodecError(f"a name or a label is up to {MAX_TEXT_CHARS} characters, with no control character")


class GuestLink:
    """The member's thread makes the calls of a Link, one at a time. The server's routes use the other methods."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self._call: Call | None = None
        self._orders_given = 0
        self._abort_is_due = False

    def _ask(self, kind: OrderKind, message: str = "", chunk: bytes = b"", limit_s: float = math.inf) -> bytes:
        self._orders_given += 1
        self._abort_is_due = False
        self._call = call = Call(Order(kind, self._orders_given, message), chunk)
        self.member.ring()
        deadline = time.monotonic() + limit_s
        try:
            while self.member.alive() and call.reply is None:
                self.member.woken.wait(PATIENCE_S)  # a reply sets it, and so does leaving
                self.member.woken.clear()  # no news of work is lost: the member's thread looks again after any call
                if time.monotonic() > deadline and call.reply is None:
                    self.member.leave()
        finally:
            self._call = None
        if call.reply is None:
            raise AgentLost(GONE)
        return call.reply

    def describe(self) -> Host:
        """Whatever the guest says, its id and name are those under which it joined."""
        described = self._ask(OrderKind.DESCRIBE)
        try:
            if len(described) > MAX_DESCRIPTION_BYTES:
                raise codec.CodecError(f"it is over {MAX_DESCRIPTION_BYTES:,} bytes")
            host = codec.decode(Host, described)
            _check_description(host)
        except codec.CodecError as error:
            refusal = f"The lab refused this machine's description: {error}."
            self.member.leave(refusal)
            raise AgentLost(refusal) from None
        return replace(host, id=self.member.machine_id, name=self.member.name)

    def answer(self, message: str) -> str:
        return self._ask(OrderKind.ANSWER, message).decode(errors="replace")

    def store(self, header: ChunkHeader, chunk: bytes) -> Reply:
        return read_reply(Reply, self._ask(OrderKind.STORE, codec.encode(header), chunk, CHUNK_LIMIT_S))

    def abort(self) -> None:
        self._abort_is_due = True
        self.member.ring()

    def close(self) -> None:
        """The guest stops its own task when it finds that its session has ended."""

    def has_order(self) -> bool:
        call = self._call
        return call is not None and (self._abort_is_due or not call.fetched)

    def take_order(self) -> Order:
        call = self._call
        if call and not call.fetched:
            call.fetched = True
            return call.order
        if call and self._abort_is_due:
            self._abort_is_due = False
            return Order(OrderKind.ABORT)
        return Order(OrderKind.WAIT)

    def open_call(self, number: int) -> Call | None:
        """The one with that order, if it still awaits its reply."""
        call = self._call
        return call if call and call.order.number == number and call.reply is None else None

    def deliver(self, number: int, reply: bytes) -> None:
        """A second reply to one order is dropped."""
        if call := self.open_call(number):
            call.reply = reply
            self.member.woken.set()


def _machine_id(joining: guests.Joining, is_trusted: bool) -> str:
    if is_trusted and re.fullmatch(r"mac_[0-9a-f]{20}", joining.machine_id or ""):
        return joining.machine_id or ""
    if len(joining.key) < LEAST_KEY_CHARS:
        raise RidgelineError("This guest's key is damaged. Delete its guest.key.")
    return "mac_" + digest(["guest", joining.key, joining.name])[:20]


class Guests:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._admitting = threading.Lock()
        # By session. A machine has its latest, and the one before, whose guest may have yet to hear why it ended.
        self._links: dict[str, GuestLink] = {}

    def find(self, session: str) -> GuestLink | None:
        return self._links.get(session)

    def admit(self, joining: guests.Joining, is_trusted: bool) -> guests.Welcome:
        """`is_trusted` is for the agent token, whose holder can do anything in the lab already."""
        if problem := guests.name_problem(joining.name):
            raise RidgelineError(problem)
        machine_id = _machine_id(joining, is_trusted)
        member = Member(machine_id, joining.name, label=secrets.token_hex(16), transport=Transport.HTTP)
        link, session = GuestLink(member), secrets.token_hex(24)
        with self._admitting:
            if not is_trusted:
                self._check_may_join(member)
            earlier = [old for old, its in self._links.items() if its.member.machine_id == machine_id]
            if earlier and self._links[earlier[-1]].member.alive():  # as when a laptop wakes on another network
                self._links[earlier[-1]].member.leave(REPLACED)
            self._members.join(member, lambda label, alive: link)
            for old in earlier[:-1]:
                del self._links[old]
            self._links[session] = link
        return guests.Welcome(session)

    def _check_may_join(self, member: Member) -> None:
        holders = self._members.ids_named(member.name)
        if member.machine_id in holders:
            return
        if holders:
            raise RidgelineError(
                f"The name {member.name} belongs to another machine. Choose another --name. "
                "If that machine is gone or has lost its key, a user can free the name with `ridgeline forget`."
            )
        if len({link.member.machine_id for link in self._links.values()}) >= MOST_GUESTS:
            raise RidgelineError(f"The lab has admitted its limit of {MOST_GUESTS:,} guests since it started.")
