"""The columns and legends of results that generate."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.core.metrics import DECODE, FIRST_TOKEN, LATENCY, METRICS, PREFILL, THROUGHPUT, Metric
from ridgeline.core.records import Result
from ridgeline.views.layout import ALWAYS_REPORTED, CEILING, MEMORY, Layout

# A GGUF model may come with no fp32.
REFERENCE = "fp32 or the widest file"
KL, AGREEMENT = METRICS["kl_divergence"], METRICS["top1_agreement"]
# A call is one step of decoding, so these figures of a call are about the time between tokens.
TOKEN_TIME = replace(LATENCY, heading="token ms")
TOKEN_P90 = replace(METRICS["p90_ms"], heading="token p90 ms")
TOKEN_P99 = replace(METRICS["p99_ms"], heading="token p99 ms")
DETAILS = (
    TOKEN_TIME,
    TOKEN_P90,
    TOKEN_P99,
    MEMORY,
    METRICS["device_memory_mb"],
    METRICS["joules_per_token"],
    KL,
    AGREEMENT,
    METRICS["prefill_share"],
    replace(CEILING, heading="decode, of ceiling"),
)
REPORTED = {
    DECODE: "The tokens generated each second after the first, over the whole batch.",
    FIRST_TOKEN: "From the start of the prompt until the first token is known.",
    PREFILL: "How fast it reads the prompt.",
    TOKEN_P90: "Nine tokens in ten followed the one before within this time.",
    KL: f"How far its odds for the next token are from those of {REFERENCE}, in nats. 0 is equal.",
    AGREEMENT: "How often its likeliest next token is the same.",
}


def _is_telling(metric: Metric, result: Result) -> bool:
    """A log's time between tokens only repeats its rate."""
    return metric != TOKEN_TIME or bool(result.workload)


def _sizes(result: Result) -> dict[str, int]:
    """A log of one phase has no tokens of the other."""
    return {"prompt": result.prompt_tokens or 0, "generate": result.generated_tokens or 0, "depth": result.depth or 0}


def _legends(results: Sequence[Result]) -> list[str]:
    legends = ["Tokens a second are over the whole batch."]
    if any(result.latency_ms and result.workload for result in results):
        legends.append(f"{TOKEN_TIME.heading}: the median from one token to the next. A rate counts the slow ones too.")
    if scored := [result for result in results if result.scored_samples]:
        count = min(int(result.scored_samples or 0) for result in scored)
        source = "of the text."
        if not all(result.has_real_samples for result in scored):
            source = "made up at random. To judge quality, add --input FILE.txt."
        legends.append(f"KL and agreement: its logits against those of {REFERENCE}, on {count} tokens {source}")
    return legends


LAYOUT = Layout(
    over_time=(FIRST_TOKEN, DECODE),
    brief=(DECODE, FIRST_TOKEN, PREFILL, MEMORY),
    quality=[KL],
    main=(FIRST_TOKEN, PREFILL, DECODE),
    details=DETAILS,
    reported=REPORTED | ALWAYS_REPORTED,
    is_telling=_is_telling,
    legends=_legends,
    sizes=_sizes,
    reference="the reference",
    own_names={THROUGHPUT: DECODE, LATENCY: TOKEN_TIME},
)
