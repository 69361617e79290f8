"""Which of an answer's two parts takes the time."""

from ridgeline.explain.engine import WorkloadTerms, about_result, unloaded_call
from ridgeline.explain.findings import Advice, Cause, Fact, Finding, Impact, Severity, dead_end
from ridgeline.stats.contention import Evidence
from ridgeline.stats.details import ResultDetails

ONE_STREAM = dead_end("An encoder with a decoder runs one call at a time.")
TERMS = WorkloadTerms(fixed={"streams": ONE_STREAM, "io": dead_end("Its cache stays on the device already.")})

ENCODER_BOUND, DECODER_BOUND = Cause("encoder_bound"), Cause("decoder_bound")
PARTS = Fact(
    "The encoder takes {{ encoder_ms | number }} ms, and the decoder {{ decoder_ms | number }} ms "
    "for {{ answer_tokens | number(2) }} tokens.",
    evidence=["encoder_ms", "decoder_ms", "answer_tokens"],
)
PADDED = Fact("The encoder's input has one size, though a recording lasts {{ audio_s | number(2) }} s on average.")
JOIN_THEM = Advice("Join short recordings into one request, where they can wait for each other.")
SHORTEN = Advice("Send shorter requests, or use a model with a smaller encoder.")
TOGETHER = Advice("A step reads all the decoder's weights for one token, so fewer bytes or more requests at once help.")


@about_result(needs=[unloaded_call], rests_on=Evidence.RATIOS)
def larger_part(details: ResultDetails) -> Finding | None:
    result = details.result
    if not (result.encoder_ms and result.decoder_ms):
        return None
    facts = [PARTS.of(encoder_ms=result.encoder_ms, decoder_ms=result.decoder_ms, answer_tokens=result.answer_tokens)]
    share = result.encoder_ms / (result.encoder_ms + result.decoder_ms)
    if share < 0.5:
        return Finding(DECODER_BOUND, facts, [TOGETHER], Impact(Severity.NOTE, 1 - share))
    if result.audio_s and not result.shape_count:
        facts.append(PADDED.of(audio_s=result.audio_s))
        return Finding(ENCODER_BOUND, facts, [JOIN_THEM], Impact(Severity.NOTE, share))
    return Finding(ENCODER_BOUND, facts, [SHORTEN], Impact(Severity.NOTE, share))
