"""Takes an optimization's next step on one device, and finds which of its changes to keep, if any."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.core.metrics import FIRST_TOKEN
from ridgeline.core.records import Result
from ridgeline.decide.ladder import PREPROCESSING, Fate, Rung, is_lossy
from ridgeline.measure import search, searching
from ridgeline.measure.optimizing.points import DeviceSearch, Rounds, build_of
from ridgeline.measure.optimizing.steps import Change, Situation, Step, gguf, precision, rewrites, settings
from ridgeline.measure.planning.plan import Point
from ridgeline.measure.planning.spec import SweepSpec
from ridgeline.measure.planning.targets import bindings_for
from ridgeline.measure.search import Proposal, Skip
from ridgeline.stats.compare import MIN_SLICED_PAIRS
from ridgeline.storage import measurements, queue
from ridgeline_agents.protocol.devices import device_id
from ridgeline_agents.protocol.enums import Precision
from ridgeline_agents.protocol.settings import Settings, parts_of
from ridgeline_agents.trial.slices import MOST_TURNS

# Those that usually gain most come first, in case the time runs out. A later one builds on all that were kept.
STEPS = (
    Step("outputs", rewrites.outputs),
    Step("weights", rewrites.weights),
    Step("denormals", settings.denormals),
    Step("positions", rewrites.positions_early, rewrites.aim_of_positions),
    Step("runtime", settings.runtime),
    Step("quantization", gguf.usual_types),
    Step("precision", precision.usual),
    Step("quantization", gguf.types_between),
    Step("int8_recipes", precision.other_recipes),
    Step("jpeg", rewrites.jpeg, lambda now: PREPROCESSING.name),
    Step("threads", settings.threads),
    Step("batch", settings.batch),
    Step("sorting", settings.sorting),
    Step("positions", rewrites.positions_late, rewrites.aim_of_positions),
    Step("attention", gguf.attention),
    Step("prompt_batch", gguf.prompt_batch, lambda now: FIRST_TOKEN.name),
    Step("fusion", rewrites.fusion),
    Step("uint8", rewrites.uint8),
    Step("buffers", settings.buffers),
    Step("cuda_graph", settings.graphs),
    Step("layout", settings.layout),
    Step("options", settings.options),
    Step("float_layers", precision.last_resorts),
    Step("pytorch", settings.pytorch),
)
# Of a step's changes, at most two race, and the second only with this share of the first one's gain.
WITHIN = 0.97
# A change's trial is given up when it has taken half of the time that is left, but never sooner than this.
LEAST_TIMEOUT_S = 30
# Besides one for each change, a step needs a second trial of the best change, and the best build's two beside them.
TRIALS_TO_DECIDE = 3
# A climb goes on only while so many trials are spare, since larger batches take longer.
TRIALS_TO_CLIMB = 6
# About so many calls of a trial are not timed, and a batch that wins has so many trials.
UNTIMED_CALLS, TRIALS_OF_A_BATCH = 4, 5


def _situation(on: DeviceSearch) -> Situation:
    machine, files, best = on.planner.machine, on.planner.files, on.results[on.ladder.best_id]
    (device,) = (each for each in machine.devices if device_id(machine.id, each.key) == on.device_id)
    formats = files.formats_of(files.models[0])
    able = [binding for binding in device.bindings if {*formats} & {*binding.formats}]
    every = {
        "runtime": on.spec.runtime or [binding.runtime for binding in able],
        "provider": on.spec.provider or [binding.provider for binding in able if binding.provider],
    }
    bindings = bindings_for(on.spec.model_copy(update=every), device, *formats)
    asked = Settings(**{name: best.settings[name] for name in ("runtime", "provider", "python")})
    return Situation(
        spec=on.spec,
        model=files.models[0],
        device=device,
        bindings=bindings,
        roof=on.roof,
        best=best,
        binding=next((each for each in bindings if each.serves(asked)), bindings[0]),
        layers=measurements.layers_of(on.connection, best.result_id),
        trials=[trial for trial in on.trials if trial.result_id == best.result_id],
        tried={rung: on.results[rung.result_id] for rung in on.ladder.rungs if rung.result_id in on.results},
        has_samples=on.planner.has_shares,
    )


def _is_allowed(change: Change, spec: SweepSpec) -> bool:
    """By the flags that narrow the search. int8 with some layers in float counts as int8."""
    for name in change.keys() & {"rewrite", "requests"}:
        listed = getattr(spec, name)
        if listed and not {*parts_of(change[name])} <= {word for each in listed for word in parts_of(each)}:
            return False
    allowed = [*spec.precision, Precision.MIXED] if Precision.INT8 in spec.precision else spec.precision
    return not allowed or "precision" not in change or change["precision"] in allowed


def _new_points(on: DeviceSearch, changes: Sequence[Change]) -> list[Point]:
    """Those that are allowed, can run, and have not been tried. An exact one needs only the output check."""
    known, points = [build_of(point["settings"]) for point in on.points.values()], []
    for change in changes:
        wanted = on.results[on.ladder.best_id].settings | change
        point = on.planner.point(on.device_id, wanted) if _is_allowed(change, on.spec) else None
        if point and build_of(point.settings) not in known:
            known.append(build_of(point.settings))
            timeout_s = min(point.job.timeout_s, max(on.left_s / 2, LEAST_TIMEOUT_S))
            job = replace(point.job, timeout_s=timeout_s, skips_scores=not is_lossy(wanted, on.given))
            points.append(replace(point, job=job))
    return points


def take_step(on: DeviceSearch) -> None:
    """Its changes join the ladder, and wait in the queue."""
    step, now = STEPS[on.ladder.steps_taken], _situation(on)
    rung = Rung(step=step.name, against_id=on.ladder.best_id, aim=step.aim(now))
    proposed, affordable = step.propose(now), max(int(on.spare_trials) - TRIALS_TO_DECIDE, 0)
    # So far a trial's cost is known only from the first, which also ran the reference and the scores.
    if on.spare_trials > 0 and len(on.points) == 1:
        affordable = max(affordable, 1)
    if isinstance(proposed, Fate):
        added = [replace(rung, fate=proposed)]
    else:
        points = _new_points(on, proposed)
        if step.name == "batch" and affordable:  # a climb runs only some, and starts from the one predicted best
            points = searching.with_predictions(on.connection, on.planner.store, points, on.spec)
            affordable = len(points)
        added = [replace(rung, result_id=key) for key in on.hold(points[:affordable])]
        if len(points) > affordable:
            added.append(replace(rung, fate=Fate.OUT_OF_TIME))
    on.ladder = replace(on.ladder, steps_taken=on.ladder.steps_taken + 1, rungs=(*on.ladder.rungs, *added))


def _seconds_to_try(best: Result, batch: int) -> float:
    """If it gained nothing, in its trials and its share of the last measurement. A slow model's batches take long."""
    calls = min((best.calls or 0) / (best.rounds or 1), MOST_TURNS) + UNTIMED_CALLS
    trial_ms = calls * (best.latency_ms or 0) + UNTIMED_CALLS * (best.ttft_ms or 0)
    return TRIALS_OF_A_BATCH * trial_ms / 1e3 * batch / (best.batch or 1)


