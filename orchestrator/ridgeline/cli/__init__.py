"""The command line: `commands/` has a module for each command, and the modules here are what they share."""
