"""Which function does each kind of task. It returns the task's reply, or raises JobError."""

from collections.abc import Callable
from typing import Any

from ridgeline_agents.protocol.tasks import MEASURE, PROBE, Reply, Task
from ridgeline_agents.tasks import measure, probe
from ridgeline_agents.tasks.workplace import Workplace

HANDLERS: dict[Task[Any, Any], Callable[[Any, Workplace], Reply]] = {
    MEASURE: measure.run,
    PROBE: probe.run,
}
