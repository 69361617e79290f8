"""Gathers what a report says. Templates only lay it out."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline.analysis.caveats import caveats
from ridgeline.analysis.compare import Rank, fastest_first, group, rank
from ridgeline.analysis.details import DetailsOf
from ridgeline.analysis.explain import explain_sweep
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.lab.interface import Lab
from ridgeline.metrics import LATENCY, THROUGHPUT
from ridgeline.present import labels
from ridgeline.present.caveats import describe_caveat
from ridgeline.present.charts import charts
from ridgeline.present.charts.plotting import Chart
from ridgeline.present.repeat_command import repeat_command
from ridgeline.present.sentences import WordedFinding, word_sweep
from ridgeline.records import CeilingRow, Result, SweepStatus
from ridgeline_agents.protocol.enums import Status

FINDINGS_SHOWN = 5
# Further models still appear in the table.
MOST_SECTIONS = 12
# What the report shows of the environment that a trial recorded, besides its variables.
ENVIRONMENT = ("cpu", "usable_cores", "cpu_quota", "governor", "system", "driver", "python", "numpy", "ridgeline")


@dataclass(frozen=True, kw_only=True)
class Section:
    """One model at one size."""

    title: str
    # The highest throughput, and how many other results cannot be told from it.
    best: Result | None
    ties: int
    # The lowest latency.
    quickest: Result | None
    findings: list[WordedFinding]
    caveats: list[str]
    charts: list[Chart]


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    sections: list[Section]
    results: list[Result]
    ceilings: list[CeilingRow]
    # For each device's label, what is known of its machine and software.
    environments: dict[str, dict[str, object]]
    # The commands that repeat its sweeps.
    commands: list[str]

    @property
    def axes(self) -> list[str]:
        """The settings that tell the table's rows apart."""
        return labels.varying(self.results) or ["batch"]

    @property
    def name_columns(self) -> list[str]:
        """The table has a column for the model, or for the device, only if its rows differ in that."""
        columns = {"Model": labels.model_title, "Device": labels.device_label}
        return [name for name, label in columns.items() if len(set(map(label, self.results))) > 1]

    @property
    def shared(self) -> str:
        """What every row has in common."""
        first = self.results[0]
        columns, axes = self.name_columns, self.axes
        parts = []
        if "Model" not in columns:
            parts.append(labels.model_title(first))
        if "Device" not in columns:
            parts.append(labels.device_label(first))
        parts.append(labels.describe(first, [name for name in labels.axes_of(first) if name not in axes]))
        return "; ".join(filter(None, parts))

    @property
    def failures(self) -> dict[str, list[Result]]:
        """Each way of failing, with the results that failed so."""
        failed = [result for result in self.results if result.status != Status.OK]
        return group(failed, lambda result: f"{result.status}: {result.reason}")

    @property
    def warnings(self) -> dict[str, list[Result]]:
        """Each warning, with the results that have it."""
        warned: dict[str, list[Result]] = {}
        for result in self.results:
            for warning in result.warnings:
                warned.setdefault(warning, []).append(result)
        return warned


def _section_title(results: Sequence[Result]) -> str:
    named = next((result for result in results if result.model), results[0])
    sizes = [f"{name} {size}" for name, size in (results[0].dims or {}).items()]
    return ", ".join([labels.model_title(named), *sizes])


def _section(results: Sequence[Result], lab: Lab, details_of: DetailsOf) -> Section:
    trials = lab.trials([result.result_id for result in results])
    unpaced = [result for result in results if not result.paced]
    succeeded = [result for result in results if result.status == Status.OK]
    standings = rank(unpaced, trials, THROUGHPUT)
    return Section(
        title=_section_title(results),
        best=standings[0].result if standings else None,
        ties=sum(standing.verdict == Rank.TIE for standing in standings),
        quickest=next(iter(fastest_first(results, LATENCY)), None),
        findings=word_sweep(explain_sweep(results, details_of)[:FINDINGS_SHOWN], results),
        caveats=[describe_caveat(caveat) for caveat in caveats(results, trials, precisions_may_differ=True)],
        charts=charts(succeeded, details_of),
    )


def _by_workload(results: Sequence[Result]) -> list[list[Result]]:
    """A log has no workload, so logs are grouped by their tool, and by their model if they name several."""
    logged_models = {result.model for result in results if result.model and not result.workload}

    def key(result: Result) -> object:
        if result.workload:
            return result.workload
        return result.source, result.model if len(logged_models) > 1 else None

    return list(group(results, key).values())


def _environment(on_device: Sequence[Result], details_of: DetailsOf) -> dict[str, object]:
    """What a successful trial on this device recorded, and the runtimes of all its results."""
    example = next((result for result in on_device if result.status == Status.OK), on_device[0])
    recorded = details_of(example).environment
    runtimes = [f"{result.runtime} {result.runtime_version}" for result in on_device if result.runtime_version]
    shown = {name.replace("_", " "): recorded.get(name) for name in ENVIRONMENT}
    shown["variables"] = " ".join(f"{name}={value}" for name, value in recorded.get("variables", {}).items())
    shown["runtimes"] = ", ".join(dict.fromkeys(runtimes))
    return {name: value for name, value in shown.items() if value}


def _commands(lab: Lab, sweep_ids: Sequence[str]) -> list[str]:
    commands = []
    for sweep_id in sweep_ids:
        with contextlib.suppress(RidgelineError):  # imports have no command
            commands.append(repeat_command(lab.submission(sweep_id).spec))
    return commands


def report_on(lab: Lab, title: str, results: list[Result], sweep_ids: Sequence[str] = ()) -> Report:
    """A report on any results. It says how to repeat the sweeps in `sweep_ids`."""
    experiments = Experiments(lab)
    details_of = experiments.details_of
    by_device = group(results, lambda result: result.device_id)
    environments = {
        labels.device_label(on_device[0]): _environment(on_device, details_of) for on_device in by_device.values()
    }
    sections = [_section(workload, lab, details_of) for workload in _by_workload(results)[:MOST_SECTIONS]]
    return Report(
        title=title,
        sections=sections,
        results=results,
        ceilings=[row for row in experiments.ceilings if row.device_id in by_device],
        environments=environments,
        commands=_commands(lab, sweep_ids),
    )


def _latest_sweep(lab: Lab) -> SweepStatus:
    """The latest with results, or else the latest of any kind, since a lab may have only ceilings so far."""
    try:
        return lab.status()
    except RidgelineError:
        others = lab.sweeps(1)
        if not others:
            raise
        return others[0]


def build_report(lab: Lab, sweeps: Sequence[str]) -> Report:
    """A report on the sweeps with these names or ids, or with none on the latest."""
    statuses = [lab.status(sweep) for sweep in sweeps] or [_latest_sweep(lab)]
    names = {status.id: status.name for status in statuses}  # a sweep that was named twice counts once
    results = [result for sweep_id in names for result in lab.results(sweep_id)]
    report = report_on(lab, ", ".join(names.values()), results, sweep_ids=list(names))
    if results:
        return report
    return replace(report, ceilings=[row for sweep_id in names for row in lab.ceilings(sweep_id)])
