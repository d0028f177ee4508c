"""A completion's id says when it was made and for which key, so that any replica knows whether to wait for its row."""

import re
import secrets
import time

from tiltyard.submission.names import digest

_ID = re.compile(r"chatcmpl-(?P<body>(?P<seconds>[0-9a-f]{8})[0-9a-f]{20})(?P<check>[0-9a-f]{8})")


def new_id(key_name: str) -> str:
    body = f"{int(time.time()):08x}{secrets.token_hex(10)}"
    return f"chatcmpl-{body}{digest(key_name, body, length=8)}"


def age(completion_id: str, key_name: str) -> float | None:
    """In seconds, or None if it was not made for this key. Only the stored row proves that it was."""
    found = _ID.fullmatch(completion_id)
    if not found or found["check"] != digest(key_name, found["body"], length=8):
        return None
    return time.time() - int(found["seconds"], 16)
