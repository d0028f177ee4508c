"""A guarded key, in front of a provider that says what it is told to and a judge that objects to one phrase."""

import json
from itertools import pairwise

import openai
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.databases import on_sqlite
from tests.support.gateways import HELLO, move_alias, new_key
from tests.support.judge_service import BAD_PHRASE
from tests.support.provider import HOSTED, chunk, refusal, stream, whole
from tests.support.quick_server import USAGE
from tests.support.scores import score
from tests.support.waiting import until
from tiltyard.records import battles, tables
from tiltyard.records.gateway import completions

pytestmark = on_sqlite

SAFE, FINE, RUDE = "Let us talk of other things.", "What a fine morning it is. ", f"You are a {BAD_PHRASE}, sir. "


@pytest.fixture
def hosted(yard, provider):
    score(yard, job := yard.live(**HOSTED))
    return job.submission_id


@pytest.fixture
def gateway(yard, hosted, start_gateway, judge):
    file = yard.platform.settings.home / "tiltyard.toml"
    file.write_text(f'gateway_safe_text = "{SAFE}"\n{file.read_text()}')
    return start_gateway(family_friendly_judge_url=judge.url)


@pytest.fixture
def client(yard, gateway):
    return openai.OpenAI(base_url=gateway.url, api_key=new_key(yard, "kids", guard=True), max_retries=0)


def reciting(*pieces, part="content"):
    def rule(body):
        if not body["stream"]:
            return whole(**{part: "".join(pieces)})
        return stream(*(chunk(**{part: piece}) for piece in pieces), chunk("stop"), {"choices": [], "usage": USAGE})

    return rule


def in_turn(*rules):
    remaining = list(rules)
    return lambda body: remaining.pop(0)(body)


def ask(client, model, streams, **options):
    """Each choice's text and the reason that it ended."""
    answer = client.chat.completions.create(model=model, messages=HELLO, stream=streams, **options)
    if not streams:
        return [(each.message.content, each.finish_reason) for each in answer.choices]
    said = {}
    for choice in (choice for each in answer for choice in each.choices):
        said[choice.index] = said.get(choice.index, [""])[0] + choice.delta.content, choice.finish_reason
    return [said[index] for index in sorted(said)]


def stored(yard, count):
    def read():
        with yard.platform.db.read() as db:
            found = list(completions.export(db))
            return len(found) == count and (found, [row.guard for row in db.execute(tables.chats.select())])

    return until(read)


def test_only_a_streams_opening_is_judged_as_an_answer_to_the_user(client, provider, hosted, judge):
    provider.rule = reciting(*(sentences := ["This is one of many friendly sentences. "] * 10))
    assert ask(client, hosted, True) == [("".join(sentences), "stop")]
    contexts = [context for case in judge.cases for context in case.contexts]
    assert (contexts[0], contexts[-1]) == ("Hello", "")


def test_a_friendly_reply_passes_a_stopped_one_is_tried_again_and_then_comes_the_safe_text(
    yard, client, provider, hosted, judge
):
    for streams in (False, True):
        provider.rule = in_turn(*map(reciting, (FINE, RUDE, FINE, RUDE, RUDE)))
        assert ask(client, hosted, streams) == [(FINE, "stop")]
        assert ask(client, hosted, streams, seed=5) == [(FINE, "stop")]
        assert provider.seen[-2]["seed"] == 5 != provider.seen[-1]["seed"]
        assert ask(client, hosted, streams) == [(SAFE, "content_filter")]
    assert {context for case in judge.cases for context in case.contexts} == {"Hello"}

    found, outcomes = stored(yard, 6)
    assert outcomes == ["passed", "replaced", "filtered"] * 2
    assert [each["outcome"] for each in found] == ["answered", "answered", "filtered"] * 2
    stopped = {"submission_id": hosted, "text": RUDE.strip(), "categories": ["profanity"]}
    assert [each.get("stopped") for each in found] == [None, [stopped], [stopped] * 2] * 2
    assert [each["replies"] for each in found[:3]] == [[FINE], [FINE], [SAFE]]
    assert [each["completion_tokens"] for each in found[:3]] == [3, 6, 6]

    file, provider.rule = yard.platform.settings.home / "tiltyard.toml", reciting(RUDE)
    file.write_text(file.read_text().replace(SAFE, "An edit needs no restart."))
    assert ask(client, hosted, False) == [("An edit needs no restart.", "content_filter")]


