"""What every route does with a request: find the service, read the body, report an error."""

from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from tiltyard.errors import InputError
from tiltyard.server.metrics import Metrics
from tiltyard.server.service import ModelService
from tiltyard.validation import brief, explain

BodyT = TypeVar("BodyT", bound=BaseModel)

MAX_BODY_BYTES = 16 * 2**20
_ERROR_CODES = {404: "not_found", 410: "gone", 413: "body_too_large", 429: "overloaded", 503: "not_ready"}


class Refusal(BaseModel):
    """KServe's and OpenAI's clients read `error`; those of FastAPI services read `detail`."""

    error: str
    detail: str
    code: str
    context_length: int | None = Field(None, description="In tokens, with the code `context_length_exceeded`.")


def json_body(*choices: type[BaseModel]) -> dict[str, Any]:
    """A route's `openapi_extra`. FastAPI cannot describe a body that the route reads by itself."""
    schemas = [_inlined(schema, schema.pop("$defs", {})) for schema in (body.model_json_schema() for body in choices)]
    schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": True, "description": "A null field is unset.", "content": content}}


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    named = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    return {key: _inlined(value, definitions) for key, value in (named | schema).items() if key != "$ref"}


def error_response(status: int, cause: str, context_length: int | None = None) -> JSONResponse:
    code = _ERROR_CODES.get(status, "invalid_request" if status < 500 else "server_error")
    if context_length is not None:
        code = "context_length_exceeded"
    refusal = Refusal(error=cause, detail=cause, code=code, context_length=context_length)
    return JSONResponse(refusal.model_dump(exclude_none=True), status)


def service_in(scope: Scope) -> ModelService | None:
    """That of the variant that the path names, or else of the one that answers at the root."""
    return scope.get("variant") or scope["app"].state.service


def metrics_in(scope: Scope) -> Metrics:
    return scope["variant"].metrics if "variant" in scope else scope["app"].state.metrics


def service_for(request: Request, model: str | None = None) -> ModelService:
    if (service := service_in(request.scope)) is None:
        if request.app.state.roster:
            raise HTTPException(404, "this server answers below /variants/NAME")
        raise HTTPException(503, "the model is still loading")
    if model not in (None, service.spec.name):
        raise HTTPException(404, f"this server serves {service.spec.name!r}, not {brief(model)}")
    return service


async def read_body(request: Request) -> None:
    too_large = HTTPException(413, f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the client left before its body was whole") from None
    request.state.body = body


def read_json(request: Request) -> Any:
    try:
        # Unlike the standard library's, this parser refuses lone surrogates, which no tokenizer takes.
        return from_json(request.state.body, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"the body is not valid JSON: {error}") from None


def validate(model: type[BodyT], given: Any) -> BodyT:
    """Null means unset, as OpenAI's clients assume."""
    if not isinstance(given, dict):
        raise InputError(f"expected an object of named fields, not {brief(given)}")
    try:
        return model.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(explain(error)) from None
