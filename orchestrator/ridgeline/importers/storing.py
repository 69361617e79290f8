"""Turns runs into a bundle's rows, so that a lab stores logs with the same code as bundles.

A run's ids follow from what it says, so a log has the same ones however it was saved. The import's sweep ends up with
all of its runs, and no earlier sweep loses one. A label that is not given again stays. Other people's sweeps are left
as they are.
"""

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from ridgeline.core.metrics import Summary
from ridgeline.core.point_key import SHARED_FROM, PointKey
from ridgeline.core.records import CeilingRow, StoredLog, Tables
from ridgeline.importers import clpeak
from ridgeline.importers.runs import LeftOut, Run, Why
from ridgeline.importers.summaries import Labels, summary_columns
from ridgeline.stats.compare import group
from ridgeline.stats.roofline import Roof, against_ceilings
from ridgeline_agents.protocol.devices import device_id
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.files import digest
from ridgeline_db.schema import now, pack, summaries

# As many hexadecimal digits as the lab's own ids have.
ID_LENGTH = 20
# The columns that say how a run was set up, and not what it measured.
SETTING_COLUMNS = ("runtime", "provider", "precision", "batch", "threads", "streams", "io", "options", "shapes")
# The settings that have a column of another name. A row that has the first has them all.
LENGTH_COLUMNS = {"prompt": "prompt_tokens", "generate": "generated_tokens", "depth": "depth"}
NEVER_QUEUED = {"notes": [], "rounds": 0, "turn": 0, "spent_s": 0}
UNKNOWN_ENVIRONMENT = "env_unknown"

Row = dict[str, Any]
# The owner of the sweep that has an id, in a list that is empty if none has it.
OwnersOf = Callable[[str], list[str | None]]


def _short_digest(value: object) -> str:
    return digest(value)[:ID_LENGTH]


def run_key(run: Run) -> str:
    """Any change to it makes a lab store its logs a second time, so it keeps two readings that were since corrected.

    Layers and warnings do not count, so that a run is the same with and without its profile.
    """
    columns = dict(run.columns)
    if run.tool == "benchmark_app" and "precision" in columns:
        columns["executed_precision"] = columns["precision"]
    ceilings = [asdict(ceiling) for ceiling in run.ceilings]
    for ceiling in ceilings:
        if ceiling["variant"] == clpeak.LAUNCH_VARIANT:
            ceiling["variant"] = "call"
    content = {name: getattr(run, name) for name in ("model", "device", "device_kind", "times_ms")}
    content |= {"columns": columns, "ceilings": ceilings, "layers": [], "warnings": []}
    if run.tool == "table":  # whose rows may differ in nothing else
        content |= {"machine": run.machine, "mean_ms": run.mean_ms}
    return _short_digest([run.tool, content])


def _is_told_apart(run: Run, other: Run) -> bool:
    """What only one of them says, as a whole log does beside a piece of it, tells nothing."""
    ours, theirs = (one.extras | {"mean_ms": one.mean_ms} for one in (run, other))
    return any(value is not None and theirs.get(name) not in (None, value) for name, value in ours.items())


def by_key(runs: Iterable[Run]) -> tuple[dict[str, Run], list[LeftOut]]:
    """Runs with the same figures are one run, unless their extras tell them apart. Its repeats are left out."""
    kept: dict[str, Run] = {}
    repeats = []
    for number, run in enumerate(runs, 1):
        key = run_key(run)
        if key in kept and _is_told_apart(run, kept[key]):
            key = _short_digest([key, run.extras, run.mean_ms])
        if key in kept:
            repeats.append(LeftOut("run", Why.REPEATED, f"number {number}: {run.named_model or run.tool}", run.file))
        if key not in kept or run.layers:
            kept[key] = run
    return kept, repeats


