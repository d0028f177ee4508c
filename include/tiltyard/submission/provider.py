"""A provider: an OpenAI-compatible API that an operator names in the settings, and what is spent on its models."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, NonNegativeFloat, field_validator, model_validator

from tiltyard.errors import InputError
from tiltyard.submission.aliases import lasting_name
from tiltyard.submission.kinds import Hosted
from tiltyard.validation import Strict, brief, counted

ProviderName = Annotated[str, AfterValidator(lasting_name)]


class TokenPrices(Strict):
    """For a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat


class Provider(Strict):
    """Its errors quote no value, as someone may have pasted a key there."""

    base_url: str
    api_key_env: str | None = None
    prices: dict[str, TokenPrices] = {}  # by model

    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.keys() - cls.model_fields.keys():
            raise ValueError(
                "a provider has base_url, prices, and api_key_env for the name of the variable that holds its key"
            )
        return given

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, text: str) -> str:
        if not _is_address(text.strip()):
            raise ValueError("should look like https://HOST/v1, with no login in it")
        return text.strip()

    @field_validator("api_key_env")
    @classmethod
    def _is_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,99}", name):
            raise ValueError("should be the name of a variable in capitals, such as OPENAI_API_KEY, and not the key")
        return name


@dataclass(frozen=True)
class Endpoint:
    """One model behind an OpenAI-compatible API, with all that it takes to ask it."""

    base_url: str
    model: str
    key: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not _is_address(self.base_url):
            raise InputError(f"the base URL of {self.model} should look like https://HOST/v1")
        # The HTTP library would refuse it too, but might quote it.
        if not re.fullmatch(r"[!-~]*", self.key):
            raise InputError(f"the API key of {self.model} has a space or a character that cannot go in a header")

    @classmethod
    def of(cls, providers: Mapping[str, Provider], hosted: Hosted) -> Self:
        if (provider := providers.get(hosted.provider)) is None:
            known = f"it has {', '.join(providers)}" if providers else "an operator adds one there"
            raise InputError(f"the setting `providers` has no provider {brief(hosted.provider)}; {known}")
        key = os.environ.get(provider.api_key_env or "", "").strip()
        if provider.api_key_env and not key:
            raise InputError(
                f"the variable {provider.api_key_env}, which holds the provider's key, is not set. An operator sets it "
                "for Airflow and the gateway, and starts both again"
            )
        return cls(provider.base_url, hosted.model, key)

    def url(self, route: str) -> str:
        """A base URL may be a bare host, or a whole chat route as some consoles show it."""
        url = urlsplit(self.base_url)
        base = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return url._replace(path=f"{base}/{route}").geturl()

    def without_key(self, text: str) -> str:
        return text.replace(self.key, "***") if self.key else text


def _is_address(text: str) -> bool:
    """Without a login, which would take the key's header."""
    with suppress(ValueError):
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and "@" not in url.netloc
    return False


class ProviderUsage(BaseModel, frozen=True):
    """All that a provider has answered for one submission, as the provider counts it."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    uncounted_requests: int = 0  # among the requests: their streams were cut short, or the provider gave no count

    def __str__(self) -> str:
        uncounted = f", of which {self.uncounted_requests:,} gave no count" if self.uncounted_requests else ""
        return (
            f"{self.prompt_tokens:,} tokens in and {self.completion_tokens:,} out, "
            f"in {counted(self.requests, 'request')}{uncounted}"
        )
