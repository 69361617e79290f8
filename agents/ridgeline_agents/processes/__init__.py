"""Starts child processes and threads, and makes sure that they end."""
