"""The public Lab, and its three kinds: local, served and remote."""
