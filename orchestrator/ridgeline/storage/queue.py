"""The queue: points wait, attempts claim them, and an attempt's trial is stored at most once.

Each function is part of one transaction. The statements that every task runs are built once, since that is most of
their cost.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import sqlalchemy as sa

from ridgeline.core.copying import replace
from ridgeline.core.metrics import StopReason, Summary
from ridgeline.core.records import LayerRow, Result, Trial
from ridgeline.core.text import printable
from ridgeline.core.workload import workload_asked
from ridgeline.stats.compare import group
from ridgeline.stats.summary import figures_of
from ridgeline.storage import measurements
from ridgeline.storage.lookup import StoredSweep, read_sweeps
from ridgeline.storage.measurements import Values
from ridgeline_agents.protocol.codec import MAX_INTEGER
from ridgeline_agents.protocol.enums import FailureCode, Status
from ridgeline_db.database import inserting, updating, where_in
from ridgeline_db.schema import attempts, machines, new_id, now, points, summaries, sweeps, trials


class AttemptState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    # Its agent went away.
    LOST = "lost"
    # Its trial crashed or hung, or failed where earlier ones had not. Only a round's last try is stored as a trial.
    BROKEN = "broken"
    # It was cancelled, or another attempt took its place.
    ABANDONED = "abandoned"


# After these, a round is tried again.
SETBACKS = (AttemptState.LOST, AttemptState.BROKEN)
# The round and the state of each of a point's attempts that ended so.
Setbacks = list[tuple[int, AttemptState]]
# These failures say nothing of the model, so `resume` tries their points again.
TRANSIENT = (FailureCode.DISK_FULL, FailureCode.AGENT_LOST, FailureCode.SLEPT, FailureCode.NOT_RECORDED)

# The `+` keeps SQLite from going by the index of states, through the running attempts of every machine.
_STATE = attempts.c.state + ""
_IS_RUNNING = _STATE == AttemptState.RUNNING
IS_OPEN = points.c.open == sa.true()
# A point that was cancelled before its first trial, and one that was cancelled with numbers.
CANCELLED_UNTRIED = summaries.c.status == Status.CANCELLED
CUT_SHORT = summaries.c.stopped == StopReason.CANCELLED
_BROKE = sa.exists().where(
    trials.c.point_id == summaries.c.point_id, trials.c.id == attempts.c.id, attempts.c.state == AttemptState.BROKEN
)
_FAILED = summaries.c.status.in_((Status.FAILED, Status.TIMEOUT, Status.OUT_OF_MEMORY))
# Another try might succeed.
WAS_LOST = _FAILED & (summaries.c.failure_code.in_(TRANSIENT) | _BROKE)
# An imported point has no job.
CAN_RUN = points.c.job.is_not(None)


@dataclass(frozen=True, kw_only=True)
class QueuedPoint:
    """A point or a probe, with all that was measured of it. Recording makes a changed copy, and `save` stores it."""

    id: str
    sweep_id: str
    sweep: str
    machine: str
    device_id: str
    workload: str | None
    settings: dict[str, Any]
    # From planning. Its result has them among its warnings.
    notes: list[str]
    # The probe's name, if it is one.
    probe: str | None
    # The rounds that a search has asked for.
    wanted: int | None

    open: bool
    rounds: int
    spent_s: float
    # An estimate of the time that it still needs.
    left_s: float | None
    # Its place in the next round. The lowest goes first.
    turn: float
    result: Result | None = None
    trials: Sequence[Trial] = ()

    def result_from(self, summary: Summary) -> Result:
        """With what the point asked for, and what was noted when it was planned."""
        asked = Summary.fields_in(self.settings) | figures_of(workload_asked(self.settings)).asked(self.settings)
        asked |= {"settings": self.settings, "workload": self.workload, "warnings": self.notes + summary.warnings}
        return Result(
            result_id=self.id,
            sweep=self.sweep,
            sweep_id=self.sweep_id,
            measured_at=now(),
            machine=self.machine,
            device_id=self.device_id,
            **vars(summary) | asked,
        )

    def closed(self, status: Status, reason: str | None, code: FailureCode | None = None) -> Self:
        """Ended with no numbers. Trials that it had stay stored."""
        summary = Summary(status=status, reason=printable(reason) if reason else None, failure_code=code)
        return replace(self, open=False, left_s=None, result=self.result_from(summary))

    def stopped(self, reason: StopReason) -> Self:
        """Ended with the numbers that it has."""
        assert self.result
        return replace(self, open=False, left_s=None, result=replace(self.result, stopped=reason))


@dataclass(frozen=True, kw_only=True)
class Claim:
    """The right to run one round of one point. `job` and `examination` are JSON that the coordinator wrote."""

    attempt_id: str
    point: QueuedPoint
    job: Values
    examination: Values | None
    setbacks: Setbacks

    @property
    def round(self) -> int:
        return self.point.rounds + 1


@dataclass(frozen=True)
class Ending:
    """How an attempt ended, its point as that leaves it, and all else that it gives to store."""

    attempt_id: str
    state: AttemptState
    point: QueuedPoint
    trial: Trial | None = None
    examination: Values | None = None
    layers: Sequence[LayerRow] = ()
    # What its agent sent back, which joins the files of its sweep.
    files: Values = field(default_factory=dict)
    ceilings: Sequence[Values] = ()


def add_sweep(connection: sa.Connection, sweep: Values, new_points: Sequence[Values]) -> None:
    connection.execute(sweeps.insert(), {"created_at": now(), "source": "ridgeline", **sweep})
    add_points(connection, sweep["id"], new_points)


def add_points(connection: sa.Connection, sweep_id: str, new_points: Sequence[Values]) -> None:
    first = connection.scalar(sa.select(sa.func.count()).where(points.c.sweep_id == sweep_id)) or 0
    start = {"sweep_id": sweep_id, "open": True, "rounds": 0, "spent_s": 0.0}
    rows = [
        {**start, "position": place, "turn": random.random(), **point} for place, point in enumerate(new_points, first)
    ]
    connection.execute(points.insert(), rows)


# Claiming

_PROGRESS = ("open", "rounds", "spent_s", "left_s", "turn")
_POINTS = sa.select(
    *points.c["id", "sweep_id", "device_id", "workload", "settings", "notes", "probe", "wanted"],
    *points.c[_PROGRESS],
    sweeps.c.name.label("sweep"),
    machines.c.name.label("machine"),
).select_from(points.join(sweeps).join(machines))
_IN_SWEEP = points.c.sweep_id == sa.bindparam("sweep")
_ON_MACHINE = points.c.machine_id == sa.bindparam("machine")
# A sweep's points on one machine. Naming both values of `open` lets the queue's index find them.
_IN_PART = _IN_SWEEP & _ON_MACHINE & points.c.open.in_([sa.true(), sa.false()])
_WAITED_FOR = sa.select(points.c.sweep_id).where(IS_OPEN, _ON_MACHINE)
_WAITING_SWEEPS = sweeps.select().where(sweeps.c.id.in_(_WAITED_FOR)).order_by(sweeps.c.created_at)
_OPEN_POINTS = (
    _POINTS.where(IS_OPEN, _IN_SWEEP)
    .order_by(points.c.rounds, points.c.turn)
    .limit(sa.bindparam("most", type_=sa.BigInteger))
)
_OPEN_ON_MACHINE = _OPEN_POINTS.where(_ON_MACHINE)
_BEGUN = _POINTS.where(_IN_PART, IS_OPEN | (points.c.rounds > 0)).order_by(points.c.position)
_ELSEWHERE = sa.select(sa.exists().where(_IN_SWEEP, ~_ON_MACHINE))
_JOBS = sa.select(*points.c["id", "job", "examination"])
_SETBACKS = sa.select(*attempts.c["point_id", "round", "state"]).where(_STATE.in_(SETBACKS))
_RUNNING = sa.select(attempts.c.id).where(_IS_RUNNING)
_ABANDONING = attempts.update().where(attempts.c.point_id == sa.bindparam("point"), _IS_RUNNING)


def _read(connection: sa.Connection, query: sa.Select[Any], **parameters: object) -> list[QueuedPoint]:
    return [QueuedPoint(**row) for row in connection.execute(query, parameters).mappings()]


def _with_measurements(connection: sa.Connection, bare: Sequence[QueuedPoint], raw: bool) -> list[QueuedPoint]:
    """With `raw`, their trials have their call times too."""
    ids = [point.id for point in bare if point.rounds]
    results = {result.result_id: result for result in measurements.results_with_ids(connection, ids)}
    trials_of = group(measurements.trials_of(connection, ids, raw), lambda trial: trial.result_id)
    return [replace(point, result=results.get(point.id), trials=trials_of.get(point.id, ())) for point in bare]


def waiting_sweeps(connection: sa.Connection, machine_id: str) -> list[StoredSweep]:
    """The sweeps with open points on a machine, oldest first."""
    return read_sweeps(connection, _WAITING_SWEEPS, machine=machine_id)


def open_points(
    connection: sa.Connection, sweep_id: str, machine_id: str | None = None, most: int = MAX_INTEGER
) -> list[QueuedPoint]:
    """Without their results and trials. They come in the order in which they should run: fewest rounds first."""
    query = _OPEN_ON_MACHINE if machine_id else _OPEN_POINTS
    return _read(connection, query, sweep=sweep_id, machine=machine_id, most=most)


def setbacks(connection: sa.Connection, waiting: Sequence[QueuedPoint]) -> dict[str, Setbacks]:
    """By each point's id."""
    found: dict[str, Setbacks] = {point.id: [] for point in waiting}
    for row in where_in(connection, _SETBACKS, attempts.c.point_id, list(found)):
        found[row["point_id"]].append((row["round"], AttemptState(row["state"])))
    return found