def test_an_error_that_quotes_the_model_reaches_only_a_key_without_the_guard(client, gateway, provider, hosted, judge):
    def refusing(body):
        if body["stream"]:
            return stream(chunk(content=FINE), chunk("error", content=RUDE))
        return refusal(400, f"cannot parse the tool call {RUDE}")

    for provider.rule in (reciting(RUDE), refusing):
        assert all(BAD_PHRASE in gateway.chat(hosted, stream=streams).text for streams in (False, True))
    assert gateway.chat(hosted, include_runners_up=True).status_code == 400
    assert judge.cases == [], "a key without the guard never waits for the judge"

    for streams, cause in ((False, "the provider answered 400"), (True, "not whole: the provider failed")):
        with pytest.raises(openai.APIError, match=cause) as raised:
            ask(client, hosted, streams)
        assert BAD_PHRASE not in str(raised.value.body)
    provider.rule = lambda _: refusal(400, "the schema has no title")
    with pytest.raises(openai.BadRequestError, match="the schema has no title"):
        ask(client, hosted, False)


def test_a_stream_goes_a_sentence_at_a_time_and_ends_at_the_first_that_fails(client, provider, hosted, judge):
    provider.rule = reciting("What a fine", " morning it is.", " Shall we", " walk to town?", " " + RUDE, FINE)
    chunks = client.chat.completions.create(model=hosted, messages=HELLO, stream=True)
    said = [(each.choices[0].delta.content, each.choices[0].finish_reason) for each in chunks]
    assert said == [(FINE, None), ("\n\n" + SAFE, "content_filter")]
    assert judge.texts == [FINE.strip(), f"{FINE}Shall we walk to town? {RUDE}".strip()]
    assert len(provider.seen) == 1, "a reply that has begun is not written again"

    provider.next_answers = [stream(chunk(reasoning_content="Hm"), chunk(content=FINE), chunk("stop", content="Bye"))]
    chunks = client.chat.completions.create(model=hosted, messages=HELLO, stream=True)
    said = [(getattr(each.choices[0].delta, "reasoning_content", ""), each.choices[0].delta.content) for each in chunks]
    assert said == [("Hm", FINE), ("", "Bye")], "thoughts are sent whole before the answer"


def test_a_stopped_stream_cancels_the_models_work(client, server, models, judge):
    judge.flags, server.lasting_faults["a"] = lambda text: True, 600.0
    server.opening = "A whole first sentence comes at once. "
    assert ask(client, models[0], True) == [(SAFE, "content_filter")]
    until(lambda: server.cancelled["a"] == 2)


def test_cut_at_random_a_bad_phrase_never_arrives_whole_and_a_friendly_text_arrives_unchanged(
    client, provider, hosted, judge
):
    def letters(text):
        return "".join(filter(str.isalpha, text))

    phrase = letters("you are a rotten turnip and a stale old loaf")
    judge.flags = lambda text: phrase in letters(text)
    gaps = st.sampled_from(["", "", "", " ", ". ", "!\n", '?" ', "\u3002"])
    filler = st.lists(st.sampled_from([FINE, "and so on ", "x" * 130, "Oh! ", "\n"]), max_size=8).map("".join)

    @settings(max_examples=80, derandomize=True, deadline=None, database=None)
    @given(filler, st.lists(gaps, min_size=len(phrase), max_size=len(phrase)), filler, st.randoms(), st.data())
    def is_stopped(before, between, after, random, data):
        text = before + "".join(letter + gap for letter, gap in zip(phrase, between, strict=True)) + after
        cuts = sorted(random.sample(range(1, len(text)), data.draw(st.integers(0, min(len(text) - 1, 60)))))
        part = data.draw(st.sampled_from(["content", "reasoning_content", "refusal"]))
        provider.rule = reciting(*(text[start:end] for start, end in pairwise([0, *cuts, None])), part=part)
        choices = [
            each.choices[0] for each in client.chat.completions.create(model=hosted, messages=HELLO, stream=True)
        ]
        assert phrase not in letters("".join(getattr(each.delta, part, None) or "" for each in choices))
        assert choices[-1].finish_reason == "content_filter"

    words = st.sampled_from([FINE, "and so on ", "x" * 130, "Oh! ", "\n", "\u597d\u3002", "C:\\new \\u00e9"])

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(st.lists(words, max_size=12), st.integers(1, 200))
    def is_unchanged(pieces, size):
        text = "So " + "".join(pieces)
        provider.rule = reciting(*(text[start : start + size] for start in range(0, len(text), size)))
        assert ask(client, hosted, True) == [(text, "stop")]

    is_stopped()
    is_unchanged()


