"""The channel over which the agent gives a child its turns. Each message is one byte."""

from __future__ import annotations

from enum import Enum

from ridgeline_agents.systems import control


class Message(Enum):
    # From the agent: do the next step.
    GO = b"g"
    # From the agent: there are no more turns.
    FINISH = b"f"
    # From the child: the step is done.
    DONE = b"d"


class TurnChannel:
    """The child's end. `descriptor` is of the channel that it inherited."""

    def __init__(self, descriptor: int) -> None:
        self._channel = control.inherited_channel(descriptor)

    def wait_for_turn(self) -> bool:
        """Say that the last step is done, and sleep until the next. False if there is none."""
        self._channel.send(Message.DONE.value)
        return self._channel.receive() == Message.GO.value
