"""20,000 trials from 100 simulated agents through the real coordinator and database. Then real agents on real Ray."""

import contextlib
import math
import random
import time
from dataclasses import replace

import psutil
from harness import finish, report, scratch_lab

import testlab
from graphs import dense
from ridgeline import SweepSpec
from ridgeline.coordinator.members import Member
from ridgeline.lab.login import Login
from ridgeline.lab.remote import RemoteLab
from ridgeline.lab.served import ServedLab
from ridgeline_agents.machine.host import conditions
from ridgeline_agents.protocol import codec
from ridgeline_agents.protocol.devices import Host
from ridgeline_agents.protocol.environment import Environment
from ridgeline_agents.protocol.measurements import Executed, Slice, Timing
from ridgeline_agents.protocol.tasks import GroupOutcome, Outcome, decode_request

AGENTS, POINTS, ROUNDS = 100, 40, 5
# Each takes about 0.4 GB, and starting them shares the same cores.
REAL_AGENTS = min(4 * psutil.cpu_count(), int(psutil.virtual_memory().available / 1e9))
ENVIRONMENT = Environment(conditions())


class Simulated:
    """Answers at once, with invented times."""

    def __init__(self, name, devices):
        self.describe = lambda: Host(f"mac_{name}", name, "simulated", devices)
        self.close = self.abort = lambda: None

    def answer(self, message):
        members = decode_request(message)[1].members
        group_id = f"grp_{random.getrandbits(64)}"
        return codec.encode(GroupOutcome("ok", None, ENVIRONMENT, outcomes=[invented(group_id) for _ in members]))


def invented(group_id):
    times = [random.uniform(9, 11) for _ in range(12)]
    slices = [Slice(median_ms=ms, calls_per_s=1e3 / ms, disturbed=False) for ms in times]
    timing = Timing(50, 12, times[:5], True, times, 100, "slices", slices=slices)
    return Outcome("ok", elapsed_s=0.5, timing=timing, executed=Executed("1", 1, "simulated"), group_id=group_id)


def counts(lab):
    return lab.query("SELECT count(*), count(DISTINCT point_id || round) FROM trials").rows[0]


with scratch_lab() as local, contextlib.chdir(local.storage.home):
    devices = tuple(replace(device, cores=1) for device in local.machines()[0].devices[:1])
    with ServedLab() as lab:
        for name in (f"sim{index}" for index in range(AGENTS)):
            member = Member(f"mac_{name}", name, name, heard_at=math.inf)
            lab.members.join(member, lambda label, alive: Simulated(label, devices))
        while sum(machine.state == "online" for machine in lab.machines()) < AGENTS:
            time.sleep(0.2)
        start, sizes_mb, total = time.monotonic(), [], AGENTS * POINTS * ROUNDS
        sweep = lab.submit(SweepSpec(models=[dense()], batch=range(1, POINTS + 1), rounds=ROUNDS, calibrate=False)).id
        while not lab.status(sweep).ended:
            time.sleep(2)
            sizes_mb.append(psutil.Process().memory_info().rss / 1e6)
        rate, early = total / (time.monotonic() - start), sizes_mb[len(sizes_mb) // 4]
        figure = f"{rate:.0f} trials/s, {early:.0f} then {sizes_mb[-1]:.0f} MB, {counts(lab)} stored and distinct"
        report(
            "100 simulated agents",
            figure,
            "100/s, flat, exactly once",
            rate >= 100 and sizes_mb[-1] < 1.2 * early and counts(lab) == [total] * 2,
        )

    with contextlib.closing(
        testlab.Lab(local.storage.home, f"sqlite:///{local.storage.home}/real.db", False)
    ) as cluster:
        for host in ("head", *(f"real{index}" for index in range(REAL_AGENTS))):
            cluster.start(host)
        lab = RemoteLab(Login(cluster.url, testlab.USER_TOKEN))
        cluster.wait_for(lab, REAL_AGENTS)
        lab.sweep(SweepSpec(models=[dense()], device=["cpu"], rounds=5, calibrate=False))
        report(
            f"{REAL_AGENTS} real Ray nodes",
            f"{counts(lab)} stored and distinct",
            "exactly once",
            counts(lab) == [5 * REAL_AGENTS] * 2,
        )
finish()
