"""A child that works only in the turns that it is given, and is held still between them."""

import contextlib
import socket
from typing import Generic

from ridgeline_agents.errors import JobError
from ridgeline_agents.processes.running import Reply, Running
from ridgeline_agents.processes.turns import Message

# A timeout of zero would make the socket refuse to wait at all.
LEAST_WAIT_S = 1e-3


class Held(Generic[Reply]):
    """A child that only waited for its turn would not be still, since thread pools spin. So it is stopped."""

    def __init__(self, child: Running[Reply], channel: socket.socket) -> None:
        self.child = child
        self._channel = channel

    def wait_until_done(self, at_once: int = 1) -> None:
        """Sleep until its present step has ended, then stop it. Raises JobError if it ends instead.

        With several processes working `at_once`, it is allowed that many times as long.
        """
        answer = b""
        with self.child.waiting() as left_s:
            self._channel.settimeout(max(left_s * at_once, LEAST_WAIT_S))
            try:
                answer = self._channel.recv(1)
            except TimeoutError:
                self.child.expire()
            except ConnectionError:
                pass
        if answer != Message.DONE.value:
            self.child.reply()
            raise JobError("The process ended before its last turn.")
        self.child.family.hold()

    def _wake(self, message: Message) -> None:
        with contextlib.suppress(ConnectionError):  # it has died, and waiting for it will say how
            self._channel.sendall(message.value)
        self.child.family.release()

    def give_turn(self) -> None:
        self._wake(Message.GO)
        self.wait_until_done()

    def release(self) -> None:
        """Let it run to its end, after which `child` has its reply."""
        self._wake(Message.FINISH)
