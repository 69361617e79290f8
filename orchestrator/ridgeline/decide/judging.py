"""What choosing, replaying and checking need to know of a workload. Each has a `judging.py` with its `JUDGING`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ridgeline.core.metrics import Metric, Summary
from ridgeline.core.records import Result


@dataclass(frozen=True, kw_only=True)
class Judging:
    # The time that a person waits for an answer to begin. The Pareto front sets it against throughput.
    wait: Metric
    # What a sweep's output check measures.
    error: Metric
    # The figures that a report opens with after the throughput, and the words that follow each.
    headline: Mapping[Metric, str]
    # Its own words for its latency and its throughput, and the verb in "it is twice as fast".
    latency_name: str
    throughput_name: str
    verb: str
    # The message, if it cannot be judged under a rate.
    refuses_a_rate: str | None = None
    # Its real input is separate samples, each with its own outputs and perhaps a label.
    has_samples: bool
    # A point has its own value for each --dim. Otherwise they only describe the model, and a replay needs them all.
    sweeps_dims: bool
    # Whether a log may be of the same sizes as these results, which all do one work.
    may_be_like: Callable[[Result, Sequence[Result]], bool]
    # The scores that follow from the mean cosine between two records of answers, by the name of the metric.
    scores_from_cosine: Callable[[float], dict[str, float]]
    # The time to answer a batch of requests in full, where its latency is that of only a part.
    request_ms: Callable[[Result], float | None] = lambda result: None


def judging(result: Summary) -> Judging:
    found: Judging = result.kind.part("judging").JUDGING
    return found