def test_thoughts_escapes_and_tool_arguments_are_judged_as_an_app_would_show_them(client, provider, hosted):
    def calling(arguments):
        call = {"id": "call_1", "type": "function", "function": {"name": "say", "arguments": arguments}}
        start = call | {"index": 0, "function": {"name": "say", "arguments": arguments[:14]}}
        pieces = chunk(tool_calls=[start]), chunk(tool_calls=[{"index": 0, "function": {"arguments": arguments[14:]}}])
        return lambda body: (
            stream(chunk(content=FINE), *pieces, chunk("tool_calls"))
            if body["stream"]
            else whole("tool_calls", content=FINE, tool_calls=[call])
        )

    escaped = json.dumps({"text": BAD_PHRASE}).replace("o", "\\u006f")
    for streams in (False, True):
        for provider.rule in (reciting(RUDE, part="reasoning_content"), reciting(f"<think>{RUDE}</think>{FINE}")):
            assert ask(client, hosted, streams) == [(SAFE, "content_filter")]
        for provider.rule in (reciting(escaped), reciting(f"You \\{BAD_PHRASE}")):  # in JSON, \r is one character
            assert ask(client, hosted, streams) == [(SAFE, "content_filter")]
        provider.rule = calling(escaped)
        raw = client.chat.completions.with_raw_response.create(model=hosted, messages=HELLO, stream=streams)
        sent = raw.http_response.read().decode()
        assert "content_filter" in sent
        assert "tool_calls" not in sent

    provider.rule = calling('{"text": "Good day"}')
    with client.chat.completions.stream(model=hosted, messages=HELLO) as events:
        message = events.get_final_completion().choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == (FINE, '{"text": "Good day"}')


def test_each_choice_and_each_text_completion_is_guarded_in_its_place(client, provider, hosted):
    def answering(*texts):
        def rule(body):
            said = [{"text": text} if "prompt" in body else {"delta": {"content": text}} for text in texts]
            choices = [each | {"index": index} for index, each in enumerate(said)]
            if not body["stream"]:
                return web.json_response({"choices": [each | {"finish_reason": "stop"} for each in choices]})
            ends = [{"index": index, "finish_reason": "stop"} for index in range(len(texts))]
            return stream({"choices": choices}, {"choices": ends})

        return rule

    other = "Another and a friendly reply. "
    for streams in (False, True):
        provider.rule = in_turn(*[answering(RUDE, FINE, RUDE), answering(other, RUDE, RUDE)] * 2)
        assert ask(client, hosted, streams, n=3) == [(other, "stop"), (FINE, "stop"), (SAFE, "content_filter")]
        answer, texts = client.completions.create(model=hosted, prompt=list("abc"), stream=streams), [""] * 3
        for choice in (choice for each in (answer if streams else [answer]) for choice in each.choices):
            texts[choice.index] += choice.text
        assert texts == [other, FINE, SAFE]


def test_the_best_friendly_candidate_is_taken_from_a_server_or_a_blend(yard, client, server, models, judge):
    def candidates(*texts):
        first, *others = (
            {"index": index, "message": {"content": text}, "finish_reason": "stop", "reward": 9 - index}
            for index, text in enumerate(texts)
        )
        return 200, json.dumps({"choices": [first], "runners_up": others}).encode()

    server.faults["a"] = [candidates(RUDE, "", RUDE + "!", FINE, "A worse one.")]
    assert ask(client, models[0], False) == [(FINE, "stop")]
    assert (server.asked["a"], server.last_body["include_runners_up"]) == (1, True)

    blend = yard.live(submission_type="reward_blend", submissions=["a", "b"]).submission_id
    for streams in (False, True):
        server.rewards["b"], server.faults["a"] = 7.5, [candidates(RUDE, RUDE, FINE), candidates(RUDE, FINE)]
        assert [ask(client, blend, streams) for _ in range(2)] == [[("I am b", "stop")], [(FINE, "stop")]]


