"""Ways to drive a session. The closed loop is here, and each module beside this one has another `SCENARIO`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.trial.timing import MIN_CALLS, Streams, Window, run_together

# Calls that take longer than this vary little, so fewer make a median.
SLOW_CALL_S, MIN_SLOW_CALLS = 0.2, 3


@dataclass(frozen=True)
class WarmSession:
    """A model that is ready to be timed. `call_s` is one's latest time."""

    streams: Streams
    settings: Settings
    window_s: float
    call_s: float
    # The same for batches that are not full, by their size. Without one, a larger call stands in.
    smaller: Mapping[int, Streams] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """How a session is driven, and so what its figures mean."""

    # For messages, such as "idle gaps".
    title: str
    # The setting that selects it, when it has a value. The closed loop has none, and is the default.
    axis: str | None
    # The metric by which its results are ranked.
    main_metric: str
    # Times one unbroken window.
    drive: Callable[[WarmSession], Window]
    # Whether calls follow each other at once, so that its rate is what the device can do.
    measures_capacity: bool = False
    # Whether it can be cut into slices. Any other needs an unbroken window, and so runs alone.
    takes_turns: bool = False
    # Whether a latency is a sample's, from its arrival. Otherwise it is a call's.
    latency_includes_waiting: bool = False
    # The seconds that a trial waits for its work to arrive, given the time of a call. They are not the model's doing.
    waiting_s: Callable[[Settings, float], float] = lambda settings, call_s: 0.0
    # How a user makes that less, for messages.
    to_wait_less: str = ""


def _back_to_back(session: WarmSession) -> Window:
    min_calls = MIN_SLOW_CALLS if session.call_s > SLOW_CALL_S else MIN_CALLS
    return run_together(session.streams, session.window_s, min_calls)


CLOSED_LOOP = Scenario(
    title="a closed loop",
    axis=None,
    main_metric="samples_per_s",
    drive=_back_to_back,
    measures_capacity=True,
    takes_turns=True,
)


@functools.cache
def _all() -> tuple[Scenario, ...]:
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return tuple(module.SCENARIO for module in modules if hasattr(module, "SCENARIO"))


def selected_by(settings: Mapping[str, object]) -> list[Scenario]:
    """The scenarios whose axis has a value. A point with more than one cannot run."""
    return [scenario for scenario in _all() if scenario.axis and settings.get(scenario.axis)]


def scenario_of(settings: Mapping[str, object]) -> Scenario:
    """`settings` are by name, as a point stores them."""
    return next(iter(selected_by(settings)), CLOSED_LOOP)
