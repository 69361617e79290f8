"""The task `side_by_side`. A group's processes are loaded and held still, and take turns on the same cores.

Its members are trials, and the yardsticks that they are set against. A trial whose scenario cannot be cut into slices
is a group by itself, and is timed in its first turn.
"""

import contextlib
import itertools
import math
import secrets
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ridgeline_agents import prepare
from ridgeline_agents.errors import JobError, Unsupported
from ridgeline_agents.machine import host, sensors
from ridgeline_agents.probes.runner import YARDSTICK, YardstickRun
from ridgeline_agents.processes.program import Program, ProgramReply, ProgramRequest
from ridgeline_agents.processes.runner import Child, Died
from ridgeline_agents.protocol.devices import Environment, RuntimeBinding
from ridgeline_agents.protocol.enums import Status
from ridgeline_agents.protocol.measurements import Examination, Layer, Slice, Timing, counted_turns
from ridgeline_agents.protocol.tasks import GroupOutcome, GroupRequest, Job, Outcome, Yardstick
from ridgeline_agents.protocol.workload import workload_of
from ridgeline_agents.scenarios import scenario_of
from ridgeline_agents.tasks import LocalJob, TaskContext, probe
from ridgeline_agents.tasks.examination import BaseExaminer
from ridgeline_agents.tasks.variants import Variant, needs_rebatching, variant_for
from ridgeline_agents.trial.main import PROFILE, TRIAL, OutputsToSave, ProfileRequest, TrialReply, TrialRequest
from ridgeline_agents.trial.slices import MOST_TURNS, Turns
from ridgeline_agents.trial.timing import DEVICE_WINDOW_S, WINDOW_S

# A few random arrivals may take so many times as long as they do on average.
WAITING_MARGIN = 4
# A profile covers about this long.
PROFILE_MS = 100
# A layer's time is the lower median over calls, so that of two, one may be pre-empted.
LEAST_PROFILE_CALLS = 2
# Enough for each layer's median, and it keeps the profile of a large graph small.
MOST_PROFILE_CALLS = 15
# The load counters show this much on a machine where nothing else runs.
QUIET_CORES = 0.15
# On such a machine, accidents disturb no more than this share of the slices.
MOST_ACCIDENTS = 0.25
# The turns go on until they have taken this long for each member. Most of the noise that is left then lies between
# processes, so more rounds buy more than more turns.
MEMBER_S = 0.12
# Another member is loaded only while the free memory would hold this many like the largest so far, or its own files.
MEMORY_MARGIN = 3


def clear_self_contention(slices: Sequence[Slice], other_load: float) -> list[Slice]:
    """A process that waits again and again on a quiet machine waits for its own threads. That time is its own."""
    disturbed = [timed for timed in slices if timed.disturbed]
    if other_load < QUIET_CORES and len(disturbed) > MOST_ACCIDENTS * len(slices):
        return [replace(timed, disturbed=False) for timed in slices]
    return list(slices)


def without_lost_slices(timing: Timing, calls_by_turn: Sequence[int], other_load: float) -> Timing:
    """Leave out the slices that lost a core to other work. `timing` has the calls of all, one slice after another."""
    slices = clear_self_contention(timing.slices, other_load)
    turns = counted_turns(slices)
    starts = [0, *itertools.accumulate(calls_by_turn)]
    times_ms = [time_ms for turn in turns for time_ms in timing.times_ms[starts[turn] : starts[turn + 1]]]
    duration_s = sum(calls_by_turn[turn] / slices[turn].calls_per_s for turn in turns)
    return replace(timing, slices=slices, times_ms=times_ms, calls_per_s=len(times_ms) / duration_s)


def time_allowed_s(job: Job) -> float:
    """--timeout is for the model, so the trial's own waiting comes on top, at its longest."""
    return job.timeout_s + WAITING_MARGIN * scenario_of(vars(job.settings)).waiting_s(job.settings, math.inf)


@dataclass(frozen=True)
class PreparedTrial:
    """A job with the file that it is to run, and its place in the request."""

    position: int
    local: LocalJob
    variant: Variant
    yardstick: Yardstick | None

    @property
    def is_sliced(self) -> bool:
        return scenario_of(vars(self.local.job.settings)).takes_turns


