"""The form for a new sweep: estimate its time, predict its figures, or start it."""

import contextlib
import re
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile

from ridgeline.core.errors import RidgelineError
from ridgeline.formats import model_suffixes
from ridgeline.formats.builtin import BUILTINS
from ridgeline.formats.sources import LOCATION_DIGITS, model_name
from ridgeline.lab.served import ServedLab
from ridgeline.measure.planning.plan import Plan
from ridgeline.measure.planning.spec import parse_spec
from ridgeline.server.context import Context, GivenContext, go_to, render, session_of
from ridgeline.server.gate import between_trials, check_key, text_in, unless_stalled
from ridgeline.server.pages import drafts, fields
from ridgeline.server.pages.overview import UNNAMED
from ridgeline.storage.removing import drop_abandoned_drafts
from ridgeline.views.answers.dry_run import estimate
from ridgeline.views.answers.predict import by_device, closing_notes, predict_plan
from ridgeline.views.answers.report import repeat_command
from ridgeline_agents.errors import JobError
from ridgeline_agents.protocol.files import digest

router = APIRouter()
# Each is an open file, or a megabyte of memory, until the form has been read.
MOST_FILES = 1000
# With no colon, it cannot pose as a built-in model or one on the Hub.
GIVEN_NAME = re.compile(r"\w[\w ./-]{0,99}")


@dataclass(frozen=True, kw_only=True)
class Filled:
    """What the form holds."""

    draft: drafts.Draft
    typed: dict[str, str]
    # The id of an earlier sweep, whose files are used in place of uploads.
    like: str


def _show(request: Request, context: Context, filled: Filled, **outcome: Any) -> Response:
    lab = context.lab
    status = HTTPStatus.BAD_REQUEST if "problem" in outcome else HTTPStatus.OK
    return render(
        request,
        "lab/new.html",
        status,
        filled=filled,
        earlier=lab.status(filled.like) if filled.like else None,
        earlier_files=list(lab.submission(filled.like).files) if filled.like else [],
        machines=lab.machines(),
        builtins=list(BUILTINS),
        model_suffixes=model_suffixes(),
        upload_bytes=context.upload_bytes,
        most_files=MOST_FILES,
        fields=fields,
        drafts=drafts,
        **outcome,
    )


@router.get("/new")
def new_sweep(context: GivenContext, request: Request, like: str = "") -> Response:
    """The address may hold what was typed, so that Back finds it again."""
    lab, like = context.lab, like and context.lab.status(like).id
    typed = {name: text for name, text in request.query_params.items() if name in fields.NAMES}
    if like and not typed:
        typed = fields.as_typed(lab.submission(like).spec)
    return _show(request, context, Filled(draft=drafts.Draft(lab.storage.home), typed=typed, like=like))


def _take_files(draft: drafts.Draft, form: FormData) -> None:
    draft.keep_only(fields=list(map(str, form.getlist("keep"))), models=list(map(str, form.getlist("keep_model"))))
    for file_field in drafts.FILE_FIELDS:
        for upload in form.getlist(file_field.name):
            if isinstance(upload, UploadFile) and upload.filename:
                draft.add(file_field, upload.filename, upload.file)


def _identities(uploads: list[Path], given: str, owner: str) -> tuple[dict[str, str], dict[str, str]]:
    """Names by the uploads' paths, and locations by name. Uploads that have one location are versions of one model.

    A given name is the whole lab's, and a file's name is its owner's. One like model.onnx ties nothing together.
    """
    if given and len(uploads) != 1:
        raise RidgelineError("A model name is for one uploaded model. Upload just one, or leave the name empty.")
    if given and not GIVEN_NAME.fullmatch(given):
        raise RidgelineError("A model name has up to 100 letters, digits, spaces, dots, slashes and dashes.")
    if given:
        return {str(uploads[0]): given}, {given: digest(["upload", given])[:LOCATION_DIGITS]}
    generic = [path for path in uploads if model_name(str(path)) != path.name]
    locations = {path.name: digest(["upload", owner, path.name])[:LOCATION_DIGITS] for path in uploads}
    return {str(path): f"{owner.replace(':', '-')}/{path.name}" for path in generic}, locations


def _plan(lab: ServedLab, filled: Filled, owner: str) -> Plan:
    typed = fields.spec_values(filled.typed)
    if filled.like:
        earlier = lab.submission(filled.like)
        its_files = {each.name: getattr(earlier.spec, each.name) for each in drafts.FILE_FIELDS}
        again = earlier.model_copy(update={"spec": parse_spec(typed | its_files), "owner": owner})
        return Plan.of_upload(again, lab.storage.models)
    files = filled.draft.spec_values()
    names, locations = _identities(files["models"], filled.typed[fields.MODEL_NAME], owner)
    files["models"] += fields.named_models(filled.typed)
    if not files["models"]:
        raise RidgelineError("Choose a model: a file, a name on the Hub, or a built-in one.")
    plan = Plan.of(parse_spec(typed | files), from_a_form=True, names=names)
    locations = {name: locations.get(name, own) for name, own in plan.submission.locations.items()}
    return replace(plan, submission=plan.submission.model_copy(update={"owner": owner, "locations": locations}))


def _answer(request: Request, context: Context, filled: Filled, action: str) -> Response:
    lab, session = context.lab, session_of(request)
    plan = _plan(lab, filled, session.name if session else UNNAMED)
    if action == "start":
        sweep_id = lab.members.submit(plan)
        filled.draft.close(sweep_id)
        return go_to(f"/report?sweep={sweep_id}")
    if action == "predict":
        rows = predict_plan(lab, plan)
        return _show(request, context, filled, predictions=by_device(rows), notes=closing_notes(rows))
    spec = plan.spec
    return _show(request, context, filled, dry_run=estimate(lab, plan), spec=spec, command=repeat_command(spec))


def _take(request: Request, context: Context, filled: Filled, form: FormData) -> Response:
    lab = context.lab
    drop_abandoned_drafts(lab.storage.home)
    with filled.draft.lock:
        if started := filled.draft.started:
            afresh = replace(filled, draft=drafts.Draft(lab.storage.home))
            return _show(request, context, afresh, started=started)
        try:
            _take_files(filled.draft, form)
            return _answer(request, context, filled, text_in(form, "action"))
        except (RidgelineError, JobError) as error:
            return _show(request, context, filled, problem=filled.draft.without_paths(str(error)))


@router.post("/new")
async def post_sweep(context: GivenContext, request: Request) -> Response:
    """Whatever is wrong with it, the form comes back with its text and its files."""
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(between_trials(int(request.headers.get("content-length", 0))))
        form = await stack.enter_async_context(unless_stalled(request).form(max_files=MOST_FILES))
        check_key(request, form)
        draft = drafts.Draft(context.lab.storage.home, text_in(form, "draft"))
        filled = Filled(
            draft=draft, typed={name: text_in(form, name) for name in fields.NAMES}, like=text_in(form, "like")
        )
        await stack.enter_async_context(between_trials(draft.size_bytes))
        return await run_in_threadpool(_take, request, context, filled, form)
