"""Works out what removing sweeps or stored files would take away, and takes it. Frees what is left over."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import sqlalchemy as sa

from ridgeline.core.errors import RidgelineError
from ridgeline.core.home import ANALYSES_FOLDER, BUILTIN_FOLDER, DARKNET_FOLDER, EXPORTS_FOLDER
from ridgeline.core.sweeps import SERVES_TAG, Cleaning, KeptFile, Removal, RemovedFile, RemovedSweep, TidiedCache
from ridgeline.core.text import printable
from ridgeline.storage import lookup, queue
from ridgeline.storage.lookup import StoredSweep, read_sweeps
from ridgeline.storage.model_store import SETTLED_AFTER_S, is_older
from ridgeline.storage.storage import Storage
from ridgeline_agents.file_cache import delete, describe_file
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.files import ModelFiles
from ridgeline_agents.protocol.tasks import TidyRequest
from ridgeline_db.schema import POINT_TABLES, attempts, measured_ceilings, new_id, points
from ridgeline_db.schema import sweeps as sweeps_table

# In the home: the ids and hashes of all that was ever removed, for machines that have been away since.
REMOVED_FILE = "removed.txt"
# The files of a form on the lab's pages are kept while someone may come back to it.
DRAFTS_FOLDER, DRAFT_KEPT_S = "drafts", 86_400


def _files_of(sweeps: Iterable[StoredSweep]) -> dict[ModelFiles, str]:
    """Each with a name under which it was sent. A check gives its baseline's name to another file."""
    return {
        codec.from_data(ModelFiles, files): f"{name} (in {sweep.name})" if sweep.purpose else name
        for sweep in sorted(sweeps, key=lambda sweep: not sweep.purpose)
        for name, files in sweep.files.items()
    }


def _describe(connection: sa.Connection, sweep: StoredSweep) -> RemovedSweep:
    query = sa.select(sa.func.count()).where(points.c.sweep_id == sweep.id, points.c.probe.is_(None))
    results = connection.execute(query).scalar_one()
    return RemovedSweep(id=sweep.id, name=sweep.name, owner=sweep.owner, created_at=sweep.created_at, results=results)


def _with_borrowers(giving_up: set[str], every: Sequence[StoredSweep], untouched: set[str]) -> set[str]:
    """The ids of the sweeps that give up their files, and of those that only borrow a file that then goes.

    An experiment or a check only borrows the files of its sweep, and what its agent sent back was made from them.
    """
    borrowers = [sweep for sweep in every if sweep.purpose and sweep.id not in untouched]
    not_keeping = giving_up | {sweep.id for sweep in borrowers}
    offered = _files_of(sweep for sweep in every if sweep.id in giving_up)
    going = offered.keys() - _files_of(sweep for sweep in every if sweep.id not in not_keeping).keys()
    return giving_up | {sweep.id for sweep in borrowers if going & _files_of([sweep]).keys()}


def _going(
    connection: sa.Connection, every: Sequence[StoredSweep], references: Sequence[str], models: bool
) -> tuple[list[StoredSweep], set[str]]:
    """The sweeps that go, and the ids of those whose files may go."""
    running = queue.open_sweeps(connection)
    others = set(connection.scalars(sa.select(sweeps_table.c.id).where(lookup.is_anothers())))
    named = {sweep.id: sweep for sweep in (lookup.find_sweep_to_change(connection, one) for one in references)}
    for sweep in named.values():
        if sweep.id in running:
            raise RidgelineError(f"{sweep.name} has not ended. Stop it first: ridgeline cancel {sweep.id}")
    # A check may have been sent files of its own too, so another person's is left alone.
    untouched = running | (others & {sweep.id for sweep in every if sweep.purpose == lookup.CHECK_PURPOSE})
    # Your own experiments and checks of the named sweeps follow them, since they hold the names of their files.
    going, losing_files = dict(named), _with_borrowers(set(named), every, untouched)
    for sweep in every:
        is_free = sweep.purpose and sweep.id not in others and sweep.id not in running
        if is_free and (sweep.id in losing_files or sweep.spec.get("tag", {}).get(SERVES_TAG) in named):
            going[sweep.id] = sweep
    finished = {sweep.id for sweep in every} - others - queue.unfinished_sweeps(connection) if models else set()
    return list(going.values()), _with_borrowers(set(going) | finished, every, untouched)


def _kept(shared: Mapping[ModelFiles, str], keepers: Sequence[StoredSweep]) -> list[KeptFile]:
    user_of = {files: sweep for sweep in keepers for files in _files_of([sweep])}
    return [KeptFile(name=name, sweep=user_of[key].name, owner=user_of[key].owner) for key, name in shared.items()]


def _delete_sweep(connection: sa.Connection, sweep: StoredSweep) -> None:
    """Current ceilings belong to the devices, so their probes move to a sweep that is made for them."""
    is_its = points.c.sweep_id == sweep.id
    is_kept = is_its & points.c.id.in_(sa.select(measured_ceilings.c.point_id).where(measured_ceilings.c.current))
    if connection.scalar(sa.select(sa.exists().where(is_kept))):
        keeper = lookup.ceilings_sweep(new_id("swp"), sweep.created_at)
        connection.execute(sweeps_table.insert(), keeper)
        connection.execute(points.update().where(is_kept), {"sweep_id": keeper["id"]})
    for table in (*POINT_TABLES, attempts):
        connection.execute(table.delete().where(table.c.point_id.in_(sa.select(points.c.id).where(is_its))))
    connection.execute(points.delete().where(is_its))
    connection.execute(sweeps_table.delete().where(sweeps_table.c.id == sweep.id))


