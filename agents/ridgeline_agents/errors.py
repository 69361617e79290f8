"""The errors that end a task, and the words for those that a library raises."""

import contextlib
import errno
import os
import re
import traceback
from collections.abc import Iterator

from ridgeline_agents.protocol.enums import FailureCode, Status

# What the runtimes say when an allocation fails.
OUT_OF_MEMORY_SIGNS = re.compile(
    r"bad_alloc|bad allocation|out of memory|failed to allocate|MEM_OBJECT_ALLOCATION_FAILURE", re.IGNORECASE
)
# What OpenVINO and ONNX Runtime put before a message: places in their own source, and status codes.
PREAMBLES = re.compile(
    r"Exception from \S+:\d+:|\[ONNXRuntimeError\] : \d+ : \w+ :|/\S+\.(cc|h):\d+ .* was false\.(?= +\S)"
)
# These mean that our code and a library disagree about its interface. Nothing in a model or a setting mends that.
MISMATCHES = (AttributeError, TypeError, LookupError, NameError, AssertionError, ArithmeticError, StopIteration)
# Some runtimes put a whole graph in a message.
MESSAGE_CHARS = 500
# The exit code of a process that could not write its answer.
DISK_FULL_EXIT = errno.ENOSPC
DISK_FULL = "No space left on device"
# What a guest may lack, by the module that is then not found.
PACKAGES = dict.fromkeys(("onnx", "onnx_ir", "onnx_shape_inference"), "onnx onnx-ir onnx-shape-inference")
PACKAGES |= {"ml_dtypes": "ml-dtypes", "onnxruntime": "onnxruntime"}


class JobError(Exception):
    """A task cannot finish. `status` becomes the result's status, and the message its reason."""

    def __init__(self, reason: str, status: Status = Status.FAILED, code: FailureCode | None = None) -> None:
        super().__init__(reason)
        self.status = Status(status)  # an adapter may give it as text
        self.code = code


class Cancelled(Exception):
    """The task was aborted. It is no JobError, so that a step which may fail by itself does not outlive it."""


class Unsupported(JobError):
    """The runtime or device cannot run this point; nothing is broken."""

    def __init__(self, reason: str, code: FailureCode | None = None) -> None:
        super().__init__(reason, Status.UNSUPPORTED, code)


class WrongOutput(JobError):
    """A probe's kernel gave wrong numbers, so its time means nothing."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, Status.WRONG_OUTPUT)


def plain_message(error: BaseException) -> str:
    """What an exception says, on one line."""
    return " ".join(PREAMBLES.sub("", str(error)).split())


def code_of_message(message: str) -> FailureCode | None:
    """Native libraries pass on the system's error only as its text."""
    return FailureCode.DISK_FULL if DISK_FULL in message else None


def _last_place_in_ridgeline(error: Exception) -> str:
    """Such as `runtimes/opencl.py, line 40`. With no frame in this package, the place where it was raised."""
    package = os.path.dirname(os.path.abspath(__file__))
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith(package) and frame.filename != __file__]
    if not ours:
        return f"{os.path.basename(frames[-1].filename)}, line {frames[-1].lineno}"
    return f"{os.path.relpath(ours[-1].filename, package)}, line {ours[-1].lineno}"


def _as_job_error(error: Exception, failure: str) -> JobError:
    message = plain_message(error)[:MESSAGE_CHARS].rstrip(".")
    if isinstance(error, ModuleNotFoundError) and error.name in PACKAGES:
        reason = f"The machine lacks the packages for this. Run there: pip install {PACKAGES[error.name]}"
        return Unsupported(reason, FailureCode.LACKS_PACKAGES)
    if isinstance(error, MemoryError) or OUT_OF_MEMORY_SIGNS.search(str(error)):
        said = f" ({message})" if message else ""
        return JobError(f"{failure}: it ran out of memory{said}. Try a smaller batch.", Status.OUT_OF_MEMORY)
    if isinstance(error, MISMATCHES) or not message:
        place = _last_place_in_ridgeline(error)
        details = f"{place}: {message}" if message else place
        return JobError(
            f"{failure}, through a fault in Ridgeline or a runtime version that it does not know. "
            f"Try another version, and report this: {details}."
        )
    return JobError(f"{failure}: {message}.", code=code_of_message(message))


@contextlib.contextmanager
def failing_as(failure: str) -> Iterator[None]:
    """Turn what a library raises into a JobError. `failure` starts its reason: `openvino could not load the model`."""
    try:
        yield
    except JobError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # no answer could be written either
            raise
        traceback.print_exc()
        raise _as_job_error(error, failure) from error
