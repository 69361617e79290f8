"""Plants each cause of slow generation, and asks `explain --confirm` for it."""

from harness import finish, report, scratch_lab

from ridgeline import SweepSpec

LARGE, SMALL = "builtin:decoder-large", "builtin:decoder"
# What each sweep should be found to suffer from: its phase, if it has one, and its cause.
PLANTED = [
    ("weights larger than any cache", {"models": [LARGE], "prompt": 16}, ("decode", "memory_bound")),
    ("a long prompt", {"models": [SMALL], "prompt": 256, "threads": 1}, ("prefill", "compute_bound")),
    ("a deep cache", {"models": [SMALL], "prompt": 16, "depth": 3000, "threads": 1}, ("decode", "cache_cost")),
    (
        "int4 that is unpacked to floats",
        {"models": [LARGE], "prompt": 16, "precision": "int4", "option": "accuracy_level=1"},
        (None, "no_fast_path"),
    ),
]

with scratch_lab() as lab:
    for name, asked, wanted in PLANTED:
        (result,) = lab.sweep(SweepSpec(**asked, generate=17, device="cpu"))
        findings = lab.explain(result, confirm=True).findings
        found = next((each for each in findings if (each.evidence.get("phase"), each.cause) == wanted), None)
        figure = f"{found.status}. {found.summary}" if found else f"only {[each.title for each in findings]}"
        report(name, figure, f"{wanted[1]}, confirmed", bool(found) and found.status == "confirmed")
finish()
