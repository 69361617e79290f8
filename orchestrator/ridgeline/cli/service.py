"""What `serve` and `agent` share as commands that run until they are stopped."""

import logging
import signal


def run_as_service() -> None:
    """Log with times, and end as cleanly on SIGTERM as on Ctrl-C."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("ridgeline").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
