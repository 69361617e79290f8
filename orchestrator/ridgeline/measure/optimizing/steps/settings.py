"""Changes to how the same file is run: by which runtime, in what batches, on which threads, and with which options."""

from ridgeline.core.metrics import Bound
from ridgeline.decide.ladder import Fate
from ridgeline.measure.optimizing.steps import Proposed, Situation
from ridgeline_agents.protocol.checkpoints import FORMAT as CHECKPOINT
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Feeding

# A build at this share of the device's best arithmetic has nothing left for another runtime or a batch to gain.
AT_CEILING = 0.97
# Those that a climb strides over, and those that it may fall back on under a limit.
BATCHES, BATCHES_BETWEEN = (4, 16, 64), (2, 8, 32)
# Waking a second thread may cost such a call more than it gains.
TOO_SHORT_TO_SHARE_MS = 2
LAYOUTS = [
    {"prefer_nhwc": "1"},
    {"preferredLayout": "NCHW"},
    {"cudnn_conv_algo_search": "HEURISTIC"},
    {"cudnn_conv_algo_search": "DEFAULT"},
]


def _is_at_ceiling(now: Situation) -> bool:
    useful_share = (now.best.ceiling_share or 0) * (1 - (now.best.padding_share or 0))
    return now.best.bound == Bound.COMPUTE and useful_share >= AT_CEILING


def _is_long_shot(now: Situation, binding: RuntimeBinding) -> bool:
    """PyTorch on a CPU is slow to start, and seldom beats its own export."""
    return now.on_cpu and binding.formats == (CHECKPOINT,) and not now.spec.runtime


def runtime(now: Situation) -> Proposed:
    changes = [now.on_binding(each) for each in now.bindings if each != now.binding and not _is_long_shot(now, each)]
    return Fate.LITTLE_TO_GAIN if changes and _is_at_ceiling(now) else changes


def pytorch(now: Situation) -> Proposed:
    """In the best build's precision, if it has that."""
    return [now.on_binding(each) | {"streams": 1} for each in now.bindings if _is_long_shot(now, each)]


def batch(now: Situation) -> Proposed:
    """Under a rate, requests come one by one, and so cannot be sorted."""
    asked = now.spec.batch or ([] if now.spec.optimize == "latency" else [*BATCHES, *BATCHES_BETWEEN])
    sizes = sorted(size for size in asked if size > (now.best.batch or 1))
    if sizes and not now.spec.batch and _is_at_ceiling(now):
        return Fate.LITTLE_TO_GAIN
    feeding = now.with_feeding(Feeding.SORTED) if now.best.shape_count and not now.spec.rate else {}
    return [{"batch": size, **feeding} for size in sizes]


def sorting(now: Situation) -> Proposed:
    """For a batch that was given from the start."""
    can_sort = now.best.shape_count and not now.spec.rate and (now.best.batch or 1) > 1
    return [now.with_feeding(Feeding.SORTED)] if can_sort else []


def threads(now: Situation) -> Proposed:
    """All the cores on one call, against a call on each. Half of them may be the real or the fast ones."""
    spec, threads = now.spec, now.best.settings["threads"]
    half = (threads or 0) // 2 if (threads or 0) > 2 or (now.best.latency_ms or 0) < TOO_SHORT_TO_SHARE_MS else 0
    counts = spec.threads or [count for count in (now.device.fast_cores, half) if count]
    streams = spec.streams or ([] if spec.optimize == "latency" else [2, threads or 2, (threads or 0) // 4])
    return [{"streams": count} for count in streams if count] + [{"threads": count} for count in counts if now.on_cpu]


def denormals(now: Situation) -> Proposed:
    return now.offered({"flush_denormals": "1"}) if any(trial.denormals for trial in now.trials) else []


def layout(now: Situation) -> Proposed:
    return now.offered(*LAYOUTS) if any("Conv" in layer.op for layer in now.layers) else []


def buffers(now: Situation) -> Proposed:
    """A decoder keeps its cache on the device already."""
    return [] if now.best.kind.axes else now.offered({"buffers": "bound"}, {"buffers": "pinned"})


def graphs(now: Situation) -> Proposed:
    """A graph needs one stream, and keeps the buffers that have won."""
    graph = {"buffers": now.best.settings["options"].get("buffers", "bound"), "cuda_graph": "1"}
    return [] if now.best.kind.axes else [change | {"streams": 1} for change in now.offered(graph)]


def options(now: Situation) -> Proposed:
    """The user's own further values, and those that suit any model."""
    given = [now.with_options(**{name: value}) for name, values in now.spec.option.items() for value in values[1:]]
    has_one_shape = not now.best.shape_count and not now.best.kind.axes
    return given + now.offered(*[{"fixed_shapes": "1"}] * has_one_shape, {"compile": "1"}, {"pinning": "0"})
