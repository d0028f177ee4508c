"""Calls to Tiltyard's own HTTP API, with its answers turned into the CLI's errors."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from tiltyard.errors import InputError, TiltyardError, TransientError, cause_in_words
from tiltyard.settings import Settings
from tiltyard.validation import brief

# Reading is slow when a model, the hub or a large import is behind the answer.
_TIMEOUT = httpx.Timeout(600, connect=10)
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CHECK_THE_ADDRESS = "Check TILTYARD_URL and your network, or ask its operator whether it is up."


class LoginRefused(InputError):
    """The token is not valid, or its user may not do this."""


class ConsoleApi:
    def __init__(self, url: str, token: str, remedy: str = _CHECK_THE_ADDRESS) -> None:
        """`remedy` is what to do when the platform does not answer."""
        self.url, self.token, self._remedy = url, token, remedy
        self._client = httpx.Client(
            base_url=f"{url}/tiltyard/api/",
            # Without keep-alive, no request can meet a connection that the server is just closing.
            headers={"Authorization": f"Bearer {token}", "Connection": "close"},
            timeout=_TIMEOUT,
            trust_env=httpx.URL(url).host not in _LOOPBACK,  # a team's may lie behind a proxy or a private CA
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> "ConsoleApi":
        url = airflow_url(settings.url or "")
        token = settings.token.get_secret_value().strip() if settings.token else ""
        if not token:
            raise LoginRefused(f"TILTYARD_URL needs TILTYARD_TOKEN too; get one from POST {url}/auth/token")
        if not re.fullmatch(r"[!-~]+", token):
            raise LoginRefused("TILTYARD_TOKEN holds a space or another character that no token has")
        return cls(url, token)

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        if body is not None:
            # httpx's own encoder raises on NaN and on half a surrogate pair, which the platform refuses in words.
            options |= {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
        with self._answer(method, path, **options) as answer:
            return self._decode(answer.read())

    def json_lines(self, path: str, **options: Any) -> Iterator[Any]:
        with self._answer("GET", path, **options) as answer:
            yield from map(self._decode, answer.iter_lines())

    @contextmanager
    def _answer(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **options) as answer:
                if not answer.is_success:
                    raise self._refusal(answer)
                yield answer
        except httpx.HTTPError as error:
            cause = self._hide_token(cause_in_words(error))
            raise TransientError(f"the platform at {self.url} does not answer: {cause}. {self._remedy}") from None

    def _decode(self, text: str | bytes) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            # Airflow answers a path that no plugin has with its own front page.
            raise TiltyardError(f"{self.url} does not answer as Tiltyard does; is its plugin installed?") from None

    def _refusal(self, answer: httpx.Response) -> TiltyardError:
        status = answer.status_code
        try:
            cause = self._hide_token(str(json.loads(answer.read())["error"]))
        except (ValueError, KeyError, TypeError):
            cause = ""
        message = cause or f"{self.url} answered {status}, and not as Tiltyard does; check the address"
        if status == 401:
            advice = f"get a new one from POST {self.url}/auth/token"
            return LoginRefused(f"{self.url} refused the token, which is wrong or has expired; {advice}")
        if status == 403:
            return LoginRefused(message)
        if status == 429 or status > 500 or (status == 500 and not cause):
            return TransientError(cause or f"the platform at {self.url} answered {status}; try again")
        return InputError(message) if answer.is_client_error else TiltyardError(message)

    def _hide_token(self, message: str) -> str:
        return message.replace(self.token, "[token]")


def airflow_url(given: str) -> str:
    """Airflow's own address, from that or the console's or the API's. Messages leave it out: it may hold a secret."""
    try:
        url = httpx.URL(given.strip())
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise InputError("TILTYARD_URL must be an address such as https://airflow.example.com, with no login or query")
    return str(url.copy_with(path=re.sub(r"(/tiltyard(/api)?)?/*$", "", url.path, count=1)))


def model_path(submission_id: str, below: str = "models") -> str:
    # The server decodes an escaped slash, so `show ID/teardown` would reach another route.
    if "/" in submission_id or not submission_id.strip(".") or not submission_id.isprintable():
        raise InputError(f"there is no submission {brief(submission_id)}")
    return f"{below}/{quote(submission_id, safe='')}"
