"""The routes behind the agent token. Jobs travel through Ray; these only say who is there."""

import asyncio
import time

from fastapi import APIRouter, HTTPException, Request

from ridgeline.errors import RidgelineError
from ridgeline.machine.joining import HOLD_S, Arrival, Invitation
from ridgeline.server.users import Lab

router = APIRouter(prefix="/v1/agent")


@router.get("/invitation")
async def invitation(request: Request) -> Invitation:
    """How to join the Ray cluster."""
    offered: Invitation = request.app.state.invitation
    return offered


@router.post("/join")
def join(lab: Lab, request: Request, arrival: Arrival) -> None:
    """Offer a Ray node for work."""
    if arrival.ray_token != request.app.state.invitation.ray_token:
        raise HTTPException(503, "The lab restarted.")
    try:
        lab.join(arrival.machine_id, arrival.name, arrival.label)
    except RidgelineError as error:  # the other may be this agent's own earlier self, not yet given up
        raise HTTPException(503, str(error)) from None


@router.post("/report/{label}")
async def report(lab: Lab, request: Request, label: str) -> None:
    """Say that a node is still there. The answer is held back, so that a closed connection shows its end at once."""
    if not (member := lab.member(label)) or not member.alive():
        raise HTTPException(503, "The lab restarted, or had given this agent up.")
    member.heard = time.monotonic()
    try:
        async with asyncio.timeout(HOLD_S):
            while (await request.receive())["type"] != "http.disconnect":
                pass
        member.leave()
    except TimeoutError:
        pass
