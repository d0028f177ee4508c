"""The revision of a folder: a hash of every byte of the files that are used."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Pieces are hashed apart so that one large file can use every core. Changing the size changes every revision.
PIECE_BYTES = 16 * 2**20
MAX_THREADS = 8


def content_hash(folder: Path, names: Iterable[str]) -> str:
    total = hashlib.sha256()
    pieces: list[tuple[Path, int]] = []
    for name in sorted(names):
        size = (folder / name).stat().st_size
        total.update(f"{name}\0{size}\0".encode())
        pieces += [(folder / name, start) for start in range(0, size, PIECE_BYTES)]
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for digest in pool.map(lambda piece: _hash_piece(*piece), pieces):
            total.update(digest)
    return total.hexdigest()


def _hash_piece(path: Path, start: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(start)
        return hashlib.sha256(stream.read(PIECE_BYTES)).digest()
