"""The API's errors: a status, a code for programs and a message for people."""

from enum import StrEnum

from pydantic import BaseModel
from starlette.responses import JSONResponse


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


def refusal(status: int, message: str, code: Code | None = None) -> JSONResponse:
    error = message.encode(errors="replace").decode()
    return JSONResponse({"error": error, "code": code or _USUAL_CODES.get(status, Code.INVALID_INPUT)}, status)
