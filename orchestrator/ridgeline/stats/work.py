"""Sets the work in a model's graph beside the layers that a runtime ran."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ridgeline.core.records import LayerRow
from ridgeline.core.text import printable
from ridgeline_agents.protocol.enums import PACKED_WEIGHTS, Precision
from ridgeline_agents.protocol.measurements import MATRIX_LAYER, Layer
from ridgeline_agents.protocol.network import Node

WIDTH_BYTES: dict[str, int] = {
    Precision.FP64: 8,
    Precision.FP32: 4,
    Precision.TF32: 4,
    Precision.FP16: 2,
    Precision.BF16: 2,
    Precision.INT8: 1,
}
# With less of the work traced to layers, shares are taken by time.
TRACED_SHARE = 0.9
# A node's first aliases are its own name and its output's. Later ones are of nodes that it may have been fused into.
OWN_ALIASES = 2
# So that layers with no time still count, equally.
LEAST_TIME_MS = 1e-9
# With more of a call in layers whose work is unknown, a share of a ceiling would understate the truth too far.
MOST_UNCOUNTED_SHARE = 0.2


@dataclass(frozen=True)
class NodeWork:
    """`varies` says that it depends on the inputs. `aliases` are the names that its layer may get."""

    name: str
    op: str
    macs: int
    weight_bytes: int
    data_bytes: int
    varies: bool
    aliases: tuple[str, ...]
    # As prediction reads it, if it varies.
    plain: Node | None = None
    # How often a call runs it: more than once in a loop.
    runs: int = 1
    # How many weights it reads, where their bytes must be counted again for another type.
    weights: int = 0


@dataclass(frozen=True)
class Work:
    """One call. With anything `uncounted`, the totals are lower bounds."""

    nodes: list[NodeWork]
    uncounted: list[str]
    input_bytes: int
    output_bytes: int
    # The trips that its loops make in all, by their operator.
    trips: dict[str, int] = field(default_factory=dict)
    listed_weight_share: float = 0
    # For generation, whose call is the middle step of decoding.
    cache_bytes: int = 0
    prefill_macs: int | None = None
    prefill: "Work | None" = None

    @property
    def network(self) -> list[Node]:
        return [node.plain for node in self.nodes if node.plain]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def weight_bytes(self) -> int:
        return sum(node.weight_bytes for node in self.nodes)

    @property
    def moved_bytes(self) -> int:
        """If every node read its inputs and wrote its outputs; fusion and caches make it less."""
        return self.weight_bytes + sum(node.data_bytes for node in self.nodes)


def _layer_positions(layers: Sequence[Layer], matrix: bool) -> dict[str, int]:
    """By each name that a layer stands for: of the layers that do matrix work, or of the others."""
    positions: dict[str, int] = {}
    for position, layer in enumerate(layers):
        if layer.is_matrix == matrix:
            positions |= dict.fromkeys((layer.name, *layer.origins), position)
    return positions


def _assign(nodes: Sequence[NodeWork], positions: dict[str, int], aliases: int, traced: list[list[NodeWork]]) -> None:
    """Every node's first alias is tried before any node's second, and so on up to `aliases`."""
    for depth in range(aliases):
        unplaced = []
        for node in nodes:
            position = positions.get(node.aliases[depth]) if depth < len(node.aliases) else None
            if position is None or (depth >= OWN_ALIASES and traced[position]):
                unplaced.append(node)
            else:
                traced[position].append(node)
        nodes = unplaced


def trace(layers: Sequence[Layer], nodes: Sequence[NodeWork]) -> list[list[NodeWork]]:
    """For each layer, the nodes that it stands for. A node's own name beats one that it may have been fused into."""
    traced: list[list[NodeWork]] = [[] for _ in layers]
    matrix_nodes = [node for node in nodes if node.macs]
    most_aliases = max((len(node.aliases) for node in matrix_nodes), default=0)
    _assign(matrix_nodes, _layer_positions(layers, matrix=True), most_aliases, traced)
    other_nodes = [node for node in nodes if not node.macs]
    _assign(other_nodes, _layer_positions(layers, matrix=False), OWN_ALIASES, traced)
    return traced