def _climb(on: DeviceSearch, tried: Sequence[str], untried: Sequence[str]) -> Proposal:
    """Which of the untried batches comes next, or why none does."""
    spec = on.spec.model_copy(update={"batch": on.spec.batch or [1, *settings.BATCHES]})
    ids = (on.ladder.best_id, *tried, *untried)
    family = [searching.candidate(on.points[key], spec, on.roof, on.assessed.get(key), ()) for key in ids]
    climbing = search.climb([replace(each, family="") for each in family], spec.max_latency_ms)
    if due := [key for key in untried if key in climbing.wanted]:
        return Proposal(on.again(on.ladder.best_id, *due))
    return Proposal(skipped=dict.fromkeys(untried, Skip.BETWEEN) | climbing.skipped)


def _first_trials(on: DeviceSearch, ids: Sequence[str]) -> Proposal:
    """Batches are climbed, as far as the time allows. Any other changes all run at once."""
    best = on.results[on.ladder.best_id]
    tried, untried = [key for key in ids if key in on.results], [key for key in ids if key not in on.results]
    if not untried:
        return Proposal()
    if on.ladder.open_rungs[0].step != "batch":
        return Proposal(on.again(best.result_id, *untried))
    if not tried or on.spare_trials >= TRIALS_TO_CLIMB:
        in_time = [key for key in untried if _seconds_to_try(best, on.points[key]["settings"]["batch"]) < on.left_s]
        if (climbing := _climb(on, tried, in_time)).wanted:
            return climbing
    with_time = _climb(on, tried, untried)
    return Proposal(skipped=dict.fromkeys(untried, Skip.OUT_OF_TIME)) if with_time.wanted else with_time


def judge_step(on: DeviceSearch) -> Rounds:
    """The rounds that it still needs. If none, its rungs have their fates."""
    ladder, best = on.ladder, on.assessed[on.ladder.best_id]
    by_id = {rung.result_id: rung for rung in ladder.open_rungs if rung.result_id}
    first_trials = _first_trials(on, list(by_id))
    if first_trials.wanted:
        return first_trials.wanted
    judged = {key: on.judge.fate(on.assessed[key], best, rung) for key, rung in by_id.items() if key in on.results}

    def promise(key: str) -> float:
        """Among those that first keep up with a rate, the quickest is best, and not the one with most capacity."""
        found, gain = on.assessed[key], judged[key].gain
        return gain.value if gain and (best.fits or not found.modelled) else found.merit

    alive = [key for key, rung in judged.items() if rung.fate in (None, Fate.KEPT)]
    alive.sort(key=lambda key: (on.assessed[key].fits, promise(key)), reverse=True)
    racing = [key for key in alive[:2] if promise(key) >= WITHIN * promise(alive[0])]
    if on.spare_trials <= len(racing):  # a second round is owed even so, or no gain could be sure
        racing = [key for key in racing[:1] if on.points[key]["rounds"] < MIN_SLICED_PAIRS]
    if racing and judged[racing[0]].fate is None:
        return on.again(ladder.best_id, *racing)
    winner = next((key for key in alive if judged[key].fate == Fate.KEPT), None)
    for key in alive:
        if key != winner:
            is_behind = winner and alive.index(key) > alive.index(winner)
            judged[key] = replace(judged[key], fate=Fate.BEATEN if is_behind else Fate.UNSURE)
    rungs = [rung for rung in ladder.rungs if rung.fate] + list(judged.values())
    if Skip.OUT_OF_TIME in first_trials.skipped.values():
        rungs.append(replace(ladder.open_rungs[0], result_id=None, fate=Fate.OUT_OF_TIME))
    on.ladder = replace(ladder, rungs=tuple(rungs), best_id=winner or ladder.best_id)
    queue.apply_search_step(on.connection, {}, first_trials.skipped)
    return {}
