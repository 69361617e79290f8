"""Child processes that make one model from another. Each reads the file `source`, and writes into `folder`.

Their requests are here, so that the agent can ask for them without importing ONNX.
"""

from dataclasses import dataclass

from ridgeline_agents.processes.program import MakeRequest, Program
from ridgeline_agents.protocol.measurements import Product
from ridgeline_agents.protocol.settings import Input
from ridgeline_agents.trial.tensors import LocalInputs

MAIN_FILE = "_main.onnx"
# Part of every product's cache key. Raise it when a recipe changes.
EDITION = 5
REBATCH_FAILURE = "The file is fixed at batch 1, and rewriting it failed"


@dataclass(frozen=True, kw_only=True)
class RewriteRequest(MakeRequest):
    source: str


@dataclass(frozen=True, kw_only=True)
class ConvertRequest(RewriteRequest):
    """`recipe` is the text of a `Recipe`. `calibration` has the inputs at batch 1, if the recipe needs data."""

    recipe: str
    calibration: LocalInputs
    # For a recipe that makes the other ports fp16.
    outputs_in_fp32: tuple[str, ...] = ()
    # For int8 that this machine's CPU will run: what that CPU is, since the recipe depends on it.
    cpu: str | None = None
    # Some members of `Quantize`.
    tuning: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class LevelRequest(RewriteRequest):
    """For a copy whose products with packed weights all have this accuracy level."""

    level: int


@dataclass(frozen=True, kw_only=True)
class SearchRequest(ConvertRequest):
    """For an int8 model with the fewest layers in float that meet the tolerance. The search stops after `limit_s`.

    With samples to `blame_on`, it judges by those and makes no model.
    """

    tolerance: float
    ranked_outputs: tuple[str, ...]
    limit_s: float
    threads: int
    blame_on: tuple[int, ...] = ()
    halves_error: bool = False


@dataclass(frozen=True, kw_only=True)
class RebatchRequest(RewriteRequest):
    """`inputs` are at batch 1."""

    inputs: tuple[Input, ...]
    batch: int


@dataclass(frozen=True, kw_only=True)
class RewritesRequest(RewriteRequest):
    """The `names` are members of `Rewrite`, or `Feeding.UINT8`."""

    names: tuple[str, ...]
    # The outputs to keep.
    outputs: tuple[str, ...] = ()
    # A decoder's logits, of which generation reads only the last position.
    last_of: str | None = None
    # For `uint8`: the inputs, among which is the one that takes pictures.
    inputs: LocalInputs | None = None


REWRITE = Program(f"{__name__}.rewrites", RewritesRequest, Product, failure="Rewriting the graph failed")
CONVERT = Program(f"{__name__}.precision", ConvertRequest, Product, failure="The converter failed")
SET_LEVEL = Program(f"{__name__}.rewrites:set_level", LevelRequest, Product, failure="Setting accuracy_level failed")
MIX = Program(f"{__name__}.mixed", SearchRequest, Product, failure="The search of its layers failed")
REBATCH = Program(f"{__name__}.rebatch", RebatchRequest, Product, failure=REBATCH_FAILURE)