def bits_of(precision: str) -> int:
    """Of a number in a type such as bf16 or q4_k_m, without its block's scales. 0 if the name does not say."""
    return int(found[0]) if (found := re.search(r"\d+", precision)) else 0


def arithmetic_of(precision: str) -> str:
    """The precision whose compute ceiling is the most that this one could reach."""
    return Precision.INT8 if precision in (Precision.MIXED, *PACKED_WEIGHTS) else precision


def narrowing(file_precision: Precision, executed: str | None) -> float:
    """How the bytes of the file's tensors change at the precision that ran. A quantized file's stay as they are."""
    if file_precision == Precision.INT8 or file_precision not in WIDTH_BYTES or executed not in WIDTH_BYTES:
        return 1.0
    return WIDTH_BYTES[executed] / WIDTH_BYTES[file_precision]


def traced_layers(layers: Sequence[Layer], work: Work | None, file_precision: Precision) -> list[LayerRow]:
    """Each with the work of the model's nodes that it stands for. They get their result's id when they are stored."""
    traced: list[LayerRow] = []
    for layer, nodes in zip(layers, trace(layers, work.nodes if work else []), strict=True):
        file_bytes = sum(node.weight_bytes + node.data_bytes for node in nodes)
        heaviest_first = sorted(nodes, key=lambda node: -node.macs)
        names = [printable(node.name) for node in heaviest_first if node.name]
        stored = LayerRow(
            result_id="",
            position=len(traced),
            name=printable(layer.name),
            op=printable(layer.op),
            kernel=printable(layer.kernel) if layer.kernel else None,
            precision=layer.precision,
            time_ms=layer.time_ms,
            on_host=layer.on_host,
        )
        if nodes:
            moved_bytes = int(file_bytes * narrowing(file_precision, layer.precision))
            stored = replace(stored, macs=sum(node.macs for node in nodes), bytes=moved_bytes, nodes=names or None)
        traced.append(stored)
    return traced


def precision_shares(layers: Sequence[Layer], layer_macs: Sequence[int | None], macs: int | None) -> dict[str, float]:
    """The share of the work done in each precision, the largest first: by MACs where they are traced, else by time.

    Empty when the precision of much of the work is unknown, as inside a part that a provider compiled.
    """
    with_macs = [(layer, traced or 0) for layer, traced in zip(layers, layer_macs, strict=True)]
    counted = [(layer, traced) for layer, traced in with_macs if layer.is_matrix]
    if not counted:
        counted = [(layer, traced) for layer, traced in with_macs if layer.precision and not layer.on_host]
    traced_macs = sum(traced for _, traced in counted)
    by_macs = bool(macs) and traced_macs >= TRACED_SHARE * (macs or 0)
    if not by_macs and any(layer.precision is None and layer.time_ms is None for layer, _ in counted):
        return {}
    totals: dict[str | None, float] = defaultdict(float)
    for layer, traced in counted:
        totals[layer.precision] += traced if by_macs else (layer.time_ms or 0) + LEAST_TIME_MS
    known = {precision: amount for precision, amount in totals.items() if precision is not None}
    known_total = sum(known.values())
    if known_total < TRACED_SHARE * sum(totals.values()):
        return {}
    largest_first = sorted(known, key=lambda precision: -known[precision])
    return {precision: known[precision] / known_total for precision in largest_first}


def uncounted_share(uncounted: Sequence[str], layers: Sequence[LayerRow]) -> float | None:
    """The most of a call that may lie in these operators. None if no profile shows that."""

    def may_be_uncounted(layer: LayerRow) -> bool:
        if layer.macs is None:  # it was traced to no node, so it may be any
            return True
        return layer.macs == 0 and (layer.op in uncounted or bool(MATRIX_LAYER.match(layer.op)))

    total_ms = sum(layer.time_ms or 0 for layer in layers)
    uncounted_ms = sum(layer.time_ms or 0 for layer in layers if may_be_uncounted(layer))
    return uncounted_ms / total_ms if total_ms else None


def is_mostly_counted(uncounted: Sequence[str] | None, share: float | None) -> bool:
    """Whether the counted work can stand for a call's, where the `uncounted` operators take `share` of it."""
    return not uncounted or (share is not None and share < MOST_UNCOUNTED_SHARE)
