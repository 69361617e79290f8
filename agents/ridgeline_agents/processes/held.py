"""A child that works only in the turns that it is given, and is held still between them."""

from typing import Generic

from ridgeline_agents.errors import JobError
from ridgeline_agents.processes.running import Reply, Running
from ridgeline_agents.processes.turns import Message
from ridgeline_agents.systems.interface import Channel


class Held(Generic[Reply]):
    """A child that only waited for its turn would not be still, since thread pools spin. So it is stopped."""

    def __init__(self, child: Running[Reply], channel: Channel) -> None:
        self.child = child
        self._channel = channel

    def wait_until_done(self, at_once: int = 1) -> None:
        """Sleep until its present step has ended, then stop it. Raises JobError if it ends instead.

        With several processes working `at_once`, it is allowed that many times as long.
        """
        answer = b""
        with self.child.waiting() as left_s:
            try:
                answer = self._channel.receive(left_s * at_once)
            except TimeoutError:
                self.child.expire()
        if answer != Message.DONE.value:
            self.child.reply()
            raise JobError("The process ended before its last turn.")
        self.child.family.hold()

    def _wake(self, message: Message) -> None:
        self._channel.send(message.value)  # if it has died, waiting for it will say how
        self.child.family.release()

    def give_turn(self) -> None:
        self._wake(Message.GO)
        self.wait_until_done()

    def release(self) -> None:
        """Let it run to its end, after which `child` has its reply."""
        self._wake(Message.FINISH)