def claim(connection: sa.Connection, chosen: Sequence[QueuedPoint], earlier: Mapping[str, Setbacks]) -> list[Claim]:
    """Start an attempt at each, in place of any that is running. `earlier` is what `setbacks` gave."""
    stored = {row["id"]: row for row in where_in(connection, _JOBS, points.c.id, [point.id for point in chosen])}
    claims = [
        Claim(
            attempt_id=new_id("try"),
            point=point,
            job=stored[point.id]["job"],
            examination=stored[point.id]["examination"],
            setbacks=earlier[point.id],
        )
        for point in _with_measurements(connection, chosen, raw=True)
    ]
    _abandon(connection, chosen)
    started = {"state": AttemptState.RUNNING, "started_at": now()}
    rows = [{"id": each.attempt_id, "point_id": each.point.id, "round": each.round, **started} for each in claims]
    connection.execute(inserting(attempts), rows)
    return claims


def others(connection: sa.Connection, sweep_id: str, machine_id: str, claims: Sequence[Claim]) -> list[QueuedPoint]:
    """A machine's other points that are open or have run, with their results and trials."""
    claimed = {each.point.id for each in claims}
    begun = _read(connection, _BEGUN, sweep=sweep_id, machine=machine_id)
    return _with_measurements(connection, [point for point in begun if point.id not in claimed], raw=False)


