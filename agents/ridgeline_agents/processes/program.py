"""What a child process can run, and the two files and the channel through which it talks with the agent."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ridgeline_agents.protocol.enums import FailureCode, Status
from ridgeline_agents.systems import control

ProgramRequest = TypeVar("ProgramRequest")
ProgramReply = TypeVar("ProgramReply")

# Raised when a child process could misread a request.
PROTOCOL_VERSION = 4
# Files, because native runtimes write to standard output.
REQUEST_FILE = "request.json"
RESULT_FILE = "result.json"
# The agent tells a child to do its next step, or that there are no more. The child says when a step is done.
GO, FINISH, DONE = b"g", b"f", b"d"


@dataclass(frozen=True)
class Program(Generic[ProgramRequest, ProgramReply]):
    """A function that takes a `request` and returns a `reply`. The child reads the request by its annotation.

    It is the `run` of `module`, unless that names another, as in `package.module:function`.
    `failure` is how a reason begins, when no step inside the program has given a closer one.
    """

    module: str
    request: type[ProgramRequest]
    reply: type[ProgramReply]
    failure: str = "The model could not be run"


@dataclass(frozen=True, kw_only=True)
class MakeRequest:
    """For a program that writes files into `folder`, and returns a `Product`."""

    folder: str = ""


@dataclass(frozen=True)
class RequestFile:
    version: int
    request: Any
    failure: str = ""


@dataclass(frozen=True)
class ResultFile:
    """Holds the `reply` if the status is `ok`, and otherwise the `reason`."""

    status: Status
    reason: str = ""
    reply: Any = None
    failure_code: FailureCode | None = None


class TurnChannel:
    """The child's end. `descriptor` is of the channel that it inherited."""

    def __init__(self, descriptor: int) -> None:
        self._channel = control.inherited_channel(descriptor)

    def wait_for_turn(self) -> bool:
        """Say that the last step is done, and sleep until the next. False if there is none."""
        self._channel.send(DONE)
        return self._channel.receive() == GO
