"""Describes this machine: asks every driver, and every runtime in every environment, what it can reach."""

import os
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from typing import Any

from ridgeline_agents.errors import JobError
from ridgeline_agents.machine import host, matching
from ridgeline_agents.processes.runner import Runner
from ridgeline_agents.protocol.devices import DetectedDevice, Device, RuntimeBinding
from ridgeline_agents.protocol.enums import DeviceKind, Status

TIMEOUT_S = 60


def adapters() -> dict[str, str]:
    """Each registered runtime's name and module."""
    return {entry.name: entry.module for entry in entry_points(group="ridgeline.runtimes")}


def _detected(fields: dict[str, Any], python: str | None) -> DetectedDevice:
    def tupled(described: dict[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in described.items()}

    binding = fields["route"] and RuntimeBinding(**tupled(fields["route"] | {"python": python}))
    return DetectedDevice(**tupled(fields | {"route": binding}))


def survey(
    new_runner: Callable[[], Runner],
    pythons: Mapping[str, str],
    providers: Mapping[str, Any],
    only: Collection[str] | None,
) -> tuple[Device, ...]:
    """`pythons` are the other environments. With `only`, the other runtimes are asked only if there is a GPU,
    since any of them may know its name and kind."""
    registered = adapters()

    def ask(question: tuple[str | None, str | None]) -> list[DetectedDevice]:
        runtime, python = question
        module, request = (
            ("ask_runtime", {"adapter": registered[runtime], "providers": providers})
            if runtime
            else ("ask_drivers", {})
        )
        try:
            answer = new_runner().run(
                f"ridgeline_agents.machine.{module}", request, TIMEOUT_S, pythons.get(python or "")
            )
        except (JobError, OSError) as error:
            if (
                python and isinstance(error, JobError) and error.status == Status.UNSUPPORTED
            ):  # no one expects every runtime in every environment
                return []
            return [
                DetectedDevice(
                    DeviceKind.CPU, problem=f"{runtime or 'drivers'}{f'@{python}' if python else ''}: {error}"
                )
            ]
        return [_detected(fields, python) for fields in answer]

    found = ask((None, None))
    asked = [name for name in registered if only is None or found or name in only]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        answers = pool.map(ask, [(name, python) for python in (None, *pythons) for name in asked])
        found += [detected for answer in answers for detected in answer]
    working = {detected.route.runtime for detected in found if detected.route}
    return matching.merge(host.cpu_device(), [s for s in found if (s.problem or "").partition(":")[0] not in working])
