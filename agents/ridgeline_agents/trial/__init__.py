"""The child process that loads a model and times it. It needs only numpy and one runtime."""
