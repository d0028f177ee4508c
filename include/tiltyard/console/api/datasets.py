"""Routes for named data sets. None of them gives a set's texts."""

from fastapi import APIRouter

from tiltyard.console.api.uploads import RAW_FILE, read_upload
from tiltyard.console.context import Ctx
from tiltyard.pipeline import datasets
from tiltyard.submission.datasets import Dataset, NewDataset, TrafficSample
from tiltyard.validation import parse

router = APIRouter(prefix="/datasets", tags=["data sets"])


@router.get("")
def list_datasets(ctx: Ctx) -> list[Dataset]:
    return datasets.find(ctx.platform)


@router.post("/import", openapi_extra=RAW_FILE)
async def import_dataset(ctx: Ctx, name: str, replace: bool = False) -> Dataset:
    """Store the conversation file that is the body. For operators, as are the next two."""
    ctx.require_operator("add a data set")
    asked = parse(NewDataset, {"name": name, "replace": replace})
    return await read_upload(ctx, lambda path: datasets.add_file(ctx.platform, asked, path, ctx.caller.name))


@router.post("/sample")
def sample_dataset(ctx: Ctx, body: TrafficSample) -> Dataset:
    """Make a set from an alias's chats."""
    ctx.require_operator("add a data set")
    return datasets.add_traffic(ctx.platform, body, ctx.caller.name)


@router.post("/{name}/remove")
def remove_dataset(ctx: Ctx, name: str) -> Dataset:
    ctx.require_operator("remove a data set")
    return datasets.remove(ctx.platform, name)
