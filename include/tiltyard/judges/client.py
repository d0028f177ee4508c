"""A call to a judge's service."""

from typing import TypeVar

import httpx
from pydantic import BaseModel

from tiltyard.errors import TiltyardError, TransientError, cause_in_words

AnswerT = TypeVar("AnswerT", bound=BaseModel)
TIMEOUT_SECONDS = 600


def ask_service(url: str, route: str, answer: type[AnswerT], body: BaseModel | None = None) -> AnswerT:
    method, content = ("POST", body.model_dump()) if body else ("GET", None)
    try:
        response = httpx.request(
            method, url.rstrip("/") + route, json=content, timeout=TIMEOUT_SECONDS, trust_env=False
        )
        if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
            raise TiltyardError(f"the judge service refused the work: {str(response.json()['detail'])[:500]}")
        return answer.model_validate_json(response.raise_for_status().content)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
        raise TransientError(
            f"the judge service at {url} gave no verdicts: {cause_in_words(error)}. `tiltyard doctor` checks it."
        ) from None
