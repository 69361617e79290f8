"""Gathers what a report says, down to the command that repeats its sweeps. Templates only lay it out."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ridgeline.core.errors import RidgelineError
from ridgeline.core.files import save_output
from ridgeline.core.limits import Limits
from ridgeline.core.records import CeilingRow, Result
from ridgeline.core.sweeps import SweepState, SweepStatus
from ridgeline.core.text import capital
from ridgeline.decide.ladder import concluded
from ridgeline.decide.regression import WATCHED
from ridgeline.measure.base_lab import BaseLab
from ridgeline.measure.experiments import Experiments
from ridgeline.measure.planning.spec import OWN_LABELS, SweepSpec, flag_for
from ridgeline.stats.compare import group
from ridgeline.stats.details import DetailsOf
from ridgeline.views import labels, pages
from ridgeline.views.answers.optimize import Build, builds_in
from ridgeline.views.answers.sections import MOST_EXPLAINED, Section, sections
from ridgeline.views.ceilings import ceiling_table
from ridgeline.views.choices import describe_limits
from ridgeline.views.judged import chosen_by, limits_for
from ridgeline.views.results import by_warning
from ridgeline.views.standings import side_by_side
from ridgeline.views.table import Table
from ridgeline.views.verdicts import WordedVerdict
from ridgeline_agents.protocol.enums import CeilingKind, Status

# What the words in a report mean, for a reader who has never used Ridgeline.
TERMS = {
    "95% interval": "Where the true figure probably lay at the time. A shared machine may be slower tomorrow.",
    "Tie": "Two results that are shown to be within 10% of each other. Where noise hides that, it is not settled.",
    "Suspected, confirmed": "A cause is suspected until a paired experiment confirms it or rules it out.",
    "Ceiling": "The best that a device did at one thing, such as arithmetic or memory, in a microbenchmark.",
    "Floor": "The least time that the ceilings allow.",
}
# By the name of the setting.
SETTINGS = {
    "precision": "The number format. fp32 is full precision. fp16, bf16, int8 and int4 are smaller and less exact.",
    "io": "With inputs on the host, a time includes the copies to and from the device.",
    "batch": "The samples in one call, or the sequences that are generated together.",
    "threads": "The CPU threads that the runtime may use.",
    "streams": "The calls that are in flight at once.",
    "idle_ms": "A pause before each call.",
    "offered_rate": "The samples that arrive each second. Their latency includes waiting in the queue.",
    "arrivals": "Whether samples arrive at random (poisson) or evenly (paced).",
    "batch_delay_ms": "The longest that a sample waits for its batch to fill.",
    "prompt": "The tokens that are read before the first is generated.",
    "generate": "The tokens that are generated.",
    "rewrite": "Changes to the graph that keep its outputs.",
    "quantize": "How its int8 was made, where that is not the usual way.",
    "requests": "How requests are fed: sorted by length, as uint8 pictures, or from JPEGs that are decoded small.",
    "depth": "The tokens that are in the cache before the prompt.",
}
SYNTHETIC = "The model has a real architecture and random weights, so its times are real and its answers mean nothing."


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdicts, findings and results of some sweeps."""

    title: str
    # What every verdict is under: those that were given, or else a search's own.
    limits: Limits
    # One for each model and input size.
    sections: list[Section]
    results: list[Result]
    ceilings: list[CeilingRow]
    # For each device's label, what is known of its machine and software.
    environments: dict[str, dict[str, object]]
    # What to bear in mind, such as that a sweep has not ended.
    notices: list[str]
    sweeps: list[SweepStatus] = field(default_factory=list)
    # Those of its optimizations, whose other results it leaves out.
    builds: list[Build] = field(default_factory=list)
    # The commands that repeat its sweeps.
    commands: list[str] = field(default_factory=list)
    # With several sweeps, the points that they share.
    side_by_side: Table | None = None

    def html(self) -> str:
        """One page that needs no network."""
        return pages.page("report.html", report=self)

    def markdown(self) -> str:
        """A short version, for an issue or a pull request."""
        return pages.markdown("report.md", report=self)

    def save(self, path: str | Path) -> None:
        """As HTML or as Markdown, by the file's suffix. It replaces no file but an earlier report."""
        text = self.markdown() if is_markdown(Path(path)) else self.html()
        save_output(Path(path), [text.encode()])

    @property
    def verdicts(self) -> list[WordedVerdict]:
        """Those of all its sections."""
        return [headline.verdict for section in self.sections for headline in section.headlines]

    @property
    def ceiling_table(self) -> Table:
        """Its ceilings, as the page shows them."""
        # The layer probe's figure is a table for predictions, and no limit.
        return ceiling_table([ceiling for ceiling in self.ceilings if ceiling.kind != CeilingKind.LAYERS])

    @property
    def glossary(self) -> dict[str, str]:
        """Each term that it uses, with its meaning."""
        used = {name for result in self.results for name in labels.telling(result)}
        terms = {name: meaning for name, meaning in SETTINGS.items() if name in used}
        if any(result.synthetic for result in self.results):
            terms["synthetic weights"] = SYNTHETIC
        fleets = [headline.fleets for section in self.sections for headline in section.headlines if headline.fleets]
        for table in (*(section.table for section in self.sections), *fleets):
            terms |= {capital(column.heading): column.meaning for column in table.columns if column.meaning}
        return terms | TERMS

    @property
    def failures(self) -> dict[str, list[Result]]:
        """Each way of failing, with the results that failed so."""
        failed = [result for result in self.results if result.status != Status.OK]
        return group(failed, lambda result: f"{result.status.replace('_', ' ')}: {result.reason}")

    @property
    def warnings(self) -> dict[str, list[Result]]:
        """Each warning, with the results that have it."""
        return by_warning(self.results)


