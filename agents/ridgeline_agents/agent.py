"""The agent: one a machine. It runs tasks one at a time and knows nothing of Ray or SQL."""

import base64
import contextlib
import errno
import os
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from ridgeline_agents import NO_TELEMETRY
from ridgeline_agents.errors import DISK_FULL, Cancelled, JobError
from ridgeline_agents.file_cache import CHUNK_BYTES, Files, delete
from ridgeline_agents.machine import discovery, host
from ridgeline_agents.machine.slot import refuse_to_wait, slot, slot_identity
from ridgeline_agents.processes import every
from ridgeline_agents.processes.runner import Runner
from ridgeline_agents.protocol import codec, tasks
from ridgeline_agents.protocol.devices import Host
from ridgeline_agents.protocol.enums import FailureCode, PowerSource, Status
from ridgeline_agents.protocol.files import ChunkHeader
from ridgeline_agents.protocol.tasks import AnyReply, AnyRequest, Reply, Task
from ridgeline_agents.systems import facts
from ridgeline_agents.tasks import TaskContext, group, probe

# Waking this often takes some microseconds from a trial.
TICK_S = 1.0
# A busy machine delays a tick by less than this, and no sleep is shorter.
LATE_S = 2.0

DEFAULT_CACHE_GB = 20.0
# A machine that freezes this often under one task is probably being frozen by it.
MOST_SLEEPS = 3
# Settings and tokens that a trial must not inherit.
PRIVATE_VARIABLES = re.compile(r"RAY_|RIDGELINE_|HF_TOKEN")


def _idle_clock_s() -> float:
    """It leaves out this process's own work, which can keep a thread waiting for Python's lock."""
    return time.time() - time.process_time()


class SleepWatch:
    """Notices that the machine slept, or was otherwise frozen, during a task.

    It looks for a gap in the wall clock, since the systems' own clocks of time asleep miss Windows's modern standby and
    a paused virtual machine.
    """

    def __init__(self, clock: Callable[[], float] = _idle_clock_s) -> None:
        self._clock = clock
        self._last_tick = clock()
        self.slept = False

    def tick(self, on_waking: Callable[[], None]) -> None:
        now = self._clock()
        self.slept |= now - self._last_tick > TICK_S + LATE_S
        self._last_tick = now
        if self.slept:
            on_waking()


def public_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not PRIVATE_VARIABLES.match(name)}


def trial_variables() -> dict[str, str]:
    """This process's environment, to be taken before Ray changes it. Child processes run in it."""
    return public_variables() | NO_TELEMETRY


@dataclass(frozen=True)
class AgentConfig:
    """Set by whoever runs the agent, never by a sweep."""

    name: str
    cache: str
    # The coordinator's own folder of models, if that is on this machine.
    shared_store: str | None = None
    cache_gb: float = DEFAULT_CACHE_GB
    labels: dict[str, str] = field(default_factory=dict)
    # The interpreter of each other environment, by name.
    pythons: dict[str, str] = field(default_factory=dict)
    # ONNX Runtime's providers from the settings file, as adapters are given them.
    providers: dict[str, Any] = field(default_factory=dict)
    # The environment of child processes.
    variables: dict[str, str] = field(default_factory=trial_variables)


def _read(request: tasks.ReadRequest, context: TaskContext) -> tasks.Piece:
    """Give a piece of a file that an examination offered."""
    cache = context.files.root.resolve()
    path = (cache / request.key / request.path).resolve()
    if not path.is_relative_to(cache) or not path.is_file():
        raise JobError("The file is no longer in the agent's cache.")
    with path.open("rb") as file:
        file.seek(request.offset)
        return tasks.Piece(Status.OK, base64=base64.b64encode(file.read(CHUNK_BYTES)).decode())


def _tidy(request: tasks.TidyRequest, context: TaskContext) -> tasks.Tidied:
    """Drop from the cache what the lab has no more use for, and what a killed task left."""
    gone, spared = set(request.gone), set(request.all_but or ())
    is_unwanted = gone.issuperset if request.all_but is None else spared.isdisjoint
    freed_bytes = context.files.drop(is_unwanted) + delete(context.runner.scratch())
    return tasks.Tidied(Status.OK, freed_bytes=freed_bytes)


# Each returns its task's reply, or raises JobError.
HANDLERS: dict[Task[Any, Any], Callable[[Any, TaskContext], Reply]] = {
    tasks.SIDE_BY_SIDE: group.side_by_side,
    tasks.PROBE: probe.run,
    tasks.READ: _read,
    tasks.TIDY: _tidy,
}