@dataclass(frozen=True, kw_only=True)
class Copy:
    """A run in one sweep. `key` is the run's own, and `point_key` the copy's. They are the same from SHARED_FROM on."""

    run: Run
    key: str
    point_key: str
    sweep_id: str
    labels: Labels
    # Kept while its labels stay, since of two bundles, the later row's labels win.
    measured_at: datetime


def _labels_in(stored: StoredLog, run: Run) -> Labels:
    """What the lab has that the log does not say was given by the user."""
    logged = run.extras | run.columns | {"model": run.named_model, "machine": run.machine, "device": run.named_device}
    has = {name: getattr(stored, name) for name in vars(Labels())}
    return Labels(**{name: value for name, value in has.items() if value != logged.get(name)})


def _default_name(sweep_id: str) -> str:
    return f"import-{sweep_id.removeprefix('swp_')[:4]}"


def _sweep_to_go_on_with(run_count: int, stored: Sequence[StoredLog]) -> StoredLog | None:
    """A run of an earlier sweep that has all of these runs, or else of an unnamed one that has no others."""
    held = Counter(log.sweep_id for log in stored)
    if complete := [log for log in stored if held[log.sweep_id] == run_count]:
        return min(complete, key=lambda log: log.sweep_size)
    unnamed = [log for log in stored if log.sweep == _default_name(log.sweep_id)]
    outgrown = [log for log in unnamed if held[log.sweep_id] == log.sweep_size]
    return max(outgrown, key=lambda log: log.sweep_size, default=None)


def sweep_for(
    runs: Mapping[str, Run], name: str | None, stored: Sequence[StoredLog], owner: str, owners_of: OwnersOf
) -> Row:
    """The import's sweep. Its id is the same in every lab, so that bundles merge, unless another here had it first."""
    common, personal = ("swp_" + _short_digest(["import", name or sorted(runs), *whose]) for whose in ([], [owner]))
    is_taken = any(other not in (None, owner) for other in owners_of(common))
    sweep_id = personal if is_taken or owners_of(personal) else common
    if not name and (earlier := _sweep_to_go_on_with(len(runs), [log for log in stored if log.owner in (None, owner)])):
        sweep_id, name = earlier.sweep_id, earlier.sweep
    source = "calibration" if all(run.ceilings for run in runs.values()) else "import"
    return {"id": sweep_id, "name": name or _default_name(sweep_id), "owner": owner, "source": source, "spec": {}}


def place(runs: Mapping[str, Run], given: Labels, sweep: Row, stored: Sequence[StoredLog]) -> tuple[list[Copy], bool]:
    """The copies in the import's sweep, then those in others, which take the new labels too; and whether any is news.

    `runs` are by their keys, and `stored` are the lab's copies. Ceilings stay in the sweep that first had them.
    """
    stored_copies = group(stored, lambda log: log.key[SHARED_FROM:])
    own, others, is_news, started = [], [], False, now()
    for key, run in runs.items():
        anyones = stored_copies.get(key[SHARED_FROM:], [])
        logs = [log for log in anyones if log.owner in (None, sweep["owner"]) or run.ceilings]  # those are the device's
        before = _labels_in(logs[0], run) if logs else Labels()
        labels = given.over(before)
        point_key = _short_digest([key, sweep["id"]])[:SHARED_FROM] + key[SHARED_FROM:] if anyones else key
        new = Copy(run=run, key=key, point_key=point_key, sweep_id=sweep["id"], labels=labels, measured_at=started)
        copies = []
        for log in logs:
            measured_at = log.measured_at if labels == before else started
            copies.append(replace(new, point_key=log.key, sweep_id=log.sweep_id, measured_at=measured_at))
        here = next((copy for copy in copies if copy.sweep_id == sweep["id"] or run.ceilings), new)
        is_news = is_news or here is new or labels != before
        own.append(here)
        others += [copy for copy in copies if copy is not here]
    return own + others, is_news