class Starter(contextlib.ExitStack):
    """Starts the processes of one group, which last as long as its block. Those with one thread all run on `cpu`."""

    def __init__(self, context: TaskContext, cpu: int | None) -> None:
        super().__init__()
        self.context = context
        self._cpu = cpu

    def scratch_folder(self) -> Path:
        """On Windows, a virus scanner or a process that is still ending can keep a file from being deleted."""
        folder = tempfile.TemporaryDirectory(dir=self.context.runner.scratch(), ignore_cleanup_errors=True)
        return Path(self.enter_context(folder))

    def start(
        self,
        binding: RuntimeBinding,
        threads: int | None,
        program: Program[ProgramRequest, ProgramReply],
        request: Callable[[Turns], ProgramRequest],
        timeout_s: float,
        may_fork: bool = True,
    ) -> Child[ProgramReply]:
        # Where several threads go is the runtime's choice, and part of what is measured.
        cpu = self._cpu if binding.on_cpu and threads == 1 else None
        runner, interpreter = self.context.runner, self.context.interpreter(binding)
        fork_after = self.context.shared_imports(binding) if may_fork else ()
        child = runner.start(program, lambda channel: request(Turns(channel, cpu)), timeout_s, interpreter, fork_after)
        return self.enter_context(child)


class TrialMember:
    """One point's trial. Each step raises JobError if it fails."""

    def __init__(self, prepared: PreparedTrial, starter: Starter, has_company: bool) -> None:
        self.prepared = prepared
        self.local = local = prepared.local
        self._readings: list[sensors.Reading] = []
        self._model = replace(local.model(prepared.variant.path), has_company=has_company)
        self._start = partial(starter.start, local.binding, local.job.settings.threads)
        self._outputs = None
        if local.job.examine:
            examination = workload_of(local.job.settings).part("examination")
            self._examiner: BaseExaminer = examination.Examiner(local, prepared.variant)
            path = starter.scratch_folder() / "outputs.npz"
            self._outputs = OutputsToSave(str(path), self._examiner.checked_calls(), local.job.checked_tokens)
        # A fork maps only the pages of its libraries that it uses, so only a point's first trial tells its memory.
        self._may_fork = not local.job.examine and bool(starter.context.shared_imports(local.binding))
        self.process: Child[TrialReply] = self._start(TRIAL, self._request, time_allowed_s(local.job), self._may_fork)

    def _request(self, turns: Turns) -> TrialRequest:
        binding, sliced = self.local.binding, self.prepared.is_sliced
        if sliced:  # a device with sensors runs unbroken for a while first, since power is read over time
            window_s = DEVICE_WINDOW_S if binding.sensor else 0
        else:
            window_s = WINDOW_S if binding.on_cpu else DEVICE_WINDOW_S
        return TrialRequest(model=self._model, turns=turns, window_s=window_s, sliced=sliced, outputs=self._outputs)

    def load(self) -> None:
        """Its first turn, in which it also warms up and runs its unbroken window."""
        with sensors.sampling(self.local.binding.sensor) as self._readings:
            self.process.give_turn()

    def outcome(self, reply: TrialReply, other_load: float) -> Outcome:
        """`other_load` is the cores that other work kept busy during its turns."""
        timing = replace(reply.timing, peak_memory_mb=None) if self._may_fork else reply.timing
        return Outcome(
            Status.OK,
            timing=without_lost_slices(timing, reply.calls_by_turn, other_load) if timing.slices else timing,
            executed=reply.executed,
            environment=Environment(process=reply.conditions),
            other_load=other_load,
            elapsed_s=self.process.waited_s,
            sensors=sensors.summarize(self._readings, reply.window_began_at, reply.window_ended_at),
        )

    def start_profile(self, timing: Timing | None) -> Child[list[Layer]]:
        assert timing
        calls = max(LEAST_PROFILE_CALLS, min(int(PROFILE_MS / min(timing.times_ms)), MOST_PROFILE_CALLS))
        return self._start(PROFILE, partial(ProfileRequest, self._model, calls), timeout_s=self.local.job.timeout_s)

    def examine(self, profile: Child[list[Layer]]) -> Examination:
        """Check its outputs, and let its profile run."""
        assert self._outputs
        return self._examiner.examine(self._outputs.path, profile)


