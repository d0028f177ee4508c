import json
from collections import Counter
from datetime import UTC, datetime

import pytest

from tiltyard.arena.file_ratings import rate_votes
from tiltyard.arena.vote_files import alike_names, read_votes
from tiltyard.errors import InputError
from tiltyard.evaluation import rows
from tiltyard.submission.chat import ChatRequest, Turn
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Battle

HEADER = "left,right,winner\n"
PLAIN = HEADER + "Zoë,NA,left\nZoë,NA,left\nNA,007,tie\n007,Zoë,right\n"
FLAGS = {"winner_model_a": "left", "winner_model_b": "right", "winner_tie": "tie"}
FLAGGED = f"model_a,model_b,{','.join(FLAGS)}\n"
VOTES = [("Zoë", "NA", "left"), ("Zoë", "NA", "left"), ("NA", "007", "tie"), ("007", "Zoë", "right")]
OBJECTS = [{"Left": left, "right": right, "winner": winner, "note": 1} for left, right, winner in VOTES]


def lines(*objects):
    return "".join(json.dumps(item) + "\n" for item in objects)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "votes"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_votes(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("ë", "e\u0308"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "[Draft] votes, week 3\n\n,,\n" + PLAIN.replace("\n", "\n,,\n\n"),
        PLAIN.replace("left", "LEFT").replace("right", "Right").replace(",", " , "),
        PLAIN.replace("\n", ",,\n"),
        'note,winner,right,left\n"a,\nb",left,NA,Zoë\n,left,NA,Zoë\n5" disk,tie,007,NA\n,right,Zoë,"007"',
        "Model A,Model B,Winner\nZoë,NA,model_a\nZoë,NA,Model A\nNA,007,tie (bothbad)\n007,Zoë,model_b\n",
        HEADER + "Zoë,NA,Zoë\nZoë,NA,ZOË\nNA,007,tie\n007,Zoë,Zoë\n",
        lines(*OBJECTS),
        json.dumps(OBJECTS, indent=2),
        f"```csv\n{PLAIN}```\n",
        "// exported\n" + lines(*OBJECTS).replace("1}", "1,}"),
        "// exported\n" + json.dumps(OBJECTS, indent=2).replace("}\n]", "}, // the last\n]"),
        PLAIN.replace(",left", ",Left.").replace(",tie", ",\uff54\uff49\uff45"),
        PLAIN.replace("NA", "\x1b[32mNA\x1b[0m"),
        *(PLAIN.replace("tie", label) for label in ("both_bad", "tie (bothbad)", "bothbad_vote", "tievote")),
        *(PLAIN.replace("tie", label) for label in ("Tie (inconsistent)", "tie(bothbad)", "Both good", "neither")),
        "Votes of week 3\n\n" + lines({}, *OBJECTS, dict.fromkeys(OBJECTS[0])),
        "[Draft]\n" + json.dumps(OBJECTS, indent=2),
        FLAGGED + "Zoë,NA,1,0,0\nZoë,NA,1.0,0.0,0.0\nNA,007,FALSE,FALSE,TRUE\n007,Zoë,,1,\n",
        lines(*({"model_a": a, "model_b": b} | {c: int(w == won) for c, w in FLAGS.items()} for a, b, won in VOTES)),
    ],
)
def test_a_file_saved_another_way_gives_the_same_votes_and_ids(read, content):
    votes = read(content)
    assert [(vote.left, vote.right, vote.winner) for vote in votes] == VOTES
    assert [vote[1:] for vote in votes] == [vote[1:] for vote in read(PLAIN)]


def test_identical_rows_are_separate_votes_within_and_across_files(read):
    timed = "left,right,winner,timestamp\na,b,left,2025-01-0{} 10:00\n"
    files = [PLAIN, PLAIN + "a,b,tie\n", timed.format(1), timed.format(2)]
    assert len({vote.battle_id for content in files for vote in read(content)}) == 4 + 5 + 1 + 1


def test_derived_ids_never_change(read):
    detailed = {"left": "a", "right": "b", "winner": "tie", "tstamp": 1700000000, "conversation": {"memory": "é"}}
    assert read(PLAIN)[0].battle_id == "file-22dbd87397f947f3d01f-1"
    assert read(lines(detailed))[0].battle_id == "file-22d3a93b18ee1cf7ccb3-1"


