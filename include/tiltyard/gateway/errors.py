"""Refusals in OpenAI's shape, which its clients turn into exceptions that show the cause."""

from pydantic import BaseModel

from tiltyard.validation import brief

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Cause(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: Cause


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None, retry_after: int = 1) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = {"Retry-After": str(retry_after)} if status in (429, 503) else {}

    @property
    def body(self) -> ErrorBody:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        message = str(self).encode(errors="replace").decode()
        return ErrorBody(error=Cause(message=message, type=kind, param=self.param, code=self.code))


def past_the_context(limit: str, cause: str) -> Refusal:
    """LiteLLM knows an overflow by the message's opening words, and LangChain by the code within it."""
    code = "context_length_exceeded"
    return Refusal(400, code, f"This model's maximum context length is {limit} ({code}): {cause}", "messages")


def unknown_model(name: str) -> Refusal:
    message = f"there is no live submission or alias {brief(name)}; GET /v1/models lists them"
    message += ". Use an id or an alias, not a model's name"
    return Refusal(404, "model_not_found", message, "model")


def records_away() -> Refusal:
    return Refusal(503, "database_unavailable", "the platform's database cannot be reached; send this again shortly")


class JudgeAway(Refusal):
    def __init__(self) -> None:
        super().__init__(503, "judge_unavailable", "the family-friendly judge gives no verdicts; try again shortly")
