"""The API's errors: a status, a code for programs and a message for people."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field
from starlette.responses import Response

from tiltyard.errors import Problem


class Code(StrEnum):
    BAD_TOKEN = "bad_token"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    UNKNOWN_SUBMISSION = "unknown_submission"
    UNKNOWN_BATTLE = "unknown_battle"
    ALREADY_VOTED = "already_voted"
    TOO_LARGE = "too_large"
    INVALID_INPUT = "invalid_input"
    BUSY = "busy"
    UNAVAILABLE = "unavailable"
    FAILED = "failed"


_USUAL_CODES = {
    401: Code.BAD_TOKEN,
    403: Code.FORBIDDEN,
    404: Code.NOT_FOUND,
    413: Code.TOO_LARGE,
    429: Code.BUSY,
    500: Code.FAILED,
    503: Code.UNAVAILABLE,
}


class Refusal(BaseModel):
    error: str
    code: Code
    problems: list[Problem] = Field([], description="The parts of `error`, if any of them is about one field.")


def refusal(status: int, message: str, code: Code | None = None, problems: Sequence[Problem] = ()) -> Response:
    body: dict[str, Any] = {"error": message, "code": code or _USUAL_CODES.get(status, Code.INVALID_INPUT)}
    if any(problem.field for problem in problems):
        body["problems"] = list(map(asdict, problems))
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return Response(text.encode(errors="replace"), status, media_type="application/json")
