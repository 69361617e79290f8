"""The fixed vocabularies. Each member is also its own text, which is what JSON, SQL and users' programs see."""

from enum import Enum


class TextEnum(str, Enum):  # noqa: UP042  (trials also run on Python 3.10, which has no StrEnum)
    """Prints as its text, everywhere."""

    __str__ = str.__str__
    __repr__ = str.__repr__


class Status(TextEnum):
    """How a task or a point ended."""

    OK = "ok"
    WRONG_OUTPUT = "wrong_output"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"


class DeviceKind(TextEnum):
    """`GPU` is one that nothing could place as integrated or discrete. `SOFTWARE` is a renderer on the CPU."""

    CPU = "cpu"
    GPU = "gpu"
    IGPU = "igpu"
    DGPU = "dgpu"
    NPU = "npu"
    SOFTWARE = "software"


class Precision(TextEnum):
    """From the widest to the narrowest."""

    FP32 = "fp32"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


class IoMode(TextEnum):
    """Where inputs and outputs lie. With `HOST`, a call includes the copies."""

    HOST = "host"
    DEVICE = "device"


class Arrivals(TextEnum):
    """How samples are spaced under an offered load: at random, or evenly."""

    POISSON = "poisson"
    PACED = "paced"
