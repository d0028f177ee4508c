"""The page for the gateway's keys."""

from fastapi import APIRouter, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.gateway.port import local_gateway_url
from tiltyard.records import aliases
from tiltyard.records.gateway import keys
from tiltyard.submission.aliases import DEFAULT_ALIAS

router = APIRouter()


@router.get("/keys")
def keys_page(ctx: Ctx) -> Response:
    with ctx.platform.db.read() as db:
        found, names = keys.find(db) if ctx.is_operator else [], list(aliases.find(db))
    return render(
        ctx.request,
        "keys.html",
        keys=sorted(found, key=lambda key: key.revoked_at is not None),
        is_operator=ctx.is_operator,
        default_limit=keys.DEFAULT_RATE_LIMIT,
        alias=DEFAULT_ALIAS if DEFAULT_ALIAS in names else next(iter(names), None),
        gateway_url=local_gateway_url(ctx.platform.settings),
    )
