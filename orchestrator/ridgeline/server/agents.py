"""The routes behind the agent token. Jobs travel through Ray; these only say who is there."""

import asyncio
import contextlib
from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request

from ridgeline.coordinator.members import Member
from ridgeline.coordinator.ray_link import RayLink
from ridgeline.errors import RidgelineError
from ridgeline.machine.joining import HOLD_S, Invitation, JoinRequest
from ridgeline.server.context import GivenContext, GivenLab

# An agent that gets this answer starts over, where any other error would end it.
TRY_AGAIN = HTTPStatus.SERVICE_UNAVAILABLE

router = APIRouter(prefix="/v1/agent")


@router.get("/invitation")
async def invitation(context: GivenContext) -> Invitation:
    """How to join the Ray cluster."""
    return context.invitation


@router.post("/join")
def join(context: GivenContext, agent: JoinRequest) -> None:
    """Offer a Ray node for work."""
    if agent.ray_token != context.invitation.ray_token:
        raise HTTPException(TRY_AGAIN, "The lab restarted.")
    try:
        context.lab.members.join(Member(agent.machine_id, agent.name, agent.label), RayLink)
    except RidgelineError as error:  # the name may be held by this agent's own earlier start, not yet given up
        raise HTTPException(TRY_AGAIN, str(error)) from None


async def _until_disconnected(request: Request) -> None:
    while True:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            return


@router.post("/report/{label}")
async def report(lab: GivenLab, request: Request, label: str) -> None:
    """Say that a node is still there. The answer is held back, so that a closed connection shows its end at once."""
    member = lab.members.find(label)
    if member is None or not member.alive():
        raise HTTPException(TRY_AGAIN, "The lab restarted, or had given this agent up.")
    member.hear()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(HOLD_S):
            await _until_disconnected(request)
        member.leave()
