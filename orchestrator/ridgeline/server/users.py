"""The routes behind the user token. Each carries one method of the Lab interface."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, Path, Query, Request
from fastapi.concurrency import run_in_threadpool

from ridgeline.errors import RidgelineError
from ridgeline.lab.served import ServedLab
from ridgeline.records import CeilingRow, Imported, LayerRow, Machine, ProbeFailure, Result, SweepStatus, Table, Trial
from ridgeline.storage import bundles
from ridgeline.sweeps.calibration import CalibrationSpec
from ridgeline.sweeps.submission import SHA256, Submission
from ridgeline_agents.machine.slot import slot

# The longest that a watcher waits for news.
HOLD_S = 5
# An upload keeps the machine's slot, so one that stalls is dropped.
STALL_S = 30

router = APIRouter(prefix="/v1")


async def _lab(request: Request) -> ServedLab:
    lab: ServedLab = request.app.state.lab
    return lab


Lab = Annotated[ServedLab, Depends(_lab)]
Hash = Annotated[str, Path(pattern=SHA256)]
Text = Annotated[str, Body(embed=True)]
Sweep = Annotated[str | None, Body(embed=True)]


@dataclass(frozen=True)
class StoredFile:
    present: bool
    limit_bytes: int


@router.get("/machines")
def machines(lab: Lab) -> list[Machine]:
    """The machines and their devices."""
    return lab.machines()


@router.post("/pause")
def pause(lab: Lab, machine: Text, paused: Annotated[bool, Body()] = True) -> Machine:
    """Keep a machine free for its owner, or give it back."""
    return lab.pause(machine, paused)


@router.get("/files/{sha256}")
def find_file(lab: Lab, request: Request, sha256: Hash) -> StoredFile:
    """Whether the lab has a file."""
    return StoredFile(lab.model_store.has(sha256), request.app.state.upload_bytes)


@router.put("/files/{sha256}")
async def upload(lab: Lab, request: Request, sha256: Hash, content_length: Annotated[int, Header()]) -> StoredFile:
    """Upload a file as the raw body. It is kept only if it arrives whole and has this hash."""
    with contextlib.ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, slot())  # an agent may be measuring on this machine
        arrival = stack.enter_context(contextlib.closing(lab.model_store.arrival(sha256, content_length)))
        try:
            async with asyncio.timeout(STALL_S) as stall:
                async for chunk in request.stream():
                    arrival.write(chunk)
                    stall.reschedule(asyncio.get_running_loop().time() + STALL_S)
        except TimeoutError:
            raise RidgelineError(f"The upload stalled for {STALL_S} s. Try again.") from None
        arrival.finish()
    return StoredFile(True, request.app.state.upload_bytes)


@router.post("/sweeps")
def enqueue(lab: Lab, submission: Submission) -> SweepStatus:
    """Queue a sweep whose files have been uploaded."""
    return lab.enqueue(submission)


@router.get("/sweeps")
def sweeps(lab: Lab, limit: Annotated[int, Query(ge=1, le=1000)] = 20) -> list[SweepStatus]:
    """The latest sweeps, newest first."""
    return lab.sweeps(limit)


@router.get("/status")
async def status(lab: Lab, sweep: str | None = None, after: int | None = None) -> SweepStatus:
    """How far a sweep has come. If it still has `after` trials, wait a few seconds for news."""
    seen, deadline = lab.changes, time.monotonic() + HOLD_S
    found = await run_in_threadpool(lab.status, sweep)
    if found.ended or after is None:
        return found
    await asyncio.sleep(0.25)
    while found.trials == after and lab.changes == seen and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
    return await run_in_threadpool(lab.status, found.id)


@router.get("/submission", response_model_exclude_defaults=True, response_model_exclude={"owner"})
def submission(lab: Lab, sweep: str | None = None) -> Submission:
    """What a sweep asked for, in a form that can be queued again."""
    return lab.submission(sweep)


@router.post("/calibrations")
def calibrate(lab: Lab, spec: CalibrationSpec) -> SweepStatus:
    """Queue probes. They are followed and steered like a sweep."""
    return lab.calibrate(spec)


@router.get("/ceilings")
def ceilings(lab: Lab, sweep: str | None = None) -> list[CeilingRow]:
    """Every current ceiling; or with `sweep`, those that it measured."""
    return lab.ceilings(sweep)


@router.get("/probe-failures")
def probe_failures(lab: Lab) -> list[ProbeFailure]:
    """The probes that failed the last time that they ran."""
    return lab.probe_failures()


@router.post("/cancel")
def cancel(lab: Lab, sweep: Sweep = None) -> SweepStatus:
    """Stop a sweep. What has finished is kept."""
    return lab.cancel(sweep)


@router.post("/resume")
def resume(lab: Lab, sweep: Sweep = None) -> SweepStatus:
    """Put what was cancelled back in the queue."""
    return lab.resume(sweep)


@router.get("/results")
def results(lab: Lab, sweep: str | None = None) -> list[Result]:
    """A sweep's results so far. The default is the latest sweep."""
    return lab.results(sweep)


@router.get("/result")
def result(lab: Lab, result_id: str) -> Result:
    """One result, by its id or the start of it."""
    return lab.result(result_id)


@router.get("/model-results")
def model_results(lab: Lab, model: str) -> list[Result]:
    """A model's newest result for each device and settings."""
    return lab.model_results(model)


@router.post("/trials")
def trials(lab: Lab, result_ids: list[str], raw: Annotated[bool, Body()] = False) -> list[Trial]:
    """The trials behind results; with `raw`, every call's time too."""
    return lab.trials(result_ids, raw)


@router.get("/layers")
def layers(lab: Lab, result_id: str) -> list[LayerRow]:
    """What the runtime really ran, from a result's profile."""
    return lab.layers(result_id)


@router.post("/view")
def view(lab: Lab, name: Text, sweeps: list[str]) -> Table:
    """A whole SQL view, or the part that bears on some sweeps."""
    return lab.view(name, sweeps)


@router.post("/export")
def export(lab: Lab, sweeps: list[str], anonymize: Annotated[bool, Body()] = False) -> bundles.Tables:
    """The rows of a bundle. With no sweep named, everything."""
    return lab.export(sweeps, anonymize)


@router.post("/import")
def restore(
    lab: Lab, sha256: Annotated[str, Body(pattern=SHA256)], relabel: Annotated[bool, Body()] = False
) -> Imported:
    """Add the rows of a bundle that has been uploaded."""
    return lab.restore(bundles.read_bundle(lab.model_store.read(sha256, bundles.MAX_BYTES), "The file"), relabel)


@router.post("/query")
def query(lab: Lab, sql: Text) -> Table:
    """Run one read-only SQL statement."""
    return lab.query(sql)