def test_an_export_reads_back_whole(read):
    chat = ChatRequest(
        memory="A knight.", bot_name="Kay", chat_history=[Turn(sender="user", message=" Hi\u2028")]
    ).conversation()
    texts = {"conversation": chat, "left_reply": " Well met.\n", "right_reply": ""}
    battles = [
        Battle(battle_id="1", left="a", right="b", winner="left", kind="judge", voter="team/judge@1", **texts),
        Battle(battle_id="2", left="b", right="a", winner="tie"),
    ]
    votes = read(lines(*(battle.model_dump(mode="json") | {"chosen": "x", "rejected": "y"} for battle in battles)))
    assert [Battle(**vote._asdict()) for vote in votes] == battles


def test_a_spreadsheet_keeps_a_judges_votes_apart(read):
    votes = read("left;right;winner; Kind\na;b;left; JUDGE\na;b;left;\n")
    assert [vote.kind for vote in votes] == ["judge", "human"]


@pytest.mark.parametrize(
    "written",
    [
        *("2023-11-14 22:13:20", "2023-11-15T07:13:20+09:00", "1700000000.0", "45244.925925926", "2023/11/14 22:13:20"),
        *("14 Nov 2023 22:13:20", "14/11/2023 22:13:20", "11/14/23 10:13:20 PM", "14.11.2023 22:13:20"),
    ],
)
def test_timestamps_become_utc(read, written):
    (vote,) = read(f"left,right,winner,timestamp\na,b,tie,{written}")
    assert vote.timestamp == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)


@pytest.mark.parametrize(("other", "month"), [("13/02/2024", 2), ("02/13/2024", 1)])
def test_one_clear_date_settles_the_order_of_the_rest(read, other, month):
    assert read(f"timestamp,{HEADER}01/02/2024,a,b,tie\n{other},a,b,tie\n")[0].timestamp.month == month


def test_parquet_reads_as_csv_does(read):
    import pandas as pd

    table = pd.DataFrame(VOTES, columns=["left", "right", "winner"]).assign(turns=[[{"role": "user"}]] * 4)
    assert [vote[1:] for vote in read(table.to_parquet())] == [vote[1:] for vote in read(PLAIN)]
    assert len(read(table.reindex(range(6)).to_parquet())) == 4, "empty rows"
    with pytest.raises(InputError, match="has no columns called left,right,winner"):
        read(table[["turns"]].to_parquet())
    timed = table.assign(tstamp=pd.Timestamp("2025-01-31 18:00"))
    assert read(timed.to_parquet())[0].timestamp == datetime(2025, 1, 31, 18, tzinfo=UTC)


def test_fastchats_judge_is_the_voter(read):
    rows = ({"model_a": "a", "model_b": "b", "winner": "tie", "judge": judge} for judge in ("ann", ["gpt-4", "pair"]))
    assert [vote.voter for vote in read(lines(*rows))] == ["ann", "gpt-4 pair"]
    assert [vote.voter for vote in read(f"judge,voter,{HEADER}ann,ben,a,b,tie\nann,,a,b,tie\n")] == ["ben", "ann"]


def test_one_person_does_not_outvote_thirty(read):
    content = "model_a,model_b,winner,judge\n" + "a,b,model_a,author_0\n" * 300
    content += "".join(f"a,b,model_b,expert_{number}\n" for number in range(30))
    ratings = rate_votes(read(content), None)[0].by_name
    assert ratings["b"].rating > ratings["a"].rating


def test_a_judges_votes_on_one_conversation_do_not_outvote_those_on_thirty(read):
    def judged(winner, scene):
        return {"left": "a", "right": "b", "winner": winner, "kind": "judge", "conversation": {"memory": scene}}

    votes = read(lines(*[judged("left", "again")] * 300, *(judged("right", f"scene {n}") for n in range(30))))
    by_conversation = rate_votes(votes, None)[0].by_name
    in_full = rate_votes([vote._replace(conversation=None) for vote in votes], None)[0].by_name
    assert by_conversation["b"].rating > by_conversation["a"].rating
    assert in_full["a"].rating > in_full["b"].rating


def test_texts_read_from_csv_as_from_json(read):
    import pandas as pd

    chat = {"messages": [{"role": "User", "content": "Hi"}]}
    row = {"left": "a", "right": "b", "winner": "left", "conversation": chat, "left_reply": "Hello", "right_reply": ""}
    [vote] = read(lines(row))
    assert (vote.conversation, vote.right_reply) == (Conversation.asking("Hi"), "")
    assert read(pd.DataFrame([row | {"conversation": json.dumps(chat)}]).to_csv())[0][1:] == vote[1:]
    assert read(f"left_reply,{HEADER},a,b,tie\n")[0].left_reply is None


