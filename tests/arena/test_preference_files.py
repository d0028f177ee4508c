import json

import pandas as pd
import pytest

from tiltyard.arena.preference_files import read_preferences
from tiltyard.errors import InputError

TURNS = [("user", "Hi"), ("assistant", "Well met."), ("user", "Who are you?")]
OPENING = "\n\nHuman: Hi\n\nAssistant: Well met.\n\nHuman: Who are you?\n\nAssistant:"
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
SHAREGPT = [{"from": {"user": "human", "assistant": "gpt"}[role], "value": text} for role, text in TURNS]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "pairs").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return [battle.model_dump(exclude={"timestamp"}) for battle in read_preferences(tmp_path / "pairs")]

    return read


@pytest.mark.parametrize(
    "row",
    [
        {"chosen": f"{OPENING} Kay.", "rejected": f"{OPENING} No."},
        {"chosen": f"{OPENING.strip()} Kay.", "rejected": f"{OPENING.strip()} No."},
        {"prompt": OPENING, "chosen": "Kay.", "rejected": "No."},
        {"Prompt": [turn | {"role": turn["role"].title()} for turn in MESSAGES], "Chosen": "Kay.", "Rejected": "No."},
        {"conversations": SHAREGPT, "chosen": {"from": "gpt", "value": "Kay."}, "rejected": "No."},
    ],
)
def test_public_formats_give_the_same_pair(read, row):
    [battle] = read(row)
    turns = [(turn["sender"] == "user", turn["message"]) for turn in battle["conversation"]["chat_history"]]
    assert turns == [(role == "user", text) for role, text in TURNS]
    assert (battle["left_reply"], battle["right_reply"], battle["winner"]) == ("Kay.", "No.", "left")


@pytest.mark.parametrize(("ending", "reply"), [("", ""), (f" Say:{OPENING} No.", f"Say:{OPENING} No.")])
def test_a_transcripts_reply_may_be_empty_or_quote_a_dialogue(read, ending, reply):
    [battle] = read({"chosen": OPENING + ending, "rejected": f"{OPENING} Kay."})
    assert (battle["left_reply"], battle["right_reply"]) == (reply, "Kay.")


def test_a_reply_that_is_json_stays_text(read):
    assert read({"prompt": "List", "chosen": '[{"name": "Kay"}]', "rejected": "No."})[0]["left_reply"][0] == "["


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"chosen": f"{OPENING} Kay.", "rejected": OPENING.replace("met", "")}, "differ before their last reply"),
        ({"chosen": MESSAGES[:2], "rejected": [MESSAGES[2], MESSAGES[1]]}, "differ before their last reply"),
        ({"chosen": MESSAGES, "rejected": MESSAGES}, "chosen should end with the assistant's reply"),
        ({"prompt": [{"role": "narrator", "content": "Hi"}], "chosen": "a", "rejected": "b"}, "role 'narrator'"),
    ],
)
def test_what_is_ambiguous_is_refused(read, row, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        read(row)


def saved_by_a_spreadsheet(rows):
    cells = [{key: json.dumps(cell) if isinstance(cell, list) else cell for key, cell in row.items()} for row in rows]
    table = pd.DataFrame([cells[0], {}, *cells[1:]]).rename(columns=str.upper)
    return ("Our pairs\n\n" + table.to_csv(sep=";", index=False)).encode("utf-16")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": MESSAGES, "chosen": "Kay; a knight.", "rejected": ""},
        {"chosen": f"{OPENING} Kay.", "rejected": f"{OPENING} No."},
        {"input": "Hi", "output_1": "", "output_2": "Hello", "label": 2},
    ],
)
def test_a_spreadsheet_reads_as_json_does(read, row):
    assert read(saved_by_a_spreadsheet([row] * 2)) == read([row] * 2)


def test_pandalm_reads_the_same_from_a_spreadsheet(read, shared_file):
    content = shared_file("pandalm-pairs.jsonl").read_bytes()
    assert read(saved_by_a_spreadsheet(map(json.loads, content.splitlines()))) == read(content)
