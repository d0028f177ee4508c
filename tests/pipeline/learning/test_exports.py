"""The exports for training, and what reads them."""

import json
import math

import pytest

from tests.support import tiny_models
from tests.support.databases import on_sqlite
from tests.support.installation import Installation
from tests.support.labels import People
from tiltyard.arena.preference_files import read_preferences
from tiltyard.errors import InputError
from tiltyard.pipeline.learning.exports import training_rows, whole_battles
from tiltyard.pipeline.rights import Forbidden
from tiltyard.submission.chat import read_conversation
from tiltyard.submission.datasets import TrafficConversation
from tiltyard.submission.messages import Message

FUNCTION = {"name": "weather", "arguments": '{"city": "Oslo"}'}
WITH_TOOLS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Rain?", "name": "Ann"},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": FUNCTION}]},
    {"role": "tool", "content": "dry", "tool_call_id": "call_1"},
]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}"
    "{% if 'tool_calls' in turn %}{{ turn.tool_calls[0].function.arguments.city }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture
def people(yard):
    return People(yard.platform)


def rows(yard, *arguments, for_operator=True, **options):
    return list(training_rows(yard.platform, *arguments, for_operator=for_operator, **options))


def pairs(yard, **options):
    return sorted((row["chosen"][0]["content"], row["rejected"][0]["content"]) for row in rows(yard, **options))


def test_the_same_replies_get_one_row_as_most_people_have_it(yard, people):
    for voter, winner in {"ann": "left", "ben": "left", "cat": "right"}.items():
        people.vote("most", "few", winner, voter)
    for voter, winner in {"ann": "left", "ben": "right"}.items():
        people.vote("level", "too", winner, voter)
    people.chat("kept", retry_of=people.chat("retried"))
    people.vote("a judge's", "pair", kind="judge")
    assert pairs(yard) == [("kept", "retried"), ("most", "few")]
    assert pairs(yard, submission_id=people.models[1]) == [("most", "few")]

    for user, is_up in {"ann": False, "ben": False, "cat": True}.items():
        people.chat("mostly disliked", user=user, thumbs_up=is_up)
    for user, is_up in {"ann": False, "ben": True}.items():
        people.chat("level", user=user, thumbs_up=is_up)
    prompt, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "mostly disliked"}
    assert rows(yard, "kto") == [{"prompt": [prompt], "completion": [reply], "label": False, "model": people.models[0]}]


@on_sqlite
def test_a_judges_pairs_come_when_asked_for_and_those_from_traffic_only_to_operators(yard, people):
    chat = TrafficConversation(messages=[Message(role="user", content="Secret")], completion_id=people.chat("Yes"))
    people.vote("private", "pair", kind="judge", asked=chat)
    people.vote("a person's", "pair")
    for kind in ("human", "judge"):
        with pytest.raises(Forbidden, match="only an operator"):
            rows(yard, kind=kind, for_operator=False)
    with pytest.raises(InputError, match="a judge gives none"):
        rows(yard, "kto", kind="judge")
    for _ in range(2):
        people.vote("pair", "public", "right", kind="judge")
    people.vote("by default", "", kind="judge", failure="it was down")
    assert pairs(yard, kind="judge") == [("private", "pair"), ("public", "pair")]
    assert pairs(yard, kind="judge", for_operator=False) == [("public", "pair")]
    assert "Secret" not in json.dumps(list(whole_battles(yard.platform, for_operator=True)))


@on_sqlite
def test_names_and_tool_calls_are_kept_in_a_vote_as_in_a_retry(yard, people):
    calling, lookalike = json.dumps([FUNCTION]), '[{"name": "Ann", "arguments": 2}]'
    people.vote(calling, "No.", asked=read_conversation({"messages": WITH_TOOLS}))
    people.chat(calling, retry_of=people.chat(lookalike, asked=WITH_TOOLS), asked=WITH_TOOLS)
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    prompt = [*WITH_TOOLS[:2], {"role": "assistant", "content": "", "tool_calls": [{"id": "call_1"} | call]}]
    vote, retry = rows(yard)
    assert vote["prompt"] == retry["prompt"] == [*prompt, WITH_TOOLS[3]]
    assert vote["chosen"] == retry["chosen"] == [{"role": "assistant", "content": "", "tool_calls": [call]}]
    assert retry["rejected"] == [{"role": "assistant", "content": lookalike}]


