"""Searches a model's layers for those that int8 harms, and makes a variant with them in float."""

import heapq
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from ridgeline_agents.checks import verify
from ridgeline_agents.checks.saturation import FULL_BITS, cpu_saturates
from ridgeline_agents.checks.verify import CHECKED_SAMPLES, judging_samples
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import SearchRequest
from ridgeline_agents.prepare.graphs import save
from ridgeline_agents.prepare.precision import QUANTIZED_FILE, RANDOM_CALIBRATION, Quantizer
from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.measurements import Blame, Culprit, Product
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import Load
from ridgeline_agents.runtimes.onnxruntime import OnnxRuntimeSession
from ridgeline_agents.runtimes.ort_options import CPU, EXACT_INT8
from ridgeline_agents.trial.tensors import Feed, numeric

# Takes the layers to quantize, and returns the outputs' error.
ErrorWith = Callable[[Sequence[str]], float]

# The search aims under the tolerance, since the check then takes samples that it never saw.
MARGIN = 0.8
# Stands for the error of outputs that hold NaN. Unrelated outputs are about 1 apart.
RUINED = 1e6
# A recipe names only so many layers.
MOST_NAMED = 20


def fewest_in_float(
    layers: Sequence[str],
    error_with: ErrorWith,
    rough_error_with: ErrorWith,
    limit: float,
    has_time: Callable[[], bool],
) -> Blame:
    """The fewest layers to keep in float. `rough_error_with` is quicker, and only orders the layers.

    Errors add roughly as their squares do, so a group of layers does at least the harm of its worst member. Halving the
    most harmful group again and again therefore gives the layers in order of harm, without trying each.
    """

    def error_without(kept: Sequence[Culprit]) -> float:
        names = {culprit.name for culprit in kept}
        return error_with([layer for layer in layers if layer not in names])

    error = error_left = error_with(layers)
    groups = [(-error, list(layers))]  # a heap, with the most harmful first
    culprits: list[Culprit] = []
    while error_left > limit and groups and has_time():
        negative_error, group = heapq.heappop(groups)
        if len(group) == 1:
            culprits.append(Culprit(group[0], -negative_error))
            error_left = error_without(culprits)
            continue
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            heapq.heappush(groups, (-rough_error_with(half), half))

    # A later one may have made an earlier one needless.
    for culprit in reversed(culprits[:-1]):
        if error_left > limit or not has_time():
            break
        fewer = [other for other in culprits if other is not culprit]
        error_with_fewer = error_without(fewer)
        if error_with_fewer <= limit:
            culprits, error_left = fewer, error_with_fewer
    culprits.sort(key=lambda culprit: -culprit.error)
    return Blame(
        culprits=culprits, layer_count=len(layers), error=error, error_left=error_left, suffices=error_left <= limit
    )


def layers_of(graph: onnx.GraphProto, operators: Sequence[str]) -> dict[str, list[str]]:
    """By the name of each node with weights: it, and the nodes that follow from it up to the next such node."""
    weights = {tensor.name for tensor in graph.initializer}
    heads = [node.name for node in graph.node if node.op_type in operators and weights.intersection(node.input)]
    places = {name: place for place, name in enumerate(heads)}
    place_of_value: dict[str, int] = {}
    layers: dict[str, list[str]] = {name: [] for name in heads}
    for node in graph.node:
        place = places.get(node.name, max((place_of_value.get(name, 0) for name in node.input), default=0))
        place_of_value |= dict.fromkeys(node.output, place)
        layers[heads[place]].append(node.name)
    return layers


def _outputs(path: str, feeds: Sequence[Feed], settings: Settings) -> list[Feed]:
    session = OnnxRuntimeSession(Load(path, CPU, settings, {}))
    return [numeric(session.outputs(feed)) for feed in feeds]


