import asyncio

import pytest

from tiltyard.server_events import read_events


@pytest.mark.parametrize("size", [1, 7, 2**16])
def test_events_are_read_at_any_length_however_they_are_cut(size):
    first = '"a\u2028b\x85"'.encode() + b"x" * (2**20 if size > 7 else 0)
    body = b": a comment\n\nevent: message\ndata: %s\r\n\r\ndata:[DONE]\n\ndata: unfinished" % first

    async def pieces():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    async def read():
        return [event async for event in read_events(pieces())]

    assert asyncio.run(read()) == [first, b"[DONE]"]
