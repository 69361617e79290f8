"""Opens a database, brings its schema up to date, and writes to it one transaction at a time."""

import contextlib
import functools
import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ridgeline_db import views
from ridgeline_db.schema import DatabaseError, about, metadata

# The newest migration. Naming it here lets an up-to-date database open without importing Alembic.
REVISION = "0017"
BUSY_TIMEOUT_S = 30
# How SQLite's names begin for the errors that its disk causes.
DISK_ERRORS = ("SQLITE_FULL", "SQLITE_READONLY", "SQLITE_IOERR")
# With less room than this, SQLite cannot even make its log files, and says only "disk I/O error".
LEAST_FREE_BYTES = 2**17
# Databases limit the parameters of one statement.
IDS_PER_QUERY = 5000
# To build a statement takes several times as long as to run it, so those that every trial runs are kept.
KEPT_STATEMENTS = 32


class CannotWrite(OSError):
    """The database's disk is full, read-only or failing, or its server is away."""


# The errors after which the same transaction may succeed later.
OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError, CannotWrite)


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


@functools.lru_cache(KEPT_STATEMENTS)
def _among_ids(query: sa.Select[Any], column: sa.Column[Any]) -> sa.Select[Any]:
    return query.where(column.in_(sa.bindparam("ids")))


def where_in(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[Any], ids: Sequence[str]
) -> Iterator[sa.RowMapping]:
    """The query's rows whose `column` is one of `ids`, however many those are."""
    for start in range(0, len(ids), IDS_PER_QUERY):
        yield from connection.execute(_among_ids(query, column), {"ids": ids[start : start + IDS_PER_QUERY]}).mappings()


@functools.cache
def inserting(table: sa.Table) -> sa.Insert:
    return table.insert()


@functools.cache
def updating(table: sa.Table) -> sa.Update:
    """Changes the row whose primary key is the parameter `row_id`. The other parameters name the columns to set."""
    (key,) = table.primary_key.columns
    return table.update().where(key == sa.bindparam("row_id"))


def upsert(connection: sa.Connection, table: sa.Table, values: Mapping[str, Any]) -> None:
    """Safe without the dialects' own forms, because writers go one at a time."""
    (key,) = table.primary_key.columns
    # Setting a key, even to itself, makes SQLite search every table that refers to it.
    changes = {name: value for name, value in values.items() if name != key.name}
    if not connection.execute(updating(table), changes | {"row_id": values[key.name]}).rowcount:
        connection.execute(inserting(table), values)


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # we say BEGIN ourselves, so that migrations are transactions too
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = NORMAL")


def _is_in_read_only_folder(path: Path) -> bool:
    return path.is_file() and not os.access(path.parent, os.W_OK)


def reading_uri(path: Path) -> str:
    """In a folder that it cannot write to, SQLite cannot make the log files that it wants even for reading."""
    has_log = path.with_name(f"{path.name}-wal").exists()  # which may hold the latest results
    way = "immutable=1" if _is_in_read_only_folder(path) and not has_log else "mode=ro"
    return f"{path.resolve().as_uri()}?{way}"


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def migrate(connection: sa.Connection, revision: str) -> None:
    from alembic import command, config  # slow to import, and rarely needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(settings, revision)


def _create(connection: sa.Connection) -> None:
    """The tables of an empty database, as all the migrations would leave them, but several times sooner."""
    metadata.create_all(connection, checkfirst=False)
    key = "CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)"
    connection.exec_driver_sql(f"CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL, {key})")
    connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{REVISION}')")


