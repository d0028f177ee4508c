import json
import re

import pandas as pd
import pytest

from tiltyard.errors import InputError
from tiltyard.evaluation.conversations import load_conversations

ROWS = [{"id": n, "memory": f"Zoë, {n}", "chat_history": [{"sender": "user", "message": "Olá"}]} for n in range(20)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
TABLE = pd.DataFrame(ROWS)
TURNS = [("system", "A knight."), ("user", "Hi"), ("assistant", "Well met."), ("user", "Who are you?")]
ANSWERED = [*TURNS, ("assistant", "The reference answer.")]


def messages(turns, keys=("role", "content"), **names):
    return [dict(zip(keys, (names.get(role, role), text), strict=True)) for role, text in turns]


def test_each_built_in_conversation_is_different_adult_and_awaits_the_bot():
    chats = load_conversations().chats
    assert len({each.memory for each in chats}) == len(chats) >= 300
    for each in chats:
        # Ghosts, dragons and the like have no stated age.
        assert all(int(age) >= 21 for age in re.findall(r"^[^,]+, (\d+),", each.memory))
        assert each.messages[-1].role == "user"
        assert {turn.sender() for turn in each.messages} == {each.bot_name, "user"}


def loaded(tmp_path, content):
    (tmp_path / "own.jsonl").write_bytes(content)
    return load_conversations(tmp_path / "own.jsonl")


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        LINES.encode("cp1252"),
        json.dumps(ROWS, indent=2).encode(),
        ("Our scenes\n\n" + LINES.replace("\n", '\n{}\n{"memory": null}\n')).encode(),
        re.sub(r'"\w+":', lambda key: key[0].upper(), LINES).encode(),
        TABLE.to_parquet(),
        TABLE.assign(chat_history=TABLE.chat_history.map(json.dumps)).to_csv(sep=";").encode(),
    ],
    ids=["bom", "utf-16", "cp1252", "array", "title and empty rows", "upper case", "parquet", "csv"],
)
def test_the_version_follows_the_content_and_not_the_form(tmp_path, content):
    plain = loaded(tmp_path, LINES.encode())
    assert (
        loaded(tmp_path, content).version
        == plain.version
        != loaded(tmp_path, LINES.replace("Olá", "Hi").encode()).version
    )
    assert [chat.memory for chat in plain.chats] != [row["memory"] for row in ROWS]


def test_a_repeated_row_counts_once(tmp_path):
    once, repeated = loaded(tmp_path, LINES.encode()), loaded(tmp_path, 5 * LINES.encode())
    assert len(repeated.chats) == len(ROWS)
    assert repeated.version == once.version


def test_versions_that_stored_scores_name_stay_the_same(tmp_path):
    assert load_conversations().version == "968c082100f2"
    assert loaded(tmp_path, LINES.encode()).version == "38fe3c481c0e"
    assert loaded(tmp_path, json.dumps({"messages": messages(TURNS)}).encode()).version == "cce88e3aa742"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": messages(ANSWERED)},
        {"Messages": messages(ANSWERED, ("Role", "Content"), user="USER", assistant="Assistant")},
        {"id": "x", "conversations": messages(ANSWERED, ("from", "value"), user="human", assistant="gpt")},
        {"system": "A knight.", "conversations": messages(ANSWERED[1:], ("from", "value"), assistant="chatgpt")},
        {"conversation": messages(ANSWERED, user="prompter", assistant="model")},
        {"prompt": messages(TURNS), "chosen": "Kay.", "rejected": "No."},
        {"battle_id": "1", "conversation": {"messages": messages(TURNS)}},
    ],
)
def test_public_formats_read_without_their_reference_answer(tmp_path, row):
    [chat] = loaded(tmp_path, json.dumps(row).encode()).chats
    assert [("system", chat.memory), *((turn.prompt_role, turn.text) for turn in chat.messages)] == TURNS


def test_a_chat_history_may_end_with_the_bots_greeting(tmp_path):
    [chat] = loaded(tmp_path, b'{"chat_history": [{"sender": "Bot", "message": "Welcome."}]}').chats
    assert chat.last_text == "Welcome."


def test_exported_chats_without_texts_are_left_out(tmp_path):
    answered = {"completion_id": "1", "outcome": "answered", "messages": messages(TURNS), "replies": ["Kay."]}
    rows = [answered, {"completion_id": "2", "outcome": "failed", "user": "ann"}, {"battle_id": "3", "left": "a"}]
    assert len(loaded(tmp_path, "\n".join(map(json.dumps, rows)).encode()).chats) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no conversations"),
        (LINES + '{"chat_histroy": []}', "line 21: .*chat_history"),
        ('{"chat_history": [{"sender": "user"}]}', "line 1: .*message"),
        ('{"memory": "\\ud83d"}', "line 1, .*surrogate"),
        ('{"conversations": [{"from": "narrator", "value": "Hi"}]}', "line 1: unknown role 'narrator'"),
        ('{"conversations": [{"speaker": "human", "value": "Hi"}]}', "line 1: a turn has no `role` or `from`"),
        ('{"conversations": [{"from": "human", "text": "Hi"}]}', "line 1: .*belongs in content"),
        ('[{"messages": [{"role": "assistant", "content": "Hi"}]}]', "item 1: messages has no turn for a model"),
        ('{"completion_id": "1", "outcome": "failed"}', "holds no conversations"),
        ("messages\n\"[{'role': 'user', 'content': 'Hi'}]\"", "line 2: .* is not valid JSON"),
        ("prompt\nHi\n", "is not JSON, and .* no header with messages or"),
    ],
)
def test_a_bad_file_is_told_why(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, content.encode())
