"""The service's queue, with a judge that holds each pass until the test lets it go."""

import asyncio
import random
import socket
import threading
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

from tests.support.judge_service import BAD_PHRASE
from tiltyard.errors import InputError, Overloaded
from tiltyard.judges import batching, service
from tiltyard.judges.batching import PASS_CHARACTERS, PIECE_CHARACTERS, Batcher
from tiltyard.judges.bodies import Case, Ruling
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.judges.remote import RemoteJudge
from tiltyard.submission.scores.judge_spec import JudgeSpec

SPEC = JudgeSpec()


class HeldJudge:
    name, categories = "held", ["profanity"]

    def __init__(self):
        self.passes, self.free = [], threading.Event()

    def judge(self, texts, contexts=()):
        self.passes.append(list(texts))
        assert self.free.wait(60)
        if "poison" in texts:
            raise InputError("poisoned")
        return [
            Assessment.of([{"profanity": BAD_PHRASE in text, "context": len(context) / 100}], 0.5)
            for text, context in zip(texts, contexts, strict=True)
        ]

    def rule(self, case):
        return Ruling(name=case.spec.name(), categories=[], verdicts=self.judge(case.texts, case.contexts))


@pytest.fixture
def judge():
    yield (held := HeldJudge())
    held.free.set()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def case(*texts, spec=SPEC, contexts=()):
    return Case(spec=spec, texts=texts, contexts=contexts)


def behind(judge, first, *others):
    """The outcomes of cases, of which all but the first arrive during the first pass."""

    async def run():
        batcher = Batcher(judge.rule)
        tasks = [asyncio.create_task(batcher.judge(first))]
        await until(lambda: judge.passes)
        tasks += [asyncio.create_task(batcher.judge(each)) for each in others]
        await asyncio.sleep(0)
        judge.free.set()
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)

    return asyncio.run(run())


def test_requests_that_wait_share_a_pass_and_each_gets_its_own_verdicts(judge):
    _, pair, plain, nameless = behind(
        judge, case("first"), case("a", BAD_PHRASE, contexts=["x" * 10, "x" * 20]), case("b"), case()
    )
    assert [sorted(each) for each in judge.passes] == [["first"], ["", "a", "b", BAD_PHRASE]]
    assert [(each.family_friendly, each.risks["context"]) for each in pair.verdicts] == [(True, 0.1), (False, 0.2)]
    assert [each.score for each in plain.verdicts] == [1]
    assert (nameless.name, nameless.verdicts) == (SPEC.name(), [])


def test_each_request_is_judged_by_its_own_policy(judge):
    specs = [SPEC, JudgeSpec(threshold=0.9), SPEC, JudgeSpec(threshold=0.1)]
    rulings = behind(judge, *(case("text", spec=spec) for spec in specs))
    assert [each.name for each in rulings] == [spec.name() for spec in specs]


@pytest.mark.parametrize("large", [["word " * 200] * 32, ["word " * 20_000]], ids=["a score", "a huge text"])
def test_a_sentence_overtakes_a_large_request(judge, large):
    ruling, _ = behind(judge, case(*large), case("A sentence."))
    assert "A sentence." in judge.passes[1] and len(judge.passes) > 5 and len(ruling.verdicts) == len(large)
    assert max(len("".join(each)) for each in judge.passes) <= PASS_CHARACTERS


def test_a_steady_flow_of_sentences_does_not_starve_a_long_text(judge):
    async def run():
        batcher = Batcher(judge.rule)
        judge.free.set()
        long = asyncio.create_task(batcher.judge(case("word " * 1_000)))

        async def talk():
            while not long.done():
                await batcher.judge(case("A sentence."))

        await asyncio.wait_for(asyncio.gather(*(talk() for _ in range(100))), 60)

    asyncio.run(run())
    assert len(judge.passes) < 2_000


