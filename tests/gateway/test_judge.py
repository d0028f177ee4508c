"""The gateway's way to the judge."""

import asyncio
import subprocess
import sys
from contextlib import aclosing

import pytest
from aiohttp import web

from tests.support.databases import on_sqlite
from tests.support.gateways import GatewayProcess
from tests.support.judge_service import BAD_PHRASE
from tests.support.provider import StandInProvider, whole
from tests.support.waiting import free_port, until
from tiltyard.errors import InputError, TransientError
from tiltyard.gateway.judge import GatewayJudge, require_reachable
from tiltyard.gateway.port import JUDGE_URL_FILE
from tiltyard.records.gateway import keys
from tiltyard.settings import Settings


@pytest.fixture
def using(tmp_path, monkeypatch):
    """Runs an async function of a gateway's judge that has these settings."""
    monkeypatch.setenv("TILTYARD_HOME", str(tmp_path))

    async def run(work, settings):
        async with asyncio.timeout(60), aclosing(GatewayJudge(Settings(**settings))) as asker:
            return await work(asker)

    return lambda work, **settings: asyncio.run(run(work, settings))


def one_text(asker):
    return asker.assess(["a secret"])


def test_any_number_of_texts_keep_their_order_and_their_contexts(using, judge):
    texts = [f"{number} {BAD_PHRASE * (number % 3 == 0)}".strip() for number in range(70)]
    contexts = [f"turn {number}\ud800" for number in range(70)]
    verdicts = using(lambda asker: asker.assess(texts, contexts), family_friendly_judge_url=judge.url + "/")
    assert [each.family_friendly for each in verdicts] == [number % 3 != 0 for number in range(70)]
    assert judge.texts == texts
    assert [each for case in judge.cases for each in case.contexts] == [f"turn {number}?" for number in range(70)]


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, "a secret", "malformed"),
        (200, '{"name": "j", "categories": [], "verdicts": []}', "0 for 1 texts"),
        (422, '{"detail": "it serves another"}', "422: it serves another"),
        (422, '{"detail": [{"input": "a secret"}]}', "422"),
        (503, "", "503"),
        (307, "", "307"),
    ],
)
def test_a_bad_answer_is_no_verdict_and_its_cause_quotes_no_text(using, judge, status, body, cause):
    async def answer(case):
        return web.Response(status=status, text=body, headers={"Location": "/judge"})

    judge.rule = answer
    with pytest.raises(TransientError, match=cause) as raised:
        using(one_text, family_friendly_judge_url=judge.url)
    assert "secret" not in str(raised.value)


def test_a_judge_that_hangs_is_away_or_is_misnamed_gives_its_cause(using, judge):
    judge.rule = lambda case: asyncio.sleep(60)
    causes = {judge.url: "too long", f"http://127.0.0.1:{free_port()}": "nothing listens", "judge": "HOST:PORT"}
    for url, cause in (causes | {"": "Run `tiltyard up`"}).items():
        with pytest.raises(TransientError, match=cause):
            using(one_text, family_friendly_judge_url=url, request_timeout_seconds=0.2)


def test_only_the_first_answer_of_the_homes_judge_is_waited_for(using, judge, tmp_path, monkeypatch):
    monkeypatch.setattr("tiltyard.gateway.judge.ANSWER_SECONDS", 0.05)
    (tmp_path / JUDGE_URL_FILE).write_text(judge.url)
    judge.rule = lambda case: asyncio.sleep(0.3 if len(judge.cases) == 1 else 60)

    async def twice(asker):
        assert len(await one_text(asker)) == 1
        with pytest.raises(TransientError, match=r"too long.*judge\.log"):
            await one_text(asker)

    using(twice)


def test_a_policy_that_changes_in_the_file_is_used(using, judge, tmp_path):
    async def around_an_edit(asker):
        await one_text(asker)
        (tmp_path / "tiltyard.toml").write_text(
            f'family_friendly_judge_url = "{judge.url}"\nfamily_friendly_policy = {{drink = "This is about beer."}}'
        )
        return await one_text(asker)

    assert list(using(around_an_edit, family_friendly_judge_url=judge.url)[0].risks) == ["drink"]
    assert "drink" not in judge.cases[0].spec.policy


@on_sqlite
def test_a_guard_model_is_asked_at_its_provider_and_never_at_a_connection(using, yard, monkeypatch):
    guard = {"family_friendly_judge_kind": "guard", "family_friendly_judge": "acme:guard"}
    with StandInProvider().running() as provider:
        provider.add_to(yard, monkeypatch)
        provider.next_answers = [whole(content="unsafe\nS1"), whole(content="Perhaps")]
        hosted = guard | {"providers": yard.platform.settings.providers, "home": yard.platform.settings.home / "other"}
        monkeypatch.setenv("TILTYARD_HOME", str(hosted["home"]))
        assert using(one_text, **hosted)[0].categories == ["S1"]
        with pytest.raises(TransientError, match="neither safe nor unsafe"):
            using(one_text, **hosted)
    require_reachable(Settings(**hosted))
    with pytest.raises(InputError, match="Connections"):
        require_reachable(Settings(**guard))
    with pytest.raises(TransientError, match="Connections"):
        using(one_text, **guard)


@on_sqlite
def test_the_homes_judge_is_woken_once_a_key_has_the_guard(yard, judge):
    (yard.platform.settings.home / JUDGE_URL_FILE).write_text(judge.url)
    with GatewayProcess(yard.platform, "unused"):
        assert not judge.cases
        with yard.platform.db.append() as db:
            keys.create(db, keys.KeyRequest(name="kids", guard=True), "admin")
        assert until(lambda: judge.cases)[0].texts == []


def test_the_gateway_imports_nothing_that_its_image_lacks():
    lacking = {"torch", "numpy", "httpx", "huggingface_hub", "fastapi", "psutil"}
    code = f"import sys, tiltyard.gateway.process; assert not (found := {lacking} & set(sys.modules)), found"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