def _device(copy: Copy, lab_ceilings: Sequence[CeilingRow]) -> tuple[str, list[tuple[str, Row]]]:
    """Its id, and the rows that make it known. It is the lab's own if its machine is named and it has ceilings."""
    run, labels = copy.run, copy.labels
    machine, name = labels.machine or run.machine, labels.device or run.named_device
    for ceiling in lab_ceilings:
        if machine and name and (ceiling.machine, ceiling.device) == (machine, name):
            return ceiling.device_id, []
    machine_id = "mac_" + _short_digest(["imported", machine])
    key = labels.device or run.device or run.device_key or copy.key  # with the run's key, no other is taken for it
    details = {"key": key, "name": name, "kind": run.extras.get("device_kind", run.device_kind)}
    row: Row = {"id": device_id(machine_id, key), "machine_id": machine_id, "details": details, **details}
    return row["id"], [("machines", {"id": machine_id, "name": machine or ""}), ("devices", row)]


def _point(copy: Copy, columns: Row) -> Row:
    run = copy.run
    model = copy.labels.model or run.named_model
    settings = {name: columns[name] for name in SETTING_COLUMNS if name in columns}
    if "prompt_tokens" in columns:
        settings |= {name: columns.get(column, 0) for name, column in LENGTH_COLUMNS.items()}
    return {
        "id": ("prb_" if run.ceilings else "res_") + copy.point_key,
        "sweep_id": copy.sweep_id,
        "source": run.tool,
        "model": model,
        "settings": settings,
        "fingerprint": PointKey(source=run.tool, model=model, settings=settings).fingerprint(),
        "synthetic": run.extras.get("synthetic", False),
        "probe": run.tool if run.ceilings else None,
        **NEVER_QUEUED,
    }


def _rows(copy: Copy, position: int, lab_ceilings: Sequence[CeilingRow]) -> Iterator[tuple[str, Row]]:
    """Each with its table."""
    run, columns = copy.run, summary_columns(copy.run, copy.labels)
    device, device_rows = _device(copy, lab_ceilings)
    point = _point(copy, columns) | {"device_id": device, "position": position}
    of_point = {"point_id": point["id"], "measured_at": copy.measured_at.isoformat()}
    summary = against_ceilings(Summary.from_row(columns), Roof(lab_ceilings, device)).known()
    figures = {name: value for name, value in summary.items() if name not in summaries.c and name in columns}
    yield from device_rows
    yield "points", point
    yield "summaries", of_point | summary | {"figures": figures or None}
    for index, layer in enumerate(run.layers):
        yield "layers", {"point_id": point["id"], "position": index, **vars(layer)}
    for index, ceiling in enumerate(run.ceilings):
        ids = {"id": "cei_" + _short_digest([copy.point_key, index]), "device_id": device}
        source = {"route": run.tool, "probe": run.tool, "current": True}
        yield "measured_ceilings", run.columns | asdict(ceiling) | ids | of_point | source
    if run.times_ms:
        ids = {"id": f"try_{copy.point_key}", "environment_id": UNKNOWN_ENVIRONMENT}
        times = {"median_ms": columns["latency_ms"], "times_ms": base64.b64encode(pack(run.times_ms)).decode()}
        yield "environments", {"id": UNKNOWN_ENVIRONMENT, "details": {}}
        yield "trials", ids | of_point | times | {"round": 1, "status": Status.OK}


def log_tables(sweep: Row, copies: Sequence[Copy], lab_ceilings: Sequence[CeilingRow]) -> Tables:
    tables: Tables = {"sweeps": [sweep | {"created_at": now().isoformat()}]}
    seen_ids = set()  # runs may have a machine, a device or an environment in common
    for position, copy in enumerate(copies):
        for table, row in _rows(copy, position, lab_ceilings):
            if "id" not in row or row["id"] not in seen_ids:
                tables.setdefault(table, []).append(row)
                seen_ids.add(row.get("id"))
    return tables
