"""The fixed vocabularies. Each member is also its own text, which is what JSON, SQL and users' programs see."""

from enum import Enum


class TextEnum(str, Enum):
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


# The kinds that are real GPUs.
GPU_KINDS = (DeviceKind.IGPU, DeviceKind.DGPU, DeviceKind.GPU)


class Precision(TextEnum):
    """From the widest to the narrowest."""

    FP64 = "fp64"
    FP32 = "fp32"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT16 = "int16"
    FP8 = "fp8"
    # int8, with as few layers left in float as bring the outputs within their tolerance.
    MIXED = "mixed"
    INT8 = "int8"
    # Of the weights only. The arithmetic runs in a wider type.
    INT4 = "int4"
    FP4 = "fp4"
    INT2 = "int2"
    # The types of GGUF files, again from the widest. Each name has about the bits of a weight.
    Q8_0, Q6_K = "q8_0", "q6_k"
    Q5_1, Q5_K_M, Q5_K_S, Q5_0 = "q5_1", "q5_k_m", "q5_k_s", "q5_0"
    Q4_1, Q4_K_M, Q4_K_S, IQ4_NL, Q4_0, IQ4_XS = "q4_1", "q4_k_m", "q4_k_s", "iq4_nl", "q4_0", "iq4_xs"
    NVFP4, MXFP4_MOE = "nvfp4", "mxfp4_moe"
    Q3_K_L, Q3_K_M, IQ3_M, Q3_K_S, IQ3_S = "q3_k_l", "q3_k_m", "iq3_m", "q3_k_s", "iq3_s"
    IQ3_XS, IQ3_XXS, Q2_K, Q2_K_S, IQ2_M, IQ2_S = "iq3_xs", "iq3_xxs", "q2_k", "q2_k_s", "iq2_m", "iq2_s"
    IQ2_XS, IQ2_XXS, TQ2_0, IQ1_M, TQ1_0, IQ1_S, Q1_0 = "iq2_xs", "iq2_xxs", "tq2_0", "iq1_m", "tq1_0", "iq1_s", "q1_0"

    def is_narrower_than(self, other: "Precision") -> bool:
        return list(Precision).index(self) > list(Precision).index(other)


GGUF_TYPES = tuple(each for each in Precision if each.is_narrower_than(Precision.INT2))
# Narrower GGUF files are derived from one of these, and judged against it.
WIDE_GGUF = (Precision.FP32, Precision.FP16, Precision.BF16, Precision.Q8_0)
PACKED_WEIGHTS = (Precision.INT4, Precision.FP4, Precision.INT2, *GGUF_TYPES)
# A file may be in one of these, but Ridgeline neither derives nor probes them.
ONLY_OF_FILES = (Precision.FP64, Precision.INT16, Precision.FP8, Precision.FP4, Precision.INT2)


class IoMode(TextEnum):
    """Where inputs and outputs lie. With `HOST`, a call includes the copies."""

    HOST = "host"
    DEVICE = "device"


class Arrivals(TextEnum):
    """How samples are spaced under an offered load: at random, or evenly."""

    POISSON = "poisson"
    PACED = "paced"


class WindowEnd(TextEnum):
    """What ended a trial's timed window: its time was up, it had made the most calls that are stored, or its
    group's turns were over.
    """

    WINDOW = "window"
    CALL_LIMIT = "call_limit"
    SLICES = "slices"


class CheckVerdict(TextEnum):
    """Whether a point's outputs agree with the reference."""

    RIGHT = "right"
    WRONG = "wrong"
    UNVERIFIED = "unverified"


class Probe(TextEnum):
    """The microbenchmarks. Each is the module of that name in `ridgeline_agents.probes`."""

    COMPUTE = "compute"
    MEMORY = "memory"
    TRANSFER = "transfer"
    LAUNCH = "launch"
    WAKE = "wake"
    SUSTAINED = "sustained"
    OPENCL = "opencl"
    LAYERS = "layers"


