"""What one piece of work is on an agent. Each folder of `ridgeline_agents.workloads` is one.

A workload's `__init__.py` has its `WORKLOAD`, and imports only from `protocol`. Two modules beside it do the work:

- `trial.py` runs in the trial process, and has a `trial.main.Trial` and a `profile`.
- `examination.py` runs in the agent, and has an `Examiner` that extends `tasks.examination.BaseExaminer`.

Where a workload lacks one, it has that of calls.
"""

from __future__ import annotations

import functools
import importlib.util
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Precision, Quantize, Recipe
from ridgeline_agents.protocol.settings import Settings, parts_of

if TYPE_CHECKING:
    from ridgeline_agents.protocol.tasks import Job

WORKLOADS = "ridgeline_agents.workloads"


def int8_method(settings: Settings) -> str | None:
    methods = (Quantize.DYNAMIC, Quantize.STATIC, Quantize.WEIGHTS)
    return next((word for word in parts_of(settings.quantize) if word in methods), None)


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    # That of its folder.
    name: str
    # The setting that selects it, when it has a value. The default has none.
    axis: str | None = None
    # The precisions that are derived by rounding the weights alone.
    packed: tuple[Precision, ...] = (Precision.INT4,)
    # How a binding reaches a precision from an fp32 file. None if it cannot.
    recipe: Callable[[RuntimeBinding, str], str | None] = RuntimeBinding.recipe_for
    # The outputs that stay in fp32, under a recipe that makes the other ports fp16.
    outputs_in_fp32: Callable[[Job], tuple[str, ...]] = lambda job: ()
    # The output of which it reads only the last position, if there is one.
    last_of: Callable[[Job], str | None] = lambda job: None
    # Whether a trial shares its work out over all the turns, so that its group may not stop early.
    needs_every_turn: bool = False
    # Whether its `session.py` opens the session of a call, which then is more than one run of one graph.
    has_own_session: bool = False

    def packs(self, settings: Settings) -> bool:
        method = int8_method(settings)
        return method == Quantize.WEIGHTS if method else settings.precision in self.packed

    def recipe_for(self, binding: RuntimeBinding, settings: Settings) -> str | None:
        """As `recipe`, unless the settings name a method of int8."""
        method = int8_method(settings)
        if not method or (method == Quantize.WEIGHTS and Precision.INT8 in self.packed):
            return self.recipe(binding, settings.precision)
        if method == Quantize.WEIGHTS:
            return Recipe.INT8_WEIGHTS if settings.precision in binding.packed else None
        own = binding.recipes.get(Precision.INT8)
        if method == Quantize.DYNAMIC:
            return Recipe.INT8_DYNAMIC if own == Recipe.INT8 else None
        if Precision.INT8 in self.packed:  # a decoder's ranges would need a cache
            return None
        return Recipe.INT8_STATIC if own == Recipe.INT8 else own or None

    def part(self, name: str) -> Any:
        """One of its modules, imported on first use."""
        own = f"{WORKLOADS}.{self.name}.{name}"
        return importlib.import_module(own if importlib.util.find_spec(own) else f"{WORKLOADS}.calls.{name}")


@functools.cache
def _all() -> tuple[Workload, ...]:
    folders = pkgutil.iter_modules(importlib.import_module(WORKLOADS).__path__)
    return tuple(importlib.import_module(f"{WORKLOADS}.{folder.name}").WORKLOAD for folder in folders)


def workload_of(settings: Settings) -> Workload:
    default = next(workload for workload in _all() if workload.axis is None)
    return next((workload for workload in _all() if workload.axis and getattr(settings, workload.axis)), default)
