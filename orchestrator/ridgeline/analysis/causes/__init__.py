"""The rules that look at one result. Each returns a Finding or None, from measurements alone."""

from dataclasses import replace

from ridgeline.analysis.causes import conditions, kernels, limits
from ridgeline.analysis.details import ResultDetails
from ridgeline.analysis.findings import Finding, ordered

RULES = (*limits.RULES, *kernels.RULES, *conditions.RULES)


def diagnose(subject: ResultDetails) -> list[Finding]:
    if not subject.call_ms:
        return []
    # Nothing else can be concluded from a time that cannot be true.
    fault = limits.timing_fault(subject)
    found = [fault] if fault else [finding for rule in RULES if (finding := rule(subject))]
    if not fault and (rest := limits.unexplained(subject, found)):
        found.append(rest)
    return ordered(replace(finding, result_ids=[subject.result.result_id]) for finding in found)
