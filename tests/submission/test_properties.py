"""What holds for every input: of the status machine, names, the formatter and the request parser."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tiltyard.errors import InputError
from tiltyard.submission.actions import route
from tiltyard.submission.chat import ChatRequest, Turn
from tiltyard.submission.names import MAX_STEM, id_stem, profiler_name, server_name, versioned_id
from tiltyard.submission.record import new_record
from tiltyard.submission.request import FLAT_KEYS, REQUEST_KEYS, SubmissionRequest, edit_request, parse_request
from tiltyard.submission.runs import Assignment, now
from tiltyard.submission.status import MOVES, Action, Status
from tiltyard.submission.templates import PRESETS, Formatter, fill, render_whole

seeded = settings(
    max_examples=100, deadline=None, derandomize=True, database=None, suppress_health_check=[HealthCheck.too_slow]
)

REPO = {"model_repo": "org/model"}
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
braces = st.lists(st.sampled_from(["{", "}", "{message}", "{memory}", "{bot_name}", r"\1", "%s", "é", "\n"])).map(
    "".join
)
repos = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=80) | st.from_regex(
    r"(/|s3://)?[\w.-]{1,40}/[\w.-]{1,40}/?", fullmatch=True, alphabet=st.characters(codec="ascii")
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(REQUEST_KEYS), inner, max_size=3),
    max_leaves=4,
)
flat_fields = st.fixed_dictionaries(
    {},
    optional={
        "temperature": st.floats(0, 5),
        "top_k": st.integers(-1, 1000),
        "best_of": st.integers(1, 64),
        "stopping_words": st.lists(texts.filter(bool), max_size=3),
        "truncate_by_message": st.booleans(),
        "bot_template": texts.filter(lambda text: text != '""'),
        "reward_memory_template": braces,
    },
)


@seeded
@given(st.lists(st.sampled_from([*Action, "go live"]), min_size=5, max_size=40), st.booleans())
def test_any_series_of_actions_makes_only_legal_moves(steps, starts_live):
    record = new_record("m_v1", parse_request(REPO), Assignment(dag_id="d", run_id="r"), "owner")
    for step in ["go live"] * starts_live + steps:
        if step == "go live":
            if record.status is Status.PENDING:
                record = record.replace(status=Status.DEPLOYED, deployed_at=now())
            continue
        try:
            statuses = route(record, step)
        except InputError as error:
            assert f"it is {record.status}; " in str(error)
            continue
        assert not (record.status is Status.PROTECTED and statuses) or step is Action.UNPROTECT
        for status in statuses:
            assert status in MOVES[record.status]
            record = record.replace(status=status)
        assert not (record.deployed_at and record.status is Status.FAILED)
        # A second try changes nothing. That of a redeploy is recognised by its run, before any route is asked for.
        assert step is Action.REDEPLOY or route(record, step) == []


@seeded
@given(repos, st.integers(1, 99_999))
def test_any_repo_gives_an_id_that_is_safe_in_a_url_a_command_and_a_host_name(repo, version):
    stem = id_stem(parse_request({"model_repo": repo}))
    assert len(stem) <= MAX_STEM and re.fullmatch(r"[a-z0-9][a-z0-9-]*(_[0-9]+)?", stem)
    names = [name(versioned_id(stem, version), "0123456789ab") for name in (server_name, profiler_name)]
    assert names[0] != names[1]
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", name) for name in names)


@seeded
@given(braces, braces)
def test_a_value_is_never_read_as_a_template(memory, message):
    assert fill("<{memory}|{message}>", memory=memory, message=message) == f"<{memory}|{message}>"
    assert fill(memory) == memory


@seeded
@given(st.sampled_from(list(PRESETS.values())), st.lists(st.tuples(st.booleans(), braces | texts), max_size=6), braces)
def test_every_text_reaches_the_input_whole_and_in_order(formatter, turns, memory):
    history = [Turn(sender="user" if is_user else "Bot", message=f"<<{text}>>") for is_user, text in turns]
    rest = render_whole(formatter, ChatRequest(memory=f"<<{memory}>>", chat_history=history))
    for text in [f"<<{memory}>>", *(turn.message for turn in history)]:
        _, found, rest = rest.partition(text)
        assert found
    assert rest.endswith("Bot:")


@seeded
@given(flat_fields)
def test_a_request_is_the_same_flat_nested_edited_or_sent_as_json(flat):
    nested = {}
    for key, value in flat.items():
        group, field = FLAT_KEYS[key]
        nested.setdefault(group, {})[field] = value
    request = parse_request(REPO | flat)
    assert request == SubmissionRequest(**REPO, **nested) == parse_request(REPO | nested)
    assert request == edit_request(parse_request(REPO), flat)
    assert request == parse_request(json.loads(request.model_dump_json(exclude_defaults=True)))


@settings(seeded, max_examples=400)
@given(st.dictionaries(st.sampled_from(REQUEST_KEYS), anything | anything.map(json.dumps), max_size=2))
def test_any_conf_gives_a_request_that_can_be_stored_or_an_input_error(conf):
    with suppress(InputError):
        request = parse_request(REPO | conf)
        assert parse_request(json.loads(request.model_dump_json())) == request


def nest(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("conf", "cause"),
    [
        ({"formatter": nest(20)}, "nested more than 20 levels"),
        ({"stopping_words": "[" * 500_000}, "nested more than 20 levels"),
        ({"submissions": [0] * 10_000}, "more than 10,000 keys and values"),
        ({f"key{number}": 1 for number in range(5_000)}, "more than 10,000 keys and values"),
        ({"formatter": "x" * 1_000_000}, "more than 1,000,000 characters"),
        ({"bot_template": "x" * 10_001}, "at most 10000 characters"),
        ({"stopping_words": r'["\u0000"]'}, "'stopping_words' has a NUL"),
        ({"formatter": {"bot_template": "\ud800"}}, "'bot_template' has half of a surrogate pair"),
    ],
)
def test_a_conf_beyond_a_limit_is_told_which(conf, cause):
    with pytest.raises(InputError, match=cause):
        parse_request(REPO | conf)


def test_the_largest_valid_request_is_within_the_limits():
    templates = {name: "x" * 10_000 for name in Formatter.model_fields if name.endswith("_template")}
    conf = {"formatter": templates, "reward_formatter": templates, "stopping_words": ["x" * 200] * 64}
    assert parse_request(REPO | conf).reward_formatter == Formatter(**templates)
