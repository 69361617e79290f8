"""The commands. Each is a function: its docstring is its help, and Typer reads its flags from its parameters.

A command that has a module to itself may call its function `run`, and give its help as the module's docstring.
A module is imported only when one of its commands is used. What is slow to load, and only one of them needs, is
imported inside that one.
"""

# Each command's module, under its heading in `ridgeline --help`.
GROUPS = {
    "Make a model faster": {"optimize": "sweep", "sweep": "sweep", "inspect": "inspect"},
    "Understand the results": {"results": "reading", "explain": "explain", "compare": "compare", "report": "deciding"},
    "Choose settings or hardware": {"recommend": "deciding", "predict": "predict", "price": "machines"},
    "Guard a release": {"check": "deciding", "history": "reading"},
    "Follow a sweep": {"status": "upkeep", "watch": "following", "cancel": "upkeep", "resume": "following"},
    "Query, share and tidy": {
        "query": "reading",
        "export": "reading",
        "import": "import_",
        "remove": "upkeep",
        "clean": "upkeep",
    },
    "Run a lab": {
        "devices": "machines",
        "calibrate": "following",
        **dict.fromkeys(("serve", "agent", "login", "logout"), "lab"),
        **dict.fromkeys(("pause", "unpause", "forget"), "machines"),
    },
}
MODULES = {name: module for commands in GROUPS.values() for name, module in commands.items()}
