"""Server-sent events, as OpenAI-compatible servers write them: one line of data each.

The libraries that read them own the connection, or work only with httpx.
"""

from collections.abc import AsyncIterable, AsyncIterator

DONE = b"[DONE]"  # the data of the last event


async def read_events(body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Each event's data, of any length, however the body is cut."""
    unread = b""
    async for piece in body:
        # Split as bytes: JSON may hold characters that count as line ends in a text.
        *lines, unread = (unread + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield line.removeprefix(b"data:").strip()