def is_markdown(path: Path) -> bool:
    """Refuses a name that is for neither of a report's formats."""
    suffix = path.suffix.lower()
    if suffix not in (".html", ".htm", ".md"):
        raise RidgelineError(f"The name of a report must end in .html or .md, and {path.name} does not.")
    return suffix == ".md"


def _environment(on_device: Sequence[Result], details_of: DetailsOf) -> dict[str, object]:
    """What a successful trial on this device recorded, and the runtimes of all its results."""
    example = next((result for result in on_device if result.status == Status.OK), on_device[0])
    recorded = details_of(example).environment
    runtimes = filter(None, map(labels.runtime_label, on_device))
    shown = {
        name.replace("_", " "): recorded.get(name) for name in (*WATCHED, "ridgeline") if name != "runtime_version"
    }
    shown["variables"] = " ".join(f"{name}={value}" for name, value in recorded.get("variables", {}).items())
    shown["runtimes"] = ", ".join(dict.fromkeys(runtimes))
    return {name: value for name, value in shown.items() if value}


def _joined(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def flag_values(name: str, value: Any) -> list[str]:
    """The value of a spec's field as it is typed, once for each time that its flag is given."""
    if not isinstance(value, dict):
        return [_joined(value)]
    if name == "shape":
        return [f"{key}[{_joined(item)}]" for key, item in value.items()]
    return [f"{key}={_joined(item)}" if key else _joined(item) for key, item in value.items()]


def _words_for(name: str, value: Any) -> list[str]:
    flag = flag_for(name)
    if isinstance(value, bool):
        return [flag if value else f"--no-{name}"]
    return [word for text in flag_values(name, value) for word in (flag, text)]


def repeat_command(spec: SweepSpec) -> str:
    """The command that asks for the same sweep, under a new name."""
    models = [f"./{model}" if model.startswith("-") else model for model in spec.models]  # or it would be a flag
    words = ["ridgeline", *(["optimize", *models, "--by", spec.optimize] if spec.optimize else ["sweep", *models])]
    unasked = {"models", "name", "optimize", "search"} if spec.optimize else {"models", "name"}
    if spec.labels == OWN_LABELS:
        unasked.add("labels")
    for name, value in spec.model_dump(exclude_defaults=True, exclude=unasked).items():
        words += _words_for(name, value)
    return shlex.join(words)


def _commands(lab: BaseLab, sweep_ids: Sequence[str]) -> list[str]:
    commands = []
    for sweep_id in sweep_ids:
        with contextlib.suppress(RidgelineError):  # imports have no command
            commands.append(repeat_command(lab.submission(sweep_id).spec))
    return commands


def _limits_not_applied(experiments: Experiments, results: Sequence[Result], limits: Limits) -> list[str]:
    names = {result.sweep_id: result.sweep for result in results}
    return [
        f"{names[sweep_id]} searched for {describe_limits(own)}. The verdicts here are not under those limits."
        for sweep_id, own in experiments.search_limits(results).items()
        if own != limits and describe_limits(own)
    ]


def report_on(lab: BaseLab, title: str, results: list[Result], limits: Limits, by: str) -> Report:
    """A report on any results. With no limits, a search is judged by its own."""
    chosen, experiments = chosen_by(by), Experiments(lab)
    limits = limits_for(experiments, results, limits)
    found = sections(experiments, results, limits, chosen)
    notices = _limits_not_applied(experiments, results, limits)
    if len(found) > MOST_EXPLAINED:
        notices.append(f"Only the first {MOST_EXPLAINED} of these {len(found)} have findings and charts.")
    devices = labels.device_labels(results)
    by_device = group(results, lambda result: result.device_id)
    return Report(
        title=title,
        limits=limits,
        sections=found,
        results=results,
        ceilings=[row for row in experiments.ceilings if row.device_id in devices],
        environments={devices[key]: _environment(own, experiments.details_of) for key, own in by_device.items()},
        notices=notices,
    )


def _unfinished(sweep: SweepStatus) -> str | None:
    if sweep.state == SweepState.DONE:
        return None
    if sweep.state == SweepState.CANCELLED:
        return f"{sweep.name} was cancelled, so this rests only on what it had measured."
    return f"{sweep.name} has not ended, so this rests on what it has measured so far, and may change."


def _latest_sweep(lab: BaseLab) -> SweepStatus:
    """The latest with results, or else the latest of any kind, since a lab may have only ceilings so far."""
    try:
        return lab.status()
    except RidgelineError:
        others = lab.sweeps(1)
        if not others:
            raise
        return others[0]


def build_report(lab: BaseLab, sweeps: Sequence[str], limits: Limits, by: str) -> Report:
    """A report on the sweeps with these names or ids, or with none on the latest."""
    asked = [lab.status(sweep) for sweep in sweeps] or [_latest_sweep(lab)]
    statuses = list({status.id: status for status in asked}.values())  # a sweep that was named twice counts once
    results = [result for status in statuses for result in lab.results(status.id)]
    builds, results = builds_in(lab, results), concluded(results)
    report = report_on(lab, ", ".join(status.name for status in statuses), results, limits, by)
    report = replace(
        report,
        sweeps=statuses,
        builds=builds,
        notices=[*filter(None, map(_unfinished, statuses)), *report.notices],
        commands=_commands(lab, [status.id for status in statuses]),
    )
    if not results:
        return replace(report, ceilings=[row for status in statuses for row in lab.ceilings(status.id)])
    if len(statuses) == 1:
        return report
    trials = lab.trials([result.result_id for result in results])
    return replace(report, side_by_side=side_by_side(statuses, results, trials))
