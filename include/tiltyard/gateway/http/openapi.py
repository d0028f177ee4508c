"""The gateway's routes as an OpenAPI document."""

from functools import cache
from typing import Any

from pydantic.json_schema import models_json_schema

from tiltyard.gateway.errors import ErrorBody
from tiltyard.gateway.http.chat import GatewayChat
from tiltyard.gateway.http.feedback import FeedbackBody


@cache
def document() -> dict[str, Any]:
    models = [(model, "validation") for model in (GatewayChat, FeedbackBody, ErrorBody)]
    refs, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]

    def content(model: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": refs[model, "validation"]}}}

    def operation(summary: str, body: Any = None, **more: Any) -> dict[str, Any]:
        answers = {"200": {"description": summary}, "default": {"description": "A refusal."} | content(ErrorBody)}
        given = {"requestBody": {"required": True} | content(body)} if body else {}
        return {"summary": summary, "responses": answers} | given | more

    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tiltyard gateway", "version": "1"},
        "security": [{"key": []}],
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "paths": {
            "/health": {"get": operation("Whether it has its routes and keys.", security=[])},
            "/v1/models": {"get": operation("The live submissions and the aliases.")},
            "/v1/models/{name}": {"get": operation("One of those.", parameters=[name])},
            "/v1/chat/completions": {"post": operation("A chat completion, or its stream.", GatewayChat)},
            "/v1/feedback": {"post": operation("A rating, a comment or a vote on a completion.", FeedbackBody)},
        },
    }
