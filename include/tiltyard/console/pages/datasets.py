"""The page of the named data sets."""

from collections import defaultdict

from fastapi import APIRouter, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.pipeline import datasets
from tiltyard.records import aliases
from tiltyard.submission.datasets import MAX_FILE_BYTES, TrafficSample

router = APIRouter(prefix="/datasets")

_ROWS = 100


@router.get("")
def sets(ctx: Ctx) -> Response:
    with ctx.platform.db.read() as db:
        names = list(aliases.find(db))
    found, fields = datasets.find(ctx.platform), TrafficSample.model_fields
    return render(ctx, "datasets.html", datasets=found, aliases=names, fields=fields, most_bytes=MAX_FILE_BYTES)


@router.get("/{name}")
def rows(ctx: Ctx, name: str) -> Response:
    with ctx.platform.db.read() as db:
        found = datasets.conversations(db, ctx.platform.settings, name)
    if found.is_traffic:
        ctx.require_operator("read a data set from traffic")
    expected = defaultdict(list)
    for check in found.checks:
        expected[check.conversation.key].append(check.in_words)
    shown = [(chat, expected[chat.key]) for chat in found.chats[:_ROWS]]
    return render(ctx, "dataset.html", name=name, rows=shown, total=len(found.chats))
