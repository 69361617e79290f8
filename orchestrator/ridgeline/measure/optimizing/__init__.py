"""Makes a model faster on each device, one step at a time. It is a search whose points are not known in advance.

When a machine has no open point, each of its devices moves on. A step's changes join the queue, held back, and
`search.climb` gives them their first trials. Those that may win then take turns with the best build, until a gain is
sure or given up. In the end the best build and the model as given are measured afresh, on the held-out samples.

All its state is the `Ladder` on each device's first point, so it resumes like any sweep.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from ridgeline.core.records import Machine
from ridgeline.decide.ladder import Fate, Judge, Ladder, Rung, is_lossy, keeps_quality, without_quality
from ridgeline.measure import search, searching
from ridgeline.measure.optimizing.points import Planner
from ridgeline.measure.optimizing.steps import Change, Situation, precision, rewrites, settings
from ridgeline.measure.planning.plan import Point
from ridgeline.measure.planning.targets import bindings_for
from ridgeline.measure.search import Proposal, Skip
from ridgeline.stats.compare import MIN_SLICED_PAIRS, group
from ridgeline.storage import measurements, queue
from ridgeline.storage.lookup import StoredSweep
from ridgeline.storage.model_store import ModelStore
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.decoders import ACCURACY_LEVEL
from ridgeline_agents.protocol.devices import device_id
from ridgeline_agents.protocol.enums import Feeding, Status
from ridgeline_agents.protocol.settings import Settings, parts_of
from ridgeline_agents.runtimes.ort_options import EXACT_INT8

# Those that usually gain most come first, in case the time runs out. A later one builds on all that were kept.
STEPS = (
    *(rewrites.OUTPUTS, rewrites.WEIGHTS, settings.DENORMALS, rewrites.POSITIONS, settings.RUNTIME),
    *(precision.USUAL, precision.RECIPES, rewrites.JPEG, settings.THREADS, settings.BATCH, settings.SORTING),
    *(rewrites.FUSION, rewrites.UINT8, settings.BOUND_BUFFERS, settings.CUDA_GRAPH, settings.LAYOUT, settings.OPTIONS),
    *(precision.FLOAT_LAYERS, settings.PYTORCH),
)
# The last measurement has the first of these rounds, and up to the second until its ratio is this tight.
FRESH_ROUNDS, MOST_FRESH_ROUNDS, TIGHT = 3, 6, 0.01
# The most of the time limit that is kept back for it.
MOST_KEPT_BACK = 0.3
# Of a step's changes, one that has less than this share of the best one's gain is not raced.
WITHIN = 0.97
# A change's trial is given up when it has taken half of the time that is left, but never sooner than this.
LEAST_TIMEOUT_S = 30


def begin(connection: sa.Connection, first_ids: Sequence[str], refused: Sequence[str]) -> None:
    """Each is the model as given, on one device."""
    for first_id in first_ids:
        queue.save_ladder(connection, first_id, codec.to_data(Ladder(first_id=first_id, best_id=first_id)))
    queue.apply_search_step(connection, {first_id: 1 for first_id in first_ids if first_id not in refused}, {})


class _OnDevice:
    """`left_s` is the device's share of the time that is left. A trial has taken about `trial_s`, all told."""

    def __init__(
        self,
        connection: sa.Connection,
        planner: Planner,
        points: Sequence[Mapping[Any, Any]],
        left_s: float,
        trial_s: float,
    ) -> None:
        self._connection, self._planner, self._spec = connection, planner, planner.spec
        self._points = {point["id"]: point for point in points}
        self._device_id, self._left_s = points[0]["device_id"], left_s
        # How many more it can afford, apart from those of the last measurement and its checks.
        kept_back_s = min(2 * (FRESH_ROUNDS + 1) * trial_s, MOST_KEPT_BACK * planner.spec.time_limit)
        self._spare_trials = (left_s - kept_back_s) / trial_s
        self.ladder = codec.from_data(Ladder, points[0]["ladder"])
        self._results = {
            result.result_id: result for result in measurements.results_with_ids(connection, list(self._points))
        }
        self._trials = measurements.trials_of(connection, list(self._results), raw=False)
        self._roof = measurements.roof(connection, self._device_id)
        limits = without_quality(self._spec)
        self._assessed = {key: searching.assessed(connection, result, limits) for key, result in self._results.items()}
        self._given = points[0]["settings"]
        self._judge = Judge(
            by=self._spec.optimize or "", limits=self._spec.limits, given=self._given, trials=self._trials
        )

    def _again(self, *ids: str) -> Proposal:
        """One more round for each, unless it has failed."""
        going_on = [key for key in ids if key not in self._results or self._results[key].latency_ms]
        return Proposal({key: self._points[key].get("rounds", 0) + 1 for key in going_on})

    def _hold(self, points: Sequence[Point]) -> list[str]:
        rows = self._planner.hold(self._connection, points, self.ladder.first_id)
        self._points |= {row["id"]: row | {"predicted_ms": row["job"]["predicted_ms"]} for row in rows}
        return [row["id"] for row in rows]

    # Taking a step

    def _situation(self) -> Situation:
        ladder, files = self.ladder, self._planner.files
        machine, best = self._planner.machine, self._results[ladder.best_id]
        (device,) = (each for each in machine.devices if device_id(machine.id, each.key) == self._device_id)
        formats = files.formats_of(files.models[0])
        able = [binding for binding in device.bindings if {*formats} & {*binding.formats}]
        runtimes = self._spec.runtime or [binding.runtime for binding in able]
        providers = self._spec.provider or [binding.provider for binding in able if binding.provider]
        bindings = bindings_for(
            self._spec.model_copy(update={"runtime": runtimes, "provider": providers}), device, *formats
        )
        asked = Settings(**{name: best.settings[name] for name in ("runtime", "provider", "python")})
        return Situation(
            spec=self._spec,
            model=files.models[0],
            device=device,
            bindings=bindings,
            roof=self._roof,
            best=best,
            binding=next((each for each in bindings if each.serves(asked)), bindings[0]),
            layers=measurements.layers_of(self._connection, best.result_id),
            trials=[trial for trial in self._trials if trial.result_id == best.result_id],
            tried={rung: self._results[rung.result_id] for rung in ladder.rungs if rung.result_id in self._results},
            has_samples=self._planner.has_shares,
            left_s=self._left_s,
        )

    def _is_allowed(self, change: Change) -> bool:
        """By the flags that narrow the search."""
        for name in change.keys() & {"rewrite", "requests"}:
            listed = getattr(self._spec, name)
            if listed and not {*parts_of(change[name])} <= {word for each in listed for word in parts_of(each)}:
                return False
        return not self._spec.precision or change.get("precision", self._spec.precision[0]) in self._spec.precision

    def _planned(self, change: Change, now: Situation) -> Point | None:
        wanted = now.best.settings | change
        point = self._planner.point(self._device_id, wanted) if self._is_allowed(change) else None
        if point is None:
            return None
        timeout_s = min(point.job.timeout_s, max(self._left_s / 2, LEAST_TIMEOUT_S))
        return replace(
            point, job=replace(point.job, timeout_s=timeout_s, skips_scores=not is_lossy(wanted, self._given))
        )

    def _take_step(self) -> None:
        step, now = STEPS[self.ladder.steps_taken], self._situation()
        rung = Rung(step=step.name, against_id=self.ladder.best_id, aim=step.aim(now))
        proposed = step.propose(now)
        planned = [] if isinstance(proposed, Fate) else [self._planned(change, now) for change in proposed]
        known = [_identity(point["settings"]) for point in self._points.values()]
        points = list(
            {
                _identity(point.settings): point
                for point in planned
                if point and _identity(point.settings) not in known
            }.values()
        )
        # Each change needs a trial, the best of them a second, and the best build one beside each.
        affordable = max(int(self._spare_trials) - 3, 0)
        if isinstance(proposed, Fate) or (points and not affordable):
            added = [replace(rung, fate=proposed if isinstance(proposed, Fate) else Fate.OUT_OF_TIME)]
        elif points and step is settings.BATCH:  # a climb runs only some of them
            points = searching.with_predictions(self._connection, self._planner.store, points, self._spec)
            added = [replace(rung, result_id=key) for key in self._hold(points)]
        else:
            added = [replace(rung, result_id=key) for key in (self._hold(points[:affordable]) if points else ())]
        self.ladder = replace(self.ladder, steps_taken=self.ladder.steps_taken + 1, rungs=(*self.ladder.rungs, *added))

    # Judging it

    def _first_trials(self, ids: Sequence[str]) -> Proposal:
        """Batches are climbed. Any other changes all run at once."""
        best_id = self.ladder.best_id
        untried = [key for key in ids if key not in self._results]
        if untried and self._spare_trials < 6 and len(untried) < len(ids):
            return Proposal(skipped=dict.fromkeys(untried, Skip.OUT_OF_TIME))
        if STEPS[self.ladder.steps_taken - 1] is settings.BATCH:
            listed = self._spec.batch or [1, *settings.BATCHES]
            spec = self._spec.model_copy(update={"batch": listed})
            family = [
                searching.candidate(self._points[key], spec, self._roof, self._assessed.get(key), ())
                for key in (best_id, *ids)
            ]
            climbing = search.climb([replace(each, family="") for each in family], self._spec.max_latency_ms)
            left_out = dict.fromkeys(untried, Skip.BETWEEN) | climbing.skipped
            untried = [key for key in untried if key in climbing.wanted]
            if not untried:
                return Proposal(skipped=left_out)
        return self._again(best_id, *untried) if untried else Proposal()

    def _judge_step(self) -> Proposal:
        """The rounds that it still needs. If none, its rungs have their fates."""
        ladder = self.ladder
        first_trials = self._first_trials([rung.result_id or "" for rung in ladder.open_rungs])
        if first_trials.wanted:
            return first_trials
        best = self._assessed[ladder.best_id]
        judged = [
            self._judge.fate(self._assessed[rung.result_id], best, rung)
            for rung in ladder.open_rungs
            if rung.result_id in self._results
        ]

        def promise(rung: Rung) -> tuple[bool, float]:
            found = self._assessed[rung.result_id or ""]
            return found.fits, rung.gain.value if rung.gain and (best.fits or not found.modelled) else found.merit

        alive = sorted((rung for rung in judged if rung.fate in (None, Fate.KEPT)), key=promise, reverse=True)
        racing = [rung for rung in alive[:2] if promise(rung)[1] >= WITHIN * promise(alive[0])[1]]
        if self._spare_trials <= len(racing):  # a second round is owed even so, or no gain could be sure
            racing = [rung for rung in racing[:1] if self._points[rung.result_id]["rounds"] < 2]
        if racing and racing[0].fate is None:
            return self._again(ladder.best_id, *(rung.result_id or "" for rung in racing))
        winner = next((rung for rung in alive if rung.fate == Fate.KEPT), None)
        loser = Fate.BEATEN if winner else Fate.UNSURE
        ended = [replace(rung, fate=loser) if rung in alive and rung is not winner else rung for rung in judged]
        rungs = (*(rung for rung in ladder.rungs if rung.fate), *ended)
        self.ladder = replace(ladder, rungs=rungs, best_id=winner.result_id or "" if winner else ladder.best_id)
        return first_trials

    # The last measurement

    def _measure_afresh(self, *each_settings: Mapping[str, Any]) -> Proposal:
        planned = [self._planner.point(self._device_id, each, held_out=True) for each in each_settings]
        added = self._hold([point for point in planned if point]) if all(planned) else []
        self.ladder = replace(self.ladder, fresh_ids=(*self.ladder.fresh_ids, *added))
        if not added:  # the machine no longer offers it, or the model as given cannot run there
            return self._without_fresh_baseline(each_settings[-1])
        return self._again(*dict.fromkeys([self.ladder.fresh_ids[0], *added]))

    def _without_fresh_baseline(self, best: Mapping[str, Any]) -> Proposal:
        ladder = self.ladder
        if not ladder.fresh_ids and ladder.best_id != ladder.first_id:
            self.ladder = replace(ladder, fresh_ids=(ladder.first_id,))
            return self._measure_afresh(best)
        fresh_ids = ladder.fresh_ids or (ladder.first_id,)
        self.ladder = replace(ladder, fresh_ids=fresh_ids, chosen_id=fresh_ids[0])
        return Proposal()

    def _undo(self, is_undone: Any) -> None:
        rungs = [
            replace(rung, fate=Fate.UNDONE) if rung.fate == Fate.KEPT and is_undone(rung) else rung
            for rung in self.ladder.rungs
        ]
        self.ladder = replace(self.ladder, rungs=tuple(rungs))

    def _conclude(self) -> Proposal:
        """A build that loses quality here gives way to its exact part; one with no gain, to the model as given."""
        ladder = self.ladder
        baseline, build = (self._assessed[key] for key in (ladder.fresh_ids[0], ladder.fresh_ids[-1]))
        result = build.result
        if is_lossy(result.settings, self._given) and not keeps_quality(result, self._spec.limits):
            self._undo(
                lambda rung: (
                    _lossy_part(self._results[rung.result_id].settings)
                    != _lossy_part(self._results[rung.against_id].settings)
                )
            )
            exact = _exact_part(result.settings, self._given)
            if _identity(exact) != _identity(self._given):
                return self._measure_afresh(exact)
            build = baseline
        gain = self._judge.gain(build, baseline) if build is not baseline else None
        rounds = build.result.rounds or MOST_FRESH_ROUNDS
        is_loose = gain and (gain.half_width or math.inf) > TIGHT and self._left_s > 0
        if rounds < (FRESH_ROUNDS if self._left_s > 0 else MIN_SLICED_PAIRS) or (
            is_loose and rounds < MOST_FRESH_ROUNDS
        ):
            return self._again(*dict.fromkeys([baseline.result.result_id, build.result.result_id]))
        has_own_aim = any(rung.fate == Fate.KEPT and rung.aim for rung in self.ladder.rungs)
        is_better = (
            gain is None
            or (build.fits and not baseline.fits)
            or (gain.low or 0) > 1
            or (has_own_aim and (gain.high or 0) >= 1)
        )
        if build is baseline or build.result.status != Status.OK or not is_better:
            build = baseline
            self._undo(lambda rung: True)
        self.ladder = replace(self.ladder, chosen_id=build.result.result_id)
        return Proposal()

    def advance(self) -> Proposal:
        """Goes on until it needs a trial, or has ended."""
        skipped: dict[str, Skip] = {}
        while not self.ladder.chosen_id:
            ladder, proposal = self.ladder, Proposal()
            if ladder.fresh_ids:
                proposal = self._conclude()
            elif ladder.open_rungs:
                proposal = self._judge_step()
            elif ladder.steps_taken < len(STEPS):
                self._take_step()
            else:
                ids = dict.fromkeys([ladder.first_id, ladder.best_id])
                proposal = self._measure_afresh(*(self._points[key]["settings"] for key in ids))
            skipped |= proposal.skipped
            if proposal.wanted:
                return Proposal(proposal.wanted, skipped)
        return Proposal(skipped=skipped)