def test_a_phrase_is_found_anywhere_in_a_long_text_and_no_word_is_cut(judge):
    judge.free.set()
    dice, batcher = random.Random(0), Batcher(judge.rule)
    for _ in range(200):
        words = dice.choices(["a", "class", "assessment"], k=700)
        words.insert(dice.randrange(700), BAD_PHRASE)
        clean, rude = asyncio.run(batcher.judge(case("Hello", " ".join(words)))).verdicts
        assert clean.family_friendly and (rude.score, rude.categories, rude.risks["profanity"]) == (0, ["profanity"], 1)
    assert {word for each in judge.passes for word in " ".join(each).split()} == {"Hello", *" ".join(words).split()}
    unbroken = "x" * (PIECE_CHARACTERS - 3) + BAD_PHRASE + "x" * 5_000
    assert not asyncio.run(batcher.judge(case(unbroken))).verdicts[0].family_friendly


def test_a_request_that_fails_leaves_its_neighbours_alone(judge):
    _, before, poisoned, after = behind(judge, case("first"), case("a"), case("poison"), case(BAD_PHRASE))
    assert isinstance(poisoned, InputError) and (before.verdicts[0].score, after.verdicts[0].score) == (1, 0)


def test_the_queue_is_bounded(judge, monkeypatch):
    monkeypatch.setattr(batching, "MAX_REQUESTS", 2)
    outcomes = behind(judge, case("a"), case("b"), case("c"))
    assert [type(each) for each in outcomes] == [Ruling, Ruling, Overloaded]


@asynccontextmanager
async def serving(judge, monkeypatch):
    monkeypatch.setattr(service, "judge_with", lambda *_: judge)
    classifier = SimpleNamespace(using=lambda *_: nullcontext(), files=judge, hub_token=None)
    server = uvicorn.Server(uvicorn.Config(service.create_app(classifier), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as port:
        url, task = f"http://127.0.0.1:{port.getsockname()[1]}", asyncio.create_task(server.serve([port]))
        try:
            async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
                yield client, server.server_state
        finally:
            judge.free.set()
            server.should_exit = True
            await asyncio.wait_for(task, 60)


def test_the_service_drops_the_work_of_a_client_that_left_and_owns_up_to_a_stuck_pass(judge, monkeypatch):
    async def run():
        async with serving(judge, monkeypatch) as (client, state):
            first = asyncio.create_task(client.post("/judge", json={"spec": {}, "texts": ["first"]}))
            await until(lambda: judge.passes)
            leaving = asyncio.create_task(client.post("/judge", json={"spec": {}, "texts": ["left"]}))
            await until(lambda: len(state.tasks) == 2)
            assert (await client.get("/health")).status_code == 200
            leaving.cancel()
            await until(lambda: len(state.tasks) == 1)
            monkeypatch.setattr(batching, "STUCK_SECONDS", 0)
            assert (await client.get("/health")).status_code == 503
            judge.free.set()
            assert len((await first).json()["verdicts"]) == 1
            await client.post("/judge", json={"spec": {}, "texts": ["last"]})

    asyncio.run(run())
    assert judge.passes == [["first"], ["last"]]


def test_contexts_reach_the_judge_and_must_match_the_texts(judge, monkeypatch):
    async def run():
        async with serving(judge, monkeypatch) as (client, _):
            remote = await asyncio.to_thread(RemoteJudge, str(client.base_url), SPEC)
            verdicts = await asyncio.to_thread(remote.judge, ["a"] * 40, ["x" * size for size in range(40)])
            assert [each.risks["context"] for each in verdicts] == [size / 100 for size in range(40)]
            with pytest.raises(InputError, match="as long as"):
                remote.judge(["a", "b"], ["x"])
            refusal = await client.post("/judge", json={"spec": {}, "texts": ["a", "b"], "contexts": ["x"]})
            assert refusal.status_code == 422 and "as long as" in refusal.text

    judge.free.set()
    asyncio.run(run())
