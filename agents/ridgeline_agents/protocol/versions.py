"""The numbers that say which edition of the protocol and of the method this is."""

# Raised when a child process could misread a request.
PROTOCOL_VERSION = 2

# Raised when a change to how trials measure makes old and new numbers incomparable.
METHOD_VERSION = 1
