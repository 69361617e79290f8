"""Saying that a GPU loses because of its copies."""

import rows
from ridgeline.analysis.explain import explain_sweep


def about_copies(host_ms, device_ms, rival_ms):
    card = {"device": "Card", "device_id": "card", "device_kind": "dgpu"}
    results = [rows.result(host_ms, **card), rows.result(device_ms, io="device", **card), rows.result(rival_ms)]
    subjects = {result.result_id: rows.subject(result, control_ms=1) for result in results}
    findings = explain_sweep(results, lambda result: subjects[result.result_id])
    return next(finding for finding in findings if finding.cause == "transfer_bound" and len(finding.result_ids) == 2)


def test_a_card_that_would_win_without_copies_loses_to_them():
    found = about_copies(host_ms=40, device_ms=5, rival_ms=10)
    assert found.status == "confirmed"
    assert found.summary.startswith("With host IO, Card loses to copies: Some CPU is 4.00x")
    assert found.summary.endswith("That closes 100% of the gap to Some CPU.")


def test_copies_that_close_little_of_the_gap_are_only_part_of_the_reason():
    found = about_copies(host_ms=40, device_ms=30, rival_ms=10)
    assert "loses, partly to copies" in found.summary and "closes 33% of the gap" in found.summary


def test_a_card_that_wins_anyway_is_not_said_to_lose():
    assert "loses" not in about_copies(host_ms=8, device_ms=2, rival_ms=10).summary
