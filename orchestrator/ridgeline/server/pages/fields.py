"""The fields of the lab's forms. They take what the flags of the same names take."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ridgeline.core.axes import SWEPT_AXES, Axis
from ridgeline.core.errors import RidgelineError
from ridgeline.core.flags import FLAGS, OPTIMIZE_FLAGS, Flag
from ridgeline.core.limits import SEARCH_FLAGS
from ridgeline.formats.sources import HUB_NAME
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.views.answers.report import flag_values

# Where an axis's name does not say it plainly.
TITLES = {"io": "Copies", "idle_ms": "Idle gap", "batch_delay_ms": "Batch delay"}
USUAL = ("precision", "batch", "threads", "runtime", "machine", "device", "name", "tag")


@dataclass(frozen=True)
class Group:
    title: str
    fields: list[Flag]


def _of_axis(axis: Axis) -> Flag:
    return Flag(axis.help, axis.metavar, title=TITLES.get(axis.name, "")).named(axis.flag_name or axis.name)


_AXES = {field.name: field for field in map(_of_axis, SWEPT_AXES)}
USUAL_FIELDS = [(_AXES | FLAGS)[name] for name in USUAL]
OPTIMIZE, TIME_LIMIT = OPTIMIZE_FLAGS["optimize"], OPTIMIZE_FLAGS["time_limit"]
GROUPS = [
    Group("More axes: loads, streams, text generation", [_AXES[name] for name in _AXES if name not in USUAL]),
    Group("Sizes, labels and time limits", [*(FLAGS[name] for name in FLAGS if name not in USUAL), TIME_LIMIT]),
]
SWEEP_FIELDS = [OPTIMIZE, *USUAL_FIELDS, *SEARCH_FLAGS, *(field for group in GROUPS for field in group.fields)]
# A box is sent only when it is ticked.
SEARCH, NO_CALIBRATE = "search", "no_calibrate"
BUILTIN, HUB, MODEL_NAME = "builtin", "hub", "model_name"
NAMES = [*(field.name for field in SWEEP_FIELDS), SEARCH, NO_CALIBRATE, BUILTIN, HUB, MODEL_NAME]
# No part begins with a dot, so it stays within its repository.
ON_HUB = re.compile(rf"{HUB_NAME.pattern}|hf:{HUB_NAME.pattern}(/\w[\w.+-]*)*", re.ASCII)


def named_models(typed: Mapping[str, str]) -> list[str]:
    """Each has its scheme, so none is ever taken for a path on the server."""
    builtin, hub = typed.get(BUILTIN), typed.get(HUB)
    if hub and not ON_HUB.fullmatch(hub):
        raise RidgelineError(f"{hub} is not a name on the Hub. Write OWNER/REPO, or hf:OWNER/REPO/FILE.")
    return ([f"builtin:{builtin}"] if builtin else []) + ([f"hf:{hub.removeprefix('hf:')}"] if hub else [])


def spec_values(typed: Mapping[str, str]) -> dict[str, Any]:
    """What the form asks for, as `parse_spec` takes it. A field that is empty has its default."""
    values: dict[str, Any] = {"search": bool(typed.get(SEARCH)), "calibrate": not typed.get(NO_CALIBRATE)}
    for field in SWEEP_FIELDS:
        if text := typed.get(field.name):
            lines = [line.strip() for line in text.splitlines() if line.strip()]
            values[field.name] = lines if field.repeats else text
    return values


def as_typed(spec: SweepSpec) -> dict[str, str]:
    """What to put in the form to ask for the same, under a new name."""
    asked = spec.model_dump(mode="json", exclude_defaults=True, exclude={"name"})
    if "offered_rate" in asked:
        asked["rate"] = asked["offered_rate"]
    names = [field.name for field in SWEEP_FIELDS if field.name in asked]
    typed = {name: "\n".join(flag_values(name, asked[name])) for name in names}
    return typed | {SEARCH: "on" if spec.search else "", NO_CALIBRATE: "" if spec.calibrate else "on"}