def has_other_machines(connection: sa.Connection, sweep_id: str, machine_id: str) -> bool:
    return bool(connection.scalar(_ELSEWHERE, {"sweep": sweep_id, "machine": machine_id}))


# Recording


def still_running(connection: sa.Connection, claims: Sequence[Claim]) -> bool:
    """False once any of the attempts has been given up. Whatever they bring must then be dropped."""
    running = where_in(connection, _RUNNING, attempts.c.id, [each.attempt_id for each in claims])
    return len(list(running)) == len(claims)


def _abandon(connection: sa.Connection, given_up: Sequence[QueuedPoint]) -> None:
    abandoned = {"state": AttemptState.ABANDONED, "ended_at": now()}
    connection.execute(_ABANDONING, [{"point": point.id, **abandoned} for point in given_up])


def end_attempts(connection: sa.Connection, endings: Sequence[Ending]) -> None:
    """Store all of them but their points, which the end of a round may change further."""
    if ended := [{"row_id": ending.attempt_id, "state": ending.state, "ended_at": now()} for ending in endings]:
        connection.execute(updating(attempts), ended)
    if trials_by_id := {ending.attempt_id: ending.trial for ending in endings if ending.trial}:
        measurements.add_trials(connection, trials_by_id)
    for ending in endings:
        point = ending.point
        if ending.examination:
            connection.execute(updating(points), {"row_id": point.id, "examination": ending.examination})
        if ending.layers:
            measurements.add_layers(connection, point.id, ending.layers)
        if ending.files:
            present = connection.scalar(sa.select(sweeps.c.files).where(sweeps.c.id == point.sweep_id)) or {}
            connection.execute(updating(sweeps), {"row_id": point.sweep_id, "files": {**present, **ending.files}})
        if ending.ceilings:
            measurements.add_ceilings(connection, ending.ceilings)


