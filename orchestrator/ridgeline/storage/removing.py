"""Works out what removing sweeps or stored files would take away, and takes it."""

from collections.abc import Sequence

import sqlalchemy as sa

from ridgeline.errors import RidgelineError
from ridgeline.records import Removal, RemovedFile, RemovedSweep
from ridgeline.storage.lookup import StoredSweep, find_sweep
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.errors import PASSING_REASONS
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_db import queue, removal
from ridgeline_db.database import Database
from ridgeline_db.schema import sweeps as sweeps_table


def _files_of(sweeps: Sequence[StoredSweep]) -> dict[ModelFiles, str]:
    """Each with a name under which it was sent."""
    return {codec.from_data(ModelFiles, files): name for sweep in sweeps for name, files in sweep.files.items()}


def _chosen(connection: sa.Connection, references: Sequence[str]) -> list[StoredSweep]:
    found = [find_sweep(connection, reference) for reference in references]
    for sweep in found:
        if queue.open_points(connection, sweep.id):
            raise RidgelineError(f"{sweep.name} has not ended. Stop it first: ridgeline cancel {sweep.id}")
    return list({sweep.id: sweep for sweep in found}.values())


def _describe(connection: sa.Connection, sweep: StoredSweep) -> RemovedSweep:
    results = removal.result_count(connection, sweep.id)
    return RemovedSweep(id=sweep.id, name=sweep.name, owner=sweep.owner, created_at=sweep.created_at, results=results)


def _unneeded(store: ModelStore, offered: Sequence[StoredSweep], needed: set[ModelFiles]) -> dict[ModelFiles, str]:
    return {files: name for files, name in _files_of(offered).items() if files not in needed and store.holds(files)}


def remove(database: Database, store: ModelStore, references: Sequence[str], *, models: bool, apply: bool) -> Removal:
    """Files go last, so that a sweep is never left without them."""
    with database.write() as connection:
        chosen = _chosen(connection, references)
        chosen_ids = [sweep.id for sweep in chosen]
        every = [StoredSweep.from_row(row) for row in connection.execute(sweeps_table.select()).mappings()]
        keeping_files = [sweep for sweep in every if sweep.id not in chosen_ids]
        if models:
            unfinished = queue.unfinished_sweeps(connection, PASSING_REASONS)
            keeping_files = [sweep for sweep in keeping_files if sweep.id in unfinished]
        needed = set(_files_of(keeping_files))
        unneeded = _unneeded(store, every if models else chosen, needed)
        described = [_describe(connection, sweep) for sweep in chosen]
        if apply:
            removal.delete_sweeps(connection, chosen_ids)
    if apply:
        store.remove(unneeded, keep=needed)
    files = [RemovedFile(name=name, sha256=files.sha256, bytes=files.size) for files, name in unneeded.items()]
    return Removal(sweeps=described, files=files, removed=apply)
