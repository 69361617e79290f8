"""A decoder's reference run, and how its logits are compared with a point's on the same tokens."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from ridgeline_agents.checks import ReferenceRequest, ReferenceRun, save_reference
from ridgeline_agents.processes.program import Program
from ridgeline_agents.protocol.decoders import Lengths
from ridgeline_agents.protocol.enums import CheckVerdict
from ridgeline_agents.protocol.measurements import AnswerRecord, Check, Stretch
from ridgeline_agents.runtimes.sequences import ScoringSession
from ridgeline_agents.trial.sketch import Sketcher, sketch
from ridgeline_agents.trial.tensors import Array
from ridgeline_agents.workloads.generation.trial import forced_logits, open_decoder, text_for, tokens_for

REFERENCE = Program(__name__, ReferenceRequest, ReferenceRun)
SCORE = Program(f"{__name__}:score", ReferenceRequest, ReferenceRun)


def run(request: ReferenceRequest) -> ReferenceRun:
    model = request.model
    session, _ = open_decoder(model)
    calls = [{"logits": forced_logits(session, model, [number], request.tokens)[0]} for number in request.samples]
    tokens = tokens_for(session, model, request.samples[:1], Lengths.of(model.settings).given + request.tokens - 1)
    return save_reference(request, calls, sketch([{"tokens": tokens}], calls[:1]))


def score(request: ReferenceRequest) -> ReferenceRun:
    """For a runtime whose sessions give no logits. They are of the second half of a stretch of the text."""
    model, length = request.model, 2 * request.tokens + 1
    session, _ = open_decoder(model)
    text = text_for(session, model, length)
    tokens = tokens_for(session, model, [0], length if text is None else min(length, len(text)))
    calls = [{"logits": cast(ScoringSession, session).score(tokens[0].tolist())}]
    return save_reference(request, calls, sketch([{"tokens": tokens}], calls))


def _log_odds(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_odds: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return log_odds


def kl_divergence(got: Array, expected: Array) -> float:
    """The mean over positions, in nats, of how far the odds of `got` are from those of `expected`."""
    each = []
    for ours, theirs in zip(got, expected, strict=True):  # one at a time, since a vocabulary is large
        log_ours, log_theirs = _log_odds(ours.astype(np.float64)), _log_odds(theirs.astype(np.float64))
        each.append(np.sum(np.exp(log_theirs) * (log_theirs - log_ours)))
    return max(0.0, float(np.mean(each)))


def record(logits: Array, inputs_sha256: str) -> AnswerRecord:
    """Of one sequence. The square roots of a position's odds are a unit vector."""
    sketcher = Sketcher()
    for position in logits:
        with np.errstate(invalid="ignore"):
            sketcher.add({}, {"odds": np.exp(_log_odds(position.astype(np.float64)) / 2)})
    whole = Stretch(len(logits), inputs_sha256, sketcher.whole().outputs)
    return AnswerRecord(total=len(logits), of_file=[], of_point=[whole], classes=logits.argmax(axis=-1).tolist())


def _relative_error(got: Array, expected: Array) -> float:
    """Adding a constant to a position's logits changes nothing, so their mean is taken out first."""
    ours, theirs = (logits - logits.mean(axis=-1, keepdims=True) for logits in (got, expected))
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))


def compare(got: Sequence[Array], expected: Sequence[Array], tolerance: float) -> Check:
    """Each has the logits of a sequence or two. The worst decides; the figures are the first's, as at batch 1."""
    if not all(np.isfinite(logits).all() for logits in expected):
        return Check(CheckVerdict.UNVERIFIED, "the reference's logits hold NaN or infinity")
    if got[0].shape != expected[0].shape:
        sizes = f"{got[0].shape[-1]:,} tokens, and the reference's for {expected[0].shape[-1]:,}"
        return Check(CheckVerdict.WRONG, f"Its logits are for {sizes}.")
    if not all(np.isfinite(logits).all() for logits in got):
        return Check(CheckVerdict.WRONG, "Its logits hold NaN or infinity where the reference's do not.")
    divergences = [kl_divergence(ours, theirs) for ours, theirs in zip(got, expected, strict=True)]
    verdict, reason = CheckVerdict.RIGHT, None
    if max(divergences) > tolerance:
        whose = "Its logits" if divergences[0] > tolerance else "The logits of the batch's last sequence"
        divergence = divergences[0] if divergences[0] > tolerance else divergences[-1]
        verdict = CheckVerdict.WRONG
        reason = f"{whose} have a KL divergence of {divergence:.2g} from the reference; the tolerance is {tolerance:g}."
    top1 = float(np.mean(got[0].argmax(axis=-1) == expected[0].argmax(axis=-1)))
    return Check(verdict, reason, error=_relative_error(got[0], expected[0]), top1=top1, kl=divergences[0])
