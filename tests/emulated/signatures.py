"""Prints, as JSON, the public names of a module and the ways in which each can be called: signatures.py MODULE"""

import enum
import importlib
import inspect
import json
import re
import sys


def split_parameters(text):
    """At the commas that are outside brackets."""
    while (shorter := re.sub(r"\[[^\[\]]*\]|<[^<>]*>|\([^()]*\)", "", text)) != text:
        text = shorter
    return [part.strip() for part in text.split(",") if part.strip()]


def compiled_overloads(name, function):
    """pybind11 gives each overload's signature only in the docstring."""
    lines = re.findall(rf"^(?:\d+\. )?{name}\((.*)\) -> ", function.__doc__ or "", re.MULTILINE)
    return [
        [{"text": bool(re.match(r"\w+: str\b", part)), "optional": "=" in part} for part in split_parameters(line)]
        for line in lines
    ]


def overloads(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return compiled_overloads(name, function)
    return [[{"name": p.name, "text": p.annotation is str, "optional": p.default is not p.empty} for p in parameters]]


def describe(owner, prefix=""):
    """A name that cannot be called has no overloads."""
    found = {}
    is_enum = isinstance(owner, enum.EnumType)
    for name in owner.__members__ if is_enum else dir(owner):
        member = getattr(owner, name, None)
        if name.startswith("_") and name != "__init__":
            continue
        if inspect.isclass(member) and prefix.count(".") < 2:
            found |= {prefix + name: []} | describe(member, f"{prefix}{name}.")
        elif not inspect.ismodule(member):
            found[prefix + name] = overloads(name, member) if callable(member) else []
    return found


if __name__ == "__main__":
    json.dump(describe(importlib.import_module(sys.argv[1])), sys.stdout)
