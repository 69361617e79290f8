"""The lab in a browser. Every page is rendered here, and its forms work without scripts."""

from fastapi import APIRouter

from ridgeline.server.pages import api, overview, reports, signing_in, steering, submitting

router = APIRouter(include_in_schema=False)
for _routes in (api, overview, reports, signing_in, steering, submitting):
    router.include_router(_routes.router)