@on_sqlite
def test_a_persona_becomes_the_system_message_and_the_speakers_names(yard, people):
    turns = [{"sender": sender, "message": "Hi"} for sender in ("Narrator", "bot", "user")]
    persona = {"memory": "A guide.", "prompt": "A hill.", "bot_name": "Eve", "chat_history": turns}
    people.vote("Up", "Down", asked=read_conversation(persona))
    [row] = rows(yard)
    assert row["prompt"][0] == {"role": "system", "content": "A guide.\n\nA hill."}
    assert [message.get("name") for message in row["prompt"][1:] + row["chosen"]] == ["Narrator", "Eve", None, "Eve"]


@on_sqlite
def test_a_row_of_each_shape_comes_first_though_the_newest_label_of_one_makes_no_row(yard, people):
    with_tools = read_conversation({"messages": WITH_TOOLS})
    people.vote("rare", "shape", asked=with_tools)
    for number in range(3):
        people.vote(f"plain {number}", "shape")
    for voter, winner in {"ann": "left", "ben": "right"}.items():
        people.vote("level", "too", winner, voter, asked=with_tools)
    assert [row["chosen"][0]["content"] for row in rows(yard)] == ["plain 2", "rare", "plain 1", "plain 0"]


@pytest.fixture
def exported(yard, people, database_url, tmp_path):
    """Each format's file. Only the oldest labels, which are read last, have names and tool calls."""
    calling = json.dumps([FUNCTION])
    people.chat(calling, retry_of=people.chat("No.", asked=WITH_TOOLS), asked=WITH_TOOLS, thumbs_up=True)
    for number in range(20):
        people.vote("Fine, thanks.", "Go away.", asked=f"How are you on day {number}?")
        people.chat("Hello there.", asked=f"Hello {number}", thumbs_up=bool(number % 2))
    tiltyard = Installation(tmp_path, database_url=database_url)
    for form in ("dpo", "kto"):
        done = tiltyard.command("battles", "export", "--format", form)
        assert (done.returncode, done.stderr) == (0, "")
        (tmp_path / f"{form}.jsonl").write_text(done.stdout)
    return {form: tmp_path / f"{form}.jsonl" for form in ("dpo", "kto")}


def loaded(path):
    """In chunks that are as small a part of it as the default's are of a large file."""
    from datasets import load_dataset

    return load_dataset("json", data_files=str(path), split="train", cache_dir=path.parent / "cache", chunksize=2000)


def trained(method, model, dataset):
    import trl

    options = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    config = getattr(trl, f"{method}Config")(str(model.parent / method), per_device_train_batch_size=21, **options)
    trainer = getattr(trl, f"{method}Trainer")(str(model), args=config, train_dataset=dataset)
    assert len(trainer.train_dataset) == len(dataset)
    return trainer.train()


@on_sqlite
def test_the_files_read_back_unchanged_and_trl_trains_on_them(exported, tmp_path):
    read = read_preferences(exported["dpo"])
    preferred = [battle.left_reply if battle.winner == "left" else battle.right_reply for battle in read]
    assert (len(read), preferred.count("Fine, thanks.")) == (21, 20)

    model = tiny_models.causal(tmp_path / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    for method, form in {"DPO": "dpo", "KTO": "kto", "Reward": "dpo"}.items():
        dataset = loaded(exported[form])
        assert list(dataset) == list(map(json.loads, exported[form].read_text().splitlines()))
        result = trained(method, model, dataset)
        assert result.global_step == 1 and 0 < result.training_loss < math.inf
