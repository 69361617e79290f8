"""The model's inputs and outputs, as benchmark_app lists them."""

import math
import re
from dataclasses import dataclass, field

from ridgeline.importers.scanning import Block

# Model input 'images' precision u8, dimensions ([N,C,H,W]): 1 3 640 640
OLD_FORM = re.compile(
    r"Model (?P<side>input|output) '(?P<name>.+)' precision (?P<type>\w+), dimensions \S+: (?P<shape>[\d ]+)$"
)
# images (node: images) : u8 / [N,C,H,W] / [1,3,640,640], under a heading that gives the side
NEW_FORM = re.compile(r"(?P<name>\S+) \(node: \S+\) : (?P<type>\w+) / \S+ / [{\[](?P<shape>[\d, ]+)[}\]]")
# Both patterns are slow on a long line.
LONGEST_PORT_LINE = 300


@dataclass(frozen=True)
class Port:
    shape: list[int]
    size_bytes: int


@dataclass(frozen=True)
class Ports:
    """Each side by name."""

    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)

    @property
    def input_shapes(self) -> dict[str, list[int]] | None:
        return {name: port.shape for name, port in self.inputs.items()} or None

    @property
    def input_bytes(self) -> int | None:
        return sum(port.size_bytes for port in self.inputs.values()) or None

    @property
    def output_bytes(self) -> int | None:
        return sum(port.size_bytes for port in self.outputs.values()) or None


def _element_bits(element_type: str) -> int:
    """A type's name holds its width, except for `boolean`, which takes a byte."""
    width = re.search(r"\d{1,2}", element_type)
    return int(width[0]) if width else 8


def _port(match: re.Match[str]) -> Port:
    shape = [int(size) for size in re.findall(r"\d{1,9}", match["shape"])]
    return Port(shape, size_bytes=math.prod(shape) * _element_bits(match["type"]) // 8)


def _match_port(line: str) -> re.Match[str] | None:
    if " / " not in line and "dimensions" not in line:  # far quicker than the patterns
        return None
    start = line[:LONGEST_PORT_LINE]
    return OLD_FORM.search(start) or NEW_FORM.search(start)


def read_ports(block: Block) -> Ports:
    """The last listing of each port wins, since shapes are printed before and after reshaping."""
    ports = Ports()
    sides = {"input": ports.inputs, "output": ports.outputs}
    heading = "input"
    for line in block.lines:
        if line.endswith("inputs:"):
            heading = "input"
        elif line.endswith("outputs:"):
            heading = "output"
        match = _match_port(line)
        if match:
            side = match.groupdict().get("side", heading)
            sides[side][match["name"]] = _port(match)
    return ports
