"""Turns imported runs into a bundle's rows, so that logs and bundles enter a lab by one door."""

import base64
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from ridgeline.analysis.compare import group
from ridgeline.analysis.roofline import Roof, roofline_columns
from ridgeline.analysis.statistics import percentile
from ridgeline.errors import RidgelineError
from ridgeline.importers.runs import Run
from ridgeline.records import CeilingRow
from ridgeline.storage.bundles import Tables
from ridgeline_agents.protocol.devices import device_id
from ridgeline_agents.protocol.files import digest
from ridgeline_db.packing import pack

ASKED = ("runtime", "provider", "precision", "batch", "threads", "streams", "io", "options", "shapes")


@dataclass(frozen=True)
class Labels:
    """What the user knows and the log does not. Where both speak, the user is believed."""

    model: str | None = None
    machine: str | None = None
    device: str | None = None
    batch: int | None = None
    precision: str | None = None


def join_parts(found: Sequence[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """A file of layers, or of call times, belongs to the one summary from the same tool that came with it."""
    kept, whole = [], group((pair for pair in found if "latency_ms" in pair[1].columns), lambda pair: pair[0])
    for tool, run in found:
        summaries = [] if "latency_ms" in run.columns else [other for _, other in whole.get(tool, [])[:2]]
        if len(summaries) == 1 and (run.layers or run.times_ms) and not (run.times_ms and summaries[0].times_ms):
            summaries[0].layers = summaries[0].layers or run.layers
            summaries[0].times_ms = summaries[0].times_ms or run.times_ms
        elif run.columns:
            kept.append((tool, run))
        else:
            raise RidgelineError(
                f"A {tool} profile has no call times. Import it together with the one run that it belongs to."
            )
    return kept


def _summary(run: Run, labels: Labels) -> dict[str, Any]:
    columns, ordered = dict(run.columns), sorted(run.times_ms)
    if ordered:
        measured = {
            "latency_ms": statistics.median(ordered),
            "p90_ms": percentile(ordered, 90),
            "p99_ms": percentile(ordered, 99),
        }
        columns = measured | {"calls": len(ordered)} | columns
    if labels.batch and columns.setdefault("batch", labels.batch) != labels.batch and "samples_per_s" in columns:
        raise RidgelineError(f"The log is of batch {columns['batch']}, but --batch says {labels.batch}.")
    columns |= {name: value for name in ("batch", "precision") if (value := getattr(labels, name))}
    if "calls_per_s" not in columns and columns.get("streams") == 1 and columns.get("latency_ms"):
        columns["calls_per_s"] = 1e3 / (statistics.fmean(ordered) if ordered else columns["latency_ms"])
    if columns.get("batch") and "calls_per_s" in columns:
        columns.setdefault("samples_per_s", columns["calls_per_s"] * columns["batch"])
    return columns | {"status": "ok", "warnings": run.warnings}


class _Rows:
    def __init__(self, sweep_id: str, labels: Labels, ceilings: Sequence[CeilingRow]) -> None:
        self.tables: Tables = defaultdict(list)
        self._sweep_id, self._labels, self._ceilings = sweep_id, labels, ceilings
        self._seen: set[str] = set()
        self.now = datetime.now(UTC).isoformat()

    def _once(self, table: str, row: dict[str, Any]) -> None:
        if row["id"] not in self._seen:
            self._seen.add(row["id"])
            self.tables[table].append(row)

    def _device(self, run: Run, key: str) -> str:
        """A calibrated device of this lab, if the user names one. A device with no name is like no other."""
        machine, name = self._labels.machine, self._labels.device or run.device
        for row in self._ceilings:
            if machine and name and (row.machine, row.device) == (machine, name):
                return row.device_id
        machine_id = "mac_" + digest(["imported", machine])[:20]
        self._once("machines", {"id": machine_id, "name": machine or ""})
        found = device_id(machine_id, name or key)
        described = {"key": name or key, "name": name, "kind": run.device_kind}
        self._once("devices", {"id": found, "machine_id": machine_id, "details": described, **described})
        return found

    def add(self, tool: str, run: Run, key: str) -> None:
        point_id, device = ("prb_" if run.ceilings else "res_") + key, self._device(run, key)
        summary, model = _summary(run, self._labels), self._labels.model or run.model
        settings = {name: summary[name] for name in ASKED if name in summary}
        point: dict[str, Any] = {
            "id": point_id,
            "sweep_id": self._sweep_id,
            "device_id": device,
            "source": tool,
            "model": model,
            "settings": settings,
        }
        point |= {
            "position": len(self.tables["points"]),
            "fingerprint": digest([tool, model, settings])[:20],
            "notes": [],
        }
        self.tables["points"].append(
            point | {"synthetic": False, "rounds": 0, "turn": 0, "spent_s": 0, "probe": tool if run.ceilings else None}
        )
        stamp = {"point_id": point_id, "measured_at": self.now}
        placed = roofline_columns(dict.fromkeys(("precision", "threads")) | summary, Roof(self._ceilings, device))
        self.tables["summaries"].append(stamp | summary | placed)
        self.tables["layers"] += [
            {"point_id": point_id, "position": at, **vars(layer)} for at, layer in enumerate(run.layers)
        ]
        for index, ceiling in enumerate(run.ceilings):
            row = {
                "id": "cei_" + digest([key, index])[:20],
                "device_id": device,
                "route": tool,
                "probe": tool,
                "current": True,
            }
            self.tables["measured_ceilings"].append(run.columns | asdict(ceiling) | stamp | row)
        if run.times_ms:
            self._once("environments", {"id": "env_unknown", "details": {}})
            trial = {
                "id": f"try_{key}",
                "environment_id": "env_unknown",
                "round": 1,
                "status": "ok",
                "median_ms": summary["latency_ms"],
            }
            self.tables["trials"].append(stamp | trial | {"times_ms": base64.b64encode(pack(run.times_ms)).decode()})


def log_tables(
    found: Sequence[tuple[str, Run]], labels: Labels, name: str | None, ceilings: Sequence[CeilingRow]
) -> Tables:
    """Ids follow from what a run says, so a log has the same ones however it was saved."""
    runs = {
        digest([tool, asdict(replace(run, layers=[], warnings=[]))])[:20]: (tool, run)
        for tool, run in join_parts(found)
    }
    sweep_id = "swp_" + digest(["import", name or sorted(runs)])[:20]
    rows = _Rows(sweep_id, labels, ceilings)
    sweep = {"id": sweep_id, "name": name or f"import-{sweep_id[4:8]}", "created_at": rows.now, "spec": {}}
    rows.tables["sweeps"].append(
        sweep | {"source": "import" if any(not run.ceilings for _, run in runs.values()) else "calibration"}
    )
    for key, (tool, run) in runs.items():
        rows.add(tool, run, key)
    return dict(rows.tables)
