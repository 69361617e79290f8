"""The figures that only generation has: those of its tokens, its prompt and its cache."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ridgeline.core.metrics import AnySummary, Summary
from ridgeline.stats.summary import Figures
from ridgeline.stats.work import Work
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.enums import CacheUse, CeilingKind
from ridgeline_agents.protocol.tasks import Job, Outcome

CACHE_ON_HOST = (
    "The cache goes to the device and back for each token, since this provider keeps no tensor there, "
    "or leaves attention in this precision to the CPU."
)


def lengths_of(summary: Summary) -> Lengths:
    """A log of one phase has no tokens of the other."""
    return Lengths(depth=summary.depth or 0, prompt=summary.prompt_tokens or 0, generate=summary.generated_tokens or 0)


def prefill_ms(summary: Summary) -> float | None:
    """The pass over the prompts of a batch."""
    if not summary.prefill_tokens_per_s or not summary.prompt_tokens:
        return None
    return 1e3 * (summary.batch or 1) * summary.prompt_tokens / summary.prefill_tokens_per_s


class TokenFigures(Figures):
    # Decoding is set against the first, and the prompt against the second.
    yardsticks = (CeilingKind.MEMORY, CeilingKind.COMPUTE)

    def asked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {"prompt_tokens": settings.get("prompt"), "generated_tokens": settings.get("generate")}

    def examined(self, summary: Summary, job: Job, outcome: Outcome, work: Work | None) -> Summary:
        assert outcome.executed and outcome.examination
        executed, kl = outcome.executed, outcome.examination.check.kl
        cache_bytes = job.settings.batch * Lengths.of(job.settings).mean_past * (executed.cache_token_bytes or 0)
        on_host = [CACHE_ON_HOST] if executed.cache_use == CacheUse.ON_HOST else []
        if executed.cpu_layers:
            layers = executed.cpu_layers + (executed.gpu_layers or 0)
            on_host = [f"{executed.cpu_layers} of its {layers} layers ran on the CPU."]
        answers = outcome.examination.check.sketch and outcome.examination.check.sketch.answers
        return replace(
            summary,
            executed_precision=executed.arithmetic or summary.executed_precision,
            gpu_layers=executed.gpu_layers,
            cpu_layers=executed.cpu_layers,
            missing_instructions=executed.missing_instructions,
            cache_bytes=cache_bytes,
            cache_copy_bytes=0 if executed.cache_use == CacheUse.SHARED else cache_bytes,
            prefill_macs=work.prefill_macs if work else None,
            kl_divergence=kl,
            scored_samples=answers.total if answers and kl is not None else None,
            warnings=summary.warnings + on_host,
        )

    def with_rates(self, summary: AnySummary) -> AnySummary:
        """A sample is a token. A log of the prompt alone generated none."""
        if not summary.generated_tokens:
            return summary
        return replace(
            summary,
            decode_tokens_per_s=summary.samples_per_s,
            decode_low_per_s=summary.samples_low_per_s,
            decode_high_per_s=summary.samples_high_per_s,
            joules_per_token=summary.joules_per_sample,
        )

    def with_shares(self, summary: AnySummary) -> AnySummary:
        time_ms = prefill_ms(summary)
        if not (summary.ceiling_gflops and summary.prefill_macs and time_ms):
            return summary
        return replace(summary, prefill_share=2 * summary.prefill_macs / time_ms / 1e6 / summary.ceiling_gflops)


FIGURES = TokenFigures()