class CeilingKind(TextEnum):
    """What a ceiling limits."""

    COMPUTE = "compute"
    MEMORY = "memory"
    TO_DEVICE = "to_device"
    FROM_DEVICE = "from_device"
    LAUNCH = "launch"
    WAKE = "wake"
    SUSTAINED = "sustained"
    # No limit, but the times of small stacks of layers, in ms. Its value is their count.
    LAYERS = "layers"


class Recipe(TextEnum):
    """How a file in another precision is made from an fp32 one."""

    # The runtime takes the fp32 file as it is.
    NONE = ""
    # The adapter's `derive` makes it, with the runtime's own tool.
    BY_RUNTIME = "by-runtime"
    FP16 = "fp16"
    # Static for a convolutional model, and dynamic for any other.
    INT8 = "int8"
    INT8_DYNAMIC = "int8-dynamic"
    INT8_STATIC = "int8-static"
    # Static, with signed activations and no zero point, as NVIDIA's runtimes need.
    INT8_SYMMETRIC = "int8-symmetric"
    # Only the weights of matrix products are rounded, in blocks.
    INT8_WEIGHTS = "int8-weights"
    INT4_WEIGHTS = "int4-weights"
    # For a decoder: its cache is fp16 too, so that nothing converts it at each token.
    FP16_WITH_CACHE = "fp16-with-cache"
    # For a decoder: packed weights, and all else as in FP16_WITH_CACHE.
    INT8_WEIGHTS_FP16 = "int8-weights-fp16"
    INT4_WEIGHTS_FP16 = "int4-weights-fp16"


class Rewrite(TextEnum):
    """A change to a graph that keeps its outputs. They run in this order."""

    OUTPUTS = "outputs"
    WEIGHTS = "weights"
    POSITIONS = "positions"
    FUSION = "fusion"


class Quantize(TextEnum):
    """A departure from the usual way to make int8. The first three are its methods."""

    DYNAMIC = "dynamic"
    STATIC = "static"
    WEIGHTS = "weights"
    # Dynamic int8 gets a scale for each row of an activation: for each token, in a transformer.
    ROWS = "rows"
    # A static range leaves out the rarest values.
    PERCENTILE = "percentile"
    # The whole range, on a CPU that would get 7-bit weights.
    FULL_RANGE = "8bit"


class Feeding(TextEnum):
    """How requests reach the model."""

    # Those of like length share a batch.
    SORTED = "sorted"
    # A picture arrives as bytes, and the graph normalizes it.
    UINT8 = "uint8"
    # A JPEG is decoded at about the size that the model takes.
    JPEG = "jpeg"


class FusedAttention(TextEnum):
    """In which types a runtime's device has a GroupQueryAttention that generation can use."""

    ANY = "any"
    # And bf16. In fp32 it falls back to the CPU.
    FP16 = "fp16"
    NONE = "none"


class CacheUse(TextEnum):
    """How a decoder's cache goes from one token to the next."""

    # Past and present are one buffer on the device, to which each token is added.
    SHARED = "shared"
    # It stays on the device, but each token writes the whole of it anew.
    COPIED = "copied"
    # It goes to the device and back for each token.
    ON_HOST = "on_host"


class Compilation(TextEnum):
    """How often a runtime must build a model into its own format."""

    ONCE = "once"
    PER_SHAPE = "per shape"


class PowerSource(TextEnum):
    MAINS = "mains"
    BATTERY = "battery"


class Transport(TextEnum):
    """How tasks reach a machine: through Ray, by its own requests as a guest, or within one process."""

    RAY = "ray"
    HTTP = "http"
    LOCAL = "local"


class Wanted(TextEnum):
    """The files that a trial can send back: the model as it ran, that as its runtime built it, and its outputs."""

    MODEL = "model"
    BUILT = "built"
    OUTPUTS = "outputs"


class FailureCode(TextEnum):
    """Why a point or a probe failed, where more than its status matters to what happens next."""

    DISK_FULL = "disk_full"
    AGENT_LOST = "agent_lost"
    SLEPT = "slept"
    NOT_RECORDED = "not_recorded"
    LACKS_PACKAGES = "lacks_packages"
    TOO_BUSY = "too_busy"