class _Check:
    """As many samples as a point's check takes, with the float model's outputs."""

    def __init__(self, quantizer: Quantizer, samples: Sequence[int], request: SearchRequest) -> None:
        self._request = request
        self.feeds = [quantizer.feeder.feed(number) for number in samples]
        self._fed = verify.Fed(masks=quantizer.feeder.token_masks(samples))
        self._plan = verify.plan(1, samples)
        # A file for another device must not be blamed for what only this CPU does to it.
        could_saturate = quantizer.weight_bits == FULL_BITS and cpu_saturates()
        self._settings = Settings(threads=request.threads, options={EXACT_INT8: str(int(could_saturate))})
        self._singles = _outputs(str(quantizer.float_path), [*self.feeds, self.feeds[0]], self._settings)

    def error(self) -> float:
        """Of the model that was last quantized."""
        tolerance, ranked = self._request.tolerance, self._request.ranked_outputs
        calls = _outputs(QUANTIZED_FILE, self.feeds, self._settings)
        check = verify.compare(self._plan, calls, self._singles, tolerance, erratic=None, ranked=ranked, fed=self._fed)
        if check.error is None and check.verdict == CheckVerdict.UNVERIFIED:
            raise Unsupported(f"Its layers cannot be judged, since {check.reason}.")
        return RUINED if check.error is None else min(check.error, RUINED)


class _Experiments:
    """Quantizes some of the layers, and checks the outputs. Errors differ much between samples, so the worst counts."""

    def __init__(self, quantizer: Quantizer, samples: Sequence[int], request: SearchRequest) -> None:
        self._quantizer = quantizer
        self.layers = layers_of(quantizer.graph, quantizer.operators)
        starts = range(0, max(len(samples) - CHECKED_SAMPLES, 0) + 1, CHECKED_SAMPLES)
        self._checks = [_Check(quantizer, samples[start : start + CHECKED_SAMPLES], request) for start in starts]
        self._hardest = self._checks[0]

    def write(self, quantized: Sequence[str]) -> None:
        self._quantizer.write(
            [node for layer, nodes in self.layers.items() if layer not in quantized for node in nodes]
        )

    def error_with(self, quantized: Sequence[str]) -> float:
        if not quantized:
            return 0.0
        self.write(quantized)
        errors = {check: check.error() for check in self._checks}
        if len(quantized) == len(self.layers):
            self._hardest = max(errors, key=lambda check: errors[check])
        return max(errors.values())

    def rough_error_with(self, quantized: Sequence[str]) -> float:
        self.write(quantized)
        return self._hardest.error()


def _what_stays_float(blame: Blame) -> str:
    names = [culprit.name for culprit in blame.culprits]
    counted = f"{len(names)} of {blame.layer_count} layers in float"
    more = ", ..." if len(names) > MOST_NAMED else ""
    return f"{counted}: {', '.join(names[:MOST_NAMED])}{more}" if names else counted


def run(request: SearchRequest) -> Product:
    logging.disable(logging.WARNING)
    deadline = time.monotonic() + request.limit_s
    quantizer = Quantizer(request)
    real_count = quantizer.feeder.count
    judging = judging_samples(real_count) if real_count else quantizer.samples
    experiments = _Experiments(quantizer, request.blame_on or judging, request)
    limit = request.tolerance if request.blame_on else MARGIN * request.tolerance
    if request.halves_error:
        limit = min(limit, experiments.error_with(list(experiments.layers)) / 2)
    blame = fewest_in_float(
        list(experiments.layers),
        experiments.error_with,
        experiments.rough_error_with,
        limit,
        lambda: time.monotonic() < deadline,
    )
    if request.blame_on:
        return Product(blame=blame)
    if not blame.suffices:
        raise Unsupported(
            f"The search ran out of time at an error of {blame.error_left:.2g}, with {len(blame.culprits)} of "
            f"{blame.layer_count} layers in float. Raise --timeout."
        )
    if len(blame.culprits) == blame.layer_count:
        raise Unsupported("Every layer would have to stay in float. Use fp32, or raise --tolerance.")
    kept = {culprit.name for culprit in blame.culprits}
    experiments.write([layer for layer in experiments.layers if layer not in kept])
    save(quantizer.written(), request)
    product = replace(quantizer.product, recipe=f"{quantizer.product.recipe}; {_what_stays_float(blame)}", blame=blame)
    if real_count:
        return replace(product, calibrated_on=tuple(sorted({*product.calibrated_on, *judging})))
    return replace(product, note=RANDOM_CALIBRATION)
