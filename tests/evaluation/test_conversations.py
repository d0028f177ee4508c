import json
import re

import pytest

from tiltyard.errors import InputError
from tiltyard.evaluation.conversations import load_conversations

ROWS = [{"id": n, "memory": f"Zoë, {n}", "chat_history": [{"sender": "user", "message": "Olá"}]} for n in range(20)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def test_each_built_in_conversation_is_different_adult_and_awaits_the_bot():
    chats = load_conversations().chats
    assert len({each.memory for each in chats}) == len(chats) >= 300
    for each in chats:
        # Ghosts, dragons and the like have no stated age.
        assert all(int(age) >= 21 for age in re.findall(r"^[^,]+, (\d+),", each.memory))
        assert each.is_from_user(each.chat_history[-1])
        assert {turn.sender for turn in each.chat_history} == {each.bot_name, "user"}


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
    ],
    ids=["bom", "utf-16", "cp1252", "array"],
)
def test_the_version_follows_the_content_and_not_the_form(tmp_path, content):
    plain = loaded(tmp_path, LINES.encode())
    assert (
        loaded(tmp_path, content).version
        == plain.version
        != loaded(tmp_path, LINES.replace("Olá", "Hi").encode()).version
    )
    assert [chat.memory for chat in plain.chats] != [row["memory"] for row in ROWS]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no conversations"),
        (LINES + '{"chat_histroy": []}', "line 21: .*chat_history"),
        ('{"chat_history": [{"sender": "user"}]}', "line 1: .*message"),
        ('{"memory": "\\ud83d"}', "line 1: "),
    ],
    ids=["empty", "misspelt", "no message", "half a pair"],
)
def test_a_bad_file_is_told_why(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, content.encode())