class Database:
    """`figures` names the stored figures that the `results` view is to show as columns, some as `whole` numbers."""

    def __init__(self, url: str | sa.URL, figures: Sequence[str] = (), whole: Sequence[str] = ()) -> None:
        self.views = views.with_figures(figures, whole)
        try:
            self.url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise DatabaseError("RIDGELINE_DB is not a database URL, such as sqlite:////data/lab.db.") from None
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = self._sqlite_engine() if self.is_sqlite else self._postgres_engine()
        self._writer = threading.Lock()
        # The latest failure to reach PostgreSQL for a write.
        self._outage: CannotWrite | None = None
        try:
            self._upgrade()
        except sa.exc.DBAPIError as error:
            raise DatabaseError(f"Cannot open the database {self.url}: {self._cause(error)}") from None

    def _cause(self, error: sa.exc.DBAPIError) -> str:
        folder = Path(self.url.database or "").absolute().parent
        if self.is_sqlite and folder.is_dir() and shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
            return "its disk is full"
        return first_line(error.orig)

    def _sqlite_engine(self) -> sa.Engine:
        if self.url.database in (None, "", ":memory:"):
            raise DatabaseError(f"{self.url} is not a SQLite file.")
        url, path = self.url, Path(self.url.database or "")
        if _is_in_read_only_folder(path):
            url = sa.URL.create("sqlite", database=reading_uri(path), query={"uri": "true"})
        # The connection that was used last is used next, since each write empties the page caches of all the others.
        engine = sa.create_engine(url, connect_args={"timeout": BUSY_TIMEOUT_S}, max_overflow=-1, pool_use_lifo=True)
        sa.event.listen(engine, "connect", _configure_sqlite)
        return engine

    def _postgres_engine(self) -> sa.Engine:
        if self.url.get_backend_name() not in ("postgres", "postgresql"):
            raise DatabaseError(f"{self.url} is neither SQLite nor PostgreSQL.")
        self.url = self.url.set(drivername="postgresql+psycopg")
        try:
            from ridgeline_db import postgres
        except ImportError:
            raise DatabaseError("PostgreSQL needs a driver. Install Ridgeline with its `postgres` extra.") from None
        return sa.create_engine(self.url, creator=postgres.connector(self.url), pool_pre_ping=True, max_overflow=20)

    def read(self) -> contextlib.AbstractContextManager[sa.Connection]:
        return self.engine.connect()

    def write(self) -> contextlib.AbstractContextManager[sa.Connection]:
        """One transaction. Writers go one at a time, so what one reads stays true until it commits."""
        return self._write_sqlite() if self.is_sqlite else self._write_postgres()

    @contextlib.contextmanager
    def _write_sqlite(self) -> Iterator[sa.Connection]:
        try:
            with self._writer, self.engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except sa.exc.OperationalError as error:
            if not getattr(error.orig, "sqlite_errorname", "").startswith(DISK_ERRORS):
                raise
            raise CannotWrite(f"Cannot write to {self.url.database}: {self._cause(error)}.") from None

    @contextlib.contextmanager
    def _write_postgres(self) -> Iterator[sa.Connection]:
        """Those who waited behind a write that failed fail with it, or each would wait out the outage in turn."""
        from ridgeline_db.postgres import take_writer_lock

        earlier_outage = self._outage
        with self._writer:
            if self._outage is not earlier_outage:
                raise CannotWrite(str(self._outage))
            try:
                with self.engine.begin() as connection:
                    take_writer_lock(connection)
                    yield connection
            except sa.exc.OperationalError as error:
                self._outage = CannotWrite(f"Cannot write to {self.url}: {self._cause(error)}.")
                raise self._outage from None

    def shrink(self) -> int:
        """Give back the room of deleted rows, and return its bytes. PostgreSQL sees to that itself."""
        if not self.is_sqlite:
            return 0
        with self._writer, self.read() as connection:
            free = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            free_bytes: int = connection.exec_driver_sql(free).scalar_one()
            try:
                if free_bytes:
                    connection.exec_driver_sql("VACUUM")
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            except sa.exc.OperationalError:  # it is busy, or the disk has no room for the copy that this takes
                return 0
        return free_bytes

    def close(self) -> None:
        self.engine.dispose()

    def _refuse_if_not_ours(self, connection: sa.Connection, revision: str | None, release: str) -> None:
        """Another program's database, or a later release's."""
        inspector = sa.inspect(connection)
        looks_used = revision or inspector.has_table("sweeps")
        if looks_used and not inspector.has_table(about.name):
            raise DatabaseError(f"{self.url} belongs to another program. Point RIDGELINE_DB at an empty database.")
        if revision and revision > REVISION:
            writer = connection.scalar(sa.select(about.c.release))
            raise DatabaseError(
                f"{self.url} was written by Ridgeline {writer} (schema {revision}). "
                f"This is Ridgeline {release}, which reads up to schema {REVISION}. Upgrade Ridgeline."
            )

    def _upgrade(self) -> None:
        with self.read() as connection:
            revision = _revision(connection)
            ours = revision == REVISION and sa.inspect(connection).has_table(about.name)
            if ours and not views.lack_a_column(connection, self.views):
                return
            from importlib.metadata import version  # slow to import, and rarely needed

            release = version("ridgeline")
            self._refuse_if_not_ours(connection, revision, release)
            if self.is_sqlite:
                with contextlib.suppress(sa.exc.OperationalError):  # another first opener is setting it right now
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with self.write() as connection:
            views.drop(connection)
            revision = _revision(connection)  # another program may have got here first
            if revision is None:
                _create(connection)
            elif revision != REVISION:
                migrate(connection, REVISION)
            views.create(connection, self.views)
            connection.execute(about.delete())
            connection.execute(about.insert().values(release=release))
