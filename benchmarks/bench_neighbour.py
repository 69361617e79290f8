"""Sweeps pairs beside a planted neighbour. Counts the sure answers, and those that the quiet run contradicts."""

import contextlib
import os
import subprocess
import sys
from collections import Counter

from harness import finish, ratio, report, scratch_lab

from graphs import convolutions, dense
from ridgeline import SweepSpec
from ridgeline.core.limits import Limits
from ridgeline.core.metrics import THROUGHPUT
from ridgeline.decide.deciding import decide
from ridgeline.decide.verdict import Sureness
from ridgeline.explain.explain import explain_pair
from ridgeline.explain.findings import Certainty, Kind
from ridgeline.explain.pair import MATTERS
from ridgeline.measure.experiments import Experiments
from ridgeline.stats.compare import TIE_WITHIN, speed_ratio
from ridgeline.stats.contention import Evidence
from ridgeline.stats.gap import gain

ROUNDS = 5
# It works for its share of every 0.2 s, and ends when its parent does. Its array is far larger than a cache.
NEIGHBOUR = """
import os, sys, time, numpy
share, parent = float(sys.argv[1]), os.getppid()
array = numpy.ones(2**25 if sys.argv[2] == "streaming" else 2**8)
pieces = numpy.array_split(array, max(1, array.size // 2**19))
print(flush=True)
while os.getppid() == parent:
    until = time.monotonic() + 0.2 * share
    while time.monotonic() < until:
        pieces.append(pieces.pop(0))
        pieces[0] += 1
    time.sleep(0.2 * (1 - share))
"""
# The share of its time for which each process works.
LOADS = {"half a core": [0.5], "one core": [1], "every core": [1] * os.cpu_count()}


@contextlib.contextmanager
def neighbour(shares, habit):
    with contextlib.ExitStack() as stack:
        for share in shares:
            command = [sys.executable, "-c", NEIGHBOUR, str(share), habit]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            process.stdout.readline()
        yield


def pairs():
    twenty, twenty_one = convolutions("twenty.onnx", 20), convolutions("twenty_one.onnx", 21)
    return {
        "20 and 21 convolutions": {"models": [twenty, twenty_one]},
        "batch, bound by arithmetic": {"models": [twenty], "batch": [1, 4]},
        # Its 16 MB of weights fit a last cache only while nothing else empties that.
        "batch, bound by memory": {"models": [dense(inner=2048, columns=2048)], "batch": [1, 8]},
        "threads": {"models": [twenty], "threads": [1, 2]},
    }


def measure(lab, settings, **more):
    results = lab.sweep(SweepSpec(**{"device": ["cpu"], "threads": [1], "rounds": ROUNDS} | settings | more))
    return [Experiments(lab).details_of(result) for result in results]


def true_gain(quiet):
    first, second = quiet
    return speed_ratio(second.result, first.result, [*first.trials, *second.trials], THROUGHPUT)


def verdict_on(pair):
    return decide([side.result for side in pair], [trial for side in pair for trial in side.trials], Limits())


def verdict_agrees(pair, quiet):
    """None unless it is sure. A choice agrees if it is the faster in the quiet run, and a tie if the two are close."""
    verdict, truth = verdict_on(pair), true_gain(quiet)
    if verdict.sureness == Sureness.TIED:
        return truth.low < TIE_WITHIN and truth.high > 1 / TIE_WITHIN
    if verdict.sureness == Sureness.SURE:
        return truth.high > 1 if verdict.choice.result == pair[1].result else truth.low < 1
    return None


def findings_agree(pair, quiet):
    """For each finding that claims a gain, or is proved: whether the quiet run has the same gain and the same cause."""
    truth = true_gain(quiet)
    true_causes = {finding.cause for finding in explain_pair(*quiet)}
    for finding in explain_pair(*pair):
        is_proved = finding.certainty != Certainty.SUSPECTED
        if finding.pair and (is_proved or finding.kind == Kind.GAIN):
            its_gain = truth if finding.pair.changed is pair[1] else truth.inverse
            same_gain = its_gain.high > MATTERS if finding.pair.gained else its_gain.low < MATTERS
            yield same_gain and (finding.cause in true_causes or not is_proved)


def judge(name, pair, quiet):
    """Prints a line, and returns each sure answer as its kind and whether it agrees."""
    found, truth = gain(pair[1], pair[0]), true_gain(quiet)
    evidence = min(side.evidence for side in pair)
    answers = [("findings", agrees) for agrees in findings_agree(pair, quiet)]
    if (agrees := verdict_agrees(pair, quiet)) is not None:
        answers.append(("verdicts", agrees))
    if evidence > Evidence.STRUCTURE:
        answers.append(("ratios", found.low <= truth.high and truth.low <= found.high))
    causes = ", ".join(f"{finding.cause} ({finding.certainty})" for finding in explain_pair(*pair))
    wrong = "".join(f"; DISAGREES in {kind}" for kind, agrees in answers if not agrees)
    load = f"load {pair[0].result.other_load:.1f} leaves {evidence.name.lower()}"
    print(f"  {name}: {ratio(found)}, {load}; {verdict_on(pair).sureness}; {causes}{wrong}", flush=True)
    return answers


def main():
    answers, sweeps = Counter(), 0
    with scratch_lab() as lab, contextlib.chdir(lab.storage.home):
        asked = pairs()
        quiet = {name: measure(lab, settings) for name, settings in asked.items()}
        print("no neighbour")
        in_quiet = Counter(kind for name, pair in quiet.items() for kind, _ in judge(name, pair, pair))
        for load, shares in LOADS.items():
            for habit in ("spinning", "streaming"):
                print(f"{load}, {habit}")
                with neighbour(shares, habit):
                    for name, settings in asked.items():
                        answers.update(judge(name, measure(lab, settings, calibrate=False), quiet[name]))
                        sweeps += 1
    met_work = sum(any(side.evidence < Evidence.TIMES for side in pair) for pair in quiet.values())
    report("Quiet sweeps that met other work", met_work, "none", not met_work)
    for kind in ("ratios", "findings", "verdicts"):
        wrong, given = answers[kind, False], answers[kind, False] + answers[kind, True]
        counts = f"{wrong} of the {given} given in {sweeps} sweeps; {len(quiet)} quiet sweeps gave {in_quiet[kind]}"
        report(f"Sure {kind} that disagree with the quiet run", counts, "none", given and not wrong)
    finish()


if __name__ == "__main__":
    main()
