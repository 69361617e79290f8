"""Runs a search in the queue: its points are held back, and opened a few at a time."""

import sqlalchemy as sa

from ridgeline.analysis.choice import assess
from ridgeline.coordinator.calibrating import roof
from ridgeline.records import Result, Trial
from ridgeline.sweeps import search
from ridgeline.sweeps.spec import SweepSpec
from ridgeline_agents.protocol.files import digest
from ridgeline_db import queue, reads


def begin(connection: sa.Connection, sweep_id: str, machine_id: str, spec: SweepSpec) -> None:
    queue.hold(connection, sweep_id, machine_id)
    advance(connection, sweep_id, machine_id, spec)


def advance(connection: sa.Connection, sweep_id: str, machine_id: str, spec: SweepSpec) -> None:
    """When the open points have all ended, choose the next."""
    if not (points := queue.searched(connection, sweep_id, machine_id)):
        return
    results = {row["result_id"]: Result.from_row(row) for row in reads.sweep_results(connection, sweep_id)}
    roofs = {device: roof(connection, device) for device in {point["device_id"] for point in points}}
    needs_times = spec.rate or spec.percentile > 50
    candidates = []
    for point in points:
        asked, result = point["settings"], results.get(point["id"])
        trials = reads.result_trials(connection, [point["id"]], raw=True) if result and needs_times else []
        others = {name: value for name, value in asked.items() if name not in ("batch", "shapes")}
        candidates.append(
            search.Candidate(
                point["id"],
                point["workload"],
                digest([point["device_id"], point["model_sha256"], others]),
                asked["batch"],
                asked["batch"] in (spec.batch or search.DEFAULT_BATCHES),
                roofs[point["device_id"]].gflops(asked["precision"], asked["threads"]),
                assess(result, [Trial(**row) for row in trials], spec.limits) if result else None,
            )
        )
    proposal = search.propose(candidates, spec.max_latency_ms, spec.rounds)
    queue.apply_search_step(connection, proposal.wanted, proposal.skipped)
