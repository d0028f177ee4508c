"""What a request gets for the fields that it leaves unset, through admission."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support import tiny_models
from tests.support.chat_templates import TEMPLATES, chat_model
from tests.support.databases import on_sqlite
from tiltyard.errors import InputError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rollout.admit import admit
from tiltyard.pipeline.rollout.registration import register
from tiltyard.settings import Settings
from tiltyard.submission.request import edit_request
from tiltyard.submission.templates import PRESETS

pytestmark = on_sqlite
CHAIVERSE_PAGE = Path(__file__).parents[3] / "docs" / "chaiverse.md"


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def lengths(record):
    return record.max_input_tokens, record.max_output_tokens


def house_rules(yard, **table):
    yard.configure(request_defaults=Settings(request_defaults=table).request_defaults)


def resubmitted(yard, record, **edits):
    run = yard.run("submission", {})
    register(yard.platform, run.run_id, edit_request(record.asked, edits), "admin", record.kept_defaults)
    return Job(yard.platform, run, admit(yard.platform, run)).record()


@pytest.fixture
def chat(yard, tmp_path):
    yard.model = chat_model(tmp_path / "chat", "qwen2")
    edit(yard.model / "config.json", max_position_embeddings=8192)
    yard.configure(live_quota=99)
    return yard.model


@pytest.mark.parametrize("fields", [{}, {"formatter": "default"}, {"formatter": {}}, {"truncate_by_message": True}])
def test_a_chat_model_gets_its_template_and_one_long_reply(yard, chat, fields):
    record = yard.admitted(**fields).record()
    assert record.formatter.chat_template_enabled and record.warnings == []
    assert (record.best_of, *lengths(record), record.generation_params.stopping_words) == (1, 7168, 1024, [])


def test_a_model_without_a_template_or_a_request_with_one_of_text_gets_pygmalion(yard, chat, tiny_model):
    plain, edited = yard.admitted(model_repo=str(tiny_model)).record(), yard.admitted(bot_template="{message}").record()
    assert (plain.formatter, plain.generation_params.stopping_words) == (PRESETS["pygmalion"], ["\n"])
    assert edited.formatter == PRESETS["pygmalion"].model_copy(update={"bot_template": "{message}"})


def test_a_broken_template_is_not_passed_over(yard, chat):
    (chat / "chat_template.jinja").write_text("{{ raise_exception('broken') }}")
    with pytest.raises(InputError, match=r"broken.*set formatter to a preset"):
        yard.admitted()
    assert yard.admitted(formatter="chatml").record().formatter == PRESETS["chatml"]


@pytest.mark.parametrize(
    ("context", "fields", "expected"),
    [
        (32_768, {}, (8192, 1024)),
        (2048, {}, (1024, 1024)),
        (1024, {}, (512, 512)),
        (320, {}, (256, 64)),
        (1024, {"max_input_tokens": 900}, (900, 124)),
        (8192, {"max_output_tokens": 4096}, (4096, 4096)),
        (8192, {"best_of": 64}, (7936, 256)),
    ],
)
def test_default_lengths_suit_the_context(yard, chat, context, fields, expected):
    edit(chat / "config.json", max_position_embeddings=context)
    assert lengths(yard.admitted(**fields).record()) == expected


def test_a_chosen_length_does_not_give_way(yard, chat):
    with pytest.raises(InputError, match="holds 8192 tokens, and these settings need 8256"):
        yard.admitted(max_input_tokens=8192)


@pytest.mark.parametrize(("fields", "best_of"), [({}, 8), ({"best_of": 2}, 2), ({"max_output_tokens": 4096}, 4)])
def test_a_named_reward_model_gets_candidates(yard, chat, tiny_reward, fields, best_of):
    assert yard.admitted(reward_repo=str(tiny_reward), **fields).record().best_of == best_of
    yard.configure(default_reward_repo=str(tiny_reward))
    assert yard.admitted().record().best_of == 1


def test_the_request_wins_over_the_platform_and_that_over_the_repo(yard, chat):
    edit(chat / "generation_config.json", do_sample=True, temperature=0.6, top_p=0.9, top_k=20, min_p=7)
    house_rules(yard, top_p=0.8, top_k=10, system_prompt="Be kind.", quantization="none", labels={"team": "a"})
    record = yard.admitted(top_k=40, labels={"run": "1"}).record()
    params = record.generation_params
    assert (params.temperature, params.top_p, params.top_k, params.min_p) == (0.6, 0.8, 40, 0)
    assert (record.system_prompt, record.quantization, record.labels) == ("Be kind.", "none", {"team": "a", "run": "1"})
    assert "min_p: should be at most 1" in record.warnings[0]
    opted_out = yard.admitted(system_prompt="", quantization="auto").record()
    assert (opted_out.system_prompt, opted_out.quantization) == ("", "auto")


def test_a_repos_advice_to_be_greedy_gives_way_to_a_wish_for_variety(yard, chat):
    edit(chat / "generation_config.json", do_sample=False)
    first = yard.admitted().record()
    others = resubmitted(yard, first, best_of=4), yard.admitted(top_p=0.5).record()
    assert [each.generation_params.temperature for each in (first, *others)] == [0, 1, 1]


def test_the_documented_table_gives_chaiverses_rules(yard, chat, tiny_model):
    edit(chat / "generation_config.json", do_sample=True, temperature=0.6, repetition_penalty=1.1)
    settings = Settings(**tomllib.loads(re.search(r"```toml\n(.*?)```", CHAIVERSE_PAGE.read_text(), re.DOTALL)[1]))
    yard.configure(request_defaults=settings.request_defaults)
    record = yard.admitted().record()
    assert record.formatter == PRESETS["pygmalion"] and record.public()["generation_params"] == {
        **{"temperature": 1, "top_p": 1, "min_p": 0, "top_k": 40, "presence_penalty": 0, "frequency_penalty": 0},
        **{"stopping_words": ["\n"], "max_input_tokens": 1024, "best_of": 8, "max_output_tokens": 64},
    }
    assert yard.admitted(formatter="chat_template").record().generation_params.stopping_words == []
    edit(chat / "config.json", max_position_embeddings=1024)
    assert lengths(yard.admitted().record()) == (960, 64)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"temprature": 1}, "did you mean 'temperature'"),
        ({"best_of": 0}, "best_of"),
        ({"model_repo": "a"}, "one submission"),
    ],
)
def test_a_bad_table_is_refused_with_the_settings(database_url, table, cause):
    with pytest.raises(ValueError, match=cause):
        Settings(request_defaults=table)


def test_a_resubmission_keeps_its_values_and_what_follows_from_an_edit_follows(yard, chat, tiny_reward):
    edit(chat / "generation_config.json", do_sample=True, temperature=0.6)
    house_rules(yard, top_k=10)
    first = yard.admitted().record()
    edit(chat / "generation_config.json", temperature=0.9, top_p=0.5)
    house_rules(yard, top_k=5, formatter="vicuna", system_prompt="New.", reward_repo=str(tiny_reward))
    again = resubmitted(yard, resubmitted(yard, first))
    assert (again.generation_params, again.formatter) == (first.generation_params, first.formatter)
    assert (again.system_prompt, again.reward_repo) == (None, None)

    assert resubmitted(yard, first, reward_repo=str(tiny_reward)).best_of == 8
    assert lengths(resubmitted(yard, first, max_output_tokens=2048)) == (6144, 2048)
    as_text = resubmitted(yard, first, formatter="chatml")
    assert as_text.generation_params.stopping_words == ["\n"]
    assert resubmitted(yard, as_text, formatter="default").formatter.chat_template_enabled


def test_an_adapters_own_template_and_sampling_come_before_its_bases(yard, tiny_model, tiny_adapter, tmp_path):
    adapter = shutil.copytree(tiny_adapter, tmp_path / "adapter")
    tiny_models.tokenizer().save_pretrained(adapter)
    without = yard.admitted(model_repo=str(adapter)).record()
    (adapter / "chat_template.jinja").write_text(TEMPLATES["qwen2"])
    (adapter / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.3}')
    own, declined = (
        yard.admitted(model_repo=str(adapter), adapter_chat_template=each).record() for each in (True, False)
    )
    assert [each.formatter.chat_template_enabled for each in (without, own, declined)] == [False, True, False]
    assert own.generation_params.temperature == 0.3 and declined.revision == without.revision != own.revision
    (adapter / "chat_template.jinja").write_text("{{ messages[0].content }}")
    with pytest.raises(InputError, match="leaves out what the assistant says"):
        yard.admitted(model_repo=str(adapter))


def test_a_blend_takes_no_house_rules_and_is_as_long_as_its_members(yard):
    members = [yard.live(max_output_tokens=tokens).submission_id for tokens in (32, 64)]
    house_rules(yard, formatter="vicuna", best_of=8)
    assert yard.live(submission_type="blend", submissions=members).record().max_output_tokens == 64