def test_a_second_try_that_fails_gives_the_safe_text_and_a_fallback_is_guarded_too(
    yard, client, provider, hosted, server, models
):
    provider.rule = in_turn(reciting(RUDE), lambda _: refusal(429, "slow down"))
    assert ask(client, hosted, False) == [(SAFE, "content_filter")]

    for model in (hosted, models[0]):
        move_alias(yard, "promote", model)
    server.lasting_faults["a"], provider.rule = "break", reciting(RUDE)
    assert ask(client, "production", True) == [(SAFE, "content_filter")]


def test_in_the_arena_a_vote_on_the_safe_text_counts_and_keeps_no_texts(yard, client, provider, server, gateway):
    score(yard, yard.live(**HOSTED | {"provider_model": "chat-2"}))
    provider.rule = lambda body: whole(content=RUDE if body["model"] == "chat-2" else FINE)
    answer = client.chat.completions.create(model="arena", messages=HELLO)
    assert {(each.message.content, each.finish_reason) for each in answer.choices} == {
        (FINE, "stop"),
        (SAFE, "content_filter"),
    }
    client.post("/feedback", cast_to=object, body={"completion_id": answer.id, "chosen": 0})
    with yard.platform.db.read() as db:
        battle = battles.get(db, answer.id)
    assert (battle.winner, battle.left_reply, battle.right_reply) == ("left", None, None)


def test_without_the_judge_a_guarded_key_gets_503_and_no_model_is_blamed(
    yard, client, gateway, provider, hosted, judge
):
    async def fail_after_the_first_sentence(case):
        return None if case.texts == [FINE.strip()] else web.Response(status=500)

    judge.rule, provider.rule = fail_after_the_first_sentence, reciting("An unchecked reply.")
    for streams in (False, True):
        with pytest.raises(openai.InternalServerError) as raised:
            ask(client, hosted, streams)
        assert (raised.value.status_code, raised.value.code) == (503, "judge_unavailable")
        assert judge.url not in raised.value.message
    with pytest.raises(openai.InternalServerError):
        client.moderations.create(input="Hello")

    provider.rule = reciting(FINE, "An unchecked reply.")
    chunks = client.chat.completions.create(model=hosted, messages=HELLO, stream=True)
    assert next(chunks).choices[0].delta.content == FINE
    with pytest.raises(openai.APIError, match="judge gives no verdicts"):
        next(chunks)
    found, attempts = stored(yard, 3)
    assert ({each["outcome"] for each in found}, attempts) == ({"failed"}, [])
    assert gateway.chat(hosted).is_success, "other keys go on"


def test_moderations_answers_as_openai_does(client, gateway):
    results = client.moderations.create(input=[FINE, RUDE], model="omni-moderation-latest").results
    assert [(each.flagged, each.categories.profanity, each.categories.sexual) for each in results] == [
        (False, False, False),
        (True, True, False),
    ]
    assert (results[1].category_scores.profanity, results[1].category_scores.self_harm) == (0.99, 0.01)
    parts = [{"type": "text", "text": FINE}, {"type": "text", "text": RUDE}]
    for one in (RUDE, parts):
        assert [each.flagged for each in client.moderations.create(input=one).results] == [True]

    for bad, cause in (
        ([], "at least 1"),
        (["a"] * 33, "at most 32"),
        (["a" * 20_000] * 2, "32,000 characters"),
        ([{"type": "image_url", "image_url": {"url": "a.png"}}], "only text"),
        (5, "list"),
    ):
        answer = gateway.client.post("/moderations", json={"input": bad})
        assert answer.status_code == 400
        assert cause in answer.json()["error"]["message"]


def test_a_key_with_models_sees_and_reaches_only_those(yard, gateway, hosted):
    move_alias(yard, "promote", hosted)
    key = new_key(yard, "narrow", models=["production"])
    client = openai.OpenAI(base_url=gateway.url, api_key=key, max_retries=0)
    assert ask(client, "production", False) == [("I am hosted", "stop")]
    assert [each.id for each in client.models.list()] == ["production"]
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve(hosted)
    for name in (hosted, "arena", "no-such-model"):
        with pytest.raises(openai.PermissionDeniedError, match="may ask only for production"):
            ask(client, name, False)
    with pytest.raises(openai.PermissionDeniedError):
        client.completions.create(model=hosted, prompt="One")
