"""A file that is sent as a request's body. The guard lists the routes that may take a large one."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from anyio import to_thread

from tiltyard.console.context import Context, ResultT
from tiltyard.errors import InputError

RAW_FILE = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


async def read_upload(ctx: Context, read: Callable[[Path], ResultT]) -> ResultT:
    with tempfile.NamedTemporaryFile() as upload:
        async for chunk in ctx.request.stream():
            await to_thread.run_sync(upload.write, chunk)
        upload.flush()
        try:
            return await ctx.run_in_model_pool(read, Path(upload.name))
        except InputError as error:
            raise type(error)(str(error).replace(upload.name, "the file"), error.problems[0].field) from None