class YardstickMember:
    """A probe's case that takes turns with the trials. Each step raises JobError if it fails."""

    def __init__(self, asked: Yardstick, starter: Starter) -> None:
        self.asked = asked
        probe_run, cases = probe.prepare(asked.probe, starter.context)
        named = [case for case in cases if case.is_on_curve_at(asked.point)]
        if not named:
            raise JobError("The probe no longer has this case.")
        case = max(named, key=lambda case: case.numbers in (asked.variant or ""))
        request = partial(YardstickRun, probe_run, case, asked.threads, asked.point.on_each_core)
        self.process = starter.start(asked.probe.binding, asked.threads, YARDSTICK, request, asked.probe.job.timeout_s)

    def load(self) -> None:
        self.process.give_turn()


Member = TrialMember | YardstickMember


def side_by_side(request: GroupRequest, context: TaskContext) -> GroupOutcome:
    """One trial of each point, in as few groups as fit in memory."""
    outcomes: dict[int, Outcome] = {}
    prepared = []
    for position, asked in enumerate(request.members):
        local = LocalJob(asked.job, asked.binding, context)
        try:
            prepared.append(PreparedTrial(position, local, variant_for(local), asked.yardstick))
        except JobError as error:
            outcomes[position] = _failed(error)

    groups = deque([replace(trial, yardstick=None)] for trial in prepared if not trial.is_sliced)
    if sliced := [trial for trial in prepared if trial.is_sliced]:
        groups.appendleft(sliced)
    while groups:
        trials = groups.popleft()
        cpu = host.cpu_for_round(request.round) if trials[0].is_sliced else None
        with Starter(context, cpu) as starter:
            group = Group(trials, starter)
            group.measure()
        outcomes |= group.outcomes
        groups.extend(group.later)
    return GroupOutcome(Status.OK, outcomes=[outcomes[position] for position in range(len(request.members))])


