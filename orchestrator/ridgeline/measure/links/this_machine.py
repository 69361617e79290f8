"""The one machine of a local lab. Its agent is in this process, and measures only while `measure` is being called."""

import contextlib
import functools
import socket
from collections.abc import Callable
from concurrent.futures import Future

from ridgeline.core.records import Machine
from ridgeline.core.sweeps import TidiedCache
from ridgeline.measure.coordinator import Coordinator, register
from ridgeline.measure.links.link import AgentClient
from ridgeline.measure.machine_settings import agent_config
from ridgeline.measure.scheduler import Scheduler
from ridgeline.storage import queue
from ridgeline.storage.storage import Storage
from ridgeline_agents.agent import Agent
from ridgeline_agents.machine.slot import machine_lock
from ridgeline_agents.processes import every
from ridgeline_agents.protocol.devices import Host
from ridgeline_agents.protocol.enums import Transport
from ridgeline_agents.protocol.tasks import TidyRequest
from ridgeline_agents.transports import in_thread, result_of

# A local sweep holds this throughout, so that another stores no round beside its trials. Earlier releases take it too.
LEASE_LOCK = "turn"
USUAL_RUNTIMES = frozenset({"onnxruntime"})
# `ridgeline cancel` can only change the database, so a running task asks that this often. It takes under a millisecond.
CANCEL_CHECK_S = 2


class LocalAgent(Agent):
    """It works in a thread, so that Ctrl-C can end the wait for it."""

    def answer(self, message: str) -> str:
        answer = super().answer
        return result_of(in_thread(lambda: answer(message)))


class ThisMachine(Coordinator):
    """`on_wait` is called when a sweep has to wait for other work of Ridgeline's on this machine."""

    def __init__(self, storage: Storage, on_wait: Callable[[], None]) -> None:
        super().__init__(storage)
        self._config = agent_config(socket.gethostname())
        self._on_wait = on_wait
        # By the runtimes that were looked for. None stands for all of them.
        self._described: dict[frozenset[str] | None, Machine] = {}
        self._early_look: Future[Host] | None = None

    def _look(self, runtimes: frozenset[str] | None) -> Host:
        """It waits for no other sweep, whose trials this process has disturbed as much by starting."""
        return Agent(self._config).describe(runtimes, wait=False)

    def look_early(self) -> None:
        """For the usual runtime's devices, while this process reads a model."""
        if not self._described and not self._early_look:
            self._early_look = in_thread(lambda: self._look(USUAL_RUNTIMES))

    def machines(self, runtimes: frozenset[str] | None = None) -> list[Machine]:
        """Looking for a runtime takes a moment, so a sweep looks only for its own, and only once."""
        for looked_for, machine in self._described.items():
            if looked_for is None or (runtimes is not None and runtimes <= looked_for):
                return [machine]
        early_look, self._early_look = self._early_look, None
        host = result_of(early_look) if early_look else None
        if host is None or runtimes != USUAL_RUNTIMES:
            host = self._look(runtimes)
        with self._database.write() as connection:
            self._described[runtimes] = register(connection, host, Transport.LOCAL)
        return [self._described[runtimes]]

    def wake(self, cancelled: str | None = None) -> None:
        """Nothing here waits for work, and the process that is measuring hears of a cancel from the database."""

    def tidy(self, request: TidyRequest) -> list[TidiedCache]:
        """It waits for the trial that another process may be running."""
        return [AgentClient(Agent(self._config, self._on_wait), self._models).tidy(self._config.name, request)]

    def measure(self, sweep_id: str, between_trials: Callable[[], None]) -> None:
        """Run all of the sweep's trials on this machine. Progress is drawn between them, so that it disturbs none."""
        with self._database.read() as connection:
            points = queue.open_points(connection, sweep_id)
        asked = self._storage.sweep(sweep_id).spec
        may_use_any = asked.get("optimize") and not asked["runtime"]
        runtimes = [*(point.settings["runtime"] for point in points), *asked.get("runtime", ())]
        (machine,) = self.machines(None if may_use_any else frozenset(name.partition("@")[0] for name in runtimes))
        on_first_wait = functools.cache(self._on_wait)
        with (
            machine_lock(LEASE_LOCK, on_first_wait),
            contextlib.closing(LocalAgent(self._config, on_first_wait)) as agent,
        ):
            scheduler = Scheduler(self._database, self._models, machine, agent)
            while True:
                with every(CANCEL_CHECK_S, scheduler.abort_if_given_up):
                    if not scheduler.step(sweep_id):
                        return
                between_trials()
