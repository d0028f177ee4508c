"""The gateway's way to the family-friendly judge: a service, or a guard model at a provider."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress

import aiohttp
from pydantic import ValidationError

from tiltyard import tracing
from tiltyard.errors import InputError, RequestFailed, TiltyardError, TransientError, cause_in_words
from tiltyard.gateway.cache import REFRESH_SECONDS, Cache
from tiltyard.gateway.port import JUDGE_LOG, judge_url, uses_own_judge
from tiltyard.judges.bodies import Case, Ruling, cases
from tiltyard.judges.chat_endpoint import ChatEndpoint
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.judges.family_friendly.guard import GuardJudge
from tiltyard.settings import CurrentSettings, Settings
from tiltyard.submission.provider import Endpoint

ANSWER_SECONDS = 20
START_SECONDS = 120  # for the first answer of the judge that `up` starts on demand
_CHARACTERS_A_SECOND = 250  # a long text gets more time
_CONNECT_SECONDS = 3
_GUARD_THREADS = 64


def require_reachable(settings: Settings) -> None:
    """Refuses a judge that no gateway could ask, as a gateway cannot read Airflow's Connections."""
    if settings.family_friendly_judge_kind == "guard" and not settings.hosted(settings.family_friendly_judge):
        raise InputError(
            f"the gateway cannot reach the judge {settings.family_friendly_judge}, as it cannot read Airflow's "
            "Connections. Add the judge's API to the setting `providers`, and set family_friendly_judge to "
            "PROVIDER:MODEL"
        )


def check(settings: Settings) -> str:
    """Asks the judge as a gateway does, and says what it found. A guard model is not asked, which would cost money."""

    async def ask() -> None:
        async with aclosing(GatewayJudge(settings)) as judge:
            await judge.assess(["Hello."])

    if settings.family_friendly_judge_kind == "guard":
        return f"this process has what it takes to ask {_guard_endpoint(settings).model} at its provider"
    asyncio.run(ask())
    return f"its service judges with {settings.family_friendly_judge}"


class GatewayJudge:
    """It belongs to the event loop that makes it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = CurrentSettings(settings)
        self._threads = ThreadPoolExecutor(_GUARD_THREADS, "guard")
        self._answered_at = ""  # the address of the last verdicts. Each judge that `up` starts has a new one
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers={"Content-Type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def assess(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        """One verdict for each text, or a TransientError whose message is for operators: it may name an address."""
        settings = self.settings.read()
        ask = self._ask_guard if settings.family_friendly_judge_kind == "guard" else self._ask_service
        try:
            return [each for case in cases(settings.judge_spec, texts, contexts) for each in await ask(settings, case)]
        except TiltyardError as error:
            raise TransientError(str(error)) from None

    async def follow(self, cache: Cache) -> None:
        """Wakes the judge that `up` starts on demand once a key has the guard, so that no chat need wait for it."""
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            if cache.snapshot and any(key.guard for key in cache.snapshot.keys.values()):
                with suppress(TiltyardError):
                    settings = self.settings.read()
                    if self._may_be_starting(settings):
                        await self._ask_service(settings, Case(spec=settings.judge_spec, texts=[]))

    def _may_be_starting(self, settings: Settings) -> bool:
        return uses_own_judge(settings) and self._answered_at != judge_url(settings)

    async def _ask_guard(self, settings: Settings, case: Case) -> list[Assessment]:
        seconds = _time_limit(settings, case, ANSWER_SECONDS)
        guard = GuardJudge(ChatEndpoint(_guard_endpoint(settings), seconds), case.spec)
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(self._threads.submit(guard.judge, case.texts, case.contexts))
        except TimeoutError:
            raise TransientError(f"the judge {case.spec.model} did not answer within {seconds:.0f} s") from None

    async def _ask_service(self, settings: Settings, case: Case) -> list[Assessment]:
        url = judge_url(settings)
        seconds = _time_limit(settings, case, START_SECONDS if self._may_be_starting(settings) else ANSWER_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                verdicts = Ruling.model_validate_json(await self._post(f"{url}/judge", case)).verdicts
            if len(verdicts) == len(case.texts):
                self._answered_at = url
                return verdicts
            cause = f"it sent {len(verdicts)} for {len(case.texts)} texts"
        except ValidationError:
            cause = "its answer is malformed"
        except aiohttp.ClientConnectorError as error:
            cause = cause_in_words(error.os_error)
        except TimeoutError:
            cause = "it took too long"
        except RequestFailed as error:
            cause = str(error)
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            cause = "its address should look like http://HOST:PORT"
        except (aiohttp.ClientError, OSError):
            cause = "the connection broke"
        advice = "`tiltyard doctor` checks it"
        if uses_own_judge(settings):
            advice = f"`tiltyard up` runs it, and its log is {settings.home / JUDGE_LOG}"
        raise TransientError(f"the judge service gave no verdicts: {cause}. {advice}")

    async def _post(self, url: str, case: Case, *, is_retry: bool = False) -> bytes:
        """Leaving early closes the connection, and the service drops its work."""
        try:
            data, headers = case.model_dump_json(), tracing.headers()
            async with self._session.post(url, data=data, headers=headers, allow_redirects=False) as response:
                if response.status != 200:
                    raise RequestFailed.of(response.status, await response.read())
                return await response.read()
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError):
            # A pooled connection may have been closed as idle, or lead to a replica that has just stopped.
            if is_retry:
                raise
            return await self._post(url, case, is_retry=True)


def _guard_endpoint(settings: Settings) -> Endpoint:
    require_reachable(settings)
    hosted = settings.hosted(settings.family_friendly_judge)
    assert hosted is not None
    return Endpoint.of(settings.providers, hosted)


def _time_limit(settings: Settings, case: Case, seconds: float) -> float:
    return min(seconds, settings.request_timeout_seconds) + sum(map(len, case.texts)) / _CHARACTERS_A_SECOND
