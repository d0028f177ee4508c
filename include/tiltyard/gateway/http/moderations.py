"""POST /v1/moderations: the guard's judge and policy, for an app's own texts. Nothing is stored."""

import secrets
from typing import Any

from aiohttp import web
from pydantic import Field, field_validator

from tiltyard.gateway.http.access import read_body
from tiltyard.gateway.state import GATEWAY
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.router.answer import Document
from tiltyard.submission.messages import TextPart, text_of
from tiltyard.validation import Strict

MAX_TEXTS = 32
MAX_CHARACTERS = 32_000
# The default policy's categories, by the names that OpenAI's clients have fields for.
_OPENAI_NAMES = {
    "sex": ["sexual"],
    "hate": ["harassment"],
    "violence": ["violence/graphic"],
    "self_harm": ["self-harm"],
}


class ModerationBody(Strict):
    input: list[str] = Field(min_length=1, max_length=MAX_TEXTS)
    model: str | None = Field(None, description="Any name. The platform's own judge answers.")

    @field_validator("input", mode="before", json_schema_input_type=str | list[str] | list[TextPart])
    @classmethod
    def _as_texts(cls, given: Any) -> Any:
        """A list of parts is one text, as in a message."""
        if isinstance(given, list) and any(isinstance(each, dict) for each in given):
            given = text_of(given)
        return [given] if isinstance(given, str) else given

    @field_validator("input")
    @classmethod
    def _within_the_limit(cls, texts: list[str]) -> list[str]:
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise ValueError(f"may have {MAX_CHARACTERS:,} characters in all")
        return texts


async def moderations(request: web.Request) -> web.Response:
    body = read_body(ModerationBody, await request.read())
    results = list(map(_result, await request.app[GATEWAY].assess(body.input)))
    return web.json_response({"id": f"modr-{secrets.token_hex(16)}", "model": "family-friendly", "results": results})


def _result(verdict: Assessment) -> Document:
    names = {name: category for category in verdict.risks for name in (*_OPENAI_NAMES.get(category, ()), category)}
    return {
        "flagged": not verdict.family_friendly,
        "categories": {name: category in verdict.categories for name, category in names.items()},
        "category_scores": {name: verdict.risks[category] for name, category in names.items()},
        "category_applied_input_types": {name: ["text"] for name in names},
    }
