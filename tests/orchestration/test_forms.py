"""What is typed into Airflow's trigger forms is kept, or refused in words."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.cli.request_input import read_request
from tiltyard.errors import InputError
from tiltyard.pipeline.rollout.admit import admit
from tiltyard.records import submissions
from tiltyard.submission.actions import parse_lifecycle
from tiltyard.submission.confs import ProfilingConf
from tiltyard.submission.request import parse_request
from tiltyard.submission.templates import Formatter
from tiltyard.submission.typed_text import read_stop_words, write_stop_words
from tiltyard.validation import parse

DESCRIBE = """
import json
from tiltyard.orchestration import forms
from tiltyard.submission.confs import BattlesConf, FamilyFriendlyConf, ProfilingConf, SweepConf
from tiltyard.submission.votes.study import CompareConf, TuneConf

made = {"submission": forms.submission_form(), "lifecycle": forms.lifecycle_form()}
for conf in (ProfilingConf, FamilyFriendlyConf, BattlesConf, SweepConf, CompareConf, TuneConf):
    made[conf.__name__] = forms.form_of(conf)
print(json.dumps({
    name: {key: field.schema | {"hint": field.description} for key, field in form.items()}
    for name, form in made.items()
}))
"""


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'records.db'}"


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow"))}
    done = subprocess.run([sys.executable, "-c", DESCRIBE], env=environment, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture
def empty_form(forms):
    return dict.fromkeys(forms["submission"].keys() - {"model_repo", "submissions"})


def test_every_number_has_its_range_in_the_hint_and_is_drawn_as_text_that_the_browser_leaves_alone(forms):
    fields = [field for form in forms.values() for field in form.values()]
    assert not [field for field in fields if {"integer", "number"} & set(field.get("type", [])) or "imum" in str(field)]
    assert all("Range: " in field["hint"] for field in fields if "anyOf" in field)
    assert forms["submission"]["top_p"]["hint"].endswith("Default: the repo's, else 1. Range: above 0 and at most 1.")
    assert forms["submission"]["max_output_tokens"]["hint"].endswith("Range: from 1 to 4096.")
    assert forms["TuneConf"]["max_latency"]["hint"].endswith("Range: above 0.")


def test_templates_typed_as_their_hints_write_them_are_pygmalions(yard, forms, empty_form):
    hints = {key: field["hint"] for key, field in forms["submission"].items() if key.endswith("_template")}
    typed = {key: hint.partition("In pygmalion: ")[2] for key, hint in hints.items()}
    assert typed["reward_bot_template"] == r"{bot_name}: {message}\n"
    record = yard.admitted(**empty_form | typed).record()
    assert record.formatter == record.reward_formatter == Formatter()


def test_numbers_are_read_from_the_text_that_was_typed(yard, empty_form):
    params = yard.admitted(**empty_form | {"top_k": "-1", "min_p": ".5", "top_p": " 0.95"}).record().generation_params
    assert (params.top_k, params.min_p, params.top_p) == (-1, 0.5, 0.95)
    assert parse(ProfilingConf, {"submission_id": "a", "samples": "4"}).samples == 4


def test_a_programs_backslash_is_kept_and_warned_of(yard):
    record = yard.admitted(bot_template=r"{message}\n").record()
    assert record.formatter.bot_template == r"{message}\n"
    assert any("bot_template has a backslash and an n" in warning for warning in record.warnings)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("You:", ["You:"]),
        ("You:\r\n\\n\n</s>\n", ["You:", "\n", "</s>"]),
        (r"\nUser: ", ["\nUser: "]),
        ("[INST]", ["[INST]"]),
        ('"You:"', ["You:"]),
        ("5", ["5"]),
        ("\n", ["\n"]),
        ("[]", []),
        (r'["\\n", "a"]', ["\\n", "a"]),
    ],
)
def test_stop_words_are_read_alike_in_the_form_and_on_the_command_line(typed, words):
    request = parse_request({"model_repo": "org/model", "stopping_words": typed})
    assert request.generation_params.stopping_words == words
    assert request == read_request("org/model", [f"stopping_words={typed}"])


def test_stop_words_joined_by_a_comma_are_warned_of():
    assert "as one stop word" in read_request("org/model", ["stopping_words=You:, Me:"]).warnings[0]
    assert read_request("org/model", ["stopping_words=,"]).warnings == []


@pytest.mark.parametrize("typed", ["1, 2", "1\n2\n", ["1, 2"], ["1", " 2", ""], '["1", "2"]'])
def test_every_list_may_have_commas_and_blank_lines(typed):
    assert parse_request({"submission_type": "blend", "submissions": typed}).submissions == ["1", "2"]
    assert parse(ProfilingConf, {"submission_id": "a", "batches": typed}).batches == [1, 2]
    test = {"submission_id": "a", "action": "protect", "test": "t", "battles": 5, "rivals": typed}
    assert parse_lifecycle(test).rivals == ["1", "2"]


def refused(yard, conf):
    run = yard.run("submission", conf)
    with pytest.raises(InputError) as refusal:
        admit(yard.platform, run)
    with yard.platform.db.read() as db:
        record = submissions.of_run(db, run.run_id)
    assert (record.status, record.failure_reason) == ("failed", f"admit: {refusal.value}")
    return record


def test_a_refused_run_leaves_a_failed_record_with_all_that_was_valid(yard, empty_form):
    typed = {
        "model_repo": "org/model",
        "model_name": "Mine",
        "top_p": "5",
        "best_of": "1.5",
        "max_output_tokens": "200",
    }
    record = refused(yard, empty_form | typed)
    assert "top_p: should be at most 1, not '5'" in record.failure_reason
    assert (record.submission_id, record.model_name, record.max_output_tokens) == ("org-model_v1", "Mine", 200)
    assert record.warnings[0].endswith("lack the refused top_p, best_of")
    assert yard.holdings() == (0, 0, 0)


def test_so_does_a_run_with_no_repo_a_token_or_no_quota_left(yard):
    assert refused(yard, {"submission_type": "blend", "submissions": ["a"]}).submission_id == "no-repo_v1"
    assert "s3cret" not in refused(yard, {"model_repo": "org/model", "hf_token": "s3cret"}).model_dump_json()
    yard.configure(live_quota=1)
    yard.admitted()
    assert "the quota is 1" in refused(yard, {"model_repo": str(yard.model), "dedicated": True}).failure_reason


@pytest.mark.parametrize(
    ("typed", "fields"),
    [
        ({"labels": "run=4", "top_p": "5"}, ["labels", "top_p"]),
        (
            {"formatter": "chat-ml", "stopping_words": '["You:"', "best_of": "1,5"},
            ["best_of", "formatter", "stopping_words"],
        ),
        (
            {"min_replicas": "3", "max_replicas": "2", "top_k": "x", "model_repo": None},
            ["min_replicas", "model_repo", "top_k"],
        ),
        ({"model_repo": "https://huggingface.co/datasets/a/b", "top_p": "5"}, ["model_repo", "top_p"]),
        ({"formatter": "chat_template", "bot_template": "{message}", "topp": 1}, ["bot_template", "topp"]),
        ({"max_replicas": "x", "min_replicas": "3"}, ["max_replicas"]),
    ],
)
def test_every_mistake_in_a_request_is_explained_once(yard, empty_form, typed, fields):
    conf = empty_form | {"model_repo": "org/model"} | typed
    with pytest.raises(InputError) as refusal:
        parse_request(conf)
    problems = refusal.value.problems
    assert sorted(problem.field for problem in problems) == fields
    assert all(problem.message in refused(yard, conf).failure_reason for problem in problems)
    assert "generation_params" not in str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "fields"),
    [
        ({"action": "promote", "alias": "a b", "margin": "5"}, ["alias", "margin"]),
        ({"action": "protect", "test": "t", "rivals": "a", "battles": "0"}, ["battles", "rivals"]),
        ({"action": "protect", "test": "t", "rivals": "b", "until": "soon"}, ["until"]),
        ({"action": "scale", "replicas": "0", "shares": "1"}, ["replicas", "shares"]),
    ],
)
def test_so_is_every_mistake_in_an_action(typed, fields):
    with pytest.raises(InputError) as refusal:
        parse_lifecycle({"submission_id": "a"} | typed)
    assert sorted(problem.field for problem in refusal.value.problems) == fields


def test_a_template_has_the_same_escapes_in_the_form_and_on_the_command_line(yard, empty_form):
    typed, meant = "{message}\\t\\\\n\\r\\n\\d\n", "{message}\t\\n\r\n\\d\n"
    assert yard.admitted(**empty_form | {"bot_template": typed}).record().formatter.bot_template == meant
    assert read_request("org/model", [f"bot_template={typed}"]).formatter.bot_template == meant


def test_a_field_that_takes_one_item_a_line_has_room_for_lines(forms):
    listed = [field for form in forms.values() for field in form.values() if "ne a line" in (field["hint"] or "")]
    assert listed and all(field["type"][1] == "array" or field.get("format") == "multiline" for field in listed)


@given(st.lists(st.text('[]"\\n\n\r\t 1,', min_size=1, max_size=5), max_size=3))
def test_stop_words_are_read_back_as_a_form_writes_them(words):
    assert read_stop_words(write_stop_words(words)) == words
