import pytest

from tiltyard.errors import InputError
from tiltyard.submission.request import REQUEST_KEYS, edit_request, parse_request
from tiltyard.submission.templates import PRESETS, fill

REPO = {"model_repo": "org/model"}


def test_flat_and_nested_fields_are_the_same_request():
    flat = REPO | {"temperature": 0.5, "bot_template": "B", "reward_bot_template": "R"}
    nested = REPO | {
        "generation_params": {"temperature": 0.5},
        "formatter": {"bot_template": "B"},
        "reward_formatter": {"bot_template": "R"},
    }
    assert parse_request(flat) == parse_request(nested) == parse_request(flat | nested)
    assert parse_request(flat).reward_formatter.bot_template == "R"


def test_null_means_unset():
    assert parse_request(dict.fromkeys(REQUEST_KEYS) | REPO) == parse_request(REPO)


def test_a_name_may_have_a_no_break_space():
    assert parse_request(REPO | {"model_name": "a\xa0b"}).model_name == "a b"


def test_a_field_overrides_a_preset():
    formatter = parse_request(REPO | {"formatter": "ChatML", "response_template": "Go:"}).formatter
    assert formatter == PRESETS["chatml"].model_copy(update={"response_template": "Go:"})


def test_the_form_sends_stop_words_and_empty_templates_as_json():
    request = parse_request(
        REPO | {"stopping_words": r'["\n", "You:"]', "memory_template": '""', "formatter": '{"prompt_template": ""}'}
    )
    assert request.generation_params.stopping_words == ["\n", "You:"]
    assert request.formatter.memory_template == request.formatter.prompt_template == ""


def test_edits_replace_values_and_keep_the_rest():
    edited = edit_request(parse_request(REPO | {"temperature": 0.5, "top_k": 9}), {"temperature": 0.7})
    assert (edited.generation_params.temperature, edited.generation_params.top_k) == (0.7, 9)


@pytest.mark.parametrize(("alias", "profile"), [("s0", "w8a16"), ("Q4", "w4a16")])
def test_chaiverse_profile_names(alias, profile):
    assert parse_request(REPO | {"quantization": alias}).quantization == profile


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({}, "model_repo is required"),
        ([1], "must be an object"),
        (REPO | {"temprature": 1}, "unknown key 'temprature'; did you mean 'temperature'"),
        (REPO | {"generation_params": {"topk": 1}}, "did you mean 'top_k'"),
        (REPO | {"developer_uid": "someone"}, "unknown key 'developer_uid'"),
        (REPO | {"formatter": "chat-ml"}, "did you mean 'chatml'"),
        (REPO | {"best_of": 65}, "best_of: should be at most 64, not 65"),
        (REPO | {"top_k": -2}, "top_k: should be at least -1"),
        (REPO | {"top_p": 0}, "top_p: should be above 0"),
        (REPO | {"temperature": float("nan")}, "finite"),
        (REPO | {"best_of": True}, "cannot be true"),
        (REPO | {"stopping_words": '["You:"'}, "stopping_words must be JSON"),
        (REPO | {"top_k": 5, "generation_params": {"top_k": 6}}, "top_k is 5 but generation_params.top_k is 6"),
        (REPO | {"model_name": "a\x1b[2J"}, "printable text, but has"),
        (REPO | {"submissions": ["a", "b"]}, "needs a submission_type"),
        ({"submission_type": "blend", "submissions": ["a", "a"]}, "at least two"),
        ({"submission_type": "blend", "submissions": ["a", "b"], "top_k": 1}, "members keep their own"),
    ],
)
def test_refusals_name_the_cause(conf, message):
    with pytest.raises(InputError, match=message):
        parse_request(conf)


def test_placeholders_are_plain_text():
    assert fill("{a} {b} {a.__class__} {c} {", a="{b}", b=r"\1") == r"{b} \1 {a.__class__} {c} {"
