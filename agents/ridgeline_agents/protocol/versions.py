"""The numbers that say which edition of the protocol and of the method this is."""

# Raised when a child process could misread a request.
PROTOCOL_VERSION = 3

# Raised when the way in which trials measure changes. In 1 each trial ran alone, and in 2 they take turns in groups.
METHOD_VERSION = 2