class Group:
    """Starts the trials' processes. A member that fails leaves, and the others go on.

    In the end each trial has one of the `outcomes`, by its position, or is in one of the groups that must run `later`.
    """

    def __init__(self, trials: Sequence[PreparedTrial], starter: Starter) -> None:
        self.outcomes: dict[int, Outcome] = {}
        self.later: list[list[PreparedTrial]] = []
        self._is_sliced = trials[0].is_sliced
        # In the order of their turns. A yardstick follows the first trial that needs it.
        self._members: list[Member] = []
        for trial in trials:
            self._members.append(TrialMember(trial, starter, has_company=len(trials) > 1))
            if trial.yardstick and not self._yardstick_of(trial):
                with contextlib.suppress(JobError):  # the trial does without
                    self._members.append(YardstickMember(trial.yardstick, starter))
        self._began_with_company = len(self._members) > 1

    def _yardstick_of(self, trial: PreparedTrial) -> YardstickMember | None:
        yardsticks = [member for member in self._members if isinstance(member, YardstickMember)]
        return next((member for member in yardsticks if member.asked == trial.yardstick), None)

    @property
    def _trials(self) -> list[TrialMember]:
        return [member for member in self._members if isinstance(member, TrialMember)]

    def measure(self) -> None:
        self._wait_until_started()
        meter = host.LoadMeter()
        self._load_those_that_fit()
        if self._is_sliced:
            meter = host.LoadMeter()  # only the load beside what is timed counts
            self._take_turns()
        meter.stop()
        for member in self._members:  # nothing more is timed, so they may all end at once
            member.process.release()
        replies: dict[Member, Any] = {}
        for member in list(self._members):
            with self._leaving_on_failure(member):
                replies[member] = member.process.reply()
        self._gather_outcomes(replies, meter.other_cores(sum(reply.cpu_s for reply in replies.values())))
        self._examine()

    @contextlib.contextmanager
    def _leaving_on_failure(self, member: Member) -> Iterator[None]:
        try:
            yield
        except JobError as error:
            self._members.remove(member)
            if not isinstance(member, TrialMember):
                return
            if self._began_with_company and _may_be_due_to_company(error, member):
                self.later.append([replace(member.prepared, yardstick=None)])
            else:
                failure = _explained(error, member.local.job)
                self.outcomes[member.prepared.position] = _failed(failure, member.process.waited_s)

    def _wait_until_started(self) -> None:
        """They start at once, so each is charged a share of the wait."""
        began = time.monotonic()
        for member in list(self._members):
            with self._leaving_on_failure(member):
                member.process.wait_until_done(at_once=len(self._members))
        for member in self._members:
            member.process.waited_s = (time.monotonic() - began) / len(self._members)

    def _load_those_that_fit(self) -> None:
        waiting = deque(self._members)
        largest_bytes = 0
        while waiting:
            member = waiting[0]
            free_bytes = host.free_memory_bytes()
            file_bytes = member.local.job.model.size if isinstance(member, TrialMember) else 0
            a_trial_is_loaded = any(trial not in waiting for trial in self._trials)
            if a_trial_is_loaded and free_bytes < MEMORY_MARGIN * max(largest_bytes, file_bytes):
                break
            with self._leaving_on_failure(waiting.popleft()):
                member.load()
            largest_bytes = max(largest_bytes, free_bytes - host.free_memory_bytes())
        for member in waiting:
            member.process.cancel()
            self._members.remove(member)
        if put_off := [member.prepared for member in waiting if isinstance(member, TrialMember)]:
            self.later.append(put_off)

    def _take_turns(self) -> None:
        """In ABBA order, which cancels linear drift."""
        began, allowed_s = time.monotonic(), MEMBER_S * len(self._members)
        if any(_needs_every_turn(trial.local.job) for trial in self._trials):
            allowed_s = math.inf
        for passes in range(1, MOST_TURNS // 2 + 1):
            for member in [*self._members, *reversed(self._members)]:
                if member in self._members:
                    with self._leaving_on_failure(member):
                        member.process.give_turn()
            spent_s = time.monotonic() - began
            if spent_s + spent_s / passes / 2 > allowed_s:  # another pass would end further from the time allowed
                return

    def _gather_outcomes(self, replies: dict[Member, Any], other_load: float) -> None:
        group_id = "grp_" + secrets.token_hex(10) if self._is_sliced else None
        # A GPU's first member saw which other programs were on it. Later ones also saw the members before them.
        programs_by_sensor: dict[str | None, int | None] = {}
        for trial in self._trials:
            outcome = replace(trial.outcome(replies[trial], other_load), group_id=group_id)
            if yardstick := self._yardstick_of(trial.prepared):
                slices = clear_self_contention(replies[yardstick].slices, other_load)
                outcome = replace(outcome, yardstick_slices=slices)
            if outcome.sensors:
                programs = programs_by_sensor.setdefault(trial.local.binding.sensor, outcome.sensors.other_processes)
                outcome = replace(outcome, sensors=replace(outcome.sensors, other_processes=programs))
            self.outcomes[trial.prepared.position] = outcome

    def _examine(self) -> None:
        """The profiles' processes all load at once, in the room that the trials have left, and then run one by one."""
        positions = {trial: trial.prepared.position for trial in self._trials if trial.local.job.examine}
        profiles = {trial: trial.start_profile(self.outcomes[at].timing) for trial, at in positions.items()}
        for profile in profiles.values():
            with contextlib.suppress(JobError):  # it is raised again when its reply is read
                profile.wait_until_done(at_once=len(profiles))
        for trial, position in positions.items():
            with self._leaving_on_failure(trial):
                self.outcomes[position] = replace(self.outcomes[position], examination=trial.examine(profiles[trial]))


def _needs_every_turn(job: Job) -> bool:
    """Requests of many sizes are shared out over all the turns too."""
    return workload_of(job.settings).needs_every_turn or any(spec.varying for spec in job.inputs)


def _may_be_due_to_company(error: JobError, trial: TrialMember) -> bool:
    """Such a failure counts only if it happens again alone. A GPU's runtime has many words for a lack of memory."""
    if error.status == Status.OUT_OF_MEMORY:
        return True
    return error.status == Status.FAILED and not trial.local.binding.on_cpu


def _explained(error: JobError, job: Job) -> JobError:
    """A trial's failure, put down to our rewriting of the model where that is its likely cause."""
    runtime_refused = error.status == Status.FAILED and not isinstance(error, Died)
    if runtime_refused and needs_rebatching(job):
        return Unsupported(f"{prepare.REBATCH_FAILURE}. {error}", error.code)
    return error


def _failed(error: JobError, elapsed_s: float = 0.0) -> Outcome:
    crashed = isinstance(error, Died) or isinstance(error.__cause__, Died)
    return Outcome(error.status, str(error), elapsed_s=elapsed_s, crashed=crashed, failure_code=error.code)
