"""The routes behind the agent token. Jobs travel through Ray; these only say who is there."""

from fastapi import APIRouter, Request

from ridgeline.coordinator.members import Member, NotNow
from ridgeline.coordinator.ray_link import RayLink
from ridgeline.machine.joining import Invitation, JoinRequest
from ridgeline.server.context import GivenContext, GivenLab
from ridgeline.server.holding import GIVEN_UP, hold

router = APIRouter(prefix="/v1/agent")


@router.get("/invitation")
async def invitation(context: GivenContext) -> Invitation:
    """How to join the Ray cluster."""
    return context.invitation


@router.post("/join")
def join(context: GivenContext, agent: JoinRequest) -> None:
    """Offer a Ray node for work."""
    if agent.ray_token != context.invitation.ray_token:
        raise NotNow("The lab restarted.")
    context.lab.members.join(Member(agent.machine_id, agent.name, agent.label), RayLink)


@router.post("/report/{label}")
async def report(lab: GivenLab, request: Request, label: str) -> None:
    """Say that a node is still there. The answer is held back, so that a closed connection shows its end at once."""
    member = lab.members.find(label)
    if member is None:
        raise NotNow(GIVEN_UP)
    await hold(request, member)


@router.get("/unreached/{label}")
async def unreached(lab: GivenLab, label: str) -> bool:
    """Whether a node has joined, and the lab has never heard from it through Ray."""
    member = lab.members.find(label)
    return member is not None and member.scheduler is None and not lab.members.closed
