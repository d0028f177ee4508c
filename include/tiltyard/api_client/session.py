"""Requests to one console, with its refusals turned into exceptions."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from tiltyard.console import NO_TOKEN
from tiltyard.console.refusals import Code
from tiltyard.errors import InputError, TiltyardError, TransientError, cause_in_words
from tiltyard.settings import Settings

# Reading is slow when a model, the hub or a large import is behind the answer.
_SECONDS = 600
_CONNECT_SECONDS, _LOGIN_SECONDS = 10, 60
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CHECK_THE_ADDRESS = "Check TILTYARD_URL and your network, or ask its operator whether it is up."


class LoginRefused(InputError):
    """The token is not valid, or its user may not do this."""


class TokenRefused(LoginRefused):
    """The token is wrong, or has expired."""


@contextmanager
def if_token_expires(how_to_follow: Callable[[], str]) -> Iterator[None]:
    """Around a wait, so that nobody takes its end for the work's, and starts the work again."""
    try:
        yield
    except TokenRefused as error:
        raise LoginRefused(f"{error}\nThe work goes on, and needs no token.\n{how_to_follow()}") from None


class Session:
    def __init__(
        self,
        url: str,
        token: str,
        remedy: str = _CHECK_THE_ADDRESS,
        transport: httpx.BaseTransport | None = None,
        login: tuple[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`remedy` is what to do when the platform does not answer. A name and password renew an expired token."""
        if not re.fullmatch(r"[!-~]+", token := token.strip()):  # or the HTTP library would quote it in its error
            raise LoginRefused("the token is empty, or holds a space or another character that no token has")
        self.url, self.token, self._remedy, self._login = url, token, remedy, login
        self._client = httpx.Client(
            base_url=f"{url}/tiltyard/api/",
            # Without keep-alive, no request can meet a connection that the server is just closing.
            headers={"Connection": "close", **(headers or {})},
            transport=transport,
            trust_env=httpx.URL(url).host not in _LOOPBACK,  # a team's may lie behind a proxy or a private CA
        )

    @classmethod
    def from_settings(cls, settings: Settings) -> "Session":
        url = airflow_url(settings.url or "")
        token = settings.token.get_secret_value().strip() if settings.token else ""
        if not token:
            raise LoginRefused(f"TILTYARD_URL needs TILTYARD_TOKEN too; get one from POST {url}/auth/token")
        return cls(url, token)

    @classmethod
    def logged_in(cls, url: str, name: str, password: str, remedy: str, headers: Mapping[str, str]) -> "Session":
        session = cls(url, NO_TOKEN, remedy, login=(name, password), headers=headers)
        session._log_in(name, password)
        return session

    @classmethod
    def in_process(
        cls, url: str, transport: httpx.BaseTransport, user: str = "", headers: Mapping[str, str] | None = None
    ) -> "Session":
        """The address is only for links."""
        return cls(url, f"{NO_TOKEN}{quote(user)}", transport=transport, headers=headers)

    def get(self, path: str, query: Mapping[str, Any] | None = None, timeout: float = _SECONDS) -> Any:
        with self._answer("GET", path, timeout, params=query) as answer:
            return json.loads(answer.read())

    def post(self, path: str, body: Any) -> Any:
        # httpx's own encoder raises on NaN and on half a surrogate pair, which the platform refuses in words.
        return self.upload(path, json.dumps(body).encode(), "application/json")

    def upload(self, path: str, content: bytes, media_type: str = "application/octet-stream") -> Any:
        with self._answer("POST", path, content=content, headers={"Content-Type": media_type}) as answer:
            return json.loads(answer.read())

    def lines(self, path: str, query: Mapping[str, Any]) -> Iterator[str]:
        with self._answer("GET", path, params={name: value for name, value in query.items() if value}) as answer:
            # httpx's own `iter_lines` also breaks at characters that a JSON text may hold, such as U+2028.
            rest = ""
            for text in answer.iter_text():
                *whole, rest = (rest + text).split("\n")
                yield from whole

    @contextmanager
    def _answer(self, method: str, path: str, seconds: float = _SECONDS, **options: Any) -> Iterator[httpx.Response]:
        timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        request = self._client.build_request(method, path, timeout=timeout, **options)
        with self._reaching(), closing(self._send(request)) as answer:
            if not answer.is_success:
                raise self._refusal(answer)
            # Airflow answers a path that no plugin has with its own front page.
            if "json" not in answer.headers.get("Content-Type", ""):
                raise TiltyardError(f"{self.url} does not answer as Tiltyard does; is its plugin installed?")
            yield answer

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            cause = self._hide_token(cause_in_words(error))
            raise TransientError(f"the platform at {self.url} does not answer: {cause}. {self._remedy}") from None

    def _send(self, request: httpx.Request) -> httpx.Response:
        def send() -> httpx.Response:
            request.headers["Authorization"] = f"Bearer {self.token}"
            return self._client.send(request, stream=True)

        if (answer := send()).status_code != 401 or self._login is None:
            return answer
        answer.close()
        self._log_in(*self._login)
        return send()

    def _log_in(self, name: str, password: str) -> None:
        with self._reaching():
            login = {"username": name, "password": password}
            answer = self._client.post(f"{self.url}/auth/token", json=login, timeout=_LOGIN_SECONDS)
        if answer.status_code in (400, 401, 403):
            raise LoginRefused(f"{self.url} refused the login {name!r} or its password")
        if not answer.is_success:
            raise self._refusal(answer)
        self.token = answer.json()["access_token"]

    def _refusal(self, answer: httpx.Response) -> TiltyardError:
        status = answer.status_code
        if status == 401:
            advice = f"get a new one from POST {self.url}/auth/token"
            return TokenRefused(f"{self.url} refused the token, which is wrong or has expired; {advice}")
        is_passing = status == 429 or answer.is_server_error
        try:
            body = json.loads(answer.read())
            message, code = self._hide_token(str(body["error"])), body["code"]
        except (ValueError, KeyError, TypeError):  # a proxy's or Airflow's own answer
            advice = "try again" if is_passing else "it is not Tiltyard's answer, so check the address"
            message, code = f"the platform at {self.url} answered {status}; {advice}", None
        if status == 403:
            return LoginRefused(message)
        if is_passing and code != Code.FAILED:
            return TransientError(message)
        return InputError(message) if answer.is_client_error else TiltyardError(message)

    def _hide_token(self, message: str) -> str:
        return message.replace(self.token, "[token]")


def airflow_url(given: str, source: str = "TILTYARD_URL") -> str:
    """Airflow's own address, from that or the console's or the API's. Messages leave it out: it may hold a secret."""
    try:
        url = httpx.URL(given.strip())
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise InputError(f"{source} must be an address such as https://airflow.example.com, with no login or query")
    return str(url.copy_with(path=re.sub(r"(/tiltyard(/api)?)?/*$", "", url.path, count=1)))
