"""Asks GPU drivers directly, with the standard library alone, so that runtimes and discovery can both use it."""
