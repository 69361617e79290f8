"""Gathers what a report says. Templates only lay it out."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ridgeline.analysis.caveats import caveats
from ridgeline.analysis.compare import fastest_first, group
from ridgeline.analysis.details import DetailsOf
from ridgeline.analysis.like_for_like import by_work
from ridgeline.answers.explain import Explainer, Explanation
from ridgeline.base_lab import BaseLab
from ridgeline.errors import RidgelineError
from ridgeline.experiments import Experiments
from ridgeline.files import write_whole
from ridgeline.metrics import LATENCY
from ridgeline.present import labels, pages
from ridgeline.present.caveats import describe_caveat
from ridgeline.present.charts import charts
from ridgeline.present.charts.plotting import Chart
from ridgeline.present.repeat_command import repeat_command
from ridgeline.present.sentences import WordedFinding
from ridgeline.present.verdicts import WordedVerdict
from ridgeline.records import CeilingRow, Result, SweepStatus
from ridgeline_agents.protocol.enums import Status

FINDINGS_SHOWN = 5
# Further models still appear in the table.
MOST_SECTIONS = 12
# What the report shows of the environment that a trial recorded, besides its variables.
ENVIRONMENT = (
    "cpu",
    "usable_cores",
    "cpu_quota",
    "governor",
    "power_source",
    "power_mode",
    "system",
    "driver",
    "python",
    "numpy",
    "ridgeline",
)


@dataclass(frozen=True, kw_only=True)
class Section:
    """One model at one size."""

    title: str
    # One, or one for each load if all were measured under some.
    verdicts: list[WordedVerdict]
    model: str | None
    # The result with the lowest latency, if that is no verdict's choice.
    quickest: Result | None
    findings: list[WordedFinding]
    caveats: list[str]
    charts: list[Chart]


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdicts, findings and results of some sweeps."""

    title: str
    sections: list[Section]
    results: list[Result]
    ceilings: list[CeilingRow]
    # For each device's label, what is known of its machine and software.
    environments: dict[str, dict[str, object]]
    # The commands that repeat its sweeps.
    commands: list[str]

    def html(self) -> str:
        """One page that needs no network."""
        return pages.page("report.html", report=self)

    def markdown(self) -> str:
        """A short version, for an issue or a pull request."""
        return pages.markdown("report.md", report=self)

    def save(self, path: str | Path) -> None:
        """As HTML or as Markdown, by the file's suffix."""
        text = self.markdown() if is_markdown(Path(path)) else self.html()
        write_whole(Path(path), text.encode())

    @property
    def axes(self) -> list[str]:
        """The settings that tell the table's rows apart."""
        return labels.varying(self.results) or ["batch"]

    @property
    def of_calls(self) -> list[Result]:
        return [result for result in self.results if not result.generates]

    @property
    def of_generation(self) -> list[Result]:
        """These have a table of their own."""
        return [result for result in self.results if result.generates]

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


def is_markdown(path: Path) -> bool:
    """Refuses a name that is for neither of a report's formats."""
    suffix = path.suffix.lower()
    if suffix not in (".html", ".htm", ".md"):
        raise RidgelineError(f"The name of a report must end in .html or .md, and {path.name} does not.")
    return suffix == ".md"


def _section(
    title: str, results: Sequence[Result], explainer: Explainer, explained: Explanation, experiments: Experiments
) -> Section:
    ids = {result.result_id for result in results}
    succeeded = [result for result in results if result.status == Status.OK]
    verdicts = [verdict for verdict in explainer.verdicts_on(*results) if verdict in explained.verdicts]
    quickest = next(iter(fastest_first(results, LATENCY)), None)
    is_chosen = quickest in [verdict.choice for verdict in verdicts]
    findings = [finding for finding in explained.findings if finding.result_ids[0] in ids]
    raised = caveats(succeeded, experiments.lab.trials(sorted(ids)))
    return Section(
        title=title,
        verdicts=verdicts,
        model=succeeded[0].model if succeeded else None,
        quickest=None if is_chosen or results[0].generates else quickest,
        findings=findings[:FINDINGS_SHOWN],
        caveats=list(map(describe_caveat, raised)),
        charts=charts(succeeded, experiments.details_of),
    )


def _sections(results: Sequence[Result], experiments: Experiments) -> list[Section]:
    groups = by_work(results)[:MOST_SECTIONS]
    explainer = Explainer(experiments, [result for members in groups for result in members])
    explained = explainer.of_all()
    titles = labels.work_titles([replace(members[0], idle_ms=None, offered_rate=None) for members in groups])
    return [
        _section(title, members, explainer, explained, experiments)
        for title, members in zip(titles, groups, strict=True)
    ]


def _environment(on_device: Sequence[Result], details_of: DetailsOf) -> dict[str, object]:
    """What a successful trial on this device recorded, and the runtimes of all its results."""
    example = next((result for result in on_device if result.status == Status.OK), on_device[0])
    recorded = details_of(example).environment
    runtimes = [f"{result.runtime} {result.runtime_version}" for result in on_device if result.runtime_version]
    shown = {name.replace("_", " "): recorded.get(name) for name in ENVIRONMENT}
    shown["variables"] = " ".join(f"{name}={value}" for name, value in recorded.get("variables", {}).items())
    shown["runtimes"] = ", ".join(dict.fromkeys(runtimes))
    return {name: value for name, value in shown.items() if value}


def _commands(lab: BaseLab, sweep_ids: Sequence[str]) -> list[str]:
    commands = []
    for sweep_id in sweep_ids:
        with contextlib.suppress(RidgelineError):  # imports have no command
            commands.append(repeat_command(lab.submission(sweep_id).spec))
    return commands


def report_on(lab: BaseLab, title: str, results: list[Result], sweep_ids: Sequence[str] = ()) -> Report:
    """A report on any results. It says how to repeat the sweeps in `sweep_ids`."""
    experiments = Experiments(lab)
    details_of = experiments.details_of
    by_device = group(results, lambda result: result.device_id)
    environments = {
        labels.device_label(on_device[0]): _environment(on_device, details_of) for on_device in by_device.values()
    }
    return Report(
        title=title,
        sections=_sections(results, experiments),
        results=results,
        ceilings=[row for row in experiments.ceilings if row.device_id in by_device],
        environments=environments,
        commands=_commands(lab, sweep_ids),
    )


def _latest_sweep(lab: BaseLab) -> SweepStatus:
    """The latest with results, or else the latest of any kind, since a lab may have only ceilings so far."""
    try:
        return lab.status()
    except RidgelineError:
        others = lab.sweeps(1)
        if not others:
            raise
        return others[0]


def build_report(lab: BaseLab, sweeps: Sequence[str]) -> Report:
    """A report on the sweeps with these names or ids, or with none on the latest."""
    statuses = [lab.status(sweep) for sweep in sweeps] or [_latest_sweep(lab)]
    names = {status.id: status.name for status in statuses}  # a sweep that was named twice counts once
    results = [result for sweep_id in names for result in lab.results(sweep_id)]
    report = report_on(lab, ", ".join(names.values()), results, sweep_ids=list(names))
    if results:
        return report
    return replace(report, ceilings=[row for sweep_id in names for row in lab.ceilings(sweep_id)])