def _delete_generated(graph: Path) -> int:
    """The graph goes first, since it is taken for the whole model."""
    return delete(graph) + sum(map(delete, list(graph.parent.glob(f"{graph.stem}.*"))))


def _drop_conversions(home: Path, removed: Iterable[ModelFiles]) -> None:
    graphs = {(files.files[0].size, files.files[0].sha256) for files in removed}
    sizes = {size for size, _ in graphs}
    for path in list((home / DARKNET_FOLDER).glob("*.onnx")):
        size = path.stat().st_size
        if size in sizes and (size, describe_file(path, path.name).sha256) in graphs:
            _delete_generated(path)


def drop_generated(home: Path) -> int:
    """Returns the bytes freed. A model that has just been made is about to be used."""
    graphs = [path for folder in (BUILTIN_FOLDER, DARKNET_FOLDER) for path in (home / folder).glob("*.onnx")]
    exports = [path for path in (home / EXPORTS_FOLDER).glob("*") if is_older(path, SETTLED_AFTER_S)]
    freed_bytes = sum(map(delete, [*exports, *(home / ANALYSES_FOLDER).glob("*.json")]))
    return freed_bytes + sum(_delete_generated(graph) for graph in graphs if is_older(graph, SETTLED_AFTER_S))


def drop_abandoned_drafts(home: Path) -> int:
    return sum(delete(draft) for draft in list((home / DRAFTS_FOLDER).glob("*")) if is_older(draft, DRAFT_KEPT_S))


def _ever_removed(home: Path) -> set[str]:
    path = home / REMOVED_FILE
    return set(path.read_text().splitlines()) if path.exists() else set()


def _note_removed(home: Path, names: Iterable[str]) -> None:
    new = set(names) - _ever_removed(home)
    with (home / REMOVED_FILE).open("a") as file:
        file.writelines(f"{printable(name)}\n" for name in new)


def remove(storage: Storage, references: Sequence[str], *, models: bool, apply: bool) -> Removal:
    """Files go last, so that a sweep is never left without them."""
    with storage.database.write() as connection:
        every = read_sweeps(connection)
        chosen, giving_up = _going(connection, every, references, models)
        keepers = [sweep for sweep in every if sweep.id not in giving_up]
        needed = set(_files_of(keepers))
        offered = _files_of(sweep for sweep in every if sweep.id in giving_up)
        unneeded = {files: name for files, name in offered.items() if files not in needed}
        held = {files: name for files, name in unneeded.items() if storage.models.holds(files)}
        described = [_describe(connection, sweep) for sweep in chosen]
        if apply:
            for sweep in chosen:
                _delete_sweep(connection, sweep)
            _note_removed(storage.home, [*(sweep.id for sweep in chosen), *(files.sha256 for files in unneeded)])
    if apply:
        storage.models.remove(held, keep=needed)
        _drop_conversions(storage.home, held)
    files = [RemovedFile(name=name, sha256=files.sha256, bytes=files.size) for files, name in held.items()]
    shared = {files: name for files, name in offered.items() if files in needed and storage.models.holds(files)}
    return Removal(sweeps=described, files=files, removed=apply, kept=_kept(shared, keepers))


def after_removals(storage: Storage) -> TidyRequest | None:
    """What every machine is to drop. It names only this lab's own, since a machine may work for another too."""
    removed = _ever_removed(storage.home)
    if not removed:
        return None
    with storage.database.read() as connection:
        every, running = read_sweeps(connection), queue.open_sweeps(connection)
    spent = [sweep for sweep in every if sweep.purpose or not all(map(storage.models.holds, _files_of([sweep])))]
    gone = (removed - {sweep.id for sweep in every}) | ({sweep.id for sweep in spent} - running)
    sent_again = {files.sha256 for files in _files_of(every) if storage.models.holds(files)}
    return TidyRequest(gone=tuple(gone - sent_again))


def clean(storage: Storage, tidy_caches: Callable[[TidyRequest], list[TidiedCache]]) -> Cleaning:
    """A sweep that has not ended keeps its files in the caches, so that all its trials run the very same."""
    with storage.database.read() as connection:
        running = queue.open_sweeps(connection)
        in_use = _files_of(sweep for sweep in read_sweeps(connection) if sweep.id in running)
    caches = tidy_caches(TidyRequest(all_but=(*running, *(files.sha256 for files in in_use))))
    with storage.database.read() as connection:
        named = _files_of(read_sweeps(connection))
    return Cleaning(
        leftover_bytes=storage.models.drop_leftovers(named) + drop_abandoned_drafts(storage.home),
        generated_bytes=drop_generated(storage.home),
        database_bytes=storage.database.shrink(),
        caches=caches,
    )