def _identity(asked: Mapping[str, Any]) -> str:
    """Without the shapes and sizes, which follow from the rest and from the samples."""
    return repr(
        codec.to_data(
            [sorted(asked["options"].items()), *(asked[name] for name in vars(Settings()) if name != "options")]
        )
    )


def _lossy_part(asked: Mapping[str, Any]) -> tuple[object, ...]:
    return asked["precision"], asked["quantize"], Feeding.JPEG in parts_of(asked["requests"])


def _exact_part(asked: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    requests = "+".join(word for word in parts_of(asked["requests"]) if word != Feeding.JPEG) or None
    options = {name: value for name, value in asked["options"].items() if name not in (EXACT_INT8, ACCURACY_LEVEL)}
    return {**asked, "precision": given["precision"], "quantize": None, "requests": requests, "options": options}


def advance(connection: sa.Connection, store: ModelStore, sweep: StoredSweep, machine: Machine) -> None:
    """When the machine's open points have all ended, choose the next for each of its devices."""
    points = queue.searched(connection, sweep.id, machine.id)
    by_device = group(points, lambda point: point["device_id"]).values()
    going_on = [own for own in by_device if not own[0]["ladder"]["chosen_id"]]
    if not going_on:
        return
    planner = Planner(sweep, store, machine)
    trials_s, probes_s = queue.seconds_used(connection, sweep.id, machine.id)
    used_s = trials_s + probes_s
    trial_s = trials_s / max(sum(point["rounds"] for point in points), 1) or 1
    for own in going_on:
        device = _OnDevice(connection, planner, own, (planner.spec.time_limit - used_s) / len(going_on), trial_s)
        proposal = device.advance()
        queue.save_ladder(connection, device.ladder.first_id, codec.to_data(device.ladder))
        queue.apply_search_step(connection, proposal.wanted, proposal.skipped)
