"""The commands. Each is a function: its docstring is its help, and Typer reads its flags from its parameters.

A command that has a module to itself may call its function `run`, and give its help as the module's docstring.
A module is imported only when one of its commands is used. What is slow to load, and only one of them needs, is
imported inside that one.
"""

# Each command's module, in the order of `ridgeline --help`.
MODULES = {
    "inspect": "inspect",
    "devices": "machines",
    "optimize": "optimize",
    "sweep": "sweep",
    "status": "upkeep",
    "watch": "following",
    "cancel": "upkeep",
    "resume": "following",
    "calibrate": "following",
    "results": "reading",
    "compare": "compare",
    "query": "reading",
    "explain": "explain",
    "recommend": "deciding",
    "predict": "predict",
    "price": "machines",
    "check": "deciding",
    "history": "reading",
    "report": "deciding",
    "export": "reading",
    "import": "import_",
    "remove": "upkeep",
    "clean": "upkeep",
    "serve": "lab",
    "agent": "lab",
    "forget": "machines",
    "login": "lab",
    "logout": "lab",
    "pause": "machines",
    "unpause": "machines",
}
