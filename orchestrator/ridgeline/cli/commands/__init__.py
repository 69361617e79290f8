"""A module for each command. To add `ridgeline NAME`, add NAME.py here, with:

- a docstring, which is the command's help;
- `PLACE`, a number that orders it in `ridgeline --help`;
- `run`, whose parameters are its arguments and flags, as Typer reads them.

A module is imported only when its command is used, so it imports what it needs at the top.
A name that Python reserves takes an underscore: `import_.py`.
"""
