"""Works out how far sweeps have come."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from ridgeline.core.metrics import StopReason
from ridgeline.core.records import describe_probe_failures
from ridgeline.core.sweeps import ListedSweep, SweepState, SweepStatus
from ridgeline.stats.compare import group
from ridgeline.stats.rounds import StoppingRule
from ridgeline.storage import queue
from ridgeline.storage.lookup import StoredSweep, find_sweep, mentions, newest_sweeps
from ridgeline.storage.measurements import probe_troubles
from ridgeline_agents.protocol.enums import Status
from ridgeline_db.database import Database
from ridgeline_db.schema import machines, points, summaries

# What the estimate of time left assumes of a probe.
PROBE_S = 4.0


@dataclass(frozen=True)
class Activity:
    """What is happening to a sweep. `waiting_for` has a sentence for each machine that holds it up."""

    state: SweepState
    waiting_for: list[str] = field(default_factory=list)


# Takes an unfinished sweep, and the names by id of the machines where it has open points. The database cannot answer
# this: it does not know which processes and agents are alive.
ActivityOf = Callable[[StoredSweep, Mapping[str, str]], Activity]


@dataclass(frozen=True)
class _Tally:
    """Sums over those of a sweep's points that agree in the fields before `points`."""

    machine_id: str
    machine: str
    is_probe: bool
    open: bool
    # Whether it has no estimate of its own time left.
    untried: bool
    status: str | None
    stopped: str | None
    # Why a search left it out. It is empty while the search holds it back.
    skipped: str | None
    points: int
    trials: int
    spent_s: float
    left_s: float


def _tallies(connection: sa.Connection, sweep_id: str) -> list[_Tally]:
    alike = [
        machines.c.id.label("machine_id"),
        machines.c.name.label("machine"),
        points.c.probe.is_not(None).label("is_probe"),
        points.c.open,
        points.c.left_s.is_(None).label("untried"),
        summaries.c.status,
        summaries.c.stopped,
        points.c.skipped,
    ]
    sums = [
        sa.func.count().label("points"),
        sa.func.sum(points.c.rounds).label("trials"),
        sa.func.sum(points.c.spent_s).label("spent_s"),
        sa.func.coalesce(sa.func.sum(points.c.left_s), 0.0).label("left_s"),
    ]
    query = sa.select(*alike, *sums).select_from(points.join(machines).outerjoin(summaries))
    query = query.where(points.c.sweep_id == sweep_id).group_by(*alike).order_by(summaries.c.status, points.c.skipped)
    return [_Tally(**row) for row in connection.execute(query).mappings()]


def _count(tallies: Iterable[_Tally]) -> int:
    return sum(part.points for part in tallies)


def _points_by(tallies: Iterable[_Tally], key: Callable[[_Tally], str | None]) -> dict[str, int]:
    """Leaves out those with no key."""
    return {name: _count(parts) for name, parts in group(tallies, key).items() if name}


def _names(connection: sa.Connection, sweep_id: str, column: sa.Column[str]) -> list[str]:
    query = sa.select(column).select_from(points.join(machines)).where(points.c.sweep_id == sweep_id).distinct()
    return sorted(filter(None, connection.scalars(query)))


def _time_left_s(sweep: StoredSweep, tallies: Sequence[_Tally]) -> float | None:
    """For the slowest machine. A point that has not run is judged by the trials so far, so with none this is None."""
    waiting = [part for part in tallies if part.open]
    if not waiting:
        return 0.0
    models = [part for part in tallies if not part.is_probe]
    point_s = 0.0
    if trials := sum(part.trials for part in models):
        trial_s = sum(part.spent_s for part in models) / trials
        point_s = trial_s + StoppingRule.of(sweep.spec).left_s(1, trial_s)
    elif models:
        return None
    left_s: dict[str, float] = defaultdict(float)
    for part in waiting:
        untried_s = PROBE_S if part.is_probe else point_s
        left_s[part.machine_id] += part.points * untried_s if part.untried else part.left_s
    sustained_s: float = sweep.spec.get("sustained", 0)  # only a calibration has it
    return max(left_s.values()) + sustained_s


class Statuses:
    def __init__(self, database: Database, activity_of: ActivityOf) -> None:
        self._database = database
        self._activity_of = activity_of

    def of_sweep(self, sweep: str | None) -> SweepStatus:
        with self._database.read() as connection:
            return self._status(connection, find_sweep(connection, sweep))

    def latest(self, limit: int) -> list[SweepStatus]:
        with self._database.read() as connection:
            return [self._status(connection, sweep) for sweep in newest_sweeps(connection, limit=limit)]

    def listed(self, words: str, *, skip: int, limit: int) -> list[ListedSweep]:
        """Newest first, the sweeps that have each of the words in their name, id, owner, tags, models or machines."""
        with self._database.read() as connection:
            found = newest_sweeps(connection, *map(mentions, words.split()), limit=limit, skip=skip)
            return [
                ListedSweep(
                    status=self._status(connection, sweep),
                    models=_names(connection, sweep.id, points.c.model),
                    machines=_names(connection, sweep.id, machines.c.name),
                    tags=sweep.tags,
                    purpose=sweep.purpose,
                )
                for sweep in found
            ]

    def _status(self, connection: sa.Connection, sweep: StoredSweep) -> SweepStatus:
        every = _tallies(connection, sweep.id)
        tallies = [part for part in every if part.skipped is None]
        probes = [part for part in tallies if part.is_probe]
        counted = [part for part in tallies if not part.is_probe] or probes  # a calibration has only probes
        finished = [part for part in counted if not part.open]
        not_ok = _points_by(finished, lambda part: part.status)
        not_ok.pop(Status.OK, None)

        activity = Activity(SweepState.CANCELLED if sweep.cancelled else SweepState.DONE)
        if unfinished := {part.machine_id: part.machine for part in tallies if part.open}:
            activity = self._activity_of(sweep, unfinished)
        troubles = probe_troubles(connection, sweep.id) if probes else []
        return SweepStatus(
            id=sweep.id,
            name=sweep.name,
            state=activity.state,
            created_at=sweep.created_at,
            points=_count(counted),
            finished=_count(finished),
            ok=_count(part for part in counted if part.status == Status.OK),
            trials=sum(part.trials for part in counted),
            spent_s=sum(part.spent_s for part in tallies),
            left_s=_time_left_s(sweep, tallies),
            owner=sweep.owner,
            waiting_for=activity.waiting_for,
            source=sweep.source,
            skipped=_points_by(every, lambda part: part.skipped) if sweep.spec.get("search") else {},
            probes_left=_count(part for part in probes if part.open),
            probe_failures=describe_probe_failures(troubles),
            not_ok=not_ok,
            time_limit_s=sweep.spec["time_limit"] if sweep.spec.get("optimize") else None,
            lost=queue.lost_points(connection, sweep.id, probes=False),
            cut_short=_count(part for part in finished if part.stopped == StopReason.CANCELLED),
            tags=sweep.tags,
        )
