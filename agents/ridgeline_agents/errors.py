"""The errors that end a job."""


class JobError(Exception):
    """A job cannot finish. `status` becomes the result's status, and the message its reason."""

    def __init__(self, reason: str, status: str = "failed") -> None:
        super().__init__(reason)
        self.status = status


class Unsupported(JobError):
    """The runtime or device cannot run this point; nothing is broken."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, "unsupported")
