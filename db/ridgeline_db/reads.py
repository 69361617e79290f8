"""The queries behind the commands that read."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ridgeline_db import views
from ridgeline_db.packing import unpack
from ridgeline_db.schema import layers, machines, points, summaries, sweeps, trials

Rows = Sequence[sa.RowMapping]

# The shortest abbreviation of an id: its kind and four digits.
SHORTEST_ID = 8
# The source of a sweep that holds only probes.
CALIBRATION = "calibration"


def _starts_with(column: sa.Column[str], prefix: str) -> sa.ColumnElement[bool]:
    """A range over hexadecimal text, which uses the index where LIKE would not."""
    return column.between(prefix, prefix + "z") & column.startswith(prefix, autoescape=True)


def find_sweeps(connection: sa.Connection, reference: str | None, limit: int, every: bool = False) -> Rows:
    """Newest first. `reference` is a name, an id or the start of one.

    With none, calibrations, experiments and checks are left out, unless `every` is set.
    """
    query = sweeps.select().order_by(sweeps.c.created_at.desc()).limit(limit)
    if reference is None and not every:
        query = query.where(sweeps.c.source != CALIBRATION, sweeps.c.purpose.is_(None))
    if reference is not None:
        by_id = _starts_with(sweeps.c.id, reference) if len(reference) >= SHORTEST_ID else sa.false()
        query = query.where((sweeps.c.name == reference) | by_id)
    return connection.execute(query).mappings().all()


def progress(connection: sa.Connection, sweep_id: str) -> Rows:
    """One row a machine for its models, and one for its probes."""

    def count(condition: sa.ColumnElement[bool]) -> Any:
        return sa.func.count(sa.case((condition, 1)))

    query = sa.select(
        machines.c.id,
        machines.c.name,
        points.c.probe.is_not(None).label("probes"),
        sa.func.count().label("points"),
        count(points.c.open).label("open"),
        count(points.c.open & points.c.left_s.is_(None)).label("untried"),
        count(summaries.c.status == "ok").label("ok"),
        sa.func.sum(points.c.rounds).label("trials"),
        sa.func.sum(points.c.spent_s).label("spent_s"),
        sa.func.coalesce(sa.func.sum(points.c.left_s), 0.0).label("left_s"),
    ).select_from(points.join(machines).outerjoin(summaries))
    return (
        connection.execute(
            query.where(points.c.sweep_id == sweep_id, points.c.skipped.is_(None)).group_by(
                machines.c.id, points.c.probe.is_not(None)
            )
        )
        .mappings()
        .all()
    )


def sweep_results(connection: sa.Connection, sweep_id: str) -> Rows:
    query = views.results.where(points.c.sweep_id == sweep_id).order_by(points.c.position)
    return connection.execute(query).mappings().all()


def model_results(connection: sa.Connection, model: str) -> Rows:
    """For each device and settings, the newest result of the model with this name, hash or start of a hash."""
    by_hash = _starts_with(points.c.model_sha256, model) if len(model) >= SHORTEST_ID else sa.false()
    newest_first = [summaries.c.latency_ms.is_(None), summaries.c.measured_at.desc()]
    age = sa.func.row_number().over(partition_by=[points.c.device_id, points.c.fingerprint], order_by=newest_first)
    ranked = (
        sa.select(points.c.id, age.label("age"))
        .select_from(points.join(summaries))
        .where((points.c.model == model) | by_hash)
        .subquery()
    )
    query = views.results.where(points.c.id.in_(sa.select(ranked.c.id).where(ranked.c.age == 1)))
    return connection.execute(query.order_by(sweeps.c.created_at, points.c.position)).mappings().all()


def model_history(connection: sa.Connection, model: str, limit: int) -> Rows:
    """The model's latest successful results, oldest first."""
    query = views.results.where(points.c.model == model, summaries.c.status == "ok")
    return connection.execute(query.order_by(summaries.c.measured_at.desc()).limit(limit)).mappings().all()[::-1]


def view_rows(connection: sa.Connection, view: str, sweep_ids: Sequence[str]) -> tuple[list[str], list[list[Any]]]:
    """A whole view, or the part of it that bears on some sweeps."""
    query, theirs = views.VIEWS[view], points.c.sweep_id.in_(sweep_ids)
    if sweep_ids:
        key, wanted = ("device_id", points.c.device_id) if view == "ceilings" else ("result_id", points.c.id)
        query = query.where(query.selected_columns[key].in_(sa.select(wanted).where(theirs).correlate(None)))
    answer = connection.execute(query)
    return list(answer.keys()), [list(row) for row in answer]


def result_trials(connection: sa.Connection, result_ids: Sequence[str], raw: bool) -> list[dict[str, Any]]:
    """With `raw`, each has its call times too."""
    packed = (trials.c.times_ms, trials.c.warmup_ms) if raw else ()
    query = views.result_trials.add_columns(*packed).where(trials.c.point_id.in_(result_ids))
    rows = connection.execute(query.order_by(trials.c.point_id, trials.c.round)).mappings()
    return [{**row, **{column.name: unpack(row[column.name]) for column in packed}} for row in rows]


def result_layers(connection: sa.Connection, result_id: str) -> Rows:
    query = views.result_layers.where(layers.c.point_id == result_id).order_by(layers.c.position)
    return connection.execute(query).mappings().all()


def skipped(connection: sa.Connection, sweep_id: str) -> dict[str, int]:
    """How many points a search left out for each reason."""
    query = sa.select(points.c.skipped, sa.func.count()).where(points.c.sweep_id == sweep_id, points.c.skipped != "")
    return {row[0]: row[1] for row in connection.execute(query.group_by(points.c.skipped))}


def find_results(connection: sa.Connection, prefix: str) -> Rows:
    by_id = _starts_with(points.c.id, prefix) if len(prefix) >= SHORTEST_ID else sa.false()
    return connection.execute(views.results.where(by_id).limit(2)).mappings().all()
