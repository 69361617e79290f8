"""MLPerf LoadGen's mlperf_log_summary.txt. Its times are nanoseconds, from when a query was due."""

from collections.abc import Iterator
from typing import Any

from ridgeline.importers.runs import PERCENTILES, LeftOut, Run
from ridgeline.importers.scanning import MS_PER_NS, Block, blocks
from ridgeline_agents.protocol.enums import Arrivals

TITLE = "MLPerf Results Summary"
SCENARIO = r"^Scenario ?: (Single ?Stream|Multi ?Stream|Server|Offline)"
PERCENTILE = r"^{}(?:\.0+)?(?:th)? percentile latency \(ns\) ?:"
SIGNS = rf"{TITLE}|{SCENARIO}|percentile latency \(ns\)"
# A summary with none of these is of a run that did not finish.
MAIN_FIGURES = (*PERCENTILES, "samples_per_s")


def _run(block: Block, scenario: str) -> Run:
    validity = block.find(r"Result is ?: (\w+)")
    columns: dict[str, Any] = {
        "calls_per_s": block.number("QPS w/ loadgen overhead ?:"),
        "samples_per_s": block.number("(?:Completed s|^S)amples per second ?:"),
        "offered_rate": block.number("Scheduled samples per second ?:"),
        "arrivals": Arrivals.POISSON if scenario == "Server" else None,
        "options": {"scenario": scenario} | ({"validity": validity} if validity else {}),
        "timer": "from when a query was due until it completed",
    }
    if scenario != "Offline":  # one huge query, whose latency is no call's
        columns |= {name: block.number(PERCENTILE.format(rank), MS_PER_NS) for name, rank in PERCENTILES.items()}
    if scenario.endswith("Stream"):  # each query waits for the one before it
        columns |= {"streams": 1, "batch": 1 if scenario == "SingleStream" else block.count("samples_per_query ?:")}
    return Run(columns, warnings=["LoadGen marked this run INVALID."] if validity == "INVALID" else [])


def read(text: str) -> Iterator[Run | LeftOut]:
    if "Scenario" not in text and TITLE not in text:
        return
    for block in blocks(text, once=[TITLE, "^Scenario ?:"], result=r"^Scenario ?:|latency \(ns\)"):
        scenario = block.find(SCENARIO)
        run = _run(block, scenario.replace(" ", "")) if scenario else None
        if run and any(run.columns.get(name) for name in MAIN_FIGURES):
            yield run
        else:
            yield from block.without_result(SIGNS, name="^SUT name|^Scenario")
