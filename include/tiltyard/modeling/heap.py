"""Tells glibc's allocator when to keep freed memory and when to give it back. Elsewhere this does nothing."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Otherwise each layer's activations are new pages, and a tenth of a prefill goes on faulting them in."""
    if _IS_GLIBC:
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**28)):
            _libc.mallopt(option, value)


def release_freed_memory() -> None:
    """glibc keeps freed tensors that lie between live objects, so a process that reads a model grows with the model."""
    if _IS_GLIBC:
        _libc.malloc_trim(0)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For large imports, such as torch. Searching their objects for garbage, now and at exit, takes seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
