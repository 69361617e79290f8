"""The pages of sweeps, of a model and of one result, and their downloads."""

import contextlib
import re
import tempfile
import zipfile
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.background import BackgroundTask

from ridgeline.core.errors import RidgelineError
from ridgeline.core.limits import LIMIT_FLAGS, Limits
from ridgeline.core.records import Table
from ridgeline.core.rows import table_as_text
from ridgeline.core.scratch import scratch_folder
from ridgeline.core.sweeps import SweepState, SweepStatus
from ridgeline.decide.history import by_lineage
from ridgeline.lab.remote import BYTES
from ridgeline.lab.served import ServedLab
from ridgeline.measure.planning.spec import parse_limits
from ridgeline.server.context import GivenLab, render
from ridgeline.server.gate import CheckedForm, text_in
from ridgeline.views.answers.history import history_plot, series_in
from ridgeline.views.answers.one_result import describe_result
from ridgeline.views.answers.report import build_report, report_on
from ridgeline.views.pages import plotly_script

router = APIRouter()
# Each is a column of one table.
MOST_SIDE_BY_SIDE = 12
MOST_HISTORIES = 12
MOST_VERSIONS = 20
LIMIT_FIELDS = list(LIMIT_FLAGS.values())
MEDIA_TYPES = {"html": "text/html", "md": "text/markdown", "csv": "text/csv", "json": "application/json"}
FIRST_IN_CSV = (
    *("model", "device", "runtime", "precision", "batch", "ttft_ms", "decode_tokens_per_s", "latency_ms"),
    *("samples_per_s", "p99_ms", "cost_per_million", "accuracy", "output_error", "status", "threads", "machine"),
)


@dataclass(frozen=True)
class Aim:
    """What a page's verdicts are to be under, as it was typed."""

    typed: dict[str, str]
    by: str

    @property
    def limits(self) -> Limits:
        return parse_limits(self.typed)

    def or_own(self, applied: Limits) -> "Aim":
        """Where nothing was typed, a search's own limits were applied, and the form shows those."""
        own = {name: str(value).removesuffix(".0") for name, value in applied.model_dump(exclude_defaults=True).items()}
        return replace(self, typed=self.typed or own)


async def _aim(request: Request, by: str = "speed") -> Aim:
    typed = {name: request.query_params.get(name, "").strip() for name in LIMIT_FLAGS}
    return Aim({name: text for name, text in typed.items() if text}, by)


def _sweeps(lab: GivenLab, sweep: Annotated[list[str] | None, Query()] = None) -> list[SweepStatus]:
    if not sweep:
        raise RidgelineError("No sweep was chosen. Tick some in the list, and then set them side by side.")
    if len(sweep) > MOST_SIDE_BY_SIDE:
        raise RidgelineError(f"{len(sweep)} sweeps were chosen, and the most is {MOST_SIDE_BY_SIDE}.")
    found = [lab.status(reference) for reference in sweep]
    return list({status.id: status for status in found}.values())


GivenAim = Annotated[Aim, Depends(_aim)]
GivenSweeps = Annotated[list[SweepStatus], Depends(_sweeps)]


def _resumable(lab: ServedLab, sweeps: list[SweepStatus]) -> set[str]:
    return {sweep.id for sweep in sweeps if lab.can_resume(sweep)}


@router.get("/report")
def report(lab: GivenLab, request: Request, sweeps: GivenSweeps, aim: GivenAim) -> Response:
    """A limit that cannot be applied is named above its form, which keeps what was typed."""
    values = {"sweeps": sweeps, "resumable": _resumable(lab, sweeps), "aim": aim, "limit_fields": LIMIT_FIELDS}
    try:
        built = build_report(lab, [sweep.id for sweep in sweeps], aim.limits, aim.by)
    except RidgelineError as error:
        return render(request, "lab/wrong_limits.html", HTTPStatus.BAD_REQUEST, problem=str(error), **values)
    values["aim"] = aim.or_own(built.limits)
    return render(request, "lab/sweeps.html", HTTPStatus.OK, report=built, **values)


@router.get("/states")
def states(lab: GivenLab, request: Request, sweeps: GivenSweeps, then: str = "/") -> Response:
    """The part of a sweep's page that keeps itself current."""
    return render(request, "lab/states.html", sweeps=sweeps, resumable=_resumable(lab, sweeps), here=then)


