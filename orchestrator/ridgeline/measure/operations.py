"""A call that is one request to a served lab is declared once, as a method of `BaseLab` under `@operation`.

The server's route and RemoteLab's request derive from it:

- its parameters are the request: the query string of a GET, or the fields of a POST's JSON body;
- a lone parameter that is a pydantic model is the whole body;
- its return type is the reply, and its docstring describes the route;
- its body runs in the lab that holds the database, and imports there what is slow to load.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPMethod
from typing import Any, cast

from pydantic import BaseModel

from ridgeline.core.flags import Function


def is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


@dataclass(frozen=True)
class Operation:
    """`path` is under /v1, and `function` is the method as it is written."""

    method: HTTPMethod
    path: str
    function: Callable[..., Any]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.function, eval_str=True)
        except NameError:  # importing these with the methods would slow every command that reads
            from ridgeline.measure.calibrating import CalibrationSpec
            from ridgeline.measure.planning.spec import Submission

            slow_types = {"CalibrationSpec": CalibrationSpec, "Submission": Submission}
            return inspect.signature(self.function, eval_str=True, locals=slow_types)

    @property
    def request(self) -> list[inspect.Parameter]:
        return [parameter for name, parameter in self.signature.parameters.items() if name != "self"]

    @property
    def takes_model(self) -> bool:
        return len(self.request) == 1 and is_model(self.request[0].annotation)


OPERATIONS: list[Operation] = []


def operation(method: HTTPMethod, path: str) -> Callable[[Function], Function]:
    """The method keeps its signature, and each call goes to the lab's `_perform`."""

    def declare(function: Function) -> Function:
        declared = Operation(method, path, function)
        OPERATIONS.append(declared)
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(lab: Any, /, *args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(lab, *args, **kwargs)
            bound.apply_defaults()
            return lab._perform(declared, {name: value for name, value in bound.arguments.items() if name != "self"})

        return cast(Function, call)

    return declare
