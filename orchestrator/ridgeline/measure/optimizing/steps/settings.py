"""Changes to how the same file is run: by which runtime, in what batches, on which threads, and with which options."""

from ridgeline.core.axes import joined
from ridgeline.core.metrics import Bound
from ridgeline.decide.ladder import Fate
from ridgeline.measure.optimizing.steps import Change, Proposed, Situation, Step
from ridgeline.measure.optimizing.steps.rewrites import with_feeding
from ridgeline_agents.protocol.checkpoints import FORMAT as CHECKPOINT
from ridgeline_agents.protocol.devices import RuntimeBinding
from ridgeline_agents.protocol.enums import Feeding, Rewrite
from ridgeline_agents.protocol.settings import parts_of
from ridgeline_agents.trial.slices import MOST_TURNS

# A build at this share of the device's best arithmetic has nothing left for another runtime or a batch to gain.
AT_CEILING = 0.97
# Those that a climb strides over, and those that it may fall back on under a limit.
BATCHES, BATCHES_BETWEEN = (4, 16, 64), (2, 8, 32)
# Waking a second thread may cost such a call more than it gains.
TOO_SHORT_TO_SHARE_MS = 2
# About so many calls of a trial are not timed, and a batch that wins has so many trials.
UNTIMED_CALLS, TRIALS_OF_A_BATCH = 4, 5
# Each is tried where a runtime offers all its keys. Those of one list compete.
LAYOUTS = [
    {"prefer_nhwc": "1"},
    {"preferredLayout": "NCHW"},
    {"cudnn_conv_algo_search": "HEURISTIC"},
    {"cudnn_conv_algo_search": "DEFAULT"},
]
BUFFERS = [{"buffers": "bound"}, {"buffers": "pinned"}]
GRAPHS = [{"buffers": "bound", "cuda_graph": "1"}]


def _is_at_ceiling(now: Situation) -> bool:
    return (
        now.best.bound == Bound.COMPUTE
        and (now.best.ceiling_share or 0) * (1 - (now.best.padding_share or 0)) >= AT_CEILING
    )


def on_binding(now: Situation, binding: RuntimeBinding) -> Change:
    """Without what only the present runtime takes."""
    if binding == now.binding:
        return {}
    rewrites = set(parts_of(now.best.settings["rewrite"])) - {Rewrite.FUSION} if "onnx" in binding.formats else ()
    return {
        "runtime": binding.runtime,
        "provider": None if binding.provider == "cpu" else binding.provider,
        "python": binding.python,
        "rewrite": joined(Rewrite, rewrites),
        "options": {name: values[0] for name, values in now.spec.option.items() if name in binding.options},
    }


def _is_long_shot(now: Situation, binding: RuntimeBinding) -> bool:
    """PyTorch on a CPU is slow to start, and seldom beats its own export."""
    return now.on_cpu and binding.formats == (CHECKPOINT,) and not now.spec.runtime


def _runtime(now: Situation) -> Proposed:
    changes = [on_binding(now, each) for each in now.bindings if each != now.binding and not _is_long_shot(now, each)]
    return Fate.LITTLE_TO_GAIN if changes and _is_at_ceiling(now) else changes


def _pytorch(now: Situation) -> Proposed:
    """In the best build's precision, if it has that."""
    long_shots = [each for each in now.bindings if _is_long_shot(now, each)]
    return [on_binding(now, each) | {"streams": 1} for each in long_shots]


def _seconds_to_try(now: Situation, batch: int) -> float:
    """If it gained nothing, in its trials and its share of the last measurement. A slow model's batches take long."""
    best = now.best
    calls = min((best.calls or 0) / (best.rounds or 1), MOST_TURNS) + UNTIMED_CALLS
    trial_ms = calls * (best.latency_ms or 0) + UNTIMED_CALLS * (best.ttft_ms or 0)
    return TRIALS_OF_A_BATCH * trial_ms / 1e3 * batch / (best.batch or 1)


def _batch(now: Situation) -> Proposed:
    """Under a rate, requests come one by one, and so cannot be sorted."""
    asked = now.spec.batch or ([] if now.spec.optimize == "latency" else [*BATCHES, *BATCHES_BETWEEN])
    sizes = sorted(size for size in asked if size > (now.best.batch or 1))
    if sizes and not now.spec.batch and _is_at_ceiling(now):
        return Fate.LITTLE_TO_GAIN
    affordable = [size for size in sizes if _seconds_to_try(now, size) < now.left_s]
    feeding = with_feeding(now, Feeding.SORTED) if now.best.shape_count and not now.spec.rate else {}
    return [{"batch": size, **feeding} for size in affordable] or (Fate.OUT_OF_TIME if sizes else [])


def _sorting(now: Situation) -> Proposed:
    """For a batch that was given from the start."""
    can_sort = now.best.shape_count and not now.spec.rate and (now.best.batch or 1) > 1
    return [with_feeding(now, Feeding.SORTED)] if can_sort else []


def _threads(now: Situation) -> Proposed:
    """All the cores on one call, against a call on each. Half of them may be the real or the fast ones."""
    spec, threads = now.spec, now.best.settings["threads"]
    half = (threads or 0) // 2 if (threads or 0) > 2 or (now.best.latency_ms or 0) < TOO_SHORT_TO_SHARE_MS else 0
    counts = spec.threads or [count for count in (now.device.fast_cores, half) if count]
    streams = spec.streams or ([] if spec.optimize == "latency" else [2, threads or 2, (threads or 0) // 4])
    return [{"streams": count} for count in streams if count] + [{"threads": count} for count in counts if now.on_cpu]


def offered(now: Situation, choices: list[dict[str, str]]) -> list[Change]:
    free = set(now.binding.options) - now.spec.option.keys()
    return [now.with_options(**options) for options in choices if options.keys() <= free]


def _denormals(now: Situation) -> Proposed:
    return offered(now, [{"flush_denormals": "1"}]) if any(trial.denormals for trial in now.trials) else []


def _layout(now: Situation) -> Proposed:
    return offered(now, LAYOUTS) if any("Conv" in layer.op for layer in now.layers) else []


def _buffers(now: Situation) -> Proposed:
    """A decoder keeps its cache on the device already."""
    return [] if now.best.kind.axes else offered(now, BUFFERS)


def _graphs(now: Situation) -> Proposed:
    """A graph needs one stream, and keeps the buffers that have won."""
    buffers = {name: value for name, value in now.best.settings["options"].items() if name == "buffers"}
    return (
        []
        if now.best.kind.axes
        else [change | {"streams": 1} for change in offered(now, [each | buffers for each in GRAPHS])]
    )


def _options(now: Situation) -> Proposed:
    """The user's own further values, and those that suit any model."""
    given = [now.with_options(**{name: value}) for name, values in now.spec.option.items() for value in values[1:]]
    has_one_shape = not now.best.shape_count and not now.best.kind.axes
    return given + offered(now, [{"fixed_shapes": "1"}] * has_one_shape + [{"compile": "1"}, {"pinning": "0"}])


RUNTIME, BATCH, SORTING = Step("runtime", _runtime), Step("batch", _batch), Step("sorting", _sorting)
THREADS, DENORMALS, OPTIONS = Step("threads", _threads), Step("denormals", _denormals), Step("options", _options)
LAYOUT, BOUND_BUFFERS, CUDA_GRAPH = Step("layout", _layout), Step("buffers", _buffers), Step("cuda_graph", _graphs)
PYTORCH = Step("pytorch", _pytorch)
