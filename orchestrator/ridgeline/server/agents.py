"""The routes for agents, and agent.pyz: this lab's own agent, as one file that any Python from 3.10 can run.

A Ray node's routes only say who is there, since its jobs travel through Ray. `ridgeline_agents.protocol.guests`
describes a guest's.
"""

import asyncio
import functools
import io
import json
import time
import zipfile
from collections.abc import Callable, Iterator
from importlib.metadata import distribution, version

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from ridgeline.core.errors import RidgelineError
from ridgeline.lab.joining import Invitation, JoinRequest
from ridgeline.lab.remote import BYTES
from ridgeline.measure.links.guests import Call, GuestLink
from ridgeline.measure.links.members import Member, NotNow
from ridgeline.measure.links.ray_link import RayLink
from ridgeline.server.context import Context, GivenContext, GivenLab
from ridgeline.server.gate import bearer, matches
from ridgeline_agents.protocol import codec, guests
from ridgeline_agents.protocol.guests import HOLD_S

GIVEN_UP = "The lab is restarting, or had given this agent up."
# A reply of the largest size arrives in this time over a poor link.
REPLY_LIMIT_S = 600
START = "ridgeline_agents/guest_start.py"
# The one library that the agent needs and a guest is not asked to install. It is pure Python.
BUNDLED = "archspec"


for_ray_nodes = APIRouter(prefix="/v1/agent")
for_guests = APIRouter(include_in_schema=False)


def _check_present(member: Member) -> None:
    if member.refusal:
        raise RidgelineError(member.refusal)
    if not member.alive():
        raise NotNow(GIVEN_UP)


async def _leave_on_disconnecting(request: Request, member: Member) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    member.leave()


async def _hold(request: Request, member: Member, has_news: Callable[[], bool] = lambda: False) -> None:
    """Keeps an agent's request open, so that either side sees at once when the other goes.

    Returns when there is news, or the time is up. Raises if the member has left, as it does by disconnecting.
    """
    _check_present(member)
    member.heard_at = time.monotonic()
    woken = asyncio.Event()
    wake = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
    member.listeners.append(wake)
    disconnected = asyncio.create_task(_leave_on_disconnecting(request, member))
    try:
        async with asyncio.timeout(HOLD_S):
            while not member.left and not has_news():
                await woken.wait()
                woken.clear()
    except TimeoutError:
        pass
    finally:
        disconnected.cancel()
        member.listeners.remove(wake)
    _check_present(member)


def _check_build(build: object) -> None:
    """An agent with other code could misread tasks, even under the same version. This refusal makes it stop."""
    if build != guests.build():
        raise RidgelineError(
            f"This agent's code differs from the lab's, which is Ridgeline {version('ridgeline')}. "
            "Download the lab's /agent.pyz again, or install the same Ridgeline as the lab."
        )


@for_ray_nodes.get("/invitation")
async def invitation(context: GivenContext) -> Invitation:
    """How to join the Ray cluster."""
    return context.invitation


@for_ray_nodes.post("/join")
def join(context: GivenContext, agent: JoinRequest) -> None:
    """Offer a Ray node for work."""
    _check_build(agent.build)
    if agent.ray_token != context.invitation.ray_token:
        raise NotNow("The lab restarted.")
    context.lab.members.join(Member(agent.machine_id, agent.name, agent.label), RayLink)


@for_ray_nodes.post("/report/{label}")
async def report(lab: GivenLab, request: Request, label: str) -> None:
    """Say that a node is still there. The answer is held back, so that a closed connection shows its end at once."""
    member = lab.members.find(label)
    if member is None:
        raise NotNow(GIVEN_UP)
    await _hold(request, member)


@for_ray_nodes.get("/unreached/{label}")
async def unreached(lab: GivenLab, label: str) -> bool:
    """Whether a node has joined, and the lab has never heard from it through Ray."""
    member = lab.members.find(label)
    return member is not None and member.scheduler is None and not lab.members.closed


def _link(request: Request) -> GuestLink:
    context: Context = request.app.state.context
    link = context.lab.guests.find(request.headers.get(guests.SESSION_HEADER, ""))
    if link is None:
        raise NotNow(GIVEN_UP)
    _check_present(link.member)
    return link


def _json(record: object) -> Response:
    return Response(codec.encode(record), media_type="application/json")


def _joining(body: bytes) -> guests.Joining:
    """The build is checked first, since another may send other fields."""
    try:
        fields = json.loads(body)
        _check_build(fields["build"])
        return codec.from_data(guests.Joining, fields)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise RidgelineError("That is not a guest's request to join.") from None


@for_guests.get("/agent.pyz")
def download() -> Response:
    return Response(agent_archive(), media_type=BYTES)


@for_guests.post(f"{guests.ROUTES}/join")
async def join_as_guest(context: GivenContext, request: Request) -> Response:
    is_trusted = matches(bearer(request.headers), context.tokens.agent)
    return _json(await run_in_threadpool(context.lab.guests.admit, _joining(await request.body()), is_trusted))


async def order(request: Request) -> Response:
    link = _link(request)
    await _hold(request, link.member, link.has_order)
    return _json(link.take_order())


def _open_call(request: Request) -> Call:
    call = _link(request).open_call(request.path_params["number"])
    if call is None:
        raise NotNow("That order is not open.")
    return call


async def chunk(request: Request) -> Response:
    return Response(_open_call(request).chunk, media_type=BYTES)


async def reply(request: Request) -> Response:
    link, number = _link(request), _open_call(request).order.number  # before the body is read
    try:
        async with asyncio.timeout(REPLY_LIMIT_S):
            link.deliver(number, await request.body())
    except TimeoutError:
        raise NotNow("The reply took too long to arrive.") from None
    return _json(None)


# Every task takes these, so they are tried first, and do without FastAPI's dependencies.
FOR_WORKING_GUESTS = {"/order": order, "/reply/{number:int}": reply, "/chunk/{number:int}": chunk}


def _own_metadata() -> Iterator[tuple[str, str]]:
    """By which the agent finds its version and its adapters, as it does when it is installed."""
    ours = distribution("ridgeline")
    folder = f"ridgeline-{ours.version}.dist-info"
    adapters = [f"{entry.name} = {entry.value}\n" for entry in ours.entry_points.select(group="ridgeline.runtimes")]
    yield f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: ridgeline\nVersion: {ours.version}\n"
    yield f"{folder}/entry_points.txt", "[ridgeline.runtimes]\n" + "".join(adapters)


def _bundled_files() -> Iterator[tuple[str, bytes]]:
    """With its licence."""
    for file in distribution(BUNDLED).files or ():
        if file.parts[0].startswith(BUNDLED) and file.suffix != ".pyc":
            yield file.as_posix(), file.read_binary()


@functools.cache
def agent_archive() -> bytes:
    """It holds nothing secret."""
    sources = guests.source_files()
    files: list[tuple[str, str | bytes]] = [("__main__.py", sources[START]), *sources.items()]
    files += [*_own_metadata(), *_bundled_files()]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # undated, so always the same
    return packed.getvalue()
