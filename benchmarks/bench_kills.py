"""Kills trials, agents and the coordinator at random during sweeps, then audits the database and the process table."""

import contextlib
import random
import time
from collections import Counter

import psutil
from harness import finish, report, scratch_lab

import testlab
from graphs import dense
from processes import running_job
from ridgeline import RidgelineError, SweepSpec
from ridgeline.lab.login import Login
from ridgeline.lab.remote import RemoteLab

# Of 100 kills. A node takes seconds to come back, so most go to the processes that are replaced at once.
VICTIMS = {"trial": 60, "actor": 20, "agent": 14, "head": 6}
AUDIT = """SELECT count(*) FROM points p WHERE open OR rounds <> (SELECT count(*) FROM trials WHERE point_id = p.id)
    OR NOT EXISTS (SELECT 1 FROM results WHERE result_id = p.id AND (status <> 'ok' OR rounds = 2))"""
draw = random.Random(0)


def kill(cluster, victim):
    """False if there is no such process just now."""
    host = "head" if victim == "head" else draw.choice("ab")
    with contextlib.suppress(psutil.Error):
        if victim in ("agent", "head"):
            cluster.kill(host)
            cluster.start(host)
            return True
        if trial := running_job(below=psutil.Process(cluster.processes[host].pid)):
            (trial if victim == "trial" else trial.parent()).kill()
            return True
    return False


with scratch_lab() as local, contextlib.chdir(local.storage.home):
    with contextlib.closing(
        testlab.Lab(local.storage.home, f"sqlite:///{local.storage.home}/lab.db", False)
    ) as cluster:
        for host in ("head", "a", "b"):
            cluster.start(host)
        lab, spec = (
            RemoteLab(Login(cluster.url, testlab.USER_TOKEN)),
            SweepSpec(models=[dense()], batch=range(1, 7), device=["cpu"], rounds=2, calibrate=False),
        )
        cluster.wait_for(lab, 2)
        victims = list(Counter(VICTIMS).elements())
        draw.shuffle(victims)
        while victims:
            time.sleep(draw.uniform(0.1, 0.9))
            with contextlib.suppress(RidgelineError):
                if all(sweep.state != "running" for sweep in lab.sweeps()) and any(
                    m.state == "online" for m in lab.machines()
                ):
                    lab.submit(spec)
                if kill(cluster, victims[-1]):
                    victims.pop()
        cluster.wait_for(lab, 2)
        points = sum(lab.wait(sweep.id).points for sweep in lab.sweeps(1000))
        ((faulty,),) = lab.query(AUDIT).rows
        ended = dict(lab.query("SELECT status, count(*) FROM results GROUP BY status").rows)
    time.sleep(3)
    orphans = sum(len(cluster.processes_of(host)) for host in testlab.HOSTS)
figure = f"{faulty} of {points} points lost or doubled, {orphans} orphans; rows: {ended}"
report("100 random kills", figure, "none", not faulty and not orphans)
finish()
