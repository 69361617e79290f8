"""The file of trtexec's --exportTimes, which has a JSON object for each query."""

import statistics
from collections.abc import Iterator
from typing import Any

from ridgeline.importers.runs import Run
from ridgeline.importers.scanning import MS_PER_S, embedded_json
from ridgeline.importers.trtexec.console import TIMER
from ridgeline_agents.protocol.enums import DeviceKind

Query = dict[str, Any]

OPENING = r'\[\s{0,99}\{\s{0,99}"start(Enq|In|H2d)Ms"'
# Before 8.5, exported times include the warm-up, which lasts this long unless told otherwise.
WARM_UP_MS = 200


def _without_warm_up(queries: list[Query]) -> list[Query]:
    first = queries[0]
    starts_in_warm_up = first["startComputeMs"] < WARM_UP_MS / 2
    is_old_version = "endToEndMs" in first
    if not (starts_in_warm_up and is_old_version):
        return queries
    warm = [query for query in queries if query["startComputeMs"] >= WARM_UP_MS]
    return warm or queries


def _start_ms(query: Query) -> Any:
    return query["startH2dMs"] if "startH2dMs" in query else query["startInMs"]


def _end_ms(query: Query) -> Any:
    return query["endD2hMs"] if "endD2hMs" in query else query["endOutMs"]


def _enqueue_ms(queries: list[Query]) -> Any:
    if "endEnqMs" not in queries[0]:
        return None
    return statistics.median(query["endEnqMs"] - query["startEnqMs"] for query in queries)


def _run(queries: list[Query]) -> Run:
    times_ms = [float(query["latencyMs"]) for query in queries]
    began_ms = min(map(_start_ms, queries))
    ended_ms = max(map(_end_ms, queries))
    columns = {
        "runtime": "tensorrt",
        "calls_per_s": len(queries) / (ended_ms - began_ms) * MS_PER_S,
        "compute_ms": statistics.median(query["computeMs"] for query in queries),
        "copy_ms": statistics.median(query["latencyMs"] - query["computeMs"] for query in queries) or None,
        "enqueue_ms": _enqueue_ms(queries),
        "timer": TIMER,
    }
    return Run(columns, device_kind=DeviceKind.GPU, times_ms=times_ms)


def read(text: str) -> Iterator[Run]:
    for queries in embedded_json(text, OPENING):
        yield _run(_without_warm_up(queries))
