"""Searches a model's layers for those that int8 harms, and makes a variant with them in float."""

import heapq
import logging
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
from ridgeline_agents.runtimes import Load, now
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
    suffices = error_left <= limit
    return Blame(culprits=culprits, layer_count=len(layers), error=error, error_left=error_left, suffices=suffices)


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


class _Experiments:
    """Quantizes some of the layers, and checks the outputs.

    Errors differ much between samples, so they form sets of as many as a point's check takes, and the worst set counts.
    """

    def __init__(self, quantizer: Quantizer, samples: Sequence[int], request: SearchRequest) -> None:
        self._quantizer, self._request = quantizer, request
        self.layers = layers_of(quantizer.graph, quantizer.operators)
        # A file for another device must not be blamed for what only this CPU does to it.
        could_saturate = quantizer.weight_bits == FULL_BITS and cpu_saturates()
        self._settings = Settings(threads=request.threads, options={EXACT_INT8: str(int(could_saturate))})
        starts = range(0, max(len(samples) - CHECKED_SAMPLES, 0) + 1, CHECKED_SAMPLES)
        self._sets = [tuple(samples[start : start + CHECKED_SAMPLES]) for start in starts]
        self._feeds = {number: quantizer.feeder.feed(number) for number in samples}
        self._of_float = {each: self._outputs(str(quantizer.float_path), [*each, each[0]]) for each in self._sets}
        self._hardest = self._sets[0]

    def _outputs(self, path: str, samples: Sequence[int]) -> list[Feed]:
        session = OnnxRuntimeSession(Load(path, CPU, self._settings, {}))
        return [numeric(session.outputs(self._feeds[number])) for number in samples]

    def _error(self, samples: tuple[int, ...]) -> float:
        """Of the model that was last written."""
        planned = verify.plan(1, samples, self._quantizer.feeder.token_masks(samples))
        calls, singles = self._outputs(QUANTIZED_FILE, samples), self._of_float[samples]
        check = verify.compare(planned, calls, singles, self._request.tolerance, None, self._request.ranked_outputs)
        if check.error is None and check.verdict == CheckVerdict.UNVERIFIED:
            raise Unsupported(f"Its layers cannot be judged, since {check.reason}.")
        return RUINED if check.error is None else min(check.error, RUINED)

    def write(self, quantized: Sequence[str]) -> None:
        in_float = [node for layer, nodes in self.layers.items() if layer not in quantized for node in nodes]
        self._quantizer.write(in_float)

    def error_with(self, quantized: Sequence[str]) -> float:
        if not quantized:
            return 0.0
        self.write(quantized)
        errors = {samples: self._error(samples) for samples in self._sets}
        if len(quantized) == len(self.layers):
            self._hardest = max(errors, key=lambda samples: errors[samples])
        return max(errors.values())

    def rough_error_with(self, quantized: Sequence[str]) -> float:
        self.write(quantized)
        return self._error(self._hardest)


def _what_stays_float(blame: Blame) -> str:
    names = [culprit.name for culprit in blame.culprits]
    counted = f"{len(names)} of {blame.layer_count} layers in float"
    more = ", ..." if len(names) > MOST_NAMED else ""
    return f"{counted}: {', '.join(names[:MOST_NAMED])}{more}" if names else counted


def run(request: SearchRequest) -> Product:
    logging.disable(logging.WARNING)
    deadline = now() + request.limit_s
    quantizer = Quantizer(request)
    real_count = quantizer.feeder.count
    judging = judging_samples(real_count) if real_count else quantizer.samples
    experiments = _Experiments(quantizer, request.blame_on or judging, request)
    layers, error_with = list(experiments.layers), experiments.error_with
    limit = request.tolerance if request.blame_on else MARGIN * request.tolerance
    if request.halves_error:
        limit = min(limit, error_with(layers) / 2)
    blame = fewest_in_float(layers, error_with, experiments.rough_error_with, limit, lambda: now() < deadline)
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
    experiments.write([layer for layer in layers if layer not in kept])
    save(quantizer.written(), request)
    product = replace(quantizer.product, recipe=f"{quantizer.product.recipe}; {_what_stays_float(blame)}", blame=blame)
    if real_count:
        return replace(product, calibrated_on=tuple(sorted({*product.calibrated_on, *judging})))
    return replace(product, note=RANDOM_CALIBRATION)