def save(connection: sa.Connection, *changed: QueuedPoint) -> None:
    """Store their places in the queue, and their results."""
    if rows := [{"row_id": point.id} | {name: getattr(point, name) for name in _PROGRESS} for point in changed]:
        connection.execute(updating(points), rows)
    for point in changed:
        if point.result:
            measurements.save_result(connection, point.result)


# Cancelling and resuming


def cancel(connection: sa.Connection, sweep_id: str, reason: str, machine_id: str | None = None) -> None:
    """Close a sweep's open points, or those on one machine. `reopen` opens them again."""
    cancelled = open_points(connection, sweep_id, machine_id)
    for point in cancelled:
        _abandon(connection, [point])
        # It reads no result, so that a sweep with a damaged one can still be cancelled.
        with_numbers = summaries.update().where(summaries.c.point_id == point.id, summaries.c.latency_ms.is_not(None))
        if connection.execute(with_numbers, {"stopped": StopReason.CANCELLED}).rowcount:
            save(connection, replace(point, open=False, left_s=None))
        else:
            save(connection, point.closed(Status.CANCELLED, reason))
    if cancelled and machine_id is None:
        connection.execute(sweeps.update().where(sweeps.c.id == sweep_id), {"cancelled": True})


def lost_points(connection: sa.Connection, sweep_id: str, *, probes: bool) -> list[str]:
    """The ids of the failed points that `reopen` would open: with its probes, or without."""
    query = sa.select(points.c.id).join(summaries).where(points.c.sweep_id == sweep_id, CAN_RUN, WAS_LOST)
    query = query if probes else query.where(points.c.probe.is_(None))
    return list(connection.scalars(query.order_by(points.c.position)))


def open_sweeps(connection: sa.Connection) -> set[str]:
    """The ids of those that have not ended."""
    return set(connection.scalars(sa.select(points.c.sweep_id).where(IS_OPEN).distinct()))


def unfinished_sweeps(connection: sa.Connection, among: Sequence[str] = ()) -> set[str]:
    """The ids of those with points that are open, or that `reopen` would open. By default, among all sweeps."""
    has_more = IS_OPEN | CANCELLED_UNTRIED | CUT_SHORT | WAS_LOST
    query = sa.select(points.c.sweep_id).outerjoin(summaries).where(CAN_RUN, has_more)
    return set(connection.scalars(query.where(points.c.sweep_id.in_(among)) if among else query))


