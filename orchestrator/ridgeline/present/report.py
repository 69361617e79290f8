"""Gathers what a report says. Templates only lay it out."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ridgeline.analysis.caveats import caveats
from ridgeline.analysis.compare import group, rank
from ridgeline.analysis.explain import explain_sweep
from ridgeline.analysis.findings import Finding
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.lab.interface import Lab
from ridgeline.metrics import LATENCY, THROUGHPUT
from ridgeline.present import labels
from ridgeline.present.caveats import describe_caveat
from ridgeline.present.charts import Chart, charts
from ridgeline.present.repeat_command import repeat_command
from ridgeline.records import CeilingRow, Result

FINDINGS_SHOWN = 5
# Further models still appear in the table.
MOST_SECTIONS = 12
ENVIRONMENT = (
    "cpu",
    "usable_cores",
    "cpu_quota",
    "governor",
    "system",
    "driver",
    "python",
    "numpy",
    "ridgeline",
    "variables",
)


@dataclass(frozen=True)
class Section:
    """One model at one size. `ties` counts the results that cannot be told from the best."""

    title: str
    best: Result | None
    quickest: Result | None
    ties: int
    findings: list[Finding]
    caveats: list[str]
    charts: list[Chart]


@dataclass(frozen=True)
class Report:
    title: str
    sections: list[Section]
    results: list[Result]
    ceilings: list[CeilingRow]
    environments: dict[str, dict[str, object]]
    commands: list[str]

    @property
    def axes(self) -> list[str]:
        """The settings that tell the table's rows apart."""
        return labels.varying(self.results) or ["batch"]

    @property
    def several(self) -> list[str]:
        """Which of these two columns the table needs."""
        columns = {"Model": labels.model_title, "Device": labels.device_label}
        return [name for name, label in columns.items() if len(set(map(label, self.results))) > 1]

    @property
    def shared(self) -> str:
        """What every row has in common."""
        first, several, axes = self.results[0], self.several, self.axes
        parts = [
            "Model" not in several and labels.model_title(first),
            "Device" not in several and labels.device_label(first),
            labels.describe(first, [name for name in labels.axes_of(first) if name not in axes]),
        ]
        return "; ".join(part for part in parts if part)

    def _noted(self, notes: Callable[[Result], Sequence[str]]) -> dict[str, list[Result]]:
        pairs = group(((note, result) for result in self.results for note in notes(result)), lambda pair: pair[0])
        return {note: [result for _, result in members] for note, members in pairs.items()}

    @property
    def failures(self) -> dict[str, list[Result]]:
        return self._noted(lambda result: [] if result.status == "ok" else [f"{result.status}: {result.reason}"])

    @property
    def warnings(self) -> dict[str, list[Result]]:
        return self._noted(lambda result: result.warnings)


def _section(results: Sequence[Result], lab: Lab, experiments: Experiments) -> Section:
    first, unpaced = results[0], [result for result in results if not result.paced]
    trials = lab.trials([result.result_id for result in results])
    standings = rank(unpaced, trials, THROUGHPUT)
    quickest = next(iter(rank(results, [], LATENCY)), None)
    sizes = "".join(f", {name} {size}" for name, size in (first.dims or {}).items())
    named = next((result for result in results if result.model), first)
    return Section(
        labels.model_title(named) + sizes,
        standings[0].result if standings else None,
        quickest.result if quickest else None,
        sum(standing.verdict == "tie" for standing in standings),
        explain_sweep(results, experiments.details_of)[:FINDINGS_SHOWN],
        [describe_caveat(caveat) for caveat in caveats(results, trials, precisions_may_differ=True)],
        charts([result for result in results if result.status == "ok"], experiments.details_of),
    )


def _workload(result: Result, imported_models: set[str | None]) -> object:
    """Logs that name no model join the one that the others name."""
    return result.workload or (result.source, result.model if len(imported_models) > 1 else None)


def report_on(lab: Lab, title: str, results: list[Result], sweep_ids: Sequence[str] = ()) -> Report:
    experiments, commands = Experiments(lab), []
    imported = {result.model for result in results if not result.workload} - {None}
    parts = list(group(results, lambda result: _workload(result, imported)).values())[:MOST_SECTIONS]
    environments: dict[str, dict[str, object]] = {}
    for members in group(results, lambda result: result.device_id).values():
        found = experiments.details_of(max(members, key=lambda result: result.status == "ok")).environment
        runtimes = dict.fromkeys(f"{r.runtime} {r.runtime_version}" for r in members if r.runtime_version)
        found = found | {"variables": " ".join(f"{name}={value}" for name, value in found.get("variables", {}).items())}
        known = {name.replace("_", " "): found.get(name) for name in ENVIRONMENT} | {"runtimes": ", ".join(runtimes)}
        environments[labels.device_label(members[0])] = {name: value for name, value in known.items() if value}
    for sweep_id in sweep_ids:
        with contextlib.suppress(RidgelineError):  # imports have no command
            commands.append(repeat_command(lab.submission(sweep_id).spec))
    devices = {result.device_id for result in results}
    ceilings = [row for row in experiments.ceilings if row.device_id in devices]
    return Report(
        title, [_section(part, lab, experiments) for part in parts], results, ceilings, environments, commands
    )


def build_report(lab: Lab, sweeps: Sequence[str]) -> Report:
    try:
        statuses = list({status.id: status for status in map(lab.status, sweeps)}.values()) or [lab.status()]
    except RidgelineError:
        if sweeps or not (statuses := lab.sweeps(1)):  # there may be ceilings and no results yet
            raise
    results = [result for status in statuses for result in lab.results(status.id)]
    report = report_on(lab, ", ".join(status.name for status in statuses), results, [status.id for status in statuses])
    return (
        report if results else replace(report, ceilings=[row for status in statuses for row in lab.ceilings(status.id)])
    )
