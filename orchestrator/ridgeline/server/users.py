"""The routes behind the user token: one for each Operation, and the few that cannot be derived."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Sequence
from http import HTTPMethod, HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from ridgeline.core.records import Imported
from ridgeline.core.sweeps import SweepStatus
from ridgeline.lab.remote import BYTES, StoredFile
from ridgeline.lab.served import ServedLab
from ridgeline.measure.operations import OPERATIONS, Operation, is_model
from ridgeline.measure.planning.spec import SHA256
from ridgeline.server.context import GivenContext, GivenLab
from ridgeline.server.gate import between_trials, unless_stalled
from ridgeline.storage import importing

# The longest that a watcher waits for news.
HOLD_S = 5
# The shortest, so that a quick sweep's watchers do not keep the database busy.
GLANCE_S = 0.25

Hash = Annotated[str, Path(pattern=SHA256)]
router = APIRouter(prefix="/v1")


def _add_route(operation: Operation) -> None:
    def answer(lab: ServedLab, **arguments: Any) -> Any:
        return operation.function(lab, **arguments)

    # FastAPI reads from the signature where in a request to find each parameter.
    parameters = [inspect.Parameter("lab", inspect.Parameter.POSITIONAL_ONLY, annotation=GivenLab)]
    for parameter in operation.request:
        place = Query() if operation.method == HTTPMethod.GET else Body(embed=not operation.takes_model)
        parameters.append(parameter.replace(annotation=Annotated[parameter.annotation, place]))
    answer.__signature__ = operation.signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    router.add_api_route(
        operation.path,
        answer,
        methods=[operation.method.value],
        name=operation.function.__name__,
        description=inspect.getdoc(operation.function),
        # A spec in a reply has only what was asked for, as the released API has it.
        response_model_exclude_defaults=is_model(operation.signature.return_annotation),
    )


for operation in OPERATIONS:
    if operation.path != "/status":  # which can also wait, below
        _add_route(operation)


@router.get("/status")
async def status(lab: GivenLab, sweep: str | None = None, after: int | None = None) -> SweepStatus:
    """How far a sweep has come. If it still has `after` trials, wait a few seconds for news."""
    changes_seen = lab.members.changes
    deadline = time.monotonic() + HOLD_S
    current = await run_in_threadpool(lab.status, sweep)
    if current.ended or after is None:
        return current
    await asyncio.sleep(GLANCE_S)
    if current.trials == after:
        while lab.members.changes == changes_seen and time.monotonic() < deadline and not lab.members.closed:
            await asyncio.sleep(GLANCE_S)
    return await run_in_threadpool(lab.status, current.id)


@router.get("/files/{sha256}")
def find_file(context: GivenContext, sha256: Hash) -> StoredFile:
    """Whether the lab has a file."""
    return StoredFile(present=context.lab.storage.models.has(sha256), limit_bytes=context.upload_bytes)


@router.put("/files/{sha256}")
async def upload(
    context: GivenContext, request: Request, sha256: Hash, content_length: Annotated[int, Header()]
) -> StoredFile:
    """Upload a file as the raw body. It is kept only if it arrives whole and has this hash."""
    async with between_trials(content_length):
        with contextlib.closing(context.lab.storage.models.arrival(sha256, content_length)) as arrival:
            async for chunk in unless_stalled(request).stream():
                arrival.write(chunk)
            arrival.finish()
    return StoredFile(present=True, limit_bytes=context.upload_bytes)


@router.post("/bundle", responses={HTTPStatus.OK.value: {"content": {BYTES: {}}}})
def bundle(
    lab: GivenLab,
    sweeps: Annotated[Sequence[str], Body()] = (),
    anonymize: Annotated[bool, Body()] = False,
    compress: Annotated[bool, Body()] = True,
) -> StreamingResponse:
    """Download a bundle of any size: some sweeps with their ceilings, or with none named, everything."""
    return StreamingResponse(lab.bundle(sweeps, anonymize, compress), media_type=BYTES)


@router.post("/download", responses={HTTPStatus.OK.value: {"content": {BYTES: {}}}})
def download(lab: GivenLab, sha256: Annotated[str, Body(pattern=SHA256, embed=True)]) -> StreamingResponse:
    """Download a file that the lab has, by its hash."""
    return StreamingResponse(lab.storage.models.chunks(sha256), media_type=BYTES)


@router.post("/import")
def restore(
    lab: GivenLab,
    sha256: Annotated[str, Body(pattern=SHA256)],
    relabel: Annotated[bool, Body()] = False,
    name: Annotated[str, Body()] = "The file",
    discard: Annotated[bool, Body()] = False,
) -> Imported:
    """Add the rows of a bundle that has been uploaded. With `discard`, the upload is deleted afterwards."""
    try:
        with lab.storage.models.open(sha256) as uploaded:
            return importing.restore_file(lab.storage.database, uploaded, name, relabel)
    finally:
        if discard:
            lab.storage.models.discard(sha256)
