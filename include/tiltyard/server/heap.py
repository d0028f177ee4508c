"""Gives freed memory back to the system."""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_freed_memory() -> None:
    """glibc keeps freed tensors that lie between live objects, so a process that reads a model grows with the model."""
    if _malloc_trim:
        _malloc_trim(0)
