"""Searches a model's layers for those that int8 harms, and makes a variant with them in float."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import onnx

from ridgeline_agents.cache.product import Product
from ridgeline_agents.checks import culprits, verify
from ridgeline_agents.errors import Unsupported
from ridgeline_agents.prepare import SearchRequest, opening
from ridgeline_agents.prepare.int8 import QUANTIZED_FILE, RANDOM_CALIBRATION, Quantizer
from ridgeline_agents.prepare.saving import save
from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.measurements import Blame
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.runtimes import Load
from ridgeline_agents.runtimes.onnxruntime import OnnxRuntimeSession
from ridgeline_agents.runtimes.ort_session import CPU
from ridgeline_agents.trial.tensors import Feed, numeric

# Each experiment runs these, so the search's time grows with them.
MOST_SAMPLES = 8
# The search aims under the tolerance, since the check then takes samples that it never saw.
MARGIN = 0.75
# Stands for the error of outputs that hold NaN. Unrelated outputs are about 1 apart.
RUINED = 1e6
# A recipe names only so many layers.
MOST_NAMED = 20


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
    """Quantizes some of the layers, and sets the outputs against the float model's, as the check does."""

    def __init__(self, quantizer: Quantizer, samples: Sequence[int], request: SearchRequest) -> None:
        self._quantizer = quantizer
        self._request = request
        self.layers = layers_of(quantizer.graph, quantizer.operators)
        feeder = quantizer.feeder
        self._feeds = [feeder.feed(number) for number in samples]
        masks = feeder.token_masks(samples)
        self._fed = verify.Fed(masks={samples.index(number): mask for number, mask in masks.items()})
        self._plan = verify.Plan(1, [[number] for number in samples], list(range(len(samples))))
        self._singles = self._outputs(str(quantizer.float_path), [*self._feeds, self._feeds[0]])

    def _outputs(self, path: str, feeds: Sequence[Feed]) -> list[Feed]:
        session = OnnxRuntimeSession(Load(path, CPU, Settings(threads=self._request.threads), {}))
        return [numeric(session.outputs(feed)) for feed in feeds]

    def write(self, quantized: Sequence[str]) -> None:
        self._quantizer.write(
            [node for layer, nodes in self.layers.items() if layer not in quantized for node in nodes]
        )

    def error_with(self, quantized: Sequence[str]) -> float:
        if not quantized:
            return 0.0
        self.write(quantized)
        calls, request = self._outputs(QUANTIZED_FILE, self._feeds), self._request
        check = verify.compare(
            self._plan, calls, self._singles, request.tolerance, None, request.ranked_outputs, self._fed
        )
        if check.error is None and check.verdict == CheckVerdict.UNVERIFIED:
            raise Unsupported(f"Its layers cannot be judged, since {check.reason}.")
        return RUINED if check.error is None else min(check.error, RUINED)


def _what_stays_float(blame: Blame) -> str:
    names = [culprit.name for culprit in blame.culprits]
    counted = f"{len(names)} of {blame.layer_count} layers in float"
    more = ", ..." if len(names) > MOST_NAMED else ""
    return f"{counted}: {', '.join(names[:MOST_NAMED])}{more}" if names else counted


def run(request: SearchRequest) -> Product:
    logging.disable(logging.WARNING)
    deadline = time.monotonic() + request.limit_s
    quantizer = Quantizer(request.conversion)
    step = max(len(quantizer.samples) // MOST_SAMPLES, 1)
    experiments = _Experiments(quantizer, request.blame_on or quantizer.samples[::step][:MOST_SAMPLES], request)
    limit = request.tolerance if request.blame_on else MARGIN * request.tolerance
    blame = culprits.find(list(experiments.layers), experiments.error_with, limit, lambda: time.monotonic() < deadline)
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
    save(opening.load(QUANTIZED_FILE), request.conversion)
    product = replace(quantizer.product, recipe=f"{quantizer.product.recipe}; {_what_stays_float(blame)}", blame=blame)
    if quantizer.feeder.count:
        return replace(product, calibrated_on=tuple(quantizer.samples))
    return replace(product, note=RANDOM_CALIBRATION)
