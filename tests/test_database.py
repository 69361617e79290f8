import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ridgeline_db import readonly, schema
from ridgeline_db.database import Database
from ridgeline_db.schema import DatabaseError


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


def test_migrations_build_the_schema(url):
    with Database(url).read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_newer_database_is_refused_by_name(url):
    with Database(url).write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
        connection.execute(schema.about.update().values(release="7.1.0"))
    with pytest.raises(DatabaseError, match=r"written by Ridgeline 7\.1\.0"):
        Database(url)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM about",
        "DROP VIEW results",
        "SELECT 1; DELETE FROM about",
        "WITH one AS (SELECT 1) UPDATE about SET release = 'x'",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "PRAGMA user_version = 3",
        "",
    ],
)
def test_a_query_cannot_write(url, sql, tmp_path):
    database = Database(url)
    with pytest.raises(DatabaseError):
        readonly.query(database, sql)
    assert readonly.query(database, "SELECT count(*) AS n FROM about WHERE release <> 'x'") == (["n"], [(1,)])
    assert not list(tmp_path.glob("[oc]*.db"))


def test_a_query_has_limits(url):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
    with pytest.raises(DatabaseError, match="ran past its limit"):
        readonly.query(Database(url), endless.format("count(*)"), 0.2)
    with pytest.raises(DatabaseError, match="over 100,000 rows"):
        readonly.query(Database(url), endless.format("i"))
