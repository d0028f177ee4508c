"""A remote file as a seekable stream that fetches only what is read."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

READ_AHEAD_BYTES = 128 * 2**10  # most tensor headers come in one request

ReadRange = Callable[[int, int], tuple[bytes, int]]  # from a start and a length to the bytes and the file's size


def open_remote(read_range: ReadRange) -> BinaryIO:
    return io.BufferedReader(_RemoteFile(read_range), READ_AHEAD_BYTES)


class _RemoteFile(io.RawIOBase):
    def __init__(self, read_range: ReadRange) -> None:
        self._read_range, self._position = read_range, 0
        self._head, self._size = read_range(0, READ_AHEAD_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        content = self._head[self._position : self._position + len(buffer)]
        if not content:
            content, _ = self._read_range(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
