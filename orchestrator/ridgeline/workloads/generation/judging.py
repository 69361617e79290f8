"""Generation is judged by its first token and its decoding, and by its logits over one text."""

import math

from ridgeline.core.metrics import FIRST_TOKEN, METRICS, PREFILL
from ridgeline.core.records import Result
from ridgeline.decide.judging import Judging
from ridgeline.workloads.generation.figures import lengths_of

# So many tokens more in a cache change a step by a few percent at most, for any but a tiny model.
NEARLY_AS_DEEP = 128
# A sketch can put a cosine at zero or below, where it has no logarithm.
LEAST_COSINE = 0.01


def _lengths_may_agree(log: Result, other: Result) -> bool:
    """llama-bench times each phase apart, so its decoding has no prompt before it, and can only come near to ours."""
    ours, theirs = lengths_of(log), lengths_of(other)
    if not other.workload:
        return ours == theirs
    if not ours.generate:
        return (ours.depth, ours.prompt) == (theirs.depth, theirs.prompt)
    return not ours.prompt and abs(ours.mean_past - theirs.mean_past) <= NEARLY_AS_DEEP


def _divergence(cosine: float) -> dict[str, float]:
    """A record holds the roots of the odds, and their cosine is the Bhattacharyya coefficient."""
    return {"kl_divergence": abs(4 * math.log(max(cosine, LEAST_COSINE)))}


JUDGING = Judging(
    wait=FIRST_TOKEN,
    error=METRICS["kl_divergence"],
    headline={FIRST_TOKEN: "ms to the first token", PREFILL: "prompt tokens/s"},
    latency_name="time between tokens",
    throughput_name="decode rate",
    verb="decodes",
    refuses_a_rate="--rate is not for generation. Limit it with --max-ttft-ms, or --max-latency-ms for a token.",
    has_samples=False,
    sweeps_dims=False,
    may_be_like=lambda log, others: _lengths_may_agree(log, others[0]),
    scores_from_cosine=_divergence,
    request_ms=lambda result: (result.ttft_ms or 0) + (result.latency_ms or 0) * (lengths_of(result).generate - 1),
)
