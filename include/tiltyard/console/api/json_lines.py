"""Answers of any length, as JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from fastapi.responses import StreamingResponse

_LINES_A_CHUNK = 200


def json_lines(rows: Iterable[dict[str, Any]], name: str) -> StreamingResponse:
    return text_lines(map(json.dumps, rows), name)


def text_lines(lines: Iterator[str], name: str) -> StreamingResponse:
    # Each chunk costs a change of thread, which takes longer than making a line.
    chunks = iter(lambda: "".join(f"{line}\n" for line in islice(lines, _LINES_A_CHUNK)), "")
    attachment = {"Content-Disposition": f'attachment; filename="{name}.jsonl"'}
    return StreamingResponse(chunks, media_type="application/x-ndjson", headers=attachment)
