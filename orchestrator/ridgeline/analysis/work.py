"""Sets the work in a model's graph beside the layers that a runtime ran."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ridgeline_agents.protocol.measurements import Layer

WIDTH_BYTES = {"fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "int8": 1}
# With less of the work traced to layers, shares are taken by time.
TRACED_SHARE = 0.9
# Less than this share of the work in the precision asked for is worth a warning.
MOSTLY = 0.8
# The fields of a layer that serve only to trace and count its work.
NOT_STORED = ("origins", "holds_matrix_work")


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


@dataclass(frozen=True)
class Work:
    """One call. With anything `uncounted`, the totals are lower bounds."""

    nodes: list[NodeWork]
    uncounted: list[str]
    input_bytes: int
    output_bytes: int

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


def trace(layers: Sequence[Layer], nodes: Sequence[NodeWork]) -> list[list[NodeWork]]:
    """For each layer, the nodes that it stands for. A node's own name beats one that it may have been fused into."""
    found: list[list[NodeWork]] = [[] for _ in layers]
    for matrix in (True, False):
        places = {
            origin: index
            for index, layer in enumerate(layers)
            for origin in (layer.name, *layer.origins)
            if layer.is_matrix == matrix
        }
        waiting = [node for node in nodes if bool(node.macs) == matrix]
        for depth in range(max((len(node.aliases) for node in waiting), default=0) if matrix else 2):
            unplaced = []
            for node in waiting:
                index = places.get(node.aliases[depth]) if depth < len(node.aliases) else None
                if index is not None and not (depth > 1 and found[index]):
                    found[index].append(node)
                else:
                    unplaced.append(node)
            waiting = unplaced
    return found


def narrowing(file_precision: str, executed: str | None) -> float:
    """How the bytes of the file's tensors change at the precision that ran."""
    return WIDTH_BYTES.get(executed or "", WIDTH_BYTES[file_precision]) / WIDTH_BYTES[file_precision]


def layer_rows(layers: Sequence[Layer], work: Work | None, file_precision: str) -> list[dict[str, Any]]:
    rows = []
    for position, (layer, nodes) in enumerate(zip(layers, trace(layers, work.nodes if work else []), strict=True)):
        moved = sum(node.weight_bytes + node.data_bytes for node in nodes)
        scale = 1 if file_precision == "int8" else narrowing(file_precision, layer.precision)
        counted = {"macs": sum(node.macs for node in nodes), "bytes": int(moved * scale)}
        described = {name: value for name, value in vars(layer).items() if name not in NOT_STORED}
        rows.append({"position": position} | described | (counted if nodes else dict.fromkeys(counted)))
    return rows


def precision_shares(layers: Sequence[Layer], layer_macs: Sequence[int | None], macs: int | None) -> dict[str, float]:
    """The share of the work done in each precision, the largest first: by MACs where they are traced, else by time.

    Empty when the precision of much of the work is unknown, as inside a part that a provider compiled.
    """
    pairs = list(zip(layers, layer_macs, strict=True))
    counted = [(layer, traced) for layer, traced in pairs if layer.is_matrix]
    counted = counted or [(layer, traced) for layer, traced in pairs if layer.precision and not layer.on_host]
    by_macs = bool(macs) and sum(traced or 0 for _, traced in counted) >= TRACED_SHARE * (macs or 0)
    if not by_macs and any(layer.precision is None and layer.time_ms is None for layer, _ in counted):
        return {}
    totals: dict[str | None, float] = defaultdict(float)
    for layer, traced in counted:
        totals[layer.precision] += (traced or 0) if by_macs else (layer.time_ms or 0) + 1e-9
    known = {name: amount for name, amount in totals.items() if name is not None}
    if sum(known.values()) < TRACED_SHARE * sum(totals.values()):
        return {}
    return {name: known[name] / sum(known.values()) for name in sorted(known, key=lambda name: -known[name])}