class Agent:
    def __init__(self, config: AgentConfig, on_wait: Callable[[], None] = lambda: None) -> None:
        """`on_wait` is called when a task finds the machine's slot taken."""
        self._config = config
        self._on_wait = on_wait
        shared = Path(config.shared_store) if config.shared_store else None
        self._files = Files(Path(config.cache) / "files", int(config.cache_gb * 1e9), shared)
        self._runner = self._new_runner()
        self._aborted = False
        self._context = TaskContext(self._files, self._runner, discovery.adapters(), config.pythons)

    def _new_runner(self) -> Runner:
        return Runner(self._config.variables, Path(self._config.cache) / "scratch")

    def describe(self, only: Collection[str] | None = None, wait: bool = True) -> Host:
        """This machine and its devices. With `only`, other runtimes are not looked for. `wait` is for the slot."""
        config = self._config
        with contextlib.ExitStack() as held:
            with contextlib.suppress(BlockingIOError):
                held.enter_context(slot() if wait else slot(refuse_to_wait))
                self._runner.clear_scratch()
            devices = discovery.survey(self._new_runner, pythons=config.pythons, providers=config.providers, only=only)
        return Host(
            id=host.machine_id(config.name),
            name=config.name,
            system=facts.description(),
            devices=devices,
            labels=config.labels,
            architecture=facts.architecture(),
        )

    def answer(self, message: str) -> str:
        """Take a task's request as JSON, and return its reply as JSON."""
        try:
            task, request = tasks.decode_request(message)
        except codec.CodecError as error:
            return codec.encode(Reply(Status.FAILED, f"{self._config.name} could not read the task: {error}."))
        return codec.encode(self.run(task, request))

    def run(self, task: Task[AnyRequest, AnyReply], request: AnyRequest) -> AnyReply:
        """Do one task, once the machine's slot is free. A failure is a reply, never an exception.

        If the machine sleeps meanwhile, what was measured is discarded, and the task is done again.
        """
        self._aborted = False
        with slot(self._on_wait):
            for _ in range(MOST_SLEEPS):
                watch = SleepWatch()
                tick = partial(watch.tick, on_waking=self._runner.abort)
                with every(TICK_S, tick):
                    reply = self._run_once(task, request)
                tick()
                if not watch.slept:
                    return reply
        reason = f"The machine slept or froze {MOST_SLEEPS} times while running this."
        return task.reply(Status.FAILED, reason, failure_code=FailureCode.SLEPT)

    def _run_once(self, task: Task[AnyRequest, AnyReply], request: AnyRequest) -> AnyReply:
        self._runner.aborted = self._aborted
        was_on_battery = facts.power_source() == PowerSource.BATTERY
        start = time.monotonic()
        try:
            if missing := self._files.begin_task(request.files):
                # The sender shows this reason only if the files are still missing after it has sent them.
                reply = task.reply(Status.FAILED, "The model did not stay in the agent's cache.", missing=missing)
            else:
                reply = cast(AnyReply, HANDLERS[task](request, self._context))
        except Cancelled:
            reply = task.reply(Status.CANCELLED, "Cancelled.")
        except (JobError, OSError) as error:
            reply = self._failure(task.reply, error)
        finally:
            self._runner.end_templates()
        return replace(
            reply,
            environment=replace(reply.environment, machine=host.conditions(was_on_battery)),
            load_average=host.load_average(),
            elapsed_s=reply.elapsed_s or time.monotonic() - start,
        )

    def store(self, header: ChunkHeader, chunk: bytes) -> Reply:
        """Take one piece of a file that a task lacked."""
        sender_holds_our_slot = header.held_slot == slot_identity()
        try:
            with contextlib.nullcontext() if sender_holds_our_slot else slot():
                self._files.write(header, chunk)
        except (JobError, OSError) as error:
            return self._failure(Reply, error)
        return Reply(Status.OK)

    def _failure(self, reply_type: type[AnyReply], error: JobError | OSError) -> AnyReply:
        if isinstance(error, JobError):
            return reply_type(error.status, str(error), failure_code=error.code)
        name = self._config.name
        if error.errno == errno.ENOSPC:
            return reply_type(Status.FAILED, f"On {name}: {DISK_FULL}.", failure_code=FailureCode.DISK_FULL)
        return reply_type(Status.FAILED, f"On {name}: {error.strerror or error}.")

    def abort(self) -> None:
        """End the running task, whose reply then has the status `cancelled`."""
        self._aborted = True
        self._runner.abort()

    def close(self) -> None:
        self.abort()