def test_names_that_are_probably_one_model_are_warned_of():
    names = ["alpha", "ALPHA", "beta", "beta.", "gpt-4", "GPT 4", "opt-1.3b", "opt-13b", "command-r", "command-r+"]
    assert [warning.partition(" are")[0] for warning in alike_names(names)] == [
        "'ALPHA' and 'alpha'",
        "'GPT 4' and 'gpt-4'",
        "'beta' and 'beta.'",
    ]


def test_any_space_inside_a_name_is_one_space(read):
    assert {vote.left for vote in read(HEADER + "a 7B,b,tie\na\u00a07B,b,tie\na  7B,b,tie\n")} == {"a 7B"}


def test_a_label_is_a_label_before_it_is_a_name(read):
    votes = read(HEADER + "right,left,left\nmodel_b,model_a,model_a\ngpt,GPT,GPT\n")
    assert [vote.winner for vote in votes] == ["left", "right", "right"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\n\n" + HEADER + "a,b,left\n\na,b,lfet\n", "line 6: unknown winner 'lfet'"),
        ('left,right,winner,note\na,b,tie,"x\ny"\na,b,c,\n', "line 4: unknown winner 'c'"),
        (HEADER + "a, ,left\n", "line 2: right is missing"),
        (HEADER + "a,b\n", "line 2: winner is missing"),
        (HEADER + "a, a,tie\n", "line 2: 'a' is on both sides"),
        (HEADER + "a,b,tie,left\n", "line 2: more cells than the header"),
        (HEADER + f"{'a' * 501},b,tie\n", "line 2: left should be printable text of at most 500"),
        ('left,right,winner,note\na,b,tie,"open\na,b,left,\n', "line 2: a quote is unclosed"),
        ("left,right,winner,Winner\na,b,tie,left\n", "line 1: there are two columns called winner"),
        ("battle_id," + HEADER + "7,a,b,tie\n7,a,b,tie\n", "line 3: battle_id '7' is used twice"),
        ("kind," + HEADER + "model,a,b,tie\n", "line 2: unknown kind 'model'"),
        ("timestamp," + HEADER + "01/02/2024,a,b,tie\n", "line 2: cannot read the timestamp '01/02/2024'"),
        ("timestamp," + HEADER + "13/02/2024,a,b,tie\n02/13/2024,a,b,tie\n", "the day or month may come first"),
        *(
            ("timestamp," + HEADER + f"{written},a,b,tie\n", "line 2: cannot read the timestamp")
            for written in ("7", "Jan 2025", "18:00", "31 Jan 2025 18:00 XYZT")
        ),
        (b"PAR1 cut short", "cannot be read as Parquet"),
        (json.dumps([OBJECTS[0], {"left": ["a"]}]), "item 2: left should be text"),
        (lines({"left": "a\0", "right": "b", "winner": "tie"}), "line 1: left should be printable text"),
        (lines(OBJECTS[0] | {"conversation": {"memory": 3}}), "line 1: conversation: memory"),
        (lines(OBJECTS[0] | {"left_reply": 3}), "line 1: left_reply should be text"),
        ("a,b,left\n", "no header with left,right,winner or model_a,model_b,winner"),
        (HEADER, "has no votes"),
        *((f"{FLAGGED}a,b,{flags}\n", "line 2: one of winner_model_a") for flags in ("1,1,0", "0,0,0", "1,0.5,0")),
        ("Title\n\n" + lines(OBJECTS[0], {"left": "a"}), "line 4: right is missing"),
        (lines(*OBJECTS)[1:], "is not JSON"),
        (lines(OBJECTS[0] | {"left": "a"}), "line 1: there are two keys called 'left'"),
        (lines(OBJECTS[0] | {"conversation": {"messages": [{"role": "judge"}]}}), "line 1: unknown role 'judge'"),
    ],
)
def test_a_refusal_names_its_line(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_the_row_limit(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 4)
    assert len(read(PLAIN)) == 4
    with pytest.raises(InputError, match="limit of 4 rows"):
        read(PLAIN + "a,b,tie\n")


def test_llmfao_reads_as_published(shared_file):
    import pandas as pd

    path = shared_file("llmfao-crowd-comparisons.csv")
    expected = Counter(pd.read_csv(path)[["left", "right", "winner"]].itertuples(index=False, name=None))
    assert Counter((vote.left, vote.right, vote.winner) for vote in read_votes(path)) == expected
