"""MLPerf LoadGen's mlperf_log_summary.txt. Its times are nanoseconds, from when a query was due."""

from collections.abc import Iterator

from ridgeline.importers.runs import Block, Run, blocks


def _run(block: Block, scenario: str) -> Run:
    def percentile(rank: int) -> float | None:
        # An offline run is one huge query, whose latency is no call's.
        return (
            None
            if scenario == "Offline"
            else block.number(rf"^{rank}(?:\.0+)?(?:th)? percentile latency \(ns\) ?:", 1e-6)
        )

    valid, streaming = block.find(r"Result is ?: (\w+)"), scenario.endswith("Stream")
    batch = 1 if scenario == "SingleStream" else block.count("samples_per_query ?:") if streaming else None
    columns = {
        "latency_ms": percentile(50),
        "p90_ms": percentile(90),
        "p99_ms": percentile(99),
        "calls_per_s": block.number("QPS w/ loadgen overhead ?:"),
        "samples_per_s": block.number("(?:Completed s|^S)amples per second ?:"),
        "offered_rate": block.number("Scheduled samples per second ?:"),
        "arrivals": "poisson" if scenario == "Server" else None,
        "batch": batch,
        "streams": 1 if streaming else None,
        "options": {"scenario": scenario} | ({"validity": valid} if valid else {}),
        "timer": "from when a query was due until it completed",
    }
    return Run(columns, warnings=["LoadGen marked this run INVALID."] if valid == "INVALID" else [])


def read(text: str) -> Iterator[Run]:
    for block in (
        blocks(text, "MLPerf Results Summary" if "MLPerf Results" in text else "^Scenario ?:")
        if "Scenario" in text
        else ()
    ):
        if scenario := block.find(r"^Scenario ?: (Single ?Stream|Multi ?Stream|Server|Offline)"):
            run = _run(block, scenario.replace(" ", ""))
            if any(run.columns[name] for name in ("latency_ms", "p90_ms", "p99_ms", "samples_per_s")):
                yield run