@router.get("/model")
def model(lab: GivenLab, request: Request, name: str, aim: GivenAim) -> Response:
    results = lab.model_results(name)
    if not results:
        raise RidgelineError(f"No model is called {name}.")
    over_time = lab.model_history(name)
    history = series_in(lab, by_lineage(over_time))
    replaced = {
        old.result_id
        for series in history
        for old in series.results
        if old.model_sha256 != series.results[-1].model_sha256
    }
    results = [result for result in results if result.result_id not in replaced] or results
    values: dict[str, Any] = {"model": name, "aim": aim, "limit_fields": LIMIT_FIELDS}
    try:
        built = report_on(lab, name, results, aim.limits, aim.by)
    except RidgelineError as error:
        return render(request, "lab/wrong_limits.html", HTTPStatus.BAD_REQUEST, problem=str(error), **values)
    values["aim"] = aim.or_own(built.limits)
    history.sort(key=lambda series: (len(series.change_points), len(series.results)), reverse=True)
    plots = list(filter(None, map(history_plot, history)))
    drawn = plots[:MOST_HISTORIES]
    sections = [replace(each, charts=[chart for chart in each.charts if chart not in drawn]) for each in built.sections]
    files = list({old.sweep_id: old.model_sha256 for old in reversed(over_time)}.items())
    versions = [(lab.status(sweep_id), sha256) for sweep_id, sha256 in files[:MOST_VERSIONS]]
    values |= {"plots": drawn, "left_out": len(plots) - len(drawn), "versions": versions}
    return render(request, "lab/model.html", HTTPStatus.OK, report=replace(built, sections=sections), **values)


@router.get("/result")
def result(lab: GivenLab, request: Request, result_id: Annotated[str, Query(alias="id")]) -> Response:
    return render(request, "lab/result.html", described=describe_result(lab, result_id))


def _stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:60].strip("-") or "sweep"


@router.post("/save")
def saved_folder(lab: GivenLab, form: CheckedForm) -> Response:
    """A zip of what `Lab.save` writes. It takes a form, since an agent may have to run the result again."""
    chosen = lab.result(text_in(form, "result"))

    def refuse_to_wait(fetching: SweepStatus) -> None:
        if fetching.state == SweepState.WAITING:
            lab.cancel(fetching.id)
            raise RidgelineError(
                f"The file is on {chosen.machine}, which is paused or away. Try again when it is back."
            )

    name = f"{_stem(chosen.sweep)}-{chosen.short_id}"
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder())))
        lab.save(chosen, scratch / name, on_progress=refuse_to_wait)
        with zipfile.ZipFile(scratch / "zip", "w") as archive:  # weights hardly compress
            for path in sorted((scratch / name).rglob("*")):
                archive.write(path, path.relative_to(scratch))
        return FileResponse(scratch / "zip", filename=f"{name}.zip", background=BackgroundTask(stack.pop_all().close))


def _for_reading(table: Table) -> Table:
    """With the main columns first, and none that is empty."""
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    in_order = dict.fromkeys([*FIRST_IN_CSV, *table.columns])
    columns = [name for name in in_order if any(row[name] not in (None, "", [], {}) for row in rows)]
    return Table(columns, [[row[name] for name in columns] for row in rows]) if rows else table


def _as_attachment(sweeps: list[SweepStatus], suffix: str) -> dict[str, str]:
    more = f"-and-{len(sweeps) - 1}-more" if len(sweeps) > 1 else ""
    return {"Content-Disposition": f'attachment; filename="{_stem(sweeps[0].name)}{more}.{suffix}"'}


@router.get("/download")
def download(
    lab: GivenLab, sweeps: GivenSweeps, aim: GivenAim, kind: Literal["html", "md", "csv", "json", "ridgeline"]
) -> Response:
    """What `report` or `export` would write to a file with that suffix, but for a CSV's columns."""
    ids, headers = [sweep.id for sweep in sweeps], _as_attachment(sweeps, kind)
    if kind == "ridgeline":
        return StreamingResponse(lab.bundle(ids), media_type=BYTES, headers=headers)
    if kind in ("csv", "json"):
        table = lab.view("results", ids)
        text = table_as_text(_for_reading(table) if kind == "csv" else table, kind)
    else:
        built = build_report(lab, ids, aim.limits, aim.by)
        text = built.html() if kind == "html" else built.markdown()
    return Response(text, media_type=MEDIA_TYPES[kind], headers=headers)


@router.get("/plotly.js")
def plotly() -> Response:
    return Response(plotly_script(), media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"})