def reopen(connection: sa.Connection, sweep_id: str) -> None:
    """Put a sweep's cancelled points back in the queue, and those that were lost, whose failed round runs again."""
    for point_id in lost_points(connection, sweep_id, probes=True):
        its_trials = trials.c.point_id == point_id
        connection.execute(trials.delete().where(its_trials, trials.c.status != Status.OK))
        connection.execute(attempts.delete().where(attempts.c.point_id == point_id, attempts.c.state.in_(SETBACKS)))
        connection.execute(summaries.delete().where(summaries.c.point_id == point_id))
        rounds = connection.scalar(sa.select(sa.func.max(trials.c.round)).where(its_trials)) or 0
        connection.execute(updating(points), {"row_id": point_id, "open": True, "rounds": rounds})
    mine = summaries.c.point_id.in_(sa.select(points.c.id).where(points.c.sweep_id == sweep_id, CAN_RUN))
    untried, cut = mine & CANCELLED_UNTRIED, mine & CUT_SHORT
    cancelled = sa.select(summaries.c.point_id).where(untried | cut)
    connection.execute(points.update().where(points.c.id.in_(cancelled)), {"open": True})
    connection.execute(summaries.delete().where(untried))
    connection.execute(summaries.update().where(cut), {"stopped": StopReason.UNFINISHED})
    connection.execute(sweeps.update().where(sweeps.c.id == sweep_id), {"cancelled": False, "resumed_at": now()})


# Searching


def searched(connection: sa.Connection, sweep_id: str, machine_id: str) -> list[sa.RowMapping]:
    """A search's points on one machine, or none while it is cancelled or any point or probe is still open."""
    part = {"sweep": sweep_id, "machine": machine_id}
    mine = _IN_PART & points.c.probe.is_(None)
    cut = sa.select(summaries).join(points).where(mine, CANCELLED_UNTRIED | CUT_SHORT)
    if connection.scalar(sa.select(sa.exists().where(_IN_PART, IS_OPEN) | cut.exists()), part):
        return []
    columns = points.c["id", "device_id", "model_sha256", "workload", "settings", "skipped", "rounds", "ladder"]
    predicted_ms = points.c.job["predicted_ms"].as_float().label("predicted_ms")
    query = sa.select(*columns, predicted_ms).where(mine).order_by(points.c.position)
    return list(connection.execute(query, part).mappings())


def hold(connection: sa.Connection, sweep_id: str, machine_id: str) -> None:
    held = points.update().where(_IN_PART, IS_OPEN, points.c.probe.is_(None))
    connection.execute(held, {"sweep": sweep_id, "machine": machine_id, "open": False, "skipped": ""})


def apply_search_step(connection: sa.Connection, wanted: Mapping[str, int], skipped: Mapping[str, str]) -> None:
    for point_id, reason in skipped.items():
        connection.execute(updating(points), {"row_id": point_id, "skipped": reason})
    for point_id, rounds in wanted.items():
        connection.execute(updating(points), {"row_id": point_id, "open": True, "skipped": None, "wanted": rounds})


def save_ladder(connection: sa.Connection, point_id: str, ladder: Values) -> None:
    connection.execute(updating(points), {"row_id": point_id, "ladder": ladder})


def seconds_used(connection: sa.Connection, sweep_id: str, machine_id: str) -> tuple[float, float]:
    """By a machine on a sweep's trials, conversions and checks included, and on its probes."""
    is_probe = points.c.probe.is_not(None)
    ended = attempts.c.state.in_([AttemptState.DONE, AttemptState.BROKEN])
    query = sa.select(attempts.c.started_at, attempts.c.ended_at, is_probe).join(points).where(_IN_PART, ended)
    rows = connection.execute(query, {"sweep": sweep_id, "machine": machine_id})
    # A task's attempts begin as one.
    tasks = {start: ((end - start).total_seconds(), probe) for start, end, probe in rows}
    return sum(s for s, probe in tasks.values() if not probe), sum(s for s, probe in tasks.values() if probe)


def as_planned(connection: sa.Connection, point_id: str) -> sa.RowMapping:
    query = sa.select(*points.c["job", "notes", "model_location"]).where(points.c.id == point_id)
    return connection.execute(query).mappings().one()
