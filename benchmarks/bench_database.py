"""One model's `compare` as a database of generated results grows. There are 100 models, so its own rows grow too."""

import contextlib
import os

import sqlalchemy as sa
from harness import command_s, finish, report, scratch_lab

import testlab
from ridgeline.lab.local import LocalLab

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT {} UNION ALL SELECT i + 1 FROM n WHERE i < {} - 1) "
WHEN = "'2026-01-01 00:00:00'"
SETUP = [
    "INSERT INTO machines (id, name) VALUES ('mac', 'm')",
    f"INSERT INTO sweeps (id, name, created_at, source, spec) VALUES ('swp', 's', {WHEN}, 'ridgeline', '{{}}')",
    NUMBERS.format(0, 10)
    + "INSERT INTO devices SELECT 'dev' || i, 'mac', 'k' || i, 'd' || i, 'cpu', true, '{}' FROM n",
]
GROW = [
    """INSERT INTO points (id, sweep_id, machine_id, device_id, position, model, model_sha256, synthetic, settings,
        fingerprint, workload, notes, open, rounds, turn, spent_s)
    SELECT 'res_' || i, 'swp', 'mac', 'dev' || (i / 100 % 10), i, 'model' || (i % 100), 'hash' || (i % 100), false,
        '{}', 'f' || (i / 1000 % 12), 'w', '[]', false, 5, 0, 1 FROM n""",
    f"""INSERT INTO summaries (point_id, measured_at, status, warnings, batch, latency_ms, samples_per_s)
    SELECT 'res_' || i, {WHEN}, 'ok', '[]', 1, 1 + i % 97, 1 + i % 89 FROM n""",
]


def measure(kind):
    seconds = []
    with LocalLab() as lab:
        for start, end in ((0, 100_000), (100_000, 1_000_000)):
            with lab.storage.database.write() as connection:
                for statement in [
                    *(SETUP if not start else []),
                    *(NUMBERS.format(start, end) + sql for sql in GROW),
                    "ANALYZE",
                ]:
                    connection.execute(sa.text(statement))
            seconds.append(sorted(command_s("compare", "model7") for _ in range(5))[2])
    small, large = seconds
    report(
        f"compare over 1,000,000 results, {kind}",
        f"{large:.2f} s, {large / small:.2f}x that at 100,000",
        "under 1 s and 2x",
        large < min(1, 2 * small),
    )


with scratch_lab():
    measure("SQLite")
    with contextlib.closing(testlab.Postgres()) as server:
        os.environ["RIDGELINE_DB"] = server.new_database()
        measure("PostgreSQL")
finish()
